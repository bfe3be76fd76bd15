//! The softmax of 64 rows whose scores come a tile at a time.

use std::f64::consts::LN_2;

use mgpu::Element::{F32, I32};
use mgpu::builder::*;

use super::config::ROWS;

/// Beyond this, rounding a row's reference alone moves its weights by more than f16 can hold.
const MOST_EXPONENT: f64 = (1 << 26) as f64;

/// In powers of two: weights of up to 256 are far from the largest f16.
const SLACK: f64 = 8.0;

/// For each row, the power of two that its weights are relative to, and their sum in eight parts, so that lanes need
/// not meet until the end.
pub(super) type Totals<'b> = [Value<'b>; 2];

/// No reference falls below this first one, so scores far below it weigh nothing, even in a step that has no others.
pub(super) fn no_keys(b: &Builder) -> Totals<'_> {
    [b.full(F32, &[ROWS, 1], -MOST_EXPONENT), b.full(F32, &[ROWS, 8], 0)]
}

pub(super) struct Softmax<'b> {
    /// From a score to a power of two. It is not zero, so a masked score stays infinite.
    pub scale: Value<'b>,
    pub negative: bool,
    /// A reference moves only when a score passes it by more than [`SLACK`].
    pub lazy: bool,
}

impl<'b> Softmax<'b> {
    /// Hides the columns from `visible` on.
    pub fn masked(&self, scores: Value<'b>, visible: Value<'b>) -> Value<'b> {
        let hidden = if self.negative { f64::INFINITY } else { f64::NEG_INFINITY };
        scores.builder().iota(I32, &scores.shape(), 1).lt(visible).select(scores, hidden)
    }

    /// Gives the weights, the totals with them, and the factor by which all earlier weights shrink.
    pub fn add(&self, [old, sums]: Totals<'b>, scores: Value<'b>) -> (Value<'b>, Totals<'b>, Value<'b>) {
        scores.builder().approximate(|| {
            let peak = scores.reduce(if self.negative { Combine::Min } else { Combine::Max }, keep(1)) * self.scale;
            let reference = if self.lazy { peak.gt(old + SLACK).select(peak, old) } else { peak.max(old) };
            let (weights, shrink) = (scores.mul_add(self.scale, -reference).exp2(), (old - reference).exp2());
            let parts = weights.reshape(&[ROWS, scores.shape()[1] / 8, 8]).sum(1);
            (weights, [reference, sums.mul_add(shrink, parts)], shrink)
        })
    }

    /// `sum * shrink`. If lazy, a warp skips that when none of its references has moved.
    pub fn shrunk(&self, sum: Value<'b>, shrink: Value<'b>) -> Value<'b> {
        if !self.lazy {
            return sum * shrink;
        }
        let (b, shape, operands) = (sum.builder(), sum.shape(), [sum, shrink.broadcast(&[ROWS, 8])]);
        b.inline(operands, &[Layout::Wgmma; 2], &[(Layout::Wgmma, &shape)], |[own, factors]| {
            let moved = (factors.extract([0]).ne(1) | factors.extract([2]).ne(1)).cast(I32).redux(Combine::Or);
            b.if_else(moved.ne(0), || (own.reshape(&[shape[1] / 8, 4]) * factors).reshape(&own.shape()), || own)
        })
    }
}

/// Gives the weighted mean and the log-sum-exp: zeros and minus infinity for a row without keys. Only rows that are
/// `checked` can fault, and those must have keys.
pub(super) fn finish<'b>([reference, sums]: Totals<'b>, sum: Value<'b>, checked: Value<'b>) -> (Value<'b>, Value<'b>) {
    let (b, total, is_unmoved) = (sum.builder(), sums.sum(keep(1)), reference.le(-MOST_EXPONENT));
    // Scores that are NaN leave the reference unmoved too. They, and infinite ones, give NaN and no fault.
    let is_vast = is_unmoved & total.ge(0) | reference.gt(MOST_EXPONENT) & reference.lt(f64::INFINITY);
    // Each lane answers for its own rows, so that the warps need not meet.
    b.inline((checked & is_vast).cast(I32).broadcast(&[ROWS, 8]), &[Layout::Wgmma], &[], |is_wrong| {
        b.assert(is_wrong.eq(0), "the largest scaled score of a row must lie within 4e7 of zero");
    });
    b.approximate(|| (sum * is_unmoved.select(0, 1.0 / total), (reference + total.log2()) * LN_2))
}
