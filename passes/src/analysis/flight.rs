//! The accumulators that the tensor cores may still be writing.

use mgpu_dialect::{
    Function,
    ir::{Op, Value},
    ops::{Kind, Wgmma, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether the op only starts its accesses. No barrier orders them with later ones: a wait does.
pub fn is_asynchronous(op: Op<'_>) -> bool {
    let limits = || op.ancestors().find(|outer| outer.name() == "func.func").map(|f| Function(f).target().limits());
    match Kind::of(op) {
        Kind::Wgmma(_) => limits().is_some_and(|limits| limits.wgmma),
        Kind::LaneCopy(_) => limits().is_some_and(|limits| !limits.copy_engine),
        kind => matches!(kind, Kind::TmaLoad(_) | Kind::TmaStore(_)),
    }
}

/// The results of `mgpu.wgmma` and all that control flow makes of them, each with one product that it may be.
pub fn in_flight(kernel: Function<'_>) -> Vec<(Value<'_>, Wgmma<'_>)> {
    let ops = kernel.0.descendants();
    let mut found: Vec<_> = ops.iter().copied().filter_map(Wgmma::of).map(|start| (start.0.result(0), start)).collect();
    if found.is_empty() {
        return found;
    }
    let mut carried = FxHashMap::default();
    for join in ops.iter().flat_map(|&op| joins(op)) {
        carried.extend(join.sources.iter().map(|&source| (source, join.targets.clone())));
    }
    let (mut seen, mut next) = (FxHashSet::default(), 0);
    while let Some(&(value, start)) = found.get(next) {
        let targets = value.uses().into_iter().filter_map(|used| carried.get(&used)).flatten();
        found.extend(targets.filter(|&&target| seen.insert(target)).map(|&target| (target, start)));
        next += 1;
    }
    found
}
