//! The bugs that random kernels have found, each in its smallest form.

use mgpu::Element::{I8, I32, Index};

use crate::script::{Route, Script};

tests![canonicalising_keeps_a_narrowing_cast_of_an_index];

fn canonicalising_keeps_a_narrowing_cast_of_an_index() {
    let s = Script::warpgroup();
    for wide in [s.unknown(-(1 << 40) - 9), s.input(Index, &[5])] {
        for (narrow, signed) in [(I8, true), (I8, false), (I32, true), (I32, false)] {
            s.output(s.cast(s.cast(wide, narrow, signed), Index, signed));
        }
    }
    s.check_by(Route::Canonicalised);
}
