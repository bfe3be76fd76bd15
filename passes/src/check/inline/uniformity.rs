//! Which values and branches of an inline body depend on the lane.
//!
//! A value does if data or control dependences lead to it from one that varies by itself, such as `gpu.thread_id`. A
//! warp's reduction or shuffle of such a value still does: it may be the same within a warp, but not across all four.

use std::collections::hash_map::Entry;

use mgpu_dialect::{
    Diagnostic,
    attributes::{Axis, LayoutName},
    ir::{Op, Value},
    ops::{Inline, Kind, Upstream, joins},
};
use rustc_hash::FxHashMap;

use super::assembly;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'m> {
    Value(Value<'m>),
    /// The path that a control-flow op takes.
    Choice(Op<'m>),
    /// Whether a lane enters the regions of a control-flow op, and how often: its own choice, and those around it.
    Entry(Op<'m>),
}

pub(super) fn check(inline: Inline<'_>) -> Result<(), Diagnostic> {
    let ops = inline.0.descendants();
    let origins = lane_dependent(inline, &ops);
    let explain = |error: Diagnostic, origin: Value<'_>| {
        let note = match origin.defining_op() {
            Some(op) => format!("this `{}` differs between lanes", op.name()),
            None => format!("each lane holds its own part of operand {}", origin.position()),
        };
        error.note(origin.location().resolve(), note)
    };
    for &op in ops.iter().filter(|&&op| waits_for_all(op)) {
        if let Some(&origin) = op.parent().and_then(|parent| origins.get(&Node::Entry(parent))) {
            let error = op.error("this barrier is under a branch or loop that depends on the lane");
            return Err(explain(error.help("every lane must reach it, so move it out"), origin));
        }
    }
    let end = inline.0.body().last_op().expect("a verified block ends in a terminator");
    for (position, (value, layout)) in end.operands().into_iter().zip(inline.result_layouts()).enumerate() {
        if let Some(&origin) = origins.get(&Node::Value(value)).filter(|_| is_uniform(&layout)) {
            let error = inline.0.error(format!("result {position} is declared `{layout}`, but depends on the lane"));
            let help =
                "yield a tile and reduce it outside; a reduction or a shuffle makes a value uniform only in a warp";
            return Err(explain(error.help(help), origin));
        }
    }
    Ok(())
}

/// Each node that depends on the lane, with a value that makes it so.
fn lane_dependent<'m>(inline: Inline<'m>, ops: &[Op<'m>]) -> FxHashMap<Node<'m>, Value<'m>> {
    let arguments = inline.0.body().arguments().into_iter().zip(inline.arg_layouts());
    let mut roots: Vec<_> = arguments.filter(|(_, layout)| !is_uniform(layout)).map(|(value, _)| value).collect();
    let mut feeds = FxHashMap::<_, Vec<_>>::default();
    let mut edge = |from, to| feeds.entry(from).or_default().push(to);
    for &op in ops {
        roots.extend(varying_results(op));
        let deciding = match Kind::of(op) {
            Kind::Upstream(Upstream::For) => op.operands()[..3].to_vec(),
            Kind::Upstream(Upstream::While) => Vec::from_iter(op.body().last_op().map(|end| end.operand(0))),
            _ => op.operands(),
        };
        // For an op without control flow, its `Choice` just links all its operands to all its results.
        deciding.into_iter().for_each(|value| edge(Node::Value(value), Node::Choice(op)));
        op.results().into_iter().for_each(|value| edge(Node::Choice(op), Node::Value(value)));
        if !matches!(Kind::of(op), Kind::Upstream(upstream) if upstream.is_control_flow()) {
            // What the combiner of a reduction captures reaches the results too.
            op.descendants().into_iter().for_each(|inner| edge(Node::Choice(inner), Node::Choice(op)));
            continue;
        }
        edge(Node::Choice(op), Node::Entry(op));
        op.parent().into_iter().for_each(|parent| edge(Node::Entry(parent), Node::Entry(op)));
        let arguments = op.blocks().into_iter().flat_map(|block| block.arguments());
        arguments.for_each(|value| edge(Node::Choice(op), Node::Value(value)));
        for join in joins(op) {
            for source in join.source_values() {
                join.targets.iter().for_each(|&target| edge(Node::Value(source), Node::Value(target)));
            }
        }
    }
    let mut origins = FxHashMap::default();
    let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (Node::Value(root), root)).collect();
    while let Some((node, origin)) = pending.pop() {
        if let Entry::Vacant(unseen) = origins.entry(node) {
            unseen.insert(origin);
            pending.extend(feeds.get(&node).into_iter().flatten().map(|&next| (next, origin)));
        }
    }
    origins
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
        "gpu.barrier" | "mgpu.warpgroup_barrier" | "mgpu.cluster_barrier" | "nvvm.barrier0" => true,
        "nvvm.barrier" => op
            .attribute("operandSegmentSizes")
            .and_then(|sizes| sizes.as_integers())
            .is_some_and(|n| n.get(1) == Some(&0)),
        assembly::INLINE_ASM => assembly::text(op, "asm_string").split(';').any(uncounted),
        _ => false,
    }
}
