//! `log`, `log2`, `log10` and `log1p`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

use super::{
    super::format::{Format, power_of_two},
    Expr,
    coefficients::{ATANH, LOG},
    polynomial::LOG10_2,
};

/// A positive finite number as `2^exponent * (1 + excess)`, with `1 + excess` between √½ and √2. Both are floats.
#[derive(Clone, Copy)]
pub struct Factors<'e, 'm> {
    pub exponent: Expr<'e, 'm>,
    pub excess: Expr<'e, 'm>,
    /// The number, scaled up if it was denormal.
    normal: Expr<'e, 'm>,
}

impl<'e, 'm> Factors<'e, 'm> {
    pub fn of(x: Expr<'e, 'm>) -> Self {
        let format = Format::of(x.element);
        let tiny = x.lt(format.smallest_normal());
        let normal = x.unless(tiny, x * power_of_two(format.fraction));
        let field = (normal.bits() - x.literal(FRAC_1_SQRT_2).bits()) & (-1 << format.fraction);
        let scaling = tiny.select(x.literal(-format.fraction as f64), 0.0);
        let exponent = field.cast("llvm.sitofp", x.element).fma(power_of_two(-format.fraction), scaling);
        Self { exponent, excess: (normal.bits() - field).bitcast(x.element) - 1.0, normal }
    }

    /// `ln(1 + excess)`.
    fn log_of_rest(self) -> Expr<'e, 'm> {
        let f = self.excess;
        if f.is_single() {
            return (f * f).fma(f.horner(LOG), f);
        }
        // ln(1 + f) = 2 atanh s. As 2s = f - sf, the error of the division touches only the smaller term.
        let s = f / (f + 2.0);
        let z = s * s;
        s.fma((z * 2.0).fma(z.horner(ATANH), -f), f)
    }

    /// `logarithm` where the number is positive and finite; elsewhere what a logarithm to any base gives.
    pub fn or_special(self, logarithm: Expr<'e, 'm>) -> Expr<'e, 'm> {
        let x = self.normal;
        let special = match x.is_single() {
            true => x.rough_log2(),
            false => x.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY),
        };
        (x.gt(0.0) & x.lt(f64::INFINITY)).select(logarithm, special)
    }
}

impl Expr<'_, '_> {
    pub(super) fn log(self) -> Self {
        let x = Factors::of(self);
        x.or_special(x.exponent.fma(LN_2, x.log_of_rest()))
    }

    pub(super) fn log2(self) -> Self {
        let x = Factors::of(self);
        x.or_special(x.log_of_rest().fma(LOG2_E, x.exponent))
    }

    pub(super) fn log10(self) -> Self {
        let (x, (high, low)) = (Factors::of(self), LOG10_2.parts(self));
        x.or_special(x.exponent.fma(high, x.log_of_rest().fma(LOG10_E, x.exponent * low)))
    }

    /// `ln(sum + lost) ≈ ln(sum) + lost / sum`, where `lost` is what rounding took from `1 + x`.
    pub(super) fn log1p(self) -> Self {
        let sum = self + 1.0;
        let (x, lost) = (Factors::of(sum), self - (sum - 1.0));
        let logarithm = x.exponent.fma(LN_2, lost.fma(sum.rough_reciprocal(), x.log_of_rest()));
        x.or_special(logarithm).unless(sum.eq(1.0), self)
    }
}
