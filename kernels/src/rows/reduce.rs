//! Sums, minima and maxima along any axis.

use mgpu::builder::*;

use super::sweep::{AXIS, LOADS, Sweep, along_axis, without_axis};
use crate::entry::{WORKSPACE, output, replaceable};
use crate::error::require;
use crate::number::{FLOATS, INTEGERS, NUMBERS, bytes, identity, sum_type, total_type};
use crate::option::{DTYPE, choices};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, block_kernel, tiles};
use crate::view::{ArrayType, UNIT, View, simplify_leading};
use crate::{Domain, Entry, Error, OptionSpec};

/// About as many as are resident on an H100 at once.
const USUAL_BLOCKS: i64 = 1024;
/// A part with fewer tiles does not pay for the second launch.
const LEAST_TILES_IN_A_PART: i64 = 4;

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
static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "tuning: how many blocks to aim for where out is small; 1 never splits the axis",
    domain: Domain::Integers(1, 1 << 16),
};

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
    let [x, out] = views;
    let out = out.with_dims(out.dims().chain([UNIT]));

    let launch = |request: &mut Request<'_>, sweep: Sweep, x: View, out: View| {
        let [row_tiles, _, batch] = sweep.grid(&x);
        let recipe = Reduce { arrays: [x.ty(), out.ty()], how, total, sweep };
        request.launch(recipe, [row_tiles, out.extents()[out.rank() - 1], batch], [x, out], &[])
    };
    // Bytes that are summed along a row are never widened one by one.
    let sweep = Sweep::choose(&x, bytes(total));
    let sweep = if sweep.crosswise || x.element != Element::I8 { sweep } else { Sweep::choose(&x, 1) }.tuned(request);
    match partial_results(request, sweep, &x, total)? {
        None => launch(request, sweep, x, out),
        Some(partial) => {
            launch(request, sweep, x, partial)?;
            launch(request, Sweep::choose(&partial, bytes(total)), partial, out)
        }
    }
}

/// The part of the workspace that holds a result for each row and each part of the axis, if splitting it is worthwhile.
fn partial_results(request: &Request<'_>, sweep: Sweep, x: &View, total: Element) -> Result<Option<View>, Error> {
    let Some(workspace) = request.workspace(total)? else { return Ok(None) };
    let (&width, kept) = x.extents().split_last().expect("an axis");
    let ((room, mut stride), rows) = (workspace.dim(0), kept.iter().product::<i64>().max(1));
    let wanted = request.integer(&BLOCKS).unwrap_or(USUAL_BLOCKS) / sweep.grid(x).iter().product::<i64>().max(1);
    let parts = wanted.min(room / rows).min(tiles(width, sweep.columns) / LEAST_TILES_IN_A_PART);
    if parts < 2 {
        return Ok(None);
    }
    let mut dims = Vec::new();
    for &extent in kept.iter().rev() {
        dims.insert(0, (extent, if extent == 1 { 0 } else { stride }));
        stride *= extent;
    }
    Ok(Some(workspace.with_dims(dims.into_iter().chain([(parts, stride)]))))
}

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

        let numbers = steps(part, (x.extent(1) + (columns - 1)).unsigned() / columns, b.grid_dim(Axis::Y));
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
        // The sum of nothing is +0, and not the identity.
        let result = x.extent(1).eq(0).select(0, totals.reduce(how, 1));
        out.view([all(), at(part)]).clipped().store(result.cast(out.element()));
        b
    }
}
