//! The cumulative sum along any axis.

use mgpu::builder::*;

use super::sweep::{AXIS, Sweep, along_axis};
use crate::entry::{output, replaceable};
use crate::number::{FLOATS, INTEGERS, NUMBERS, bytes, sum_type, total_type};
use crate::option::DTYPE;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, block_kernel, rounded_up};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Entry, Error};

/// A row of words up to this wide is one tile, which reaches memory in one burst.
const WHOLE_ROW: i64 = 4096;

pub(crate) static CUMSUM: Entry = Entry {
    name: "cumsum",
    summary: "out = the running sum of x along an axis, taken in the wider of the two types, and in f32 at least",
    arrays: &[replaceable("x"), output("out", |inputs| Ok((sum_type(inputs.element(0)?), inputs.shape(0))))],
    options: &[&AXIS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [x, out] = request.views();
    x.require_element(NUMBERS)?;
    out.require_element(if x.element.is_float() { FLOATS } else { INTEGERS })?;
    out.require_shape(x.extents())?;
    let mut views = [along_axis(request, &x)?, along_axis(request, &out)?];
    simplify_leading(&mut views, x.rank() - 1);
    let (total, width) = (total_type(x.element, out.element), views[0].dim(views[0].rank() - 1).0);
    let mut sweep = Sweep::choose(&views[0], 2 * bytes(total));
    if [x.element, total].map(bytes) == [4, 4] && !sweep.crosswise && (sweep.columns..=WHOLE_ROW).contains(&width) {
        sweep.columns = rounded_up(width);
    }
    let sweep = sweep.tuned(request);
    request.launch(Cumsum { arrays: views.each_ref().map(View::ty), sweep }, sweep.grid(&views[0]), views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Cumsum {
    arrays: [ArrayType; 2],
    sweep: Sweep,
}

impl Recipe for Cumsum {
    fn resident_blocks(&self) -> Option<u8> {
        let streams = self.sweep.streams(self.arrays[0]) && self.arrays.iter().all(|ty| bytes(ty.element) == 4);
        streams.then_some(if self.sweep.columns < WHOLE_ROW { 6 } else { 4 })
    }

    fn build(&self) -> Builder {
        let Sweep { rows, columns, .. } = self.sweep;
        let b = block_kernel("cumsum", 1);
        let [x, out] = self.arrays.map(|ty| ty.declare(&b));
        let here = self.sweep.rows_of(x);
        let (x, out, total) = (x.view(here.clone()), out.view(here), total_type(x.element(), out.element()));

        b.fold(x.tiles(1, columns), b.identity(Combine::Add, total, &[rows, 1]), |number, before| {
            let part = [all(), tile(number, columns)];
            let terms = x.view(part).padded(0).load().cast(total);
            out.view(part).clipped().store((before + terms.scan(Combine::Add, 1)).cast(out.element()));
            before + terms.sum(keep(1))
        });
        b
    }
}
