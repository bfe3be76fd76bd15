//! Keeps stream order under programmatic dependent launch, where a kernel may start before the previous one has ended.
//!
//! Invariant: every path to an access of global memory passes `mgpu.await_previous_kernel`, but for the reads that
//! its `early_reads` allows.
//!
//! ```mlir
//! mgpu.await_previous_kernel   // inserted
//! %v = mgpu.load %x            // the previous kernel may still be writing %x
//! mgpu.await_previous_kernel
//! ```

use mgpu_dialect::{
    Emitter, Function,
    ir::{Editor, Op, Value},
    ops::{AwaitPreviousKernel, Kind},
};
use rustc_hash::FxHashSet;

use crate::analysis::{Forward, Origins, argument_effects, is_argument, solve, touches};

struct Early<'m> {
    origins: Origins<'m>,
    /// By position, the arguments that the previous kernel may be using.
    contested: Vec<bool>,
    accesses: FxHashSet<Op<'m>>,
}

impl<'m> Forward<'m> for Early<'m> {
    /// Whether the previous kernel may still be running.
    type State = bool;

    fn transfer(&mut self, op: Op<'m>, overlaps: &mut bool) {
        let is_contested = |root: Value<'m>| is_argument(root) && self.contested[root.position()];
        let roots = || touches(op).into_iter().flat_map(|touch| self.origins.roots(touch.through));
        if matches!(Kind::of(op), Kind::AwaitPreviousKernel(_)) {
            *overlaps = false;
        } else if *overlaps && roots().any(is_contested) {
            self.accesses.insert(op);
            *overlaps = false;
        }
    }
}

pub fn await_before_accesses<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let awaits: Vec<_> = ops.iter().copied().filter_map(AwaitPreviousKernel::of).collect();
    if awaits.is_empty() {
        return;
    }
    let early_reads = awaits.iter().any(|wait| wait.early_reads());
    let contested = argument_effects(kernel).into_iter().map(|effect| effect.writes || !early_reads).collect();
    let mut early = Early { origins: Origins::of_kernel(kernel), contested, accesses: FxHashSet::default() };
    solve(&mut early, kernel.body(), true);
    for op in ops.into_iter().filter(|op| early.accesses.contains(op)) {
        editor.report(op.remark("this access waits for the previous kernel, which may still be using the same memory"));
        AwaitPreviousKernel::emit(&Emitter::before(op), false).build();
    }
}
