//! Reports a crash within MLIR or LLVM as a bug of ours. It is for the commands: a library leaves signals to its host.

use std::{
    ffi::{CString, c_int},
    os::unix::ffi::OsStringExt,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering},
    time::SystemTime,
};

use crate::{Source, bug};

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// All is made beforehand, since a handler may not allocate.
struct Report {
    source: Source,
    trailer: String,
    path: CString,
    /// With and without the reproducer's name.
    messages: [String; 2],
}

static REPORT: AtomicPtr<Report> = AtomicPtr::new(null_mut());

/// From now on, a crash writes a reproducer for `source`, says so, and ends the process with status 1.
pub fn report_crashes(source: &Source) {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let path = std::env::temp_dir().join(format!("{}{}-{time:x}.mlir", bug::FILE_PREFIX, std::process::id()));
    let error = bug::error(source.locate(0), "a crash, or no memory left");
    let report = Report {
        source: source.clone(),
        trailer: bug::trailer(&format!("{}\n{}", bug::command_line(), error.message)),
        messages: [error.clone().help(bug::help_naming(path.display())), error].map(|error| format!("{error}\n")),
        path: CString::new(path.into_os_string().into_vec()).expect("the environment holds no NUL"),
    };
    REPORT.store(Box::into_raw(Box::new(report)), Ordering::Release);
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(c_int) as usize;
        // Rust gives each thread a spare stack, so the handler runs after an overflow too.
        action.sa_flags = libc::SA_ONSTACK;
        for signal in SIGNALS {
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

extern "C" fn on_signal(_: c_int) {
    unsafe {
        // Of several threads that crash, the first reports.
        let Some(report) = REPORT.swap(null_mut(), Ordering::Acquire).as_ref() else {
            libc::sleep(10);
            libc::_exit(1)
        };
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
