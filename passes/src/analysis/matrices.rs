//! The accesses of shared memory that `ldmatrix` and `stmatrix` can make.
//!
//! Invariant: lowering and barrier placement both ask here, so they agree on which lanes touch an element. These
//! instructions move rows of 16 bytes, of which four neighbouring lanes hold a word each.
//!
//! ```mlir
//! %a = mgpu.load %buffer {mgpu.layout = #mgpu.wgmma}    // 64x16 halves: one `ldmatrix.x4` for each warp
//! ```

use mgpu_layout::{Chunk, LaneBit, Layout, Width};

pub const MATRICES: usize = 4;

/// A lane's elements in chunks of 32 bits, if the instructions can move them. `widest` is the widest access that the
/// view's strides and alignment allow.
pub fn matrix_chunks(layout: &Layout, widest: Width, element_bits: i64) -> Option<Vec<Chunk>> {
    let (dim, per_word) = (widest.dim, 32 / element_bits);
    let quad = [1, 2].map(|words| Some(LaneBit { dim, weight: words * per_word }));
    if per_word == 0 || widest.elements != 4 * per_word || widest.reversed || !layout.bits().starts_with(&quad) {
        return None;
    }
    // A finer lane bit would split each word between lanes.
    layout.weights(dim).first().filter(|&&weight| weight == per_word)?;
    let registers = layout.registers();
    let unpadded =
        |d: usize| registers.along(d).last().is_some_and(|last| last + layout.lane_span(d) < layout.shape()[d]);
    let chunks = Width { elements: per_word, ..widest }.chunks(layout);
    let fits =
        layout.copy_mask() == 0 && (0..layout.shape().len()).all(unpadded) && chunks.len().is_multiple_of(MATRICES);
    fits.then_some(chunks)
}
