//! Persistent kernels, and the ops through which they see the caller's grid.

use super::{Verdict, names, rules::result_is};
use crate::{Element, Function, Semantics, ops::LogicalGrid};

pub(super) fn persistent(kernel: Function<'_>) -> Verdict {
    let op = kernel.0;
    if names::read::<()>(op, Function::PERSISTENT)?.is_none() {
        return Ok(());
    }
    require!(op, matches!(kernel.semantics(), Semantics::Warpgroup | Semantics::Lane),
        "`mgpu.persistent` belongs on a kernel with warpgroup or lane semantics";
        "under block semantics, pin the choice with `mgpu.plan`");
    require!(op, !op.has(Function::ONLY_FIRST), "a kernel with `mgpu.only_first` cannot be persistent");
    let cluster = kernel.cluster();
    require!(op, cluster[1..] == [1, 1], "the cluster of a persistent kernel lies along x, found {cluster:?}";
        "its launch has one axis, so write `array<i32: N, 1, 1>`");
    Ok(())
}

pub(super) fn logical_grid(grid: LogicalGrid<'_>) -> Verdict {
    require!(grid.0, grid.dim() < 3, "`dim` of `mgpu.logical_grid` must be 0, 1 or 2, found {}", grid.dim());
    let op = grid.0;
    result_is(op, op.cx().scalar(Element::Index))?;
    require!(op, op.ancestors().any(|around| around.name() == "func.func" && Function(around).is_persistent()),
        "`mgpu.logical_grid` belongs in the body of a kernel with `mgpu.persistent`";
        "in any other kernel, `gpu.block_id` and `gpu.grid_dim` give the caller's grid");
    Ok(())
}
