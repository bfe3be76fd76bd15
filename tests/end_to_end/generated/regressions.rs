//! The bugs that random kernels have found, each in its smallest form.

use mgpu::Element::{I8, I32, Index};

use crate::script::{Route, Script};

tests![canonicalising_keeps_a_narrowing_cast_of_an_index, a_barrier_parts_an_access_by_matrices_from_others];

fn canonicalising_keeps_a_narrowing_cast_of_an_index() {
    let s = Script::warpgroup();
    for wide in [s.unknown(-(1 << 40) - 9), s.input(Index, &[5])] {
        for (narrow, signed) in [(I8, true), (I8, false), (I32, true), (I32, false)] {
            s.output(s.cast(s.cast(wide, narrow, signed), Index, signed));
        }
    }
    s.check_by(Route::Canonicalised);
}

/// All three accesses have one layout, but the lanes of `stmatrix` and `ldmatrix` name whole rows.
fn a_barrier_parts_an_access_by_matrices_from_others() {
    let s = Script::warpgroup();
    let in_quads = |value| s.pin(value, "lanes<d1<1>, d1<2>, d0<1>, d0<2>, d0<4>, d0<16>, d0<32>>");
    let (buffer, tile) = (s.buffer(I32, &[64, 16]), in_quads(s.input(I32, &[64, 16])));
    s.store(tile, buffer, false);
    s.output(in_quads(s.load(buffer, None)));
    s.output(in_quads(s.atomic("add", tile, buffer, None, false)));
    s.check();
}
