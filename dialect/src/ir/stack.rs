//! MLIR, LLVM and the passes recurse, and a host's thread may have little stack.

use std::{io, thread};

use crate::bug;

/// Only the pages that are touched cost anything.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on a thread with a deep stack, and gives the message of its panic, if it has one.
pub fn on_deep_stack<R: Send>(work: impl FnOnce() -> R + Send) -> io::Result<Result<R, String>> {
    let (subscriber, span) = (tracing::dispatcher::get_default(Clone::clone), tracing::Span::current());
    let guarded = || {
        let (_subscriber, _span) = (tracing::dispatcher::set_default(&subscriber), span.enter());
        bug::catch(work)
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("mgpu-compile".into()).stack_size(STACK_BYTES);
        Ok(thread.spawn_scoped(scope, guarded)?.join().expect("its panics are caught"))
    })
}
