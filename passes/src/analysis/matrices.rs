//! The accesses that `ldmatrix` and `stmatrix` can make.

use mgpu_layout::{Chunk, LaneBit, Layout, Width};

pub const MATRICES: usize = 4;

/// The chunks of a word each, if the instructions can move them. `widest` is what memory alone allows.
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
