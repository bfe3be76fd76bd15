//! What a loop carries from strip to strip for a reduction, a scan or a contraction along them.
//!
//! Narrow floats are carried in `f32`, so that they are still rounded once.

use mgpu_dialect::{
    Emitter,
    attributes::{Combining, read},
    ir::{Op, Type, Value},
    ops::{Arith, Concat, IntPredicate, Kind, Upstream},
};

use crate::{
    analysis::{reduced_axes, registers},
    parts::{choose, reduce_along, scan_after, scan_end, scan_like},
    rewrite::Copier,
};

/// Whether strips can be combined element by element, with one reduction after the loop. The lanes then exchange
/// nothing within it.
pub(super) fn can_fold(op: Op<'_>) -> bool {
    matches!(Kind::of(op), Kind::Upstream(Upstream::Reduction | Upstream::MultiReduction))
}

/// What that would carry if a strip were all of the source.
pub(super) fn folded_registers(op: Op<'_>) -> i64 {
    let narrow = op.operand(0).element();
    registers(op.operand(0)) * i64::from(kind_of(op).accumulator(narrow).bits() / narrow.bits())
}

pub(super) fn is_scan(op: Op<'_>) -> bool {
    matches!(Kind::of(op), Kind::Scan(_) | Kind::Upstream(Upstream::Scan))
}

fn kind_of(op: Op<'_>) -> Combining {
    read(op, "kind").unwrap_or(Combining::Add)
}

pub(super) struct Total<'e, 'm> {
    pub e: &'e Emitter<'m>,
    pub op: Op<'m>,
    /// The shape of a strip, while those are combined element by element.
    pub folded: Option<Vec<i64>>,
}

