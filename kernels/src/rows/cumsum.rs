//! The cumulative sum along any axis.
//!
//! A row is cut into tiles, and each result is the sum of the earlier tiles' totals and the running sum within its own.
//! Up to [`MOST_IN_TURN`] totals are added one after another, which one block or many can do with the same bits. More
//! are summed anew by each block, and very many get a cumulative sum of their own.

use mgpu::builder::*;
use smallvec::SmallVec;

use super::lanes::RowLanes;
use super::sweep::{AXIS, Sweep, along_axis, chosen_axis, pays_to_split};
use crate::arena::Arena;
use crate::entry::{WORKSPACE, output, replaceable};
use crate::number::{FLOATS, INTEGERS, NUMBERS, bytes, identity, sum_type, total_type};
use crate::option::DTYPE;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, block_kernel, rounded_up, rows_within, tiles};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Entry, Error};

/// A row of words up to this wide is one tile, which reaches memory in one burst.
const WHOLE_ROW: i64 = 4096;
/// The length of a tile that one lane has to itself. Each position takes registers for its addresses.
const IN_A_LANE: i64 = 16;
const MOST_IN_TURN: i64 = 64;
/// Of those totals, this many are loaded at once.
const TOTALS_AT_ONCE: i64 = 32;
/// Each block sums this many totals in less time than another launch would take.
const MOST_IN_A_TILE: i64 = 512;
/// More blocks keep memory so busy that reading the rows twice would not pay.
const FEW_BLOCKS: i64 = 256;

pub(crate) static CUMSUM: Entry = Entry {
    name: "cumsum",
    summary: "out = the running sum of x along an axis, taken in the wider of the two types, and in f32 at least",
    arrays: &[replaceable("x"), output("out", |inputs| Ok((sum_type(inputs.element(0)?), inputs.shape(0)))), WORKSPACE],
    options: &[&AXIS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [x, out] = request.views();
    x.require_element(NUMBERS)?;
    out.require_element(if x.element.is_float() { FLOATS } else { INTEGERS })?;
    out.require_shape(x.extents())?;
    // A lone column is summed as it would be beside others.
    let axis = chosen_axis(request.options, x.name, x.rank())?;
    let crosswise = x.dim(axis).1.abs() > 1 || x.extents()[axis + 1..].iter().max() == Some(&1);
    let mut views = [along_axis(request, &x)?, along_axis(request, &out)?];
    simplify_leading(&mut views, x.rank() - 1);
    let mut workspace = Arena::holding(request, total_type(x.element, out.element))?;
    let sweep = choose(views, crosswise).tuned(request);
    plan_rows(request, &mut workspace, views, sweep)
}

/// It does not depend on the count of rows.
fn choose([x, out]: [View; 2], crosswise: bool) -> Sweep {
    let (total, width) = (total_type(x.element, out.element), x.dim(x.rank() - 1).0);
    if crosswise {
        let rows = WARPGROUP_LANES * if bytes(total) <= 4 { 2 } else { 1 };
        return Sweep { rows, columns: rounded_up(width).min(IN_A_LANE), crosswise };
    }
    let sweep = Sweep::lengthwise(&x, 2 * bytes(total));
    let is_whole = [x.element, total].map(bytes) == [4, 4] && (sweep.columns..=WHOLE_ROW).contains(&width);
    if is_whole { Sweep { columns: rounded_up(width), ..sweep } } else { sweep }
}

fn plan_rows(request: &mut Request<'_>, workspace: &mut Arena, views: [View; 2], sweep: Sweep) -> Result<(), Error> {
    let [x, out] = views;
    let (&width, kept) = x.extents().split_last().expect("an axis");
    let count = tiles(width, sweep.columns);
    let lanes = RowLanes::of(width, bytes(x.element).max(bytes(out.element)));
    let launch = |request: &mut Request<'_>, stage, sweep: Sweep, together, views: &[View]| {
        let [row_tiles, _, batch] = sweep.grid(&x);
        let grid = [row_tiles, if stage == Stage::Whole { 1 } else { tiles(count, together) }, batch];
        let recipe = Cumsum { arrays: views.iter().map(View::ty).collect(), sweep, together, lanes, stage };
        request.launch(recipe, grid, views, &[])
    };
    let is_idle = sweep.grid(&x).iter().product::<i64>() <= FEW_BLOCKS && pays_to_split(count, 1);
    let in_turn = count <= MOST_IN_TURN;
    if !workspace.is_usable() || !is_idle && (in_turn || !x.element.is_float()) {
        return launch(request, Stage::Whole, sweep, 1, &views);
    }
    let totals = workspace.demand_parts(request, kept, count, sweep.crosswise)?;
    // Lanes that have no row take further tiles.
    let together = if sweep.crosswise && !in_turn { rows_within(sweep.rows, kept[kept.len() - 1].max(1)) } else { 1 };
    let sweep = Sweep { rows: sweep.rows / together, ..sweep };
    launch(request, Stage::Totals, sweep, together, &[x, out, totals])?;
    let stage = if in_turn {
        Stage::AddInTurn
    } else if count <= MOST_IN_A_TILE && !sweep.crosswise {
        Stage::AddAtOnce
    } else {
        plan_rows(request, workspace, [totals; 2], choose([totals; 2], sweep.crosswise))?;
        Stage::AfterSums
    };
    launch(request, stage, sweep, together, &[x, out, totals])
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    /// A block goes through all tiles of its rows. In the other stages, the grid's second axis does.
    Whole,
    /// It writes the total of each tile.
    Totals,
    /// It writes the results, after adding the earlier totals in one of two ways, or from their running sums.
    AddInTurn,
    AddAtOnce,
    AfterSums,
}

