//! The accesses of shared memory that `ldmatrix` and `stmatrix` can make.
//!
//! Invariant: lowering and barrier placement both ask here, so they agree on which lanes touch an element. These
//! instructions move rows of 16 bytes, of which four neighbouring lanes hold a word each; or they transpose
//! rows of 16-bit elements on the way.
//!
//! ```mlir
//! %a = mgpu.load %buffer {mgpu.layout = #mgpu.wgmma}    // 64x16 halves: one `ldmatrix.x4` for each warp
//! ```

use mgpu_dialect::WARP_LANES;
use mgpu_layout::{Chunk, Host, LaneBit, Layout, Width};

pub const MATRICES: usize = 4;

pub struct Matrices {
    /// A lane's elements, 32 bits in each.
    pub chunks: Vec<Chunk>,
    /// Where the instructions transpose, the dimension along which their rows follow one another.
    pub across: Option<usize>,
    /// The bits of a lane's number that put its whole warp beyond the tile's end.
    pub idle_lanes: i64,
}

/// `None` if the instructions cannot move a tile of this layout. `widest` is the widest access that the view's strides and
/// alignment allow.
pub fn matrix_chunks(layout: &Layout, widest: Width, element_bits: i64) -> Option<Matrices> {
    let (per_word, dim) = (32 / element_bits, layout.bits().first().copied()??.dim);
    let quad = [1, 2].map(|words| Some(LaneBit { dim, weight: words * per_word }));
    if per_word == 0 || widest.elements != 4 * per_word || widest.reversed || !layout.bits().starts_with(&quad) {
        return None;
    }
    // A finer lane bit would split each word between lanes.
    layout.weights(dim).first().filter(|&&weight| weight == per_word)?;
    let across = (dim != widest.dim).then_some(dim);
    // Transposed, the eight quads of a warp hold one row of halves between them.
    let row = [1, 2, 4].map(|weight| Some(LaneBit { dim: widest.dim, weight }));
    let starts_rows = |&dim: &usize| layout.weights(dim).iter().all(|weight| *weight < 8 || weight % 8 == 0);
    if across.is_some()
        && !(element_bits == 16 && layout.bits()[2..].starts_with(&row) && [dim, widest.dim].iter().all(starts_rows))
    {
        return None;
    }
    let registers = layout.registers();
    let is_outside = |bit: &Option<LaneBit>| bit.is_some_and(|bit| bit.weight >= layout.shape()[bit.dim]);
    let idle = layout.bits().iter().enumerate().skip(WARP_LANES.ilog2() as usize).filter(|(_, bit)| is_outside(bit));
    let idle_lanes = idle.map(|(position, _)| 1 << position).sum();
    let last_lane = layout.lane_origin(&Host, layout.lanes() - 1 - idle_lanes);
    let unpadded = |d: usize| registers.along(d).last().is_some_and(|last| last + last_lane[d] < layout.shape()[d]);
    let chunks = Width { dim, elements: per_word, ..widest }.chunks(layout);
    let fits =
        layout.copy_mask() == 0 && (0..layout.shape().len()).all(unpadded) && chunks.len().is_multiple_of(MATRICES);
    fits.then_some(Matrices { chunks, across, idle_lanes })
}
