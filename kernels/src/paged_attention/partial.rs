//! A softmax over some of a sequence's tokens, to which more can be added.

use mgpu::builder::*;

/// For each row: the largest score, and the sums of the weights and of the weighted values, both relative to that
/// score. The first two are columns.
pub type Partial<'b> = [Value<'b>; 3];

/// The scale, as a sign and a magnitude. Scores take only the sign until the largest has been subtracted, so that no
/// finite scale makes a weight overflow.
#[derive(Clone, Copy)]
pub struct Scale<'b> {
    pub sign: Value<'b>,
    magnitude: Value<'b>,
    /// The magnitude for powers of 2. It is never 0, whose product with a masked score would be NaN.
    exponent: Value<'b>,
}

impl<'b> Scale<'b> {
    pub fn new(scale: Value<'b>) -> Self {
        let (magnitude, least) = (scale.abs(), f64::from(f32::MIN_POSITIVE));
        let sign = magnitude.lt(least).select(0, scale.builder().constant(Element::F32, 1).copysign(scale));
        Self { sign, magnitude, exponent: (magnitude * std::f64::consts::LOG2_E).clamp(least, f64::from(f32::MAX)) }
    }

    /// Of a score that is at most `largest`.
    pub fn weight(self, score: Value<'b>, largest: Value<'b>) -> Value<'b> {
        score.builder().approximate(|| ((score - largest) * self.exponent).exp2())
    }

    /// The result of all tokens, and the vector of its log-sum-exp.
    pub fn finish(self, [largest, total, sum]: Partial<'b>) -> [Value<'b>; 2] {
        let lse = largest * self.magnitude + total.ln();
        [sum * total.eq(0).select(0, 1.0 / total), lse.reshape(&lse.shape()[..1])]
    }
}

/// The largest score of no tokens. It is finite, so that it can be subtracted from itself.
pub const NO_SCORE: f64 = f32::MIN as f64;

/// That of no tokens.
pub fn empty(b: &Builder, rows: i64, columns: i64) -> Partial<'_> {
    [(1, NO_SCORE), (1, 0.0), (columns, 0.0)].map(|(columns, value)| b.full(Element::F32, &[rows, columns], value))
}
