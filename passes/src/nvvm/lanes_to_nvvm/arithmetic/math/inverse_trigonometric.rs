//! `asin`, `acos`, `atan` and `atan2`.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{
    Expr,
    coefficients::{ASIN, ATAN},
    polynomial::HALF_PI,
};

impl Expr<'_, '_> {
    /// `π/2 - x`.
    fn complement(self) -> Self {
        let (high, low) = HALF_PI.parts(self);
        high - self + low
    }

    /// Whether `|x| > ½`; and then `acos |x| / 2`, which is `asin √((1 - |x|) / 2)`, or else `asin x`.
    fn small_arc(self) -> (Self, Self) {
        let steep = self.abs().gt(0.5);
        (steep, steep.select(self.abs().fma(-0.5, 0.5).sqrt(), self).odd_polynomial(&ASIN))
    }

    pub(super) fn asin(self) -> Self {
        let (steep, arc) = self.small_arc();
        steep.select((arc + arc).complement().copysign(self), arc)
    }

    pub(super) fn acos(self) -> Self {
        let (steep, arc) = self.small_arc();
        steep.select(self.lt(0.0).select(arc.fma(-2.0, PI), arc + arc), FRAC_PI_2 - arc)
    }

    pub(super) fn atan(self) -> Self {
        let a = self.abs();
        let steep = a.gt(1.0);
        let arc = steep.select(a.rough_reciprocal(), a).odd_polynomial(&ATAN);
        arc.unless(steep, arc.complement()).copysign(self)
    }

    pub(super) fn atan2(self, x: Self) -> Self {
        let (rise, run) = (self.abs(), x.abs());
        let steep = rise.gt(run);
        let slope = steep.select(run, rise) / steep.select(rise, run);
        // Two zeros lie on the axis, and two infinities on the diagonal.
        let arc = slope.unless(rise.eq(run), rise.gt(0.0).select(x.literal(1.0), 0.0)).odd_polynomial(&ATAN);
        let arc = arc.unless(steep, arc.complement());
        arc.unless(x.has_sign(), PI - arc).copysign(self)
    }
}
