//! Which values and branches of an inline body depend on the lane.
//!
//! A value does if data or control dependences lead to it from one that varies by itself, such as `gpu.thread_id`. A
//! warp's reduction or shuffle of such a value still does: it may be the same within a warp, but not across all four.

use mgpu_dialect::{
    Diagnostic,
    attributes::{Axis, LayoutName},
    ir::{Op, Value},
    ops::{Inline, Kind, Upstream},
};

use super::assembly;
use crate::analysis::Divergence;

pub(super) fn check(inline: Inline<'_>) -> Result<(), Diagnostic> {
    let ops = inline.0.descendants();
    let arguments = inline.0.body().arguments().into_iter().zip(inline.arg_layouts());
    let parts = arguments.filter(|(_, layout)| !is_uniform(layout)).map(|(value, _)| value);
    let divergence = Divergence::among(&ops, parts.chain(ops.iter().copied().flat_map(varying_results)).collect());
    let explain = |error: Diagnostic, origin: Value<'_>| {
        let note = match origin.defining_op() {
            Some(op) => format!("this `{}` differs between lanes", op.name()),
            None => format!("each lane holds its own part of operand {}", origin.position()),
        };
        error.note(origin.location().resolve(), note)
    };
    for &op in ops.iter().filter(|&&op| waits_for_all(op)) {
        if let Some(origin) = divergence.of_arrival(op) {
            let error = op.error("this barrier is under a branch or loop that depends on the lane");
            return Err(explain(error.help("every lane must reach it, so move it out"), origin));
        }
    }
    let end = inline.0.body().last_op().expect("a verified block ends in a terminator");
    for (position, (value, layout)) in end.operands().into_iter().zip(inline.result_layouts()).enumerate() {
        if let Some(origin) = divergence.of_value(value).filter(|_| is_uniform(&layout)) {
            let error = inline.0.error(format!("result {position} is declared `{layout}`, but depends on the lane"));
            let help =
                "yield a tile and reduce it outside; a reduction or a shuffle makes a value uniform only in a warp";
            return Err(explain(error.help(help), origin));
        }
    }
    Ok(())
}

/// Whether all lanes hold the same.
fn is_uniform(layout: &LayoutName) -> bool {
    match layout {
        LayoutName::Uniform | LayoutName::Ref => true,
        LayoutName::Lanes(bits) => bits.iter().all(Option::is_none),
        LayoutName::Strided(_) | LayoutName::Wgmma => false,
    }
}

/// The results that differ between lanes even where all operands are uniform.
fn varying_results(op: Op<'_>) -> Vec<Value<'_>> {
    const VARYING: [&str; 6] = [
        "nvvm.read.ptx.sreg.tid.x",
        "nvvm.read.ptx.sreg.laneid",
        "nvvm.read.ptx.sreg.lanemask",
        "nvvm.read.ptx.sreg.warpid",
        "nvvm.elect.sync",
        "nvvm.ldmatrix",
    ];
    match Kind::of(op) {
        Kind::Atomic(_) | Kind::Update(_) | Kind::TestPhase(_) | Kind::Upstream(Upstream::LaneId) => op.results(),
        // Blocks have one dimension.
        Kind::Upstream(Upstream::ThreadId) if Axis::of(op) == Axis::X => op.results(),
        // Its second result says whether the source lane exists.
        Kind::Upstream(Upstream::Shuffle) => vec![op.result(1)],
        Kind::Upstream(Upstream::Assembly) if VARYING.iter().any(|name| op.name().starts_with(name)) => op.results(),
        _ => Vec::new(),
    }
}

/// Whether `op` is a barrier that all lanes must reach. One with an explicit count of threads is left to its author.
fn waits_for_all(op: Op<'_>) -> bool {
    let uncounted = |statement: &str| {
        let instruction = statement.split_whitespace().find(|word| !word.starts_with(['{', '}'])).unwrap_or_default();
        let barriers = ["bar.sync", "bar.cta.sync", "barrier.sync", "barrier.cta.sync"];
        barriers.iter().any(|barrier| instruction.starts_with(barrier)) && !statement.contains(',')
    };
    match op.name() {
        "gpu.barrier"
        | "mgpu.warpgroup_barrier"
        | "mgpu.consumer_barrier"
        | "mgpu.cluster_barrier"
        | "nvvm.barrier0" => true,
        "nvvm.barrier" => op
            .attribute("operandSegmentSizes")
            .and_then(|sizes| sizes.as_integers())
            .is_some_and(|n| n.get(1) == Some(&0)),
        assembly::INLINE_ASM => assembly::text(op, "asm_string").split(';').any(uncounted),
        _ => false,
    }
}
