//! What an op needs once it works on a part of its tiles, beyond operands and results of that size.

use mgpu_dialect::{
    Emitter,
    attributes::{Combining, Syntax},
    ir::{Constant, Op, Value},
    ops::{Arith, Kind, LAYOUT, Upstream},
};

/// Brings the attributes that depend on a shape up to date with the result's.
pub fn fit_attributes(op: Op<'_>) {
    op.remove_attribute(LAYOUT);
    let cx = op.cx();
    match Kind::of(op) {
        Kind::Upstream(Upstream::Constant) => {
            let result = op.result(0);
            let Some(Constant::Splat(bits)) = result.as_constant() else { unreachable!("only a splat is cut") };
            op.set_attribute("value", cx.dense(result.ty(), &[cx.bits(result.element(), bits)]));
        }
        Kind::Upstream(Upstream::ExtractSlice) => {
            let count = op.attribute("sizes").and_then(|sizes| sizes.as_integers()).map_or(0, |sizes| sizes.len());
            let sizes: Vec<_> = op.result(0).shape()[..count].iter().map(|&extent| cx.i64(extent)).collect();
            op.set_attribute("sizes", cx.array(&sizes));
        }
        _ => {}
    }
}

/// The result of `op`, which is cut along `dim`. One that counts along that starts from `start`.
pub fn count_from<'m>(e: &Emitter<'m>, op: Op<'m>, dim: usize, start: impl FnOnce() -> Value<'m>) -> Value<'m> {
    let part = op.result(0);
    match Kind::of(op) {
        Kind::Iota(iota) if iota.dim() == dim => {}
        Kind::Upstream(Upstream::Step) => {}
        _ => return part,
    }
    let start = e.cast(Arith::IndexCast, start(), part.element());
    e.apply(Arith::AddI, [part, e.op("vector.broadcast").operand(start).value(part.ty())])
}

pub fn reduce_along<'m>(
    e: &Emitter<'m>,
    kind: Combining,
    source: Value<'m>,
    axes: &[usize],
    initial: Value<'m>,
) -> Value<'m> {
    let axes = Vec::from_iter(axes.iter().map(|&axis| axis as i64));
    let op = e.op("vector.multi_reduction").operands([source, initial]).attribute("kind", kind.to_attribute(e.cx()));
    op.attribute("reduction_dims", e.cx().i64_array(&axes)).value(initial.ty())
}
