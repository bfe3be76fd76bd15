//! What an op needs once it works on a part of its tiles, beyond operands and results of that size.

use mgpu_dialect::{
    Emitter, Function,
    attributes::{Combining, Syntax},
    ir::{Constant, Op, RefType, Space, Value},
    ops::{Alloc, Arith, Concat, Kind, LAYOUT, Scan, Upstream},
};

use crate::{
    analysis::{buffers, footprint},
    rewrite::{Copier, vector_box},
};

/// Of a value that may go through a buffer.
pub const SMALL_BYTES: i64 = 32 << 10;
/// Of all buffers of a kernel that gets more, which leaves room for stages and scratch space.
const BUFFER_BYTES: i64 = 96 << 10;

pub fn bytes(value: Value<'_>) -> i64 {
    value.ty().element_count() * i64::from(value.element().stored_bits().div_ceil(8))
}

pub fn suits_buffer(value: Value<'_>) -> bool {
    bytes(value) <= SMALL_BYTES && value.element().stored_bits() >= 8
}

pub fn has_room_for_buffers<'m>(kernel: Function<'m>, values: impl IntoIterator<Item = Value<'m>>) -> bool {
    let (own, more): (i64, i64) =
        (buffers(kernel).into_iter().map(footprint).sum(), values.into_iter().map(bytes).sum());
    more == 0 || own + more <= BUFFER_BYTES
}

/// A buffer at the top of `kernel`, in which the parts of `value` are put together.
pub fn buffer_for<'m>(kernel: Function<'m>, value: Value<'m>) -> Value<'m> {
    let top = Emitter::before(kernel.body().first_op().expect("a terminator"));
    let ty = RefType::dense(value.element(), Space::Shared, value.shape().into_iter().map(Some).collect());
    top.set_location(value.location());
    Alloc::emit(&top, None, false, None, None, None, None).value(top.cx().memref(&ty))
}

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

/// `scan` on other values, along `axis`. `copier` has what its combiner takes from outside.
pub fn scan_like<'m>(
    e: &Emitter<'m>,
    scan: Scan<'m>,
    values: &[Value<'m>],
    axis: usize,
    copier: &mut Copier<'m>,
) -> Vec<Value<'m>> {
    let like = e.like(scan.0).attribute("axis", e.cx().i64(axis as i64)).operands(values.iter().copied());
    let like = like.results(values.iter().map(|value| value.ty())).build();
    copier.copy_regions(e, scan.0, like);
    like.results()
}

/// The total of each line of a result of `scan`, with an extent of 1 along its axis.
pub fn scan_end<'m>(e: &Emitter<'m>, scan: Scan<'m>, scanned: Value<'m>) -> Value<'m> {
    let (mut shape, mut corner) = (scanned.shape(), vec![0; scanned.shape().len()]);
    let extent = std::mem::replace(&mut shape[scan.axis()], 1);
    corner[scan.axis()] = if scan.reverse() { 0 } else { extent - 1 };
    vector_box(e, scanned, &corner, &shape)
}

/// The results of `scan` on one part, with the totals `before` it taken in.
pub fn scan_after<'m>(
    e: &Emitter<'m>,
    scan: Scan<'m>,
    (before, own): (&[Value<'m>], &[Value<'m>]),
    copier: &mut Copier<'m>,
) -> Vec<Value<'m>> {
    // A scan of pairs applies the combiner element by element.
    let later = usize::from(!scan.reverse());
    let pair = |(&before, &own): (&Value<'m>, &Value<'m>)| {
        let stacked = |count| e.cx().vector(&[vec![count], own.shape()].concat(), own.element());
        let mut both = [before, own].map(|value| e.op("vector.broadcast").operand(value).value(stacked(1)));
        both.swap(1, later);
        Concat::emit(e, &both, 0).value(stacked(2))
    };
    let pairs = scan_like(e, scan, &Vec::from_iter(before.iter().zip(own).map(pair)), 0, copier);
    let pick = |(pair, &own): (Value<'m>, &Value<'m>)| {
        let combined =
            e.op("vector.extract").operand(pair).attribute("static_position", e.cx().i64_array(&[later as i64]));
        combined.value(own.ty())
    };
    pairs.into_iter().zip(own).map(pick).collect()
}

/// All of `yes` or all of `no`.
pub fn choose<'m>(e: &Emitter<'m>, condition: Value<'m>, yes: &[Value<'m>], no: &[Value<'m>]) -> Vec<Value<'m>> {
    yes.iter().zip(no).map(|(&yes, &no)| e.select(condition, yes, no)).collect()
}
