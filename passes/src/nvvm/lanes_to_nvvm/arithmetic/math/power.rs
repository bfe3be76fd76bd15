//! Roots and powers.

use std::ops::{Add, Mul};

use mgpu_dialect::Element::{F64, I64};

use super::{Expr, coefficients::ATANH_TAIL, exponential::Scaled, logarithm::Factors, polynomial::LN_2};

impl<'e, 'm> Expr<'e, 'm> {
    pub(super) fn rsqrt(self) -> Self {
        if self.is_single() { self.instruction("rsqrt.approx.f") } else { 1.0 / self.sqrt() }
    }

    /// One step of Newton's method from a guess by logarithms.
    pub(super) fn cbrt(self) -> Self {
        let (a, third) = (self.abs(), 1.0 / 3.0);
        let guess = match self.is_single() {
            true => (a.instruction("lg2.approx.f") * third).rough_exp2(),
            false => (a.log() * third).exp(),
        };
        let root = (a / (guess * guess) - guess).fma(third, guess);
        root.copysign(self).unless(a.eq(0.0) | a.is_infinite(), self)
    }

    pub(super) fn powf(self, y: Self) -> Self {
        self.float_power(y, |a| a.positive_power(Twofold::from(y.cast("llvm.fpext", F64))))
    }

    pub(super) fn rough_powf(self, y: Self) -> Self {
        self.float_power(y, |a| (a.rough_log2() * y).rough_exp2())
    }

    pub(super) fn powi(self, n: Self) -> Self {
        let known = n.as_constant().and_then(|n| n.as_integer());
        known.and_then(|n| self.small_power(n as f64)).unwrap_or_else(|| {
            // An f64 cannot hold every i64.
            let n = n.resize(I64, true);
            let [upper, lower] = [n & -1 << 32, n & 0xffff_ffff].map(|half| half.cast("llvm.sitofp", F64));
            let magnitude = self.abs().positive_power(Twofold::sum(upper, lower));
            magnitude.unless((n & 1).ne(0), magnitude.copysign(self)).unless(n.eq(0), 1.0)
        })
    }

    /// The powers that a few roundings reach.
    fn small_power(self, y: f64) -> Option<Self> {
        Some(match y {
            -1.0 => 1.0 / self,
            1.0 => self,
            2.0 => self * self,
            3.0 => self * self * self,
            _ => return None,
        })
    }

    /// C's `pow`, given the power of `|x|`.
    fn float_power(self, y: Self, of_magnitude: impl Fn(Self) -> Self) -> Self {
        y.as_constant().and_then(|y| self.small_power(y.as_float()?)).unwrap_or_else(|| {
            let magnitude = of_magnitude(self.abs());
            let whole = y.trunc().eq(y);
            let odd = whole & (y * 0.5).trunc().ne(y * 0.5);
            let complex = self.lt(0.0) & self.gt(f64::NEG_INFINITY) & !whole;
            let one = y.eq(0.0) | self.eq(1.0) | (self.eq(-1.0) & y.is_infinite());
            magnitude.unless(odd, magnitude.copysign(self)).unless(complex, f64::NAN).unless(one, 1.0)
        })
    }

    /// `e^(y ln x)`. The product's absolute error is the result's relative error, so it needs ten more bits than
    /// the result has.
    fn positive_power(self, y: Twofold<'e, 'm>) -> Self {
        if self.is_single() {
            return (self.cast("llvm.fpext", F64).log() * y.high).exp().cast("llvm.fptrunc", self.element);
        }
        let Twofold { high, low } = Twofold::log(self) * y;
        Scaled::exp(high, Some(high.abs().lt(1000.0).select(low, 0.0))).value()
    }
}

/// An f64 and what rounding took from it.
#[derive(Clone, Copy)]
struct Twofold<'e, 'm> {
    high: Expr<'e, 'm>,
    low: Expr<'e, 'm>,
}

impl<'e, 'm> From<Expr<'e, 'm>> for Twofold<'e, 'm> {
    fn from(high: Expr<'e, 'm>) -> Self {
        Self { high, low: high.literal(0.0) }
    }
}

impl<'e, 'm> Twofold<'e, 'm> {
    /// Exact if `larger` is zero or has at least the exponent of `smaller`.
    fn sum(larger: Expr<'e, 'm>, smaller: Expr<'e, 'm>) -> Self {
        let high = larger + smaller;
        Self { high, low: larger - high + smaller }
    }

    /// `ln x = exponent ln 2 + 2 atanh s`, to about 64 bits.
    fn log(x: Expr<'e, 'm>) -> Self {
        let constant = |high: f64, low: f64| Self { high: x.literal(high), low: x.literal(low) };
        let factors = Factors::of(x);
        let f = factors.excess;
        let reciprocal = 1.0 / (f + 2.0);
        let high = f * reciprocal;
        let s = Self { high, low: (-high).fma(f, high.fma(-2.0, f)) * reciprocal };
        let z = s * s;
        let third = constant(1.0 / 3.0, f64::EPSILON / 12.0);
        let atanh = s + s * z * (third + Self::from(z.high * z.high.horner(ATANH_TAIL)));
        let doubled = Self { high: atanh.high * 2.0, low: atanh.low * 2.0 };
        let Self { high, low } = Self::from(factors.exponent) * constant(LN_2.0, LN_2.1) + doubled;
        Self { high: factors.or_special(high), low }
    }
}

/// The left term is the larger, as for [`Twofold::sum`].
impl Add for Twofold<'_, '_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, other.high);
        Self { high, low: low + (self.low + other.low) }
    }
}

impl Mul for Twofold<'_, '_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        Self { high, low: self.low.fma(other.high, self.high.fma(other.low, self.high.fma(other.high, -high))) }
    }
}
