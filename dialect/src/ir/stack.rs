//! MLIR, LLVM and the passes recurse, and a host's thread may have little stack.

use std::{cell::Cell, fmt, io, thread};

use super::{fork, system};
use crate::{Diagnostic, Severity, SourceLocation, bug};

/// Only the pages that are touched cost anything, but all count against `ulimit -v`.
const STACK_BYTES: u64 = 256 << 20;
/// An allocation that fails within MLIR or LLVM ends the process, so a thread starts only with this much beside its
/// stack. glibc maps as much to make the thread's arena, and keeps half.
const HEAP_BYTES: u64 = 128 << 20;
const THREAD_BYTES: u64 = STACK_BYTES + HEAP_BYTES;
/// One runs MLIR, and waits for the other, which runs LLVM.
const THREADS_OF_A_COMPILATION: u64 = 2;

thread_local!(static IS_DEEP: Cell<bool> = const { Cell::new(false) });

/// The machine gives the compiler no thread, which is the fault neither of the kernel nor of mgpu.
#[derive(Debug)]
pub enum NoThread {
    Memory { left: u64 },
    Refused(io::Error),
}

impl fmt::Display for NoThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory { left } => write!(
                f,
                "too little memory to compile: a thread of the compiler needs {} MiB of address space, and the limits of \
                 the process leave {} MiB; raise `ulimit -v` or `ulimit -d`",
                THREAD_BYTES >> 20,
                left >> 20
            ),
            Self::Refused(error) => write!(
                f,
                "cannot start a thread of the compiler: {error}; the machine is short of memory or of threads (`ulimit -u`)"
            ),
        }
    }
}

impl NoThread {
    pub fn at(self, location: SourceLocation) -> Diagnostic {
        Diagnostic::new(Severity::Error, location, self.to_string())
    }
}

/// Whether the limits on memory let this many compilations run side by side.
pub fn has_room_for(compilations: u64) -> bool {
    system::memory_left().is_none_or(|left| left >= compilations * THREADS_OF_A_COMPILATION * THREAD_BYTES)
}

pub(super) fn deep_thread(name: &str) -> Result<thread::Builder, NoThread> {
    match system::memory_left() {
        Some(left) if left < THREAD_BYTES => Err(NoThread::Memory { left }),
        _ => Ok(thread::Builder::new().name(name.into()).stack_size(STACK_BYTES as usize)),
    }
}

/// Runs `work` on a thread with a deep stack, and gives the message of its panic, if it has one.
pub fn on_deep_stack<R: Send>(work: impl FnOnce() -> R + Send) -> Result<Result<R, String>, NoThread> {
    if IS_DEEP.get() {
        return Ok(bug::catch(work));
    }
    let (subscriber, span) = (tracing::dispatcher::get_default(Clone::clone), tracing::Span::current());
    let guarded = fork::share_hold(|| {
        IS_DEEP.set(true);
        let (_subscriber, _span) = (tracing::dispatcher::set_default(&subscriber), span.enter());
        bug::catch(work)
    });
    thread::scope(|scope| {
        let thread = deep_thread("mgpu-compile")?.spawn_scoped(scope, guarded).map_err(NoThread::Refused)?;
        Ok(thread.join().expect("its panics are caught"))
    })
}