impl<'m> Total<'_, 'm> {
    fn widened(&self, value: Value<'m>) -> Value<'m> {
        self.e.cast(Arith::ExtF, value, kind_of(self.op).accumulator(value.element()))
    }

    fn identity(&self, shape: &[i64]) -> Value<'m> {
        let (cx, kind) = (self.e.cx(), kind_of(self.op));
        let wide = kind.accumulator(self.op.operand(0).element());
        self.e.splat(cx.tile(shape, wide), kind.identity(cx, wide))
    }

    fn combine(&self, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        self.e.apply(kind_of(self.op).op_name(a.element()).expect("a verified kind"), [a, b])
    }

    fn reduce(&self, source: Value<'m>, initial: Value<'m>) -> Value<'m> {
        reduce_along(self.e, kind_of(self.op), source, &reduced_axes(self.op), initial)
    }

    /// The op's own initial value, as `wholes` has it, in the type that is carried.
    fn initial(&self, wholes: &Copier<'m>, shape: &[i64]) -> Value<'m> {
        let is_inclusive = self.op.attribute("inclusive").is_some_and(|flag| flag.as_integer() != Some(0));
        let Some(initial) = self.op.get_operand(1).filter(|_| !is_inclusive) else { return self.identity(shape) };
        let initial = wholes.get(initial);
        self.widened(if shape.is_empty() { self.e.unpack(initial)[0] } else { initial })
    }

    /// What enters the loop.
    pub fn start(&self, wholes: &Copier<'m>) -> Vec<Value<'m>> {
        let op = self.op;
        match (Kind::of(op), &self.folded) {
            (Kind::Reduce(_), _) => op.result_types().into_iter().map(|ty| zeros(self.e, ty)).collect(),
            (Kind::Scan(scan), _) => {
                let mut shape = op.result(0).shape();
                shape[scan.axis()] = 1;
                op.results().iter().map(|it| zeros(self.e, self.e.cx().vector(&shape, it.element()))).collect()
            }
            (Kind::Upstream(Upstream::Contract), _) => vec![wholes.get(op.operand(2))],
            (_, Some(shape)) => vec![self.identity(shape)],
            (_, None) => vec![self.initial(wholes, &op.result(op.result_count() - 1).shape())],
        }
    }

    /// Takes in a strip after `done` units, of which the op has `operands`. Gives the strips of a scan.
    pub fn add(
        &self,
        carried: &mut [Value<'m>],
        operands: &[Value<'m>],
        done: Value<'m>,
        copier: &mut Copier<'m>,
    ) -> Vec<Value<'m>> {
        let (e, cx, op) = (self.e, self.e.cx(), self.op);
        let broadcast = |value: Value<'m>, shape: &[i64]| {
            e.op("vector.broadcast").operand(value).value(cx.vector(shape, value.element()))
        };
        // A combiner has no identity to start from.
        let is_first = || e.compare(IntPredicate::Eq, done, e.index(0));
        match Kind::of(op) {
            Kind::Reduce(reduce) => {
                let mut reduce_like = |operands: &[Value<'m>], axis: usize| {
                    let like = e.like(op).attribute("axis", cx.i64(axis as i64)).operands(operands.iter().copied());
                    let like = like.results(op.result_types()).build();
                    copier.copy_regions(e, op, like);
                    like.results()
                };
                let own = reduce_like(operands, reduce.axis());
                let pair = |(&earlier, &own): (&Value<'m>, &Value<'m>)| {
                    let stacked = |count| [vec![count], own.shape()].concat();
                    let both = [earlier, own].map(|total| broadcast(total, &stacked(1)));
                    Concat::emit(e, &both, 0).value(cx.vector(&stacked(2), own.element()))
                };
                let both = reduce_like(&carried.iter().zip(&own).map(pair).collect::<Vec<_>>(), 0);
                carried.copy_from_slice(&choose(e, is_first(), &own, &both));
            }
            Kind::Scan(scan) => {
                let own = scan_like(e, scan, operands, scan.axis(), copier);
                let scanned = choose(e, is_first(), &own, &scan_after(e, scan, (carried, &own), copier));
                carried.iter_mut().zip(&scanned).for_each(|(total, &strip)| *total = scan_end(e, scan, strip));
                return scanned;
            }
            Kind::Upstream(Upstream::Contract) => {
                carried[0] = e.like(op).operands([operands[0], operands[1], carried[0]]).value(carried[0].ty());
            }
            Kind::Upstream(Upstream::Scan) => {
                let (source, mut before) = (self.widened(operands[0]), carried[0]);
                let lines = op.operand(1).ty().with_element(source.element());
                let identity = e.splat(lines, kind_of(op).identity(cx, source.element()));
                let scanned = e.like(op).operands([source, identity]).results([source.ty(), lines]).build().result(0);
                carried[0] = self.reduce(source, before);
                if before.ty().is_vector() {
                    let mut shape = source.shape();
                    shape[reduced_axes(op)[0]] = 1;
                    before = e.op("vector.shape_cast").operand(before).value(cx.vector(&shape, source.element()));
                }
                let total = self.combine(broadcast(before, &source.shape()), scanned);
                return vec![e.cast(Arith::TruncF, total, operands[0].element())];
            }
            _ if self.folded.is_some() => carried[0] = self.combine(carried[0], self.widened(operands[0])),
            _ => carried[0] = self.reduce(self.widened(operands[0]), carried[0]),
        }
        Vec::new()
    }

    /// After the loop. A last, shorter strip may still be added.
    pub fn unfold(&mut self, carried: &mut [Value<'m>], wholes: &Copier<'m>) {
        if self.folded.take().is_some() {
            carried[0] = self.reduce(carried[0], self.initial(wholes, &self.op.result(0).shape()));
        }
    }

    /// The op's whole results. A scan has none.
    pub fn finish(&self, carried: &[Value<'m>]) -> Vec<Value<'m>> {
        let results = self.op.results().into_iter().filter(|_| !is_scan(self.op));
        results.zip(carried).map(|(result, &total)| self.e.cast(Arith::TruncF, total, result.element())).collect()
    }
}

pub(super) fn zeros<'m>(e: &Emitter<'m>, ty: Type<'m>) -> Value<'m> {
    e.splat(ty, e.cx().bits(ty.element().expect("a scalar or a vector"), 0))
}
