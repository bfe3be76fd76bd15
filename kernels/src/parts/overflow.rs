//! Attention's second pass, for rows whose results are not finite.
//!
//! Values are summed in f32 before they are normalised, so 512 equal weights on values of 1e36 overflow, and rounded
//! weights can carry a mean past the largest f16. Smaller weights would lose tiny values. So such rows are computed
//! again in f64, a warp for each. That is rare, and the code is short and not fast.

use mgpu::Element::{F32, F64, I32};
use mgpu::builder::*;

use super::softmax::Softmax;

const WARP_LANES: i64 = 32;
const WARPS: i64 = 4;

/// In lane code: whether any of an even number of 16-bit floats is not finite. It takes one FMA for each pair.
pub fn has_overflowed(own: Value<'_>) -> Value<'_> {
    let pairs = own.reshape(&[own.shape()[0] / 2, 2]);
    let zeros = own.builder().full(own.element(), &[2], 0);
    let sum = (0..pairs.shape()[0]).fold(zeros, |sum, pair| pairs.extract([pair]).mul_add(zeros, sum));
    sum.extract([0]).is_nan() | sum.extract([1]).is_nan()
}

/// Whether all of a tile is finite.
pub fn is_finite(tile: Value<'_>) -> Value<'_> {
    // An infinity times zero is NaN.
    (tile.cast(F32) * 0.0).sum(..).eq(0)
}

/// Runs `body` as lane code on `arrays`, for each `index` below `count`. The warpgroup's warps take them in turn.
pub fn for_each_row<'b, const N: usize>(
    count: Value<'b>,
    arrays: [Ref<'b>; N],
    body: impl FnOnce(Value<'b>, [Ref<'b>; N]),
) {
    let b = count.builder();
    b.inline(arrays, &[Layout::Uniform; N], &[], |arrays| {
        let warp = (b.thread_id().unsigned() / WARP_LANES).unsigned() % WARPS;
        b.for_each(steps(warp, count, WARPS), |row| body(row, arrays));
    });
}

/// One query of one head, in lane code.
pub struct Row<'b> {
    pub query: Ref<'b>,
    /// It may be the query's memory.
    pub result: Ref<'b>,
    /// The width of a head, padded to a multiple of 32.
    pub columns: i64,
}

impl<'b> Row<'b> {
    fn share(&self, row: Ref<'b>) -> Ref<'b> {
        row.view([slice(row.builder().lane_id(), WARP_LANES, self.columns / WARP_LANES)])
    }

    fn load(&self, row: Ref<'b>) -> Value<'b> {
        self.share(row).padded(0).load().cast(F64)
    }

    /// The same in all lanes of the warp.
    pub fn has_overflowed(&self) -> Value<'b> {
        is_finite(self.load(self.result)).cast(I32).redux(Combine::And).eq(0)
    }

    /// Computes and stores the result over the tokens from `first` up to `end`, which are `i32`. `token` gives the key
    /// and the value of each.
    pub fn attend(
        &self,
        softmax: &Softmax<'b>,
        [first, end]: [Value<'b>; 2],
        token: impl FnOnce(Value<'b>) -> [Ref<'b>; 2],
    ) {
        self.attend_adjusted(softmax, [first, end], token, |pair| pair);
    }

    /// The same, where `adjust` changes each score and each value first. Both are f64.
    pub fn attend_adjusted(
        &self,
        softmax: &Softmax<'b>,
        [first, end]: [Value<'b>; 2],
        token: impl FnOnce(Value<'b>) -> [Ref<'b>; 2],
        adjust: impl FnOnce([Value<'b>; 2]) -> [Value<'b>; 2],
    ) {
        let (b, query) = (first.builder(), self.load(self.query));
        let start = [first, b.constant(F64, f64::MIN), b.constant(F64, 0), b.full(F64, &query.shape(), 0)];
        // A NaN score decides the row, so inputs that are all NaN cost one step.
        let goes_on = |[next, _, total, _]: [Value<'b>; 4]| next.lt(end) & !total.is_nan();
        let [_, _, total, sum] = b.while_loop(start, goes_on, |[next, old, total, sum]| {
            let [key, value] = token(next).map(|row| self.load(row));
            let [score, value] = adjust([(query * key).sum(..).redux(Combine::Add), value]);
            let score = softmax.signed(score);
            let peak = score.gt(old).select(score, old);
            let [rescale, weight] = [old, score].map(|score| softmax.weight(score - peak));
            [next + 1, peak, total.mul_add(rescale, weight), sum.mul_add(rescale, weight * value)]
        });
        // A division of f64 would be a call, around which ptxas serialises every `wgmma`.
        let inverse = b.approximate(|| total.eq(0).select(0, 1.0 / total.cast(F32)));
        self.share(self.result).clipped().store((sum * inverse.cast(F64)).cast(F32).cast(self.result.element()));
    }
}
