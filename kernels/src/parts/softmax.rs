//! The online softmax of attention: that of rows whose scores come a tile at a time.
//!
//! Each row has a reference score, which is its maximum so far or near it. A weight is `exp2(score * factor - offset)`:
//! one FMA and one `ex2`. The offset is the rounded product of the factor and the reference, and its rounding error
//! cancels when the row is normalised. In a row with a huge reference that error would overflow the weights, so there the
//! factor is a power of two, and the product is exact. Every finite score is thus taken, at any scale.

use std::f64::consts::{LN_2, LOG2_E};

use mgpu::Element::{F32, F64, I32};
use mgpu::Scalar;
use mgpu::builder::*;

use crate::error::require;
use crate::request::Request;
use crate::{Domain, Error, OptionSpec};

/// Just below 2^28. An offset up to this is within 8 of the exact product. Past it, a score that is one ulp below the
/// reference weighs under 2^-15 of that, so a larger factor changes less than the rounding of the scores does.
const HUGE: f64 = 2.6e8;

/// How far a score may pass a lazy reference, in powers of two. With the offset's error, weights stay within 2^15, which
/// f16 holds.
const SLACK: f64 = 7.0;

/// A row's sum of weights is kept in this many columns. Each stays in one lane of an accumulator, so only the end needs
/// shuffles to add them up.
const SUM_COLUMNS: i64 = 8;

/// The reference of a row without keys. It is finite, so that masked scores weigh 0, and not NaN, in such a row too.
pub const NO_SCORE: f64 = f32::MIN as f64;

pub static SCALE: OptionSpec = OptionSpec {
    name: "scale",
    summary: "multiplies the scores; 1 / sqrt(width) without this",
    domain: Domain::Finite,
};
pub static SOFT_CAP: OptionSpec = OptionSpec {
    name: "soft_cap",
    summary: "a scaled score s becomes soft_cap * tanh(s / soft_cap)",
    domain: Domain::NonNegative,
};

/// For each row, the reference, negated if the scale is negative, and columns that add up to the sum of the weights.
pub type Totals<'b> = [Value<'b>; 2];

/// A softmax over some of the keys: its totals, and the weighted sum of their values.
pub type Partial<'b> = (Totals<'b>, Value<'b>);

pub fn no_keys(b: &Builder, rows: i64) -> Totals<'_> {
    [b.full(F32, &[rows, 1], NO_SCORE), b.full(F32, &[rows, SUM_COLUMNS], 0)]
}

/// The properties of the scale that are compiled in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ScaleKind {
    negative: bool,
    factor_above_one: bool,
}

/// That of [`SCALE`], for heads of this width.
pub fn scale_of(request: &Request<'_>, width: i64) -> Result<f64, Error> {
    let scale = request.float(&SCALE).unwrap_or((width as f64).sqrt().recip());
    require!((scale as f32).is_finite(), "`scale` is {scale:e}; expected one that f32 holds");
    Ok(scale)
}

impl ScaleKind {
    /// That of [`scale_of`].
    pub fn of(request: &Request<'_>, width: i64) -> Result<(Self, [Scalar; 4]), Error> {
        scale_of(request, width).map(Self::new)
    }

    /// With the arguments that [`Softmax::declare`] adds.
    pub fn new(scale: f64) -> (Self, [Scalar; 4]) {
        let factor = ((scale.abs() * LOG2_E) as f32).clamp(f32::from_bits(1), f32::MAX);
        let [huge, slack] = [HUGE, SLACK].map(|exponent| (exponent / f64::from(factor)) as f32);
        let arguments = [factor, huge, slack.min(1e38), scale.abs() as f32].map(Scalar::from);
        (Self { negative: scale < 0.0, factor_above_one: factor > 1.0 }, arguments)
    }
}

/// Choices that change only speed and rounding.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// A reference moves only when a score passes it by more than [`SLACK`], so most steps rescale nothing.
    pub lazy: bool,
    /// The offset is computed beside the factor and not from it: one more instruction, and a shorter critical path.
    pub low_latency: bool,
}

#[derive(Clone, Copy)]
pub struct Softmax<'b> {
    kind: ScaleKind,
    tuning: Tuning,
    /// `|scale| * log2(e)`, but above zero, so that a masked score stays infinite.
    factor: Value<'b>,
    /// [`HUGE`] and [`SLACK`] divided by the factor. As arguments of the kernel they take no registers.
    huge: Value<'b>,
    slack: Value<'b>,
    /// `|scale|`.
    magnitude: Value<'b>,
}

impl<'b> Softmax<'b> {
    /// Adds the scale to the kernel's arguments.
    pub fn declare(b: &'b Builder, kind: ScaleKind, tuning: Tuning) -> Self {
        let [factor, huge, slack, magnitude] = [(); 4].map(|()| b.scalar(F32));
        Self { kind, tuning, factor, huge, slack, magnitude }
    }

    /// The score that weighs nothing.
    pub fn hidden(&self) -> f64 {
        if self.kind.negative { f64::INFINITY } else { f64::NEG_INFINITY }
    }

