//! The position of the largest element along any axis.

use mgpu::builder::*;
use smallvec::SmallVec;

use super::sweep::{AXIS, BLOCKS, Sweep, along_axis, without_axis};
use crate::arena::Arena;
use crate::entry::{WORKSPACE, output, replaceable};
use crate::error::require;
use crate::number::{INTEGERS, NUMBERS, bytes, identity};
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
    arrays: &[replaceable("x"), output("out", |inputs| Ok((Element::I64, without_axis(inputs)?))), WORKSPACE],
    options: &[&AXIS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS, &BLOCKS],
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
    let launch = |request: &mut Request<'_>, stage, sweep: Sweep, parts, views: &[View]| {
        let ([row_tiles, _, batch], arrays) = (sweep.grid(&views[0]), views.iter().map(View::ty).collect());
        let recipe = Argmax { arrays, element: x.element, position, sweep, stage };
        request.launch(recipe, [row_tiles, parts, batch], views, &[])
    };
    let holds_both = if x.element.bits() > 32 { Element::I64 } else { position };
    let (mut workspace, kept) = (Arena::holding(request, holds_both)?, views[1].extents());
    let parts = sweep.parts(request, &views[0], workspace.capacity(2));
    if parts == 1 {
        return launch(request, Stage::Whole, sweep, 1, &views);
    }
    let [values, positions] =
        [workspace.demand_parts(request, kept, parts, false)?, workspace.demand_parts(request, kept, parts, false)?];
    launch(request, Stage::Parts, sweep, parts, &[views[0], values, positions])?;
    launch(request, Stage::Merge, Sweep::lengthwise(&values, 16), 1, &[values, positions, views[1]])
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    /// From `x` to `out`.
    Whole,
    /// From `x` to the bits of each part's largest value, and its position.
    Parts,
    /// From those to `out`.
    Merge,
}

#[derive(PartialEq, Eq, Hash)]
struct Argmax {
    arrays: SmallVec<[ArrayType; 3]>,
    element: Element,
    position: Element,
    sweep: Sweep,
    stage: Stage,
}

/// Values, and their positions.
type Candidate<'b> = (Value<'b>, Value<'b>);

impl Recipe for Argmax {
    fn build(&self) -> Builder {
        let Self { element, position, sweep: Sweep { rows, columns, crosswise }, stage, .. } = *self;
        let b = block_kernel("argmax", 1);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let here = self.sweep.rows_of(arrays[0]);
        let arrays: Vec<_> = arrays.iter().map(|array| array.view(here.clone())).collect();
        let (x, out, lowest) = (arrays[0], arrays[arrays.len() - 1], identity(Combine::Max, element));
        let bits = *INTEGERS.iter().find(|integer| integer.bits() == element.bits()).expect("one for each number");

        let shape = [rows, if crosswise { columns } else { 1 }];
        let start = (b.full(element, &shape, lowest), b.full(position, &shape, 0));
        let step = |number, best| {
            let part = [all(), tile(number, columns)];
            if stage == Stage::Merge {
                let [values, positions] = [x, arrays[1]].map(|array| array.view(part).padded(-1).load());
                let values = positions.ge(0).select(values.cast(bits).bitcast(element), lowest);
                return better(best, first_largest(values, positions.max(0).cast(position)));
            }
            let (values, offsets) = (x.view(part).padded(lowest).load(), b.iota(position, &[rows, columns], 1));
            let (values, offsets) = if crosswise { (values, offsets) } else { first_largest(values, offsets) };
            or_later(best, (values, offsets + (number.value() * columns).cast(position)))
        };
        let best = match stage {
            Stage::Parts => b.fold(self.sweep.turns(x), start, |number, best| step(b.tile_number(number), best)),
            _ => b.fold(x.tiles(1, columns), start, step),
        };
        let (value, place) = b.reduce(best, 1, better);
        if stage == Stage::Parts {
            for (array, found) in [(arrays[1], value.bitcast(bits)), (out, place)] {
                array.view([all(), at(b.block_id(Axis::Y))]).clipped().store(found.cast(array.element()));
            }
        } else {
            out.clipped().store(place.cast(out.element()));
        }
        b
    }
}

fn beats<'b>(x: Value<'b>, y: Value<'b>) -> Value<'b> {
    if x.element().is_float() { !(x.le(y) | y.is_nan()) } else { x.gt(y) }
}

/// As [`better`], where the second comes later and so loses a tie.
fn or_later<'b>((x, i): Candidate<'b>, (y, j): Candidate<'b>) -> Candidate<'b> {
    let second = beats(y, x);
    (second.select(y, x), second.select(j, i))
}

fn better<'b>((x, i): Candidate<'b>, (y, j): Candidate<'b>) -> Candidate<'b> {
    let first = beats(x, y) | (!beats(y, x) & i.lt(j));
    (first.select(x, y), first.select(i, j))
}

/// Two plain reductions use packed instructions and `redux`, which a reduction by [`better`] cannot.
fn first_largest<'b>(values: Value<'b>, offsets: Value<'b>) -> Candidate<'b> {
    let largest = values.reduce_max(keep(1));
    let found = if values.element().is_float() { values.eq(largest) | values.is_nan() } else { values.eq(largest) };
    (largest, found.select(offsets, identity(Combine::Min, offsets.element())).reduce_min(keep(1)))
}
