//! What a kernel may hold at the stage that it states. Each stage keeps the rules of those before it.

use super::Verdict;
use crate::{
    Function, Semantics, Stage,
    ir::{Op, Value},
    ops::{Kind, Level, Upstream},
};

const HELP: &str = "remove `mgpu.stage`, and the kernel goes through all passes again";

pub(super) fn check(kernel: Function<'_>) -> Verdict {
    let (stage, name) = (kernel.stage(), kernel.stage().name());
    if stage == Stage::Input {
        return Ok(());
    }
    require!(kernel.0, stage < Stage::Selected || !kernel.0.has(Function::ONLY_FIRST),
        "a kernel at the stage `{name}` cannot have `{}`", Function::ONLY_FIRST; HELP);
    require!(kernel.0, stage < Stage::Selected || kernel.semantics() != Semantics::Block,
        "a kernel at the stage `{name}` cannot have block semantics"; HELP);
    require!(kernel.0, stage < Stage::Placed || kernel.0.has(Function::SHARED_BYTES),
        "a kernel at the stage `{name}` needs `{}`", Function::SHARED_BYTES; HELP);
    require!(kernel.0, stage < Stage::Flat || kernel.semantics() == Semantics::Lane,
        "a kernel at the stage `{name}` has lane semantics"; HELP);
    for op in kernel.0.descendants() {
        require!(op, stage <= last_stage(op), "a kernel at the stage `{name}` cannot hold this `{}`", op.name(); HELP);
    }
    Ok(())
}

/// The last stage at which a kernel may hold `op`.
fn last_stage(op: Op<'_>) -> Stage {
    let has = |test: fn(Value<'_>) -> bool| op.operands().into_iter().chain(op.results()).any(test);
    match Kind::of(op) {
        Kind::Upstream(Upstream::Call) => Stage::Input,
        Kind::Ring(_) | Kind::RingFill(_) | Kind::RingAcquire(_) | Kind::RingTake(_) => Stage::Inlined,
        Kind::RingRelease(_) | Kind::Roles(_) => Stage::Inlined,
        Kind::Index(_) | Kind::Reshape(_) | Kind::Reinterpret(_) => Stage::Inlined,
        Kind::IsAligned(_) => Stage::Placed,
        Kind::Copy(_) | Kind::AsyncLoad(_) | Kind::AsyncStore(_) => Stage::Inlined,
        Kind::Upstream(upstream) if upstream.is_control_flow() && has(|value| value.ty().is_memref()) => Stage::Inlined,
        Kind::Alloc(alloc) if alloc.offset().is_none() => Stage::Selected,
        Kind::Barriers(barriers) if barriers.offset().is_none() => Stage::Selected,
        Kind::Alloc(_) | Kind::Address(_) | Kind::Stride(_) | Kind::TensorMap(_) => Stage::Flat,
        Kind::Upstream(Upstream::Dim | Upstream::AlignedPointer) => Stage::Flat,
        kind if kind.level() == Level::Warpgroup => Stage::Placed,
        _ if has(|value| value.ty().is_memref() || value.ty().as_barriers().is_some()) => Stage::Placed,
        _ if has(|value| value.ty().is_vector() && value.ty().shape().len() != 1) => Stage::Placed,
        _ => Stage::Flat,
    }
}
