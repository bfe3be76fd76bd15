//! Mathematical functions, under the names that Rust's numbers give them.

use super::{Builder, Combine, Operand, Value, arithmetic::Elementwise, operand::Sign};
use crate::Element;

impl Builder {
    /// Lets the float functions and divisions that `build` makes use the hardware's approximations. Elsewhere
    /// functions are within 4 ulp, and division is exact.
    pub fn approximate<R>(&self, build: impl FnOnce() -> R) -> R {
        let outer = self.approximating.replace(true);
        let result = build();
        self.approximating.set(outer);
        result
    }

    /// Lets a float product and a sum that `build` makes become one instruction, which rounds once.
    pub fn with_fma<R>(&self, build: impl FnOnce() -> R) -> R {
        let outer = self.fusing.replace(true);
        let result = build();
        self.fusing.set(outer);
        result
    }
}

macro_rules! functions {
    ($($(#[doc = $doc:literal])+ $method:ident($($other:ident),*) = $($kind:ident($($how:expr),+)).+;)*) => {
        impl<'b> Value<'b> {$(
            $(#[doc = $doc])+
            #[track_caller]
            pub fn $method(self $(, $other: impl Into<Operand<'b>>)*) -> Self {
                let function = Elementwise::named(stringify!($method))$(.$kind($($how),+))+;
                self.apply(function, &[self.into() $(, $other.into())*])
            }
        )*}
    };
}

functions! {
    /// The absolute value.
    abs() = float("math.absf").integer("math.absi", Sign::Signed);
    /// This magnitude with the sign of `sign`.
    copysign(sign) = float("math.copysign");
    /// `self * factor + term`, rounded once.
    mul_add(factor, term) = float("math.fma");
    /// Rounds down.
    floor() = float("math.floor");
    /// Rounds up.
    ceil() = float("math.ceil");
    /// Rounds towards zero.
    trunc() = float("math.trunc");
    /// Rounds to the nearest integer, and ties away from zero.
    round() = float("math.round");
    /// Rounds to the nearest integer, and ties to even.
    round_ties_even() = float("math.roundeven");
    /// The square root.
    sqrt() = float("math.sqrt");
    /// One over the square root.
    rsqrt() = float("math.rsqrt");
    /// The cube root.
    cbrt() = float("math.cbrt");
    /// `self` to the power of `exponent`.
    pow(exponent) = float("math.powf").integer("math.ipowi", Sign::Signed);
    /// e to this power.
    exp() = float("math.exp");
    /// 2 to this power.
    exp2() = float("math.exp2");
    /// `exp(self) - 1`, accurate near zero.
    exp_m1() = float("math.expm1");
    /// The natural logarithm.
    ln() = float("math.log");
    /// `ln(1 + self)`, accurate near zero.
    ln_1p() = float("math.log1p");
    /// The logarithm to base 2.
    log2() = float("math.log2");
    /// The logarithm to base 10.
    log10() = float("math.log10");
    /// The sine, of radians.
    sin() = float("math.sin");
    /// The cosine, of radians.
    cos() = float("math.cos");
    /// The tangent, of radians.
    tan() = float("math.tan");
    /// The inverse sine.
    asin() = float("math.asin");
    /// The inverse cosine.
    acos() = float("math.acos");
    /// The inverse tangent.
    atan() = float("math.atan");
    /// The angle of the point `(x, self)`.
    atan2(x) = float("math.atan2");
    /// The hyperbolic sine.
    sinh() = float("math.sinh");
    /// The hyperbolic cosine.
    cosh() = float("math.cosh");
    /// The hyperbolic tangent.
    tanh() = float("math.tanh");
    /// The inverse hyperbolic sine.
    asinh() = float("math.asinh");
    /// The inverse hyperbolic cosine.
    acosh() = float("math.acosh");
    /// The inverse hyperbolic tangent.
    atanh() = float("math.atanh");
    /// The error function.
    erf() = float("math.erf");
    /// `1 - erf(self)`, accurate for large values.
    erfc() = float("math.erfc");
    /// The quotient of integers, rounded up.
    div_ceil(divisor) = integer("arith.ceildivsi", Sign::Signed);
    /// The quotient of integers, rounded down.
    div_floor(divisor) = integer("arith.floordivsi", Sign::Signed);
    /// The number of bits that are set.
    count_ones() = integer("math.ctpop", Sign::Either);
    /// The number of zero bits above the highest one.
    leading_zeros() = integer("math.ctlz", Sign::Either);
    /// The number of zero bits below the lowest one.
    trailing_zeros() = integer("math.cttz", Sign::Either);
}

impl<'b> Value<'b> {
    /// The smaller of the two, element by element; NaN if either is.
    #[track_caller]
    pub fn min(self, other: impl Into<Operand<'b>>) -> Self {
        self.combine(Combine::Min, other)
    }

    /// The larger of the two, element by element; NaN if either is.
    #[track_caller]
    pub fn max(self, other: impl Into<Operand<'b>>) -> Self {
        self.combine(Combine::Max, other)
    }

    /// `self.max(low).min(high)`.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Operand<'b>>, high: impl Into<Operand<'b>>) -> Self {
        self.max(low).min(high)
    }

    /// Whether a float is NaN, as `i1`.
    #[track_caller]
    pub fn is_nan(self) -> Self {
        self.classify("is_nan", "math.isnan")
    }

    /// Whether a float is neither infinite nor NaN, as `i1`.
    #[track_caller]
    pub fn is_finite(self) -> Self {
        self.classify("is_finite", "math.isfinite")
    }

    #[track_caller]
    fn classify(self, spelling: &str, name: &'static str) -> Self {
        self.derive(|site, data| match data.element.is_float() {
            true => Ok(site.op(name, [self]).value(data.of(Element::I1))),
            false => site.inapplicable(spelling, &data),
        })
    }
}
