//! `exp`, `exp2` and `expm1`.

use std::f64::consts;

use super::{
    super::format::Format,
    Expr,
    coefficients::EXP,
    polynomial::{LN_2, LOG2_E},
};

/// `2^exponent * (1 + excess)`, whose exponent may be beyond the type's.
#[derive(Clone, Copy)]
pub struct Scaled<'e, 'm> {
    pub exponent: Expr<'e, 'm>,
    pub excess: Expr<'e, 'm>,
}

impl<'e, 'm> Scaled<'e, 'm> {
    /// `2^exponent * e^r`, for `|r| ≤ ln 2 / 2`.
    fn new(exponent: Expr<'e, 'm>, r: Expr<'e, 'm>) -> Self {
        Self { exponent, excess: (r * r).fma(r.polynomial(&EXP), r) }
    }

    /// `e^(x + tail)`, where `tail` is tiny.
    pub fn exp(x: Expr<'e, 'm>, tail: Option<Expr<'e, 'm>>) -> Self {
        let limit = x.exponent_limit() * consts::LN_2;
        let (x, (high, low)) = (x.clamp(-limit, limit), LN_2.parts(x));
        let (n, exponent) = x.nearest_integer(consts::LOG2_E);
        let r = n.fma(-high, x);
        Self::new(exponent, tail.map_or_else(|| n.fma(-low, r), |tail| r + n.fma(-low, tail)))
    }

    pub fn halved(self) -> Self {
        Self { exponent: self.exponent - 1, ..self }
    }

    pub fn value(self) -> Expr<'e, 'm> {
        self.scale(self.excess + 1.0)
    }

    /// `x * 2^exponent`, in two steps, so that it overflows and underflows as the product does.
    pub fn scale(self, x: Expr<'e, 'm>) -> Expr<'e, 'm> {
        let half = self.exponent >> 1;
        x * x.two_to_the(half) * x.two_to_the(self.exponent - half)
    }
}

impl Expr<'_, '_> {
    /// A power of two that overflows, and whose reciprocal rounds to zero.
    fn exponent_limit(self) -> f64 {
        let Format { fraction, bias, .. } = Format::of(self.element);
        (bias + fraction + 3) as f64
    }

    /// A normal number of this type.
    fn two_to_the(self, exponent: Self) -> Self {
        let Format { fraction, bias, .. } = Format::of(self.element);
        ((exponent + bias) << fraction).bitcast(self.element)
    }

    pub(super) fn exp(self) -> Self {
        if !self.is_single() {
            return Scaled::exp(self, None).value();
        }
        // e^x = 2^n * 2^(x log2 e - n) for any n. The free clamp to [0, 1] of a multiply-add keeps n within the 254
        // normal exponents; past them the second factor overflows or underflows by itself.
        let position = self.fma(consts::LOG2_E / 253.0, 126.0 / 253.0).instruction("saturate.f");
        let shifter = f64::from(3 << 22);
        let biased = position.fma(253.0, shifter + 1.0);
        let (high, low) = LOG2_E.parts(self);
        let fraction = self.fma(low, self.fma(high, shifter + 127.0 - biased));
        fraction.rough_exp2() * (biased.bits() << 23).bitcast(self.element)
    }

    pub(super) fn exp2(self) -> Self {
        if self.is_single() {
            return self.instruction("ex2.approx");
        }
        let x = self.clamp(-self.exponent_limit(), self.exponent_limit());
        let (n, exponent) = x.nearest_integer(1.0);
        Scaled::new(exponent, (x - n) * consts::LN_2).value()
    }

    pub(super) fn expm1(self) -> Self {
        let overflow = (Format::of(self.element).bias as f64 + 1.25) * consts::LN_2;
        let Scaled { exponent, excess } = Scaled::exp(self.clamp(-40.0, overflow), None);
        // Halved, since 2^exponent may overflow where the result does not.
        let half = self.two_to_the(exponent - 1);
        (half.fma(excess, half - 0.5) * 2.0).unless(exponent.eq(0), excess).copysign(self)
    }
}
