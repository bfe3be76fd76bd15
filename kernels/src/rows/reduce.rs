//! Sums, minima and maxima along any axis.

use mgpu::builder::*;

use super::pairwise;
use super::sweep::{AXIS, BLOCKS, LOADS, Sweep, along_axis, without_axis};
use crate::arena::Arena;
use crate::entry::{WORKSPACE, output, replaceable};
use crate::error::require;
use crate::number::{FLOATS, INTEGERS, NUMBERS, bytes, identity, sum_type, total_type};
use crate::option::{DTYPE, choices};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, block_kernel};
use crate::view::{ArrayType, UNIT, View, simplify_leading};
use crate::{Entry, Error, OptionSpec};

pub(crate) static REDUCE: Entry = Entry {
    name: "reduce",
    summary: "out = the sum, min or max of x along an axis; a sum is taken in the wider of the two types, and in f32 at least",
    arrays: &[
        replaceable("x"),
        output("out", |inputs| {
            let (element, is_sum) = (inputs.element(0)?, inputs.options.get(&OP) == Some("sum".into()));
            Ok((if is_sum { sum_type(element) } else { element }, without_axis(inputs)?))
        }),
        WORKSPACE,
    ],
    options: &[&OP, &AXIS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS, &BLOCKS],
    plan,
};

static OP: OptionSpec = OptionSpec { name: "op", summary: "the reduction; required", domain: Op::DOMAIN };

choices!(Op { Sum = "sum", Min = "min", Max = "max" });

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let ([x, out], op) = (request.views(), request.choice(&OP, Op::ALL)?);
    let x = along_axis(request, &x)?;
    let (&width, kept) = x.extents().split_last().expect("an axis");
    x.require_element(NUMBERS)?;
    out.require_shape(kept)?;
    let (how, total) = match op {
        Op::Sum => {
            out.require_element(if x.element.is_float() { FLOATS } else { INTEGERS })?;
            (Combine::Add, total_type(x.element, out.element))
        }
        Op::Min | Op::Max => {
            out.require_element(&[x.element])?;
            require!(width > 0, "the axis of `x` is empty, so it has no least or greatest element");
            (if op == Op::Min { Combine::Min } else { Combine::Max }, x.element)
        }
    };
    let mut views = [x, out];
    simplify_leading(&mut views, x.rank() - 1);
    let mut workspace = Arena::holding(request, total)?;
    if op == Op::Sum && total.is_float() {
        return pairwise::plan(request, &mut workspace, views, total);
    }
    let ([x, out], results) = (views, out.extents().iter().product());
    let out = out.with_dims(out.dims().chain([UNIT]));

    let launch = |request: &mut Request<'_>, sweep: Sweep, x: View, out: View| {
        let [row_tiles, _, batch] = sweep.grid(&x);
        let recipe = Reduce { arrays: [x.ty(), out.ty()], how, total, sweep };
        request.launch(recipe, [row_tiles, out.extents()[out.rank() - 1], batch], [x, out], &[])
    };
    // Bytes that are summed along a row are never widened one by one.
    let sweep = Sweep::choose(&x, bytes(total));
    let sweep = if sweep.crosswise || x.element != Element::I8 { sweep } else { Sweep::choose(&x, 1) }.tuned(request);
    match sweep.parts(request, &x, workspace.capacity(1)) {
        1 => launch(request, sweep, x, out),
        parts => {
            let partial = workspace.demand_parts(request, views[1].extents(), parts, parts < results)?;
            launch(request, sweep, x, partial)?;
            launch(request, Sweep::choose(&partial, bytes(total)), partial, out)
        }
    }
}

/// It combines in any order, and so sums no floats.
///
/// The last dimension of the output has an element for each block along the grid's second axis. Those blocks take turns
/// at the tiles of a row.
#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    arrays: [ArrayType; 2],
    how: Combine,
    total: Element,
    sweep: Sweep,
}

impl Recipe for Reduce {
    fn resident_blocks(&self) -> Option<u8> {
        self.sweep.streams(self.arrays[0]).then_some(8)
    }

    fn build(&self) -> Builder {
        let Self { how, total, sweep: Sweep { rows, columns, crosswise }, .. } = *self;
        let b = block_kernel("reduce", 1);
        let [x, out] = self.arrays.map(|ty| ty.declare(&b));
        let here = self.sweep.rows_of(x);
        let (x, out, part) = (x.view(here.clone()), out.view(here), b.block_id(Axis::Y));

        let numbers = self.sweep.turns(x);
        // Crosswise, a step combines only what one lane holds: the columns that lie `open` apart.
        let open = if !crosswise {
            1
        } else if columns % LOADS == 0 {
            columns / LOADS
        } else {
            columns
        };
        let totals = b.fold(numbers, b.full(total, &[rows, open], identity(how, total)), |number, totals| {
            let next = x.view([all(), tile(b.tile_number(number), columns)]);
            let terms = next.padded(identity(how, x.element())).load().reshape(&[rows, columns / open, open]);
            totals.combine(how, terms.cast(total).reduce(how, 1))
        });
        out.view([all(), at(part)]).clipped().store(totals.reduce(how, 1).cast(out.element()));
        b
    }
}
