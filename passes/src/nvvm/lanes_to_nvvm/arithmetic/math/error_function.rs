//! `erf` and `erfc`.

use super::{
    Expr,
    coefficients::{ERF, ERF_TAIL, ERFC},
    exponential::Scaled,
};

impl Expr<'_, '_> {
    /// For `|x| ≤ 1`.
    fn erf_near_zero(self) -> Self {
        self.fma((self * self).polynomial(&ERF), self)
    }

    /// For `x ≥ ½`.
    fn erfc_of_large(self) -> Self {
        let x = self.clamp(0.0, if self.is_single() { 10.2 } else { 27.3 });
        let square = x * x;
        let bell = Scaled::exp(-square, Some((-x).fma(x, square)));
        let q = if x.is_single() { (x - 3.0) * (x + 3.0).rough_reciprocal() } else { (x - 3.0) / (x + 3.0) };
        let p = q.polynomial(&ERFC);
        // (1 + p) / (1 + 2x) as `ratio + rest`: three more roundings would not fit in the bound.
        let reciprocal = x.fma(2.0, 1.0).rough_reciprocal();
        let ratio = p.fma(reciprocal, reciprocal);
        let rest = (ratio.fma(x * -2.0, 1.0) - ratio + p) * reciprocal;
        bell.scale(ratio + ratio.fma(bell.excess, rest.fma(bell.excess, rest)))
    }

    pub(super) fn erf(self) -> Self {
        let a = self.abs();
        let tail = match self.is_single() {
            true => a.binary("llvm.intr.minnum", 4.0).horner(ERF_TAIL).rough_exp2(),
            false => a.erfc_of_large(),
        };
        a.ge(1.0).select((1.0 - tail).copysign(self), self.erf_near_zero())
    }

    pub(super) fn erfc(self) -> Self {
        let tail = self.abs().erfc_of_large();
        self.abs().ge(0.5).select(tail.unless(self.lt(0.0), 2.0 - tail), 1.0 - self.erf_near_zero())
    }
}
