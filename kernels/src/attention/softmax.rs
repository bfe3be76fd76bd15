//! The softmax of 64 rows whose scores come a tile at a time.
//!
//! A weight is `exp2(score * factor - offset)`: one FMA and one `ex2`. The offset is the rounded product of the factor
//! and the row's reference score, and its rounding error cancels in the quotient. In a vast row that error would
//! overflow the weights, so there the factor is a power of two, and the product is exact.

use std::f64::consts::{LN_2, LOG2_E};

use mgpu::Element::{F32, I32};
use mgpu::Scalar;
use mgpu::builder::*;

use super::config::{Config, ROWS};

/// Just below 2^28. An offset up to this is within 8 of the exact product. Past it, a score that is one ulp below the
/// reference weighs under 2^-15 of that, so a larger factor changes less than the rounding of the scores does.
const VAST: f64 = 2.6e8;

/// In powers of two. With the offset's error, weights stay within 2^15, which f16 holds.
const SLACK: f64 = 7.0;

/// For each row, the score that its weights are relative to, and their sum in eight parts, so that lanes need not meet
/// until the end. The score has the sign of the scale folded in.
pub(super) type Totals<'b> = [Value<'b>; 2];

/// The reference is finite, so that masked scores weigh nothing, even in a step that has no others.
pub(super) fn no_keys(b: &Builder) -> Totals<'_> {
    [b.full(F32, &[ROWS, 1], f32::MIN), b.full(F32, &[ROWS, 8], 0)]
}

/// What of the scale decides the code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ScaleKind {
    negative: bool,
    /// The factor is above 1.
    steep: bool,
}

impl ScaleKind {
    /// With the arguments that [`Softmax::declare`] takes.
    pub fn of(scale: f64) -> (Self, [Scalar; 3]) {
        let factor = ((scale.abs() * LOG2_E) as f32).max(f32::from_bits(1));
        let [vast, slack] = [VAST, SLACK].map(|exponent| (exponent / f64::from(factor)) as f32);
        (Self { negative: scale < 0.0, steep: factor > 1.0 }, [factor, vast, slack.min(1e38)].map(Scalar::from))
    }
}

pub(super) struct Softmax<'b> {
    kind: ScaleKind,
    /// From a score to a power of two. It is above zero, so a masked score stays infinite.
    factor: Value<'b>,
    /// [`VAST`] and [`SLACK`] as scores. Arguments take no registers, as quotients would.
    vast: Value<'b>,
    slack: Value<'b>,
    /// A reference moves only when a score passes it by more than the slack.
    lazy: bool,
    /// The offset is computed beside the factor, and not from it.
    urgent: bool,
}

impl<'b> Softmax<'b> {
    pub fn declare(b: &'b Builder, kind: ScaleKind, config: &Config) -> Self {
        let [factor, vast, slack] = [(); 3].map(|()| b.scalar(F32));
        Self { kind, factor, vast, slack, lazy: config.lazy, urgent: config.urgent }
    }

    fn signed(&self, value: Value<'b>) -> Value<'b> {
        if self.kind.negative { -value } else { value }
    }

    /// The factor and the offset of a row. In a vast row the factor is a power of two that parts the scores at least as
    /// well, and whose product with them is finite.
    fn scaling(&self, reference: Value<'b>) -> [Value<'b>; 2] {
        let exact = if self.kind.steep {
            // 2^32 over the reference's power of two, and at most 2^127.
            let inverse = !reference.bitcast(I32) & 0x7f80_0000;
            (inverse + (31 << 23)).unsigned().min(254 << 23).bitcast(F32)
        } else {
            reference.builder().constant(F32, 1)
        };
        let is_vast = reference.abs().gt(self.vast);
        let factor = is_vast.select(exact, self.factor);
        let offset =
            if self.urgent { is_vast.select(reference * exact, reference * self.factor) } else { reference * factor };
        [factor, offset]
    }

    /// Hides the columns from `visible` on.
    pub fn masked(&self, scores: Value<'b>, visible: Value<'b>) -> Value<'b> {
        let hidden = if self.kind.negative { f64::INFINITY } else { f64::NEG_INFINITY };
        scores.builder().iota(I32, &scores.shape(), 1).lt(visible).select(scores, hidden)
    }

    /// Gives the weights, their own totals, and the factor by which those that were relative to `old` shrink.
    pub fn weigh(&self, old: Value<'b>, scores: Value<'b>) -> (Value<'b>, Totals<'b>, Value<'b>) {
        scores.builder().approximate(|| {
            let in_parts = |tile: Value<'b>| tile.reshape(&[ROWS, scores.shape()[1] / 8, 8]);
            let highest = if self.kind.negative { Combine::Min } else { Combine::Max };
            let reference = if self.lazy {
                let peak = self.signed(scores.reduce(highest, keep(1)));
                (peak - old).gt(self.slack).select(peak, old)
            } else {
                // `old` joins before the shuffles, so that the weights wait for one instruction fewer after them.
                self.signed(in_parts(scores).reduce(highest, 1)).max(old).reduce_max(keep(1))
            };
            let [factor, offset] = self.scaling(reference);
            let (weights, shrink) =
                (scores.mul_add(self.signed(factor), -offset).exp2(), (old * factor - offset).exp2());
            (weights, [reference, in_parts(weights).sum(1)], shrink)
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

    /// Gives the weighted mean and the log-sum-exp: zeros and minus infinity for a row without keys.
    pub fn finish(&self, [reference, sums]: Totals<'b>, sum: Value<'b>) -> (Value<'b>, Value<'b>) {
        let (total, [factor, _]) = (sums.sum(keep(1)), self.scaling(reference));
        let error = reference.mul_add(factor, -(reference * factor));
        sum.builder().approximate(|| {
            let lse = reference.mul_add(self.factor * LN_2, (total.log2() - error) * LN_2);
            (sum * total.eq(0).select(0, 1.0 / total), lse)
        })
    }
}