    /// Gives the weights of a tile of scores, that tile's totals, and the factor by which to rescale all that was relative
    /// to the reference `old`.
    pub fn weigh(&self, old: Value<'b>, scores: Value<'b>) -> (Value<'b>, Totals<'b>, Value<'b>) {
        scores.builder().approximate(|| {
            let shape = scores.shape();
            let by_lane = |tile: Value<'b>| tile.reshape(&[shape[0], shape[1] / SUM_COLUMNS, SUM_COLUMNS]);
            let highest = if self.kind.negative { Combine::Min } else { Combine::Max };
            let reference = if self.tuning.lazy {
                let peak = self.signed(scores.reduce(highest, keep(1)));
                (peak - old).gt(self.slack).select(peak, old)
            } else {
                // `old` joins before the shuffles, so that the weights wait for one instruction fewer after them.
                self.signed(by_lane(scores).reduce(highest, 1)).max(old).reduce_max(keep(1))
            };
            let scaling @ [factor, offset] = self.scaling(reference);
            let (weights, rescale) = (scores.mul_add(self.signed(factor), -offset).exp2(), rescale(old, scaling));
            (weights, [reference, by_lane(weights).sum(1)], rescale)
        })
    }

    /// `sum * rescale`, for an accumulator. If lazy, a warp skips that when none of its references has moved.
    pub fn rescaled(&self, sum: Value<'b>, rescale: Value<'b>) -> Value<'b> {
        if !self.tuning.lazy {
            return sum * rescale;
        }
        let (b, shape) = (sum.builder(), sum.shape());
        let operands = [sum, rescale.broadcast(&[shape[0], 8])];
        b.inline(operands, &[Layout::Wgmma; 2], &[(Layout::Wgmma, &shape)], |[own, factors]| {
            // Of each 8 columns, a lane holds two in one row and then two in another.
            let moved = (factors.extract([0]).ne(1) | factors.extract([2]).ne(1)).cast(I32).redux(Combine::Or);
            b.if_else(moved.ne(0), || (own.reshape(&[shape[1] / 8, 4]) * factors).reshape(&own.shape()), || own)
        })
    }

    /// Adds to `partial` those of other keys, which are stacked along a new first dimension: the reduction of split-KV.
    pub fn merge(&self, partial: Partial<'b>, ([references, totals], sums): Partial<'b>) -> Partial<'b> {
        let ([old, total], sum) = partial;
        let reference = old.max(references.reduce_max(0));
        let scaling = self.scaling(reference);
        let [own, others] = old.builder().approximate(|| [old, references].map(|old| rescale(old, scaling)));
        ([reference, total * own + (totals * others).sum(0)], sum * own + (sums * others).sum(0))
    }

    /// Gives the weighted mean, and a vector of each row's log-sum-exp: zeros and minus infinity for a row without keys.
    pub fn finish(&self, ([reference, totals], sum): Partial<'b>) -> (Value<'b>, Value<'b>) {
        let (total, [factor, _]) = (totals.sum(keep(1)), self.scaling(reference));
        let error = reference.mul_add(factor, -(reference * factor));
        sum.builder().approximate(|| {
            let lse = reference.mul_add(self.magnitude, (total.log2() - error) * LN_2);
            (sum * total.eq(0).select(0, 1.0 / total), lse.reshape(&lse.shape()[..1]))
        })
    }

    /// The normalised weights of scores whose log-sum-exp, in base 2, is `offset`.
    pub fn normalised(&self, scores: Value<'b>, offset: Value<'b>) -> Value<'b> {
        scores.builder().approximate(|| scores.mul_add(self.signed(self.factor), -offset).exp2())
    }

    /// The weight of a [signed](Self::signed) score that lies `difference` from the reference. Both are f64.
    pub fn weight(&self, difference: Value<'b>) -> Value<'b> {
        let exponent = (difference * self.factor.cast(F64)).cast(F32);
        exponent.builder().approximate(|| exponent.exp2()).cast(F64)
    }

    /// Negated if the scale is negative.
    pub fn signed(&self, value: Value<'b>) -> Value<'b> {
        if self.kind.negative { -value } else { value }
    }

    /// The factor and the offset of a row. For a huge reference the factor is a power of two that separates the scores at
    /// least as well, and whose product with the reference is finite.
    fn scaling(&self, reference: Value<'b>) -> [Value<'b>; 2] {
        let exact = if self.kind.factor_above_one {
            // 2^32 over the reference's power of two, and at most 2^127.
            let inverse = !reference.bitcast(I32) & 0x7f80_0000;
            (inverse + (31 << 23)).unsigned().min(254 << 23).bitcast(F32)
        } else {
            reference.builder().constant(F32, 1)
        };
        let is_huge = reference.abs().gt(self.huge);
        let factor = is_huge.select(exact, self.factor);
        let offset = if self.tuning.low_latency {
            is_huge.select(reference * exact, reference * self.factor)
        } else {
            reference * factor
        };
        [factor, offset]
    }
}

/// Takes weights from the reference `old` to a new factor and offset. The product must round as the old offset did, so
/// this is no FMA.
fn rescale<'b>(old: Value<'b>, [factor, offset]: [Value<'b>; 2]) -> Value<'b> {
    (old * factor - offset).exp2()
}
