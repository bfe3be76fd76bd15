//! Kernels whose `scf.forall` upstream has folded away, as it does with one of a single iteration.
//!
//! Nothing in such a kernel tells its blocks apart, so each would do all the work, and `c += a * b` would count many
//! times. It is marked on input, and `mgpu-run-once` adds the branch.

use mgpu_dialect::{
    Function, Semantics, WARPGROUP_LANES,
    ir::{Editor, Op, Space},
    ops::{Alloc, Kind, Upstream},
};
use rustc_hash::FxHashSet;

/// Each store follows its own chain of views, so long ones would take quadratic time.
const MAX_LINKS: usize = 256;

/// Whether `op` is a store of upstream's that may reach an argument.
pub(super) fn stores_to_argument(op: Op<'_>) -> bool {
    let target = match op.name() {
        "vector.maskedstore" | "vector.scatter" | "vector.compressstore" => op.operand(0),
        "memref.store" | "memref.copy" | "vector.store" | "vector.transfer_write" => op.operand(1),
        _ => return false,
    };
    let makers = std::iter::successors(target.defining_op(), |op| op.get_operand(0)?.defining_op());
    target.ty().as_ref().is_some_and(|ty| ty.space == Space::Global) && !makers.take(MAX_LINKS).any(is_alloc)
}

fn is_alloc(op: Op<'_>) -> bool {
    matches!(op.name(), "memref.alloc" | "memref.alloca" | Alloc::NAME)
}

/// `storing` are the functions of the verified module that had an op for which [`stores_to_argument`] holds.
pub(super) fn mark<'m>(editor: &Editor<'m>, storing: &FxHashSet<Op<'m>>) {
    use Upstream::*;
    let by_name = Function::by_name(editor);
    for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.cluster_size() == 1) {
        let functions = Function::with_callees(vec![kernel], &by_name);
        let kinds = || functions.iter().flat_map(|function| function.0.descendants()).map(Kind::of);
        let tells_blocks_apart = |kind| match kind {
            Kind::AsyncStore(store) => store.reduce().is_some(),
            Kind::Atomic(_) | Kind::Update(_) | Kind::Signal(_) | Kind::Await(_) => true,
            _ => matches!(kind, Kind::Upstream(BlockId | Assembly)),
        };
        if !functions.iter().any(|function| storing.contains(&function.0)) || kinds().any(tells_blocks_apart) {
            continue;
        }
        let needs_whole_block = |kind| match kind {
            Kind::WarpgroupId(_)
            | Kind::WarpgroupBarrier(_)
            | Kind::ConsumerBarrier(_)
            | Kind::Barriers(_)
            | Kind::ClusterBarrier(_) => true,
            Kind::Ring(_) | Kind::Roles(_) | Kind::EachWarp(_) => true,
            Kind::Inline(_) | Kind::Redux(_) | Kind::SetRegisters(_) | Kind::Print(_) => true,
            _ => matches!(kind, Kind::Upstream(ThreadId | LaneId | Shuffle | Barrier | Printf)),
        };
        let unit = match kernel.semantics() {
            _ if kinds().any(needs_whole_block) => "block",
            Semantics::Block => "block",
            Semantics::Warpgroup if kernel.threads() == WARPGROUP_LANES => "block",
            Semantics::Warpgroup => "warpgroup",
            Semantics::Lane => "thread",
        };
        kernel.0.set_attribute(Function::ONLY_FIRST, editor.cx().string(unit));
    }
}
