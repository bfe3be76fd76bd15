//! The passes over the queries before and after the products. Their grids are tiles of [`ROWS`], heads and batches.

use std::f64::consts::LOG2_E;

use mgpu::Element::F32;
use mgpu::builder::*;

use crate::recipe::Recipe;
use crate::tiling::{block_kernel, block_share};
use crate::view::ArrayType;

pub(super) const ROWS: i64 = 32;

fn own(array: Ref<'_>, width: Option<i64>) -> Ref<'_> {
    let b = array.builder();
    let rows = [at(b.block_id(Axis::Z)), at(b.block_id(Axis::Y)), block_share(b, Axis::X, ROWS)];
    array.view(rows.into_iter().chain(width.map(|width| slice(0, 1, width))))
}

/// Gives each query the offset of its weights and its delta, `sum(out * dout)`, and clears what will be added to.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Prepare {
    /// `out`, `dout`, `lse`, the offsets and the deltas.
    pub arrays: [ArrayType; 5],
    /// The sums of `dq`, and `dbias`.
    pub cleared: [Option<ArrayType>; 2],
    pub widths: [i64; 2],
    /// Whether an offset is a logarithm of base 2, and not a natural one.
    pub is_binary: bool,
}

impl Recipe for Prepare {
    fn build(&self) -> Builder {
        let b = block_kernel("prepare_attention_backward", 1);
        let [out, dout, lse, offsets, deltas] = self.arrays.map(|ty| ty.declare(&b));
        let [sums, dbias] = self.cleared.map(|ty| ty.map(|ty| ty.declare(&b)));
        let [out, dout] = [out, dout].map(|array| own(array, Some(self.widths[1])).padded(0).load().cast(F32));
        let lse = own(lse, None).padded(0).load();
        own(deltas, None).clipped().store((out * dout).sum(1));
        // The weights of a row without keys are then 0, and not NaN.
        let offset = lse.eq(f64::NEG_INFINITY).select(f64::INFINITY, if self.is_binary { lse * LOG2_E } else { lse });
        own(offsets, None).clipped().store(offset);
        if let Some(sums) = sums {
            own(sums, Some(self.widths[0])).clipped().store(0);
        }
        if let Some(dbias) = dbias.map(|dbias| own(dbias, None)) {
            b.for_each(dbias.tiles(1, 128), |keys| dbias.view([all(), tile(keys, 128)]).clipped().store(0));
        }
        b
    }
}

/// Scales and rounds the sums of `dq`.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Round {
    pub arrays: [ArrayType; 2],
    pub width: i64,
}

impl Recipe for Round {
    fn build(&self) -> Builder {
        let b = block_kernel("round_attention_backward", 1);
        let [sums, dq] = self.arrays.map(|ty| ty.declare(&b)).map(|array| own(array, Some(self.width)));
        dq.clipped().store((sums.padded(0).load() * b.scalar(F32)).cast(dq.element()));
        b
    }
}
