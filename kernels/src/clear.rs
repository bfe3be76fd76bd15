//! Fills the rows of an output that belong to no group or sequence, which a new array would otherwise leave undefined.

use mgpu::builder::*;

use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{block_kernel, rounded_up, rows_within};
use crate::view::{ArrayType, View};
use crate::{Domain, Error, OptionSpec};

const TILE_ELEMENTS: i64 = 1024;

pub(crate) static CLEAR_OUT: OptionSpec = OptionSpec {
    name: "clear_out",
    summary: "1 sets the rows of out that nothing covers to 0; that is the default where out is left out",
    domain: Domain::Integers(0, 1),
};
pub(crate) static CLEAR_LSE: OptionSpec = OptionSpec {
    name: "clear_lse",
    summary: "1 sets the rows of lse that nothing covers to -inf; that is the default where lse is left out",
    domain: Domain::Integers(0, 1),
};

/// Fills `array[row, :, :]` for the rows from the last of `bounds` on, and for those before the first if the bounds
/// are `starts`. The filling is 0, or -inf for a `logarithm`.
#[derive(PartialEq, Eq, Hash)]
struct Clear {
    arrays: [ArrayType; 2],
    starts: bool,
    logarithm: bool,
    columns: i64,
}

/// Adds the launch that `option` asks for, if it does. `array` has rank 3.
pub(crate) fn plan(
    request: &mut Request<'_>,
    option: &OptionSpec,
    array: View,
    bounds: View,
    starts: bool,
) -> Result<(), Error> {
    let is_asked = request.integer(option) == Some(1);
    if is_asked { fill(request, array, bounds, starts, option.name == CLEAR_LSE.name) } else { Ok(()) }
}

pub(crate) fn fill(
    request: &mut Request<'_>,
    array: View,
    bounds: View,
    starts: bool,
    logarithm: bool,
) -> Result<(), Error> {
    if array.as_arg().is_empty() {
        return Ok(());
    }
    let columns = rounded_up(array.dim(2).0).min(TILE_ELEMENTS);
    let blocks = array.dim(0).0.min(4 * i64::from(request.multiprocessors()));
    let recipe = Clear { arrays: [array.ty(), bounds.ty()], starts, logarithm, columns };
    request.launch(recipe, [blocks, 1, 1], [array, bounds], &[])
}

impl Recipe for Clear {
    fn build(&self) -> Builder {
        let b = block_kernel("clear", 1);
        let [array, bounds] = self.arrays.map(|ty| ty.declare(&b));
        let (rows, zero) = (array.extent(0), b.constant(Element::Index, 0));
        let bound = |position| bounds.view([at(position)]).padded(0).load().cast(Element::Index);
        let first = if self.starts { bound(zero).clamp(0, rows) } else { zero };
        let covered = bound(bounds.extent(0) - 1).clamp(first, rows) - first;
        let shape @ [height, width] = [rows_within(TILE_ELEMENTS, self.columns), self.columns];
        let filling = b.full(array.element(), &shape, if self.logarithm { f64::NEG_INFINITY } else { 0.0 });
        b.for_each(steps(b.block_id(Axis::X), rows - covered, b.grid_dim(Axis::X)), |number| {
            let row = array.view([at(number.lt(first).select(number, number + covered))]);
            b.for_each(row.tiles(0, height), |down| {
                b.for_each(row.tiles(1, width), |across| {
                    row.view([tile(down, height), tile(across, width)]).clipped().store(filling);
                });
            });
        });
        b
    }
}
