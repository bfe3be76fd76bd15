//! The errors of handlers. XLA shows one only to a program that reads the results, so each is also kept until mgpu
//! raises it, or else printed when the process ends.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use mgpu_kernels::Error;

/// A loop that fails at every step must not fill the memory.
const MOST: usize = 32;

static KEPT: Mutex<Vec<Failure>> = Mutex::new(Vec::new());
/// A child of `fork` leaves its parent's failures to the parent.
static OWNER: OnceLock<u32> = OnceLock::new();

struct Failure {
    error: Error,
    text: String,
    /// If so, the program may have caught XLA's error, and its exit status is its own.
    given_to_xla: bool,
}

unsafe extern "C" {
    /// glibc's `atexit` that tells the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn exit(status: c_int) -> !;
}

fn kept() -> MutexGuard<'static, Vec<Failure>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep(error: Error, given_to_xla: bool) {
    OWNER.get_or_init(|| {
        // SAFETY: Python never unloads an extension module.
        unsafe { on_exit(at_exit, std::ptr::null_mut()) };
        std::process::id()
    });
    let (mut kept, text) = (kept(), error.to_string());
    let replaced = kept.iter().position(|old| old.text == text).or((kept.len() == MOST).then_some(MOST - 1));
    match replaced {
        Some(old) => kept[old] = Failure { error, text, given_to_xla: given_to_xla && kept[old].given_to_xla },
        None => kept.push(Failure { error, text, given_to_xla }),
    }
}

/// Takes the oldest one whose text `is_wanted`.
pub fn take(is_wanted: impl Fn(&str) -> bool) -> Option<Error> {
    let mut kept = kept();
    kept.iter().position(|failure| is_wanted(&failure.text)).map(|found| kept.remove(found).error)
}

/// Prints all that are kept, and tells whether one of them is news to the program.
pub fn print() -> bool {
    if OWNER.get() != Some(&std::process::id()) {
        return false;
    }
    let all = std::mem::take(&mut *kept());
    for Failure { text, .. } in &all {
        let _ = writeln!(std::io::stderr(), "{text}\nnote: the process ended without asking mgpu for this error");
    }
    all.iter().any(|failure| !failure.given_to_xla)
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if print() && status & 0xff == 0 {
        // SAFETY: glibc lets a handler exit again. It runs the remaining handlers, and ends with the new status.
        unsafe { exit(mgpu::FAULT_STATUS.into()) }
    }
}
