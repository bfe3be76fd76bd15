//! A mask that compares coordinates hides nothing in most trips of its loop, and a few scalars tell when.

use mgpu_dialect::{
    Element, Emitter,
    ir::{Constant, Editor, Op, Value},
    ops::{Arith, IntPredicate, Kind, Upstream},
};

use crate::rewrite::{Copier, erase_unused};

/// The test takes scalars below this, so that no sum of a few of them wraps in 32 bits. With others the mask is applied.
const SCALAR_LIMIT: i64 = 1 << 27;
const MOST_OPS: usize = 32;

/// The least and the greatest element of a vector, as `i32`, and bounds on those.
#[derive(Clone, Copy)]
struct Extremes<'m> {
    values: [Value<'m>; 2],
    bounds: [i64; 2],
}

struct Test<'e, 'm> {
    e: &'e Emitter<'m>,
    /// Those of the mask, with operands first.
    ops: Vec<Op<'m>>,
    scalars: Vec<Value<'m>>,
}

/// Puts `select` into a branch that runs only if its mask may choose the constant.
pub fn skip_if_idle<'m>(editor: &Editor<'m>, e: &Emitter<'m>, select: Op<'m>) -> Option<()> {
    let kept = (1..3).find(|&arm| select.operand(3 - arm).as_constant().is_some())?;
    e.move_before(select);
    let mut test = Test { e, ops: Vec::new(), scalars: Vec::new() };
    // What a failed attempt has emitted is dead code.
    let mut is_idle = test.is_all(select.operand(0), kept == 1, 0).filter(|_| !test.scalars.is_empty())?;
    for &scalar in &test.scalars {
        let is_small = e.compare(IntPredicate::Ult, scalar, e.integer(scalar.element(), SCALAR_LIMIT));
        is_idle = e.apply(Arith::AndI, [is_idle, is_small]);
    }
    let masked = || {
        let mut copier = Copier::default();
        test.ops.iter().for_each(|&op| _ = copier.copy(e, op));
        copier.copy(e, select).results()
    };
    let results = e.branch(is_idle, &select.result_types(), || vec![select.operand(kept)], masked);
    let mask = select.operand(0);
    editor.replace(select, &results);
    erase_unused(editor, mask);
    Some(())
}

impl<'m> Test<'_, 'm> {
    /// Runs `read` on the op that makes the vector `value`, and notes that op.
    fn visit<T>(
        &mut self,
        value: Value<'m>,
        depth: usize,
        read: impl FnOnce(&mut Self, Op<'m>) -> Option<T>,
    ) -> Option<T> {
        let op = value.defining_op().filter(|_| value.ty().is_vector() && self.ops.len() + depth < MOST_OPS)?;
        let found = read(self, op)?;
        self.ops.push(op);
        Some(found)
    }

    /// A scalar that is true only if every element of `mask` is `wanted`.
    fn is_all(&mut self, mask: Value<'m>, wanted: bool, depth: usize) -> Option<Value<'m>> {
        use IntPredicate::*;
        self.visit(mask, depth, |test, op| match Kind::of(op) {
            Kind::Upstream(Upstream::Broadcast | Upstream::ShapeCast | Upstream::Transpose) => {
                test.is_all(op.operand(0), wanted, depth + 1)
            }
            Kind::Upstream(Upstream::Arith(arith @ (Arith::AndI | Arith::OrI))) => {
                let both =
                    [test.is_all(op.operand(0), wanted, depth + 1)?, test.is_all(op.operand(1), wanted, depth + 1)?];
                Some(test.e.apply(if (arith == Arith::AndI) == wanted { Arith::AndI } else { Arith::OrI }, both))
            }
            Kind::Upstream(Upstream::Arith(Arith::CmpI)) => {
                let [a, b] = [test.extremes(op.operand(0), depth + 1)?, test.extremes(op.operand(1), depth + 1)?];
                let (is_less, is_strict) = match IntPredicate::of(op) {
                    Ult | Ule | Ugt | Uge if a.bounds[0].min(b.bounds[0]) < 0 => return None,
                    Slt | Ult => (true, true),
                    Sle | Ule => (true, false),
                    Sgt | Ugt => (false, true),
                    Sge | Uge => (false, false),
                    Eq | Ne => return None,
                };
                let [low, high] = if is_less == wanted { [a, b] } else { [b, a] };
                Some(test.e.compare(if is_strict == wanted { Slt } else { Sle }, low.values[1], high.values[0]))
            }
            _ => None,
        })
    }

    fn extremes(&mut self, value: Value<'m>, depth: usize) -> Option<Extremes<'m>> {
        let e = self.e;
        let between = |bounds: [i64; 2]| Extremes { values: bounds.map(|bound| e.i32(bound)), bounds };
        let found = self.visit(value, depth, |test, op| match Kind::of(op) {
            _ if value.element().bits() < 32 => None,
            Kind::Iota(iota) => Some(between([0, value.shape()[iota.dim()] - 1])),
            Kind::Upstream(Upstream::Step) => Some(between([0, value.shape()[0] - 1])),
            Kind::Upstream(Upstream::Constant) => {
                let Constant::Splat(bits) = value.as_constant()? else { return None };
                let number = if value.element() == Element::I32 { i64::from(bits as i32) } else { bits as i64 };
                i32::try_from(number).ok().map(|_| between([number; 2]))
            }
            Kind::Upstream(Upstream::Broadcast) if !op.operand(0).ty().is_vector() => {
                let scalar = op.operand(0);
                test.scalars.extend(Some(scalar).filter(|scalar| !test.scalars.contains(scalar)));
                let cast = if scalar.element() == Element::Index { Arith::IndexCast } else { Arith::TruncI };
                Some(Extremes { values: [e.cast(cast, scalar, Element::I32); 2], bounds: [0, SCALAR_LIMIT] })
            }
            Kind::Upstream(Upstream::Broadcast | Upstream::ShapeCast | Upstream::Transpose)
            | Kind::Upstream(Upstream::Arith(Arith::IndexCast | Arith::ExtSI | Arith::TruncI)) => {
                test.extremes(op.operand(0), depth + 1)
            }
            Kind::Upstream(Upstream::Arith(arith @ (Arith::AddI | Arith::SubI | Arith::MulI))) => {
                let [a, b] = [test.extremes(op.operand(0), depth + 1)?, test.extremes(op.operand(1), depth + 1)?];
                let other = |end: usize| if arith == Arith::SubI { 1 - end } else { end };
                let bound = |end: usize| match arith {
                    Arith::AddI => a.bounds[end] + b.bounds[end],
                    Arith::SubI => a.bounds[end] - b.bounds[1 - end],
                    _ => a.bounds[end] * b.bounds[end],
                };
                let values = [0, 1].map(|end| e.apply(arith, [a.values[end], b.values[other(end)]]));
                (arith != Arith::MulI || a.bounds[0].min(b.bounds[0]) >= 0)
                    .then(|| Extremes { values, bounds: [0, 1].map(bound) })
            }
            _ => None,
        })?;
        found.bounds.iter().all(|&bound| i32::try_from(bound).is_ok()).then_some(found)
    }
}
