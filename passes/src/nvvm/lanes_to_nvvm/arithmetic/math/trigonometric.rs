//! `sin`, `cos` and `tan` of an angle that has been reduced to a quadrant.

use super::{
    Expr,
    coefficients::{COS, SIN, TAN},
    quadrant::Angle,
};

impl<'e, 'm> Angle<'e, 'm> {
    pub fn sin(self) -> Expr<'e, 'm> {
        let (r, square) = (self.rest, self.rest * self.rest);
        let cosine = square.fma(square.polynomial(&COS), 1.0);
        let value = (self.quadrant & 1).ne(0).select(cosine, r.odd_polynomial(&SIN));
        value.unless((self.quadrant & 2).ne(0), -value)
    }

    pub fn cos(self) -> Expr<'e, 'm> {
        self.plus_quarter_turn().sin()
    }

    /// Near π/4 the tangent magnifies the rounding of the angle, so that is added back.
    pub fn tan(self) -> Expr<'e, 'm> {
        let (r, square, lost) = (self.rest, self.rest * self.rest, self.lost());
        let value = (r + (r * square).fma(square.polynomial(&TAN), lost.fma(square, lost))).unless(r.eq(0.0), r);
        value.unless((self.quadrant & 1).ne(0), -1.0 / value)
    }
}
