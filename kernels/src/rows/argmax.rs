//! The position of the largest element along any axis.

use mgpu::builder::*;

use super::sweep::{AXIS, Sweep, along_axis, without_axis};
use crate::entry::{output, replaceable};
use crate::error::require;
use crate::number::{NUMBERS, bytes, identity};
use crate::option::DTYPE;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, block_kernel};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Entry, Error};

/// Up to here, every position within a tile fits `i32`.
const MOST_FOR_I32: i64 = i32::MAX as i64 - (1 << 16);

pub(crate) static ARGMAX: Entry = Entry {
    name: "argmax",
    summary: "out = the position of the first largest element of x along an axis; NaN counts as largest",
    arrays: &[replaceable("x"), output("out", |inputs| Ok((Element::I64, without_axis(inputs)?)))],
    options: &[&AXIS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [x, out] = request.views();
    let x = along_axis(request, &x)?;
    let (&width, kept) = x.extents().split_last().expect("an axis");
    require!(width > 0, "the axis of `x` is empty, so it has no largest element");
    let position = if width <= MOST_FOR_I32 { Element::I32 } else { Element::I64 };
    x.require_element(NUMBERS)?;
    out.require_element(&[position, Element::I64][usize::from(position == Element::I64)..])?;
    out.require_shape(kept)?;
    let mut views = [x, out];
    simplify_leading(&mut views, x.rank() - 1);
    let sweep = Sweep::choose(&views[0], bytes(x.element) + bytes(position)).tuned(request);
    let recipe = Argmax { arrays: views.each_ref().map(View::ty), position, sweep };
    request.launch(recipe, sweep.grid(&views[0]), views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Argmax {
    arrays: [ArrayType; 2],
    position: Element,
    sweep: Sweep,
}

/// Values, and their positions.
type Candidate<'b> = (Value<'b>, Value<'b>);

impl Recipe for Argmax {
    fn build(&self) -> Builder {
        let Self { position, sweep: Sweep { rows, columns, crosswise }, .. } = *self;
        let b = block_kernel("argmax", 1);
        let [x, out] = self.arrays.map(|ty| ty.declare(&b));
        let here = self.sweep.rows_of(x);
        let (x, out, lowest) = (x.view(here.clone()), out.view(here), identity(Combine::Max, x.element()));

        let shape = [rows, if crosswise { columns } else { 1 }];
        let start = (b.full(x.element(), &shape, lowest), b.full(position, &shape, 0));
        let best = b.fold(x.tiles(1, columns), start, |number, best| {
            let values = x.view([all(), tile(number, columns)]).padded(lowest).load();
            let offsets = b.iota(position, &[rows, columns], 1);
            let (values, offsets) = if crosswise { (values, offsets) } else { first_largest(values, offsets) };
            better(best, (values, offsets + (number.value() * columns).cast(position)))
        });
        out.clipped().store(b.reduce(best, 1, better).1.cast(out.element()));
        b
    }
}

fn better<'b>((x, i): Candidate<'b>, (y, j): Candidate<'b>) -> Candidate<'b> {
    let beats = |x: Value<'b>, y: Value<'b>| {
        if x.element().is_float() { x.gt(y) | (x.is_nan() & !y.is_nan()) } else { x.gt(y) }
    };
    let first = beats(x, y) | (!beats(y, x) & i.lt(j));
    (first.select(x, y), first.select(i, j))
}

/// Two plain reductions use packed instructions and `redux`, which a reduction by [`better`] cannot.
fn first_largest<'b>(values: Value<'b>, offsets: Value<'b>) -> Candidate<'b> {
    let largest = values.reduce_max(keep(1));
    let found = if values.element().is_float() { values.eq(largest) | values.is_nan() } else { values.eq(largest) };
    (largest, found.select(offsets, i32::MAX).reduce_min(keep(1)))
}