#[derive(PartialEq, Eq, Hash)]
struct Cumsum {
    /// `x`, `out`, and the totals if there are any.
    arrays: SmallVec<[ArrayType; 3]>,
    sweep: Sweep,
    /// The tiles of each row that a block takes at once.
    together: i64,
    lanes: RowLanes,
    stage: Stage,
}

impl Cumsum {
    /// Of the rows, their tiles and the positions in those. Crosswise, no two lanes share a tile.
    fn layout(&self) -> Layout {
        let Sweep { rows, columns, crosswise } = self.sweep;
        if !crosswise {
            return self.lanes.layout(&[rows, 1, columns]);
        }
        let run = (rows * self.together / WARPGROUP_LANES).clamp(1, rows).min(2);
        let along = |dim, first: i64, extent| {
            (0..).map(move |bit| first << bit).take_while(move |&far| far < extent).map(move |far| (dim, far as u32))
        };
        let mut bits = along(0, run, rows).chain(along(1, 1, self.together));
        Layout::Lanes(std::array::from_fn(|_| bits.next()))
    }
}

impl Recipe for Cumsum {
    fn resident_blocks(&self) -> Option<u8> {
        let streams = self.sweep.streams(self.arrays[0]) && self.arrays.iter().all(|ty| bytes(ty.element) == 4);
        (streams && self.stage == Stage::Whole).then_some(if self.sweep.columns < WHOLE_ROW { 6 } else { 4 })
    }

    fn build(&self) -> Builder {
        let (Sweep { rows, columns, .. }, together) = (self.sweep, self.together);
        let b = block_kernel("cumsum", 1);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let here = self.sweep.rows_of(arrays[0]);
        let arrays: Vec<_> = arrays.iter().map(|array| array.view(here.clone())).collect();
        let (x, out, total) = (arrays[0], arrays[1], total_type(arrays[0].element(), arrays[1].element()));

        let part = |number| [all(), tile(number, together * columns)];
        let load = |number| {
            let terms = x.view(part(number)).padded(0).load().cast(total).reshape(&[rows, together, columns]);
            if total.is_float() || self.sweep.crosswise { terms.pin(self.layout()) } else { terms }
        };
        let store = |number, sums| {
            let sums = Value::cast(sums, out.element()).reshape(&[rows, together * columns]);
            out.view(part(number)).clipped().store(sums);
        };
        let (nothing, block) = (b.identity(Combine::Add, total, &[rows, 1, 1]), b.block_id(Axis::Y));
        match self.stage {
            Stage::Whole => {
                b.fold(x.tiles(1, columns), nothing, |number, before| {
                    let terms = load(number);
                    store(number, before + terms.scan(Combine::Add, 2));
                    before + terms.sum(keep(2))
                });
            }
            Stage::Totals => {
                let number = b.tile_number(block);
                arrays[2].view([all(), tile(number, together)]).clipped().store(load(number).sum(2));
            }
            Stage::AddInTurn | Stage::AddAtOnce | Stage::AfterSums => {
                // The cache may still have the end of the row.
                let own = b.grid_dim(Axis::Y) - 1 - block;
                let (terms, first) = (load(b.tile_number(own)), own * together);
                let earlier = arrays[2].view([all(), slice(0, 1, (first + (together - 1)).min(arrays[2].extent(1)))]);
                let some = |start, count| {
                    earlier.view([all(), slice(start, 1, count)]).padded(identity(Combine::Add, total)).load()
                };
                let totals = |start| some(start, together).reshape(&[rows, together, 1]);
                let before = match self.stage {
                    Stage::AfterSums => totals(first - 1),
                    Stage::AddAtOnce => {
                        let all = some(b.constant(Element::Index, 0), MOST_IN_A_TILE);
                        all.pin(Layout::coalesced(&all.shape(), 1, 1)).sum(1).reshape(&[rows, 1, 1])
                    }
                    _ => b.fold(steps(0, first, TOTALS_AT_ONCE), nothing, |start, before| {
                        let all: Vec<_> = (0..TOTALS_AT_ONCE).map(|i| totals(start + i)).collect();
                        all.into_iter().fold(before, |before, total| before + total)
                    }),
                };
                store(b.tile_number(own), before + terms.scan(Combine::Add, 2));
            }
        }
        b
    }
}
