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

/// The filling of `array[row, :, :]` for the rows from the last of some bounds on, and for those before the first if
/// the bounds are `starts`. It is 0, or -inf for a `logarithm`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Filling {
    array: ArrayType,
    starts: bool,
    logarithm: bool,
    columns: i64,
}

impl Filling {
    /// `array` has rank 3.
    pub fn of(array: &View, starts: bool, logarithm: bool) -> Self {
        Self { array: array.ty(), starts, logarithm, columns: rounded_up(array.dim(2).0).min(TILE_ELEMENTS) }
    }

    /// The grid along x for this many rows. Any other is right too.
    pub fn blocks(request: &Request<'_>, rows: i64) -> i64 {
        rows.min(4 * i64::from(request.multiprocessors()))
    }

    /// Declares the array.
    pub fn write(&self, bounds: Ref<'_>) {
        let (b, array) = (bounds.builder(), self.array.declare(bounds.builder()));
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
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Clear(ArrayType, Filling);

/// Adds the launch that [`CLEAR_OUT`] asks for, if it does, for groups of rows with these `ends`.
pub(crate) fn plan(request: &mut Request<'_>, array: View, ends: View) -> Result<(), Error> {
    if request.integer(&CLEAR_OUT) != Some(1) || array.as_arg().is_empty() {
        return Ok(());
    }
    let recipe = Clear(ends.ty(), Filling::of(&array, false, false));
    request.launch(recipe, [Filling::blocks(request, array.dim(0).0), 1, 1], [ends, array], &[])
}

impl Recipe for Clear {
    fn build(&self) -> Builder {
        let b = block_kernel("clear", 1);
        self.1.write(self.0.declare(&b));
        b
    }
}
