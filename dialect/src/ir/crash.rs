//! Reports a crash within MLIR or LLVM as a bug of ours. It is for the commands: a library leaves signals to its host.
//!
//! A failed allocation aborts too, a program whose file cannot be read gets `SIGBUS`, and another process can send any
//! signal. None of these is a bug of ours.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::{CString, c_int, c_void},
    io,
    os::unix::ffi::OsStringExt,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering},
    time::SystemTime,
};

use crate::{Diagnostic, Severity, Source, bug};

pub(super) const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// All is made beforehand, since a handler may not allocate.
struct Report {
    source: Source,
    trailer: String,
    path: CString,
    /// With and without the reproducer's name.
    messages: [String; 2],
    out_of_memory: String,
}

static REPORT: AtomicPtr<Report> = AtomicPtr::new(null_mut());

static ALLOCATION_FAILED: AtomicBool = AtomicBool::new(false);

/// The system's, for a command. It notes a failure, since the backtrace that Rust may then print changes `errno`.
pub struct Allocator;

fn noted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        ALLOCATION_FAILED.store(true, Ordering::Relaxed);
    }
    memory
}

unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        noted(unsafe { System.realloc(old, layout, size) })
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { System.dealloc(old, layout) }
    }
}

/// From now on, a crash writes a reproducer for `source`, says so, and ends the process with status 1.
pub fn report_crashes(source: &Source) {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let path = std::env::temp_dir().join(format!("{}{}-{time:x}.mlir", bug::FILE_PREFIX, std::process::id()));
    let error = bug::error(source.locate(0), "a crash");
    let out_of_memory = Diagnostic::new(Severity::Error, source.locate(0), "out of memory")
        .help("free some memory, or raise `ulimit -v` or `ulimit -d`");
    let report = Report {
        source: source.clone(),
        trailer: bug::trailer(&format!("{}\n{}", bug::command_line(), error.message)),
        messages: [error.clone().help(bug::help_naming(path.display())), error].map(|error| format!("{error}\n")),
        out_of_memory: format!("{out_of_memory}\n"),
        path: CString::new(path.into_os_string().into_vec()).expect("the environment holds no NUL"),
    };
    REPORT.store(Box::into_raw(Box::new(report)), Ordering::Release);
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(_, _, _) as usize;
        // Rust gives each thread a spare stack, so the handler runs after an overflow too.
        action.sa_flags = libc::SA_ONSTACK | libc::SA_SIGINFO;
        for signal in SIGNALS {
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // C++ and LLVM abort straight after the allocation that failed.
    let is_out_of_memory =
        ALLOCATION_FAILED.load(Ordering::Relaxed) || io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
    unsafe {
        let is_sent = (*info).si_code <= libc::SI_USER && (*info).si_pid() != libc::getpid();
        if is_sent || (signal, (*info).si_code) == (libc::SIGBUS, libc::BUS_ADRERR) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        }
        // Of several threads that crash, the first reports.
        let Some(report) = REPORT.swap(null_mut(), Ordering::Acquire).as_ref() else {
            libc::sleep(10);
            libc::_exit(1)
        };
        if is_out_of_memory {
            write_all(libc::STDERR_FILENO, report.out_of_memory.as_bytes());
            libc::_exit(1)
        }
        let file = libc::open(report.path.as_ptr(), libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, 0o600);
        let written = write_all(file, report.source.bytes()) && write_all(file, report.trailer.as_bytes());
        write_all(libc::STDERR_FILENO, report.messages[usize::from(!written)].as_bytes());
        libc::_exit(1)
    }
}

fn write_all(file: c_int, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        match unsafe { libc::write(file, bytes.as_ptr().cast(), bytes.len()) } {
            written @ 1.. => bytes = &bytes[written as usize..],
            _ => return false,
        }
    }
    true
}
