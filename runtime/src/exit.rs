//! Reports the faults that nobody has asked for, when the process ends.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{io, process, ptr, thread};

use crate::Gpu;

/// The exit status for a kernel that faulted, as that of the commands.
#[doc(hidden)]
pub const FAULT_STATUS: u8 = 3;

/// A kernel may never end, as when a collective has lost its peer, and that must not keep the process alive.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The process that loaded the kernels. A child of `fork` inherits the handler, but no GPU.
static OWNER: OnceLock<u32> = OnceLock::new();

unsafe extern "C" {
    /// glibc's `atexit` that tells the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The driver must have started, so that the handler runs before the driver's own.
pub fn report_at_exit() {
    OWNER.get_or_init(|| {
        let mut library = MaybeUninit::zeroed();
        // SAFETY: `dladdr` fills in a local, and the handler's library is kept from being unloaded.
        unsafe {
            if libc::dladdr(at_exit as *const c_void, library.as_mut_ptr()) != 0 {
                libc::dlopen(
                    library.assume_init().dli_fname,
                    libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
                );
            }
            on_exit(at_exit, ptr::null_mut());
        }
        process::id()
    });
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if print_faults() && status & 0xff == 0 {
        // SAFETY: glibc lets a handler exit again. It runs the remaining handlers, and ends with the new status.
        unsafe { libc::exit(FAULT_STATUS.into()) }
    }
}

/// Waits for the GPUs, prints each fault that has not been reported, and tells whether there was one.
///
/// `exit` does this by itself, so it is for a process that ends with `_exit`.
#[doc(hidden)]
pub fn print_faults() -> bool {
    if OWNER.get() != Some(&process::id()) {
        return false;
    }
    let gpus: Vec<_> = Gpu::opened().into_iter().filter(|gpu| gpu.records.any_watched()).collect();
    // The driver has no wait with a limit. Its errors are about other work, or were reported by that work's own wait.
    let (waiting, done) = mpsc::channel::<()>();
    let awaited = gpus.clone();
    let _ = thread::Builder::new().spawn(move || {
        awaited.iter().for_each(|gpu| drop(gpu.finish()));
        drop(waiting);
    });
    let mut said = String::new();
    if done.recv_timeout(LONGEST_WAIT) == Err(mpsc::RecvTimeoutError::Timeout) {
        said += &format!("warning: mgpu waited {LONGEST_WAIT:?} for the GPU at exit, and will miss any later fault\n");
    }
    let faults: Vec<_> = gpus.iter().flat_map(|gpu| gpu.records.take(usize::MAX)).collect();
    for fault in &faults {
        said += &format!("{fault}\nnote: the process ended without asking mgpu for this fault of a kernel\n");
    }
    let _ = io::stderr().write_all(said.as_bytes());
    !faults.is_empty()
}
