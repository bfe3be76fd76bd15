//! The passes over the tokens before and after the products.

use std::f64::consts::LOG2_E;

use mgpu::Element::F32;
use mgpu::builder::*;

use crate::attention::arrays::group;
use crate::attention::sequence::{PADDING, QUERIES, Sequence, Sequences, rows};
use crate::recipe::Recipe;
use crate::tiling::{block_kernel, block_share};
use crate::view::ArrayType;

const WARPGROUPS: i64 = 4;
/// The weights that follow from a larger log-sum-exp may be off by 2%.
const HUGE: f64 = 131072.0;

/// Calls `body` with the block's sequence, head and first query, if it has any. It declares the starts.
fn with_queries<'b>(like: Ref<'b>, starts: Option<ArrayType>, body: impl FnOnce(Sequence<'b>, Value<'b>, Value<'b>)) {
    let b = like.builder();
    let sequences = Sequences { tokens: [like.extent(2); 2], starts: starts.map(|ty| [ty.declare(b); 2]) };
    let (sequence, first) = sequences.of_block(QUERIES, PADDING);
    b.when(first.lt(sequence.lengths[QUERIES]), || body(sequence, b.block_id(Axis::Y), first));
}

/// Gives each query the offset of its weights and its delta, `-sum(out * dout)`, and clears what will be added to.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Prepare {
    /// `out`, `dout`, `lse`, the offsets and the deltas.
    pub arrays: [ArrayType; 5],
    /// The sums of `dq`, and `dbias`.
    pub cleared: [Option<ArrayType>; 2],
    pub starts: Option<ArrayType>,
    pub widths: [i64; 2],
    /// Whether an offset is a logarithm of base 2, and not a natural one.
    pub is_binary: bool,
}

impl Recipe for Prepare {
    fn build(&self) -> Builder {
        let b = block_kernel("prepare_attention_backward", WARPGROUPS);
        let [out, dout, lse, offsets, deltas] = self.arrays.map(|ty| ty.declare(&b));
        let [sums, dbias] = self.cleared.map(|ty| ty.map(|ty| ty.declare(&b)));
        with_queries(out, self.starts, |sequence, head, first| {
            let (own, padded) =
                (|it| sequence.of(it, QUERIES, head), |it| sequence.of_padded(it, head, first, PADDING));
            let [out, dout] = [out, dout].map(|it| rows(own(it), first, [PADDING, self.widths[1]]).padded(0).load());
            let lse = own(lse).view([slice(first, 1, PADDING)]).padded(0).load();
            padded(deltas).clipped().store(-(out.cast(F32) * dout.cast(F32)).sum(1));
            let (mut offset, mut is_idle) = (lse, lse.eq(f64::NEG_INFINITY));
            if self.is_binary {
                let (is_huge, has_gradient) = (lse.abs().gt(HUGE) & !is_idle, dout.abs().reduce_max(1).ne(0));
                let problem = "the scores of a row lie beyond 131072, where `lse` is too coarse for its gradients";
                b.assert(!(is_huge & has_gradient), problem);
                (offset, is_idle) = (lse * LOG2_E, is_idle | is_huge);
            }
            // The weights of such a row are then 0, and not NaN.
            padded(offsets).clipped().store(is_idle.select(f64::INFINITY, offset));
            if let Some(sums) = sums {
                padded(sums).clipped().store(0);
            }
            if let Some(dbias) = dbias.map(own) {
                let clear = |keys| dbias.view([slice(first, 1, PADDING), tile(keys, 128)]).clipped().store(0);
                b.for_each(dbias.tiles(1, 128), clear);
            }
        });
        b
    }
}

/// Scales and rounds the sums of `dq`.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Round {
    pub arrays: [ArrayType; 2],
    pub starts: Option<ArrayType>,
    pub width: i64,
}

impl Recipe for Round {
    fn build(&self) -> Builder {
        let b = block_kernel("round_attention_backward", WARPGROUPS);
        let [sums, dq] = self.arrays.map(|ty| ty.declare(&b));
        with_queries(dq, self.starts, |sequence, head, first| {
            let sum = sequence.of_padded(sums, head, first, PADDING).padded(0).load() * b.scalar(F32);
            rows(sequence.of(dq, QUERIES, head), first, [PADDING, self.width]).clipped().store(sum.cast(dq.element()));
        });
        b
    }
}

/// Adds up the gradients that the parts of a group have given to their keys and values. Its grid is that of the results.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SumGroups {
    /// The parts and the sums of `dk`, and those of `dv`.
    pub arrays: [[ArrayType; 2]; 2],
    pub widths: [i64; 2],
}

impl SumGroups {
    pub const TOKENS: i64 = 8;
    /// The parts that a block loads at once.
    const DEPTH: i64 = 4;
}

impl Recipe for SumGroups {
    fn build(&self) -> Builder {
        let b = block_kernel("sum_groups", 1);
        let arrays @ [[parts, sums], _] = self.arrays.map(|pair| pair.map(|ty| ty.declare(&b)));
        let (batch, shared) = (at(b.block_id(Axis::Z)), b.block_id(Axis::Y));
        let (count, tokens) = (group(parts, sums).cast(Element::Index), block_share(&b, Axis::X, Self::TOKENS));
        let zeros = self.widths.map(|width| b.full(F32, &[Self::TOKENS, width], 0));
        let totals = b.fold(steps(0, count, Self::DEPTH), zeros, |first, totals| {
            [0, 1].map(|it| {
                let own = arrays[it][0].view([batch, slice(shared * count, 1, count)]);
                let part =
                    |next: i64| own.view([at(first + next), tokens, slice(0, 1, self.widths[it])]).padded(0).load();
                (0..Self::DEPTH).map(part).fold(totals[it], |total, part| total + part)
            })
        });
        for (([_, sums], total), width) in arrays.into_iter().zip(totals).zip(self.widths) {
            sums.view([batch, at(shared), tokens, slice(0, 1, width)]).clipped().store(total.cast(sums.element()));
        }
        b
    }
}
