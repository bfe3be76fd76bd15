//! The hyperbolic functions and their inverses.

use std::f64::consts::{LN_2, LOG2_E};

use super::{
    super::format::power_of_two,
    Expr,
    coefficients::{SINH, TANH},
    exponential::Scaled,
};

/// Past this, `x + √(x² ± 1)` is `2x` in every type; up to it, `x²` overflows in none.
const HUGE: f64 = power_of_two(60);

impl Expr<'_, '_> {
    /// `(e^|x| + sign * e^-|x|) / 2`.
    fn mean_of_exponentials(self, sign: f64) -> Self {
        let half = Scaled::exp(self.abs(), None).halved().value();
        half.rough_reciprocal().fma(sign * 0.25, half)
    }

    pub(super) fn sinh(self) -> Self {
        self.abs().lt(1.0).select(self.odd_polynomial(&SINH), self.mean_of_exponentials(-1.0).copysign(self))
    }

    pub(super) fn cosh(self) -> Self {
        self.mean_of_exponentials(1.0)
    }

    pub(super) fn tanh(self) -> Self {
        let a = self.abs();
        if self.is_single() {
            let large = ((a * (2.0 * LOG2_E)).rough_exp2() + 1.0).rough_reciprocal().fma(-2.0, 1.0);
            return a.ge(0.625).select(large.copysign(self), self.odd_horner(TANH));
        }
        let grown = (a.clamp(0.0, 20.0) * 2.0).expm1();
        (grown / (grown + 2.0)).copysign(self)
    }

    /// `ln(1 + excess)`, or `ln 2x` where `x` is huge.
    fn log1p_or_doubled(self, excess: Self) -> Self {
        let huge = self.gt(HUGE);
        let logarithm = huge.select(self, excess).log1p();
        logarithm.unless(huge, logarithm + LN_2)
    }

    pub(super) fn asinh(self) -> Self {
        let a = self.abs();
        a.log1p_or_doubled(a.fma(a / (a.fma(a, 1.0).sqrt() + 1.0), a)).copysign(self)
    }

    pub(super) fn acosh(self) -> Self {
        let t = self - 1.0;
        self.log1p_or_doubled(t + t.fma(t, t + t).sqrt()).unless(self.lt(1.0), f64::NAN)
    }

    pub(super) fn atanh(self) -> Self {
        let a = self.abs();
        (((a + a) / (1.0 - a)).log1p() * 0.5).copysign(self)
    }
}
