//! The index arithmetic of the `affine` dialect.

use mgpu_dialect::{
    ir::{Affine, AffineOp, Attribute, Op, Value},
    ops::{Arith, IntPredicate},
};

use super::{Importer, Rewritten, integers};

impl<'m> Importer<'_, 'm> {
    pub(super) fn affine(&self, op: Op<'m>) -> Rewritten {
        let (map, inputs) = (op.attribute("map").and_then(Attribute::as_affine_map), op.operands());
        let best = if op.name() == "affine.max" { Arith::MaxSI } else { Arith::MinSI };
        let results = map.iter().flatten().map(|result| self.evaluate(result, &inputs));
        let result = results.reduce(|a, b| self.arith(best, a, b));
        self.replace(op, &[result.ok_or_else(|| op.error(format!("the map of `{}` has no result", op.name())))?])
    }

    fn evaluate(&self, expression: &Affine, inputs: &[Value<'m>]) -> Value<'m> {
        match expression {
            Affine::Constant(value) => self.e.index(*value),
            Affine::Input(position) => inputs[*position],
            Affine::Binary(op, sides) => {
                let [a, b] = sides.each_ref().map(|side| self.evaluate(side, inputs));
                match op {
                    AffineOp::Add => self.arith(Arith::AddI, a, b),
                    AffineOp::Mul => self.arith(Arith::MulI, a, b),
                    AffineOp::FloorDiv => self.arith(Arith::FloorDivSI, a, b),
                    AffineOp::CeilDiv => self.arith(Arith::CeilDivSI, a, b),
                    AffineOp::Mod => self.modulo(a, b),
                }
            }
        }
    }

    /// Never negative, unlike `arith.remsi`.
    fn modulo(&self, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        let rest = self.arith(Arith::RemSI, a, b);
        let is_negative = self.e.compare(IntPredicate::Slt, rest, self.e.index(0));
        self.e.select(is_negative, self.arith(Arith::AddI, rest, b), rest)
    }

    pub(super) fn delinearize(&self, op: Op<'m>) -> Rewritten {
        let basis = self.mixed(op, "static_basis", &mut op.operands().into_iter().skip(1));
        let (mut rest, mut digits) = (op.operand(0), Vec::new());
        // The outermost size, if there is one, is only a promise.
        for &size in basis.iter().rev().take(op.result_count().saturating_sub(1)) {
            digits.push(self.modulo(rest, size));
            rest = self.arith(Arith::FloorDivSI, rest, size);
        }
        digits.extend((op.result_count() > 0).then_some(rest));
        digits.reverse();
        self.replace(op, &digits)
    }

    pub(super) fn linearize(&self, op: Op<'m>) -> Rewritten {
        let mut digits = op.operands();
        let sizes = digits.split_off(integers(op, "operandSegmentSizes")[0] as usize);
        let basis = self.mixed(op, "static_basis", &mut sizes.into_iter());
        let Some((&first, others)) = digits.split_first() else { return self.replace(op, &[self.e.index(0)]) };
        let append = |sum, (&digit, &size)| self.arith(Arith::AddI, self.arith(Arith::MulI, sum, size), digit);
        self.replace(op, &[others.iter().zip(&basis[basis.len() - others.len()..]).fold(first, append)])
    }
}
