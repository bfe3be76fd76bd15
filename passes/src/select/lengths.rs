//! `memref.dim` of a view, as the length that the view was given. A launch can compute that, and so the edge of a tensor.

use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Editor, Op, Value},
    ops::{Arith, Kind, Upstream},
};
use mgpu_layout::Step;

use crate::{
    analysis::{Trace, is_argument},
    ints::Int,
};

pub fn resolve_lengths<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    for op in kernel.0.descendants().into_iter().filter(|&op| Kind::of(op) == Kind::Upstream(Upstream::Dim)) {
        if let Some(length) = length(op) {
            editor.replace(op, &[length]);
        }
    }
}

fn length(op: Op<'_>) -> Option<Value<'_>> {
    let trace = Trace::of(op.operand(0)).filter(|_| !is_argument(op.operand(0)))?;
    let axis = *trace.axes.get(usize::try_from(op.operand(1).as_integer()?).ok()?)?;
    let e = Emitter::before(op);
    Some(match trace.links[axis].last() {
        Some(&Step::Slice { length: Int::Value(length), .. }) => e.apply(Arith::MaxSI, [length, e.index(0)]),
        Some(&(Step::Slice { length: Int::Constant(extent), .. } | Step::Tile { extent, .. })) => e.index(extent),
        _ => e.op("memref.dim").operands([trace.root, e.index(axis as i64)]).value(e.cx().scalar(Element::Index)),
    })
}
