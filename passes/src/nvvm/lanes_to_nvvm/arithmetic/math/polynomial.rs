//! What the formulas are made of: polynomials, and constants with more digits than their type.

use std::f64::consts;

use super::{super::format::Format, Expr, coefficients::Polynomial};

/// A number as the sum of two f64.
#[derive(Clone, Copy)]
pub struct Precise(pub f64, pub f64);

pub const LN_2: Precise = Precise(consts::LN_2, 2.3190468138462996e-17);
pub const LOG2_E: Precise = Precise(consts::LOG2_E, 2.0355273740931033e-17);
pub const LOG10_2: Precise = Precise(consts::LOG10_2, -2.8037281277851704e-18);
pub const HALF_PI: Precise = Precise(consts::FRAC_PI_2, 6.123233995736766e-17);

impl Precise {
    /// As the sum of two numbers of the type of `x`.
    pub fn parts(self, x: Expr<'_, '_>) -> (f64, f64) {
        let high = if x.is_single() { f64::from(self.0 as f32) } else { self.0 };
        (high, self.0 - high + self.1)
    }
}

impl Polynomial {
    pub fn for_type_of(&self, x: Expr<'_, '_>) -> Vec<f64> {
        if x.is_single() { self.single.iter().copied().map(f64::from).collect() } else { self.double.to_vec() }
    }
}

impl Expr<'_, '_> {
    /// The constant term comes first.
    pub(super) fn horner(self, coefficients: &[impl Copy + Into<f64>]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.literal(coefficient.into()));
        terms.reduce(|sum, coefficient| sum.fma(self, coefficient)).expect("a coefficient")
    }

    pub(super) fn polynomial(self, polynomial: &Polynomial) -> Self {
        self.horner(&polynomial.for_type_of(self))
    }

    /// `x + x³ P(x²)`.
    pub(super) fn odd_horner(self, coefficients: &[impl Copy + Into<f64>]) -> Self {
        let square = self * self;
        // The correction to -0 must be -0, or else the sum would be +0.
        let cube = if coefficients[0].into() < 0.0 { self.fma(square, 0.0) } else { self * square };
        cube.fma(square.horner(coefficients), self)
    }

    pub(super) fn odd_polynomial(self, polynomial: &Polynomial) -> Self {
        self.odd_horner(&polynomial.for_type_of(self))
    }

    /// The integer nearest to `self * factor`, as a float and as an integer of the same width.
    ///
    /// Added to 1.5 * 2^23, a small f32 loses its fraction and shows its integer part in the lowest bits.
    pub(super) fn nearest_integer(self, factor: f64) -> (Self, Self) {
        let shifter = self.literal((3i64 << (Format::of(self.element).fraction - 1)) as f64);
        let shifted = self.fma(factor, shifter);
        (shifted - shifter, shifted.bits() - shifter.bits())
    }
}
