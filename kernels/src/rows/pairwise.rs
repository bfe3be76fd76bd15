//! Sums of floats, as a balanced tree: each element is added to its neighbour, each such pair to the next, and so on.
//!
//! A run whose length is a power of two, and that starts at a multiple of it, is a subtree. So tiles, lanes and blocks
//! may share the axis in any such runs, to suit the strides and the count of results, and the bits are the same.

use mgpu::builder::*;

use super::sweep::{BLOCKS, Sweep, USUAL_BLOCKS, pays_to_split};
use super::workspace::Workspace;
use crate::Error;
use crate::number::{bytes, working};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, block_kernel, power_of_two, rounded_up, rows_within, tiles,
};
use crate::view::{ArrayType, UNIT, View};

/// Of 16 bytes, by each lane in each trip across the rows of memory.
const LOADS: i64 = 8;
/// Each doubling of a block's trips costs registers, and long blocks leave a long last wave.
const MOST_TRIPS: i64 = 16;

/// A block sums one part of the axis for its rows. That part is `lines` runs, which it goes along side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tree {
    /// Its columns are those of all lines in one trip.
    pub sweep: Sweep,
    lines: i64,
    trips: i64,
}

impl Tree {
    /// One block for all of the last dimension of `x`, of which it loads `inputs` arrays at a time.
    pub fn choose(x: &View, total: Element, inputs: i64) -> Self {
        let [height, width] = [2, 1].map(|back| x.extents()[x.rank() - back]);
        let (usual, length) = (Sweep::choose(x, bytes(total)), power_of_two(width));
        if !usual.crosswise {
            let columns = power_of_two(usual.columns);
            let rows = rows_within(power_of_two(usual.rows * usual.columns), columns);
            return Self::covering(width, Sweep { rows, columns, ..usual }, 1);
        }
        let (loads, in_a_load) = ((LOADS / inputs).min(length), WARPGROUP_LANES * 16 / bytes(x.element));
        let lines = rows_within(in_a_load, usual.rows).min(length / loads);
        let rows = rounded_up(height).min(in_a_load / lines);
        Self::covering(width, Sweep { rows, columns: lines * loads, ..usual }, lines)
    }

    fn covering(width: i64, sweep: Sweep, lines: i64) -> Self {
        Self { sweep, lines, trips: power_of_two(tiles(width, sweep.columns)) }
    }

    pub fn tuned(self, request: &Request<'_>, x: &View) -> Self {
        let rows = request.integer(&TILE_ROWS).unwrap_or(self.sweep.rows);
        let columns = request.integer(&TILE_COLUMNS).map_or(self.sweep.columns, power_of_two);
        let lines = if self.sweep.crosswise { (self.lines * columns / self.sweep.columns).max(1) } else { 1 };
        Self::covering(x.extents()[x.rank() - 1], Sweep { rows, columns, ..self.sweep }, lines)
    }

    /// With the axis in up to `most` parts, if that pays.
    pub fn split(self, request: &Request<'_>, x: &View, most: i64) -> Self {
        let (count, asked) = (tiles(x.extents()[x.rank() - 1], self.sweep.columns), request.integer(&BLOCKS));
        let wanted = asked.unwrap_or(USUAL_BLOCKS) / self.sweep.grid(x).iter().product::<i64>().max(1);
        let parts = wanted.max(if asked.is_some() { 1 } else { tiles(count, MOST_TRIPS) }).min(most).max(1);
        let trips = power_of_two(tiles(count, parts));
        if pays_to_split(count, trips) { Self { trips, ..self } } else { self }
    }

    /// It has the parts along its second axis.
    pub fn grid(self, x: &View) -> [i64; 3] {
        let [row_tiles, _, batch] = self.sweep.grid(x);
        [row_tiles, tiles(x.extents()[x.rank() - 1], self.trips * self.sweep.columns).max(1), batch]
    }

    /// The sums of this block's part of an axis of `length`, one for each row. `terms` gives `count` tiles of `total`
    /// for some positions along the axis, with -0 past its end.
    pub fn sums<'b>(
        self,
        length: Value<'b>,
        (count, total): (usize, Element),
        terms: &dyn Fn(Indexer<'b>) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let (b, Self { sweep: Sweep { rows, columns, crosswise }, lines, trips }) = (length.builder(), self);
        let step = columns / lines;
        let trip = |start: Value<'b>| match crosswise {
            // Combining lanes is dear here, so each stays on a line of its own until the end.
            true => {
                let mut all: Vec<_> = (0..step).map(|i| terms(slice(start + i, trips * step, lines))).collect();
                while all.len() > 1 {
                    all = all.chunks(2).map(|pair| added(&pair[0], &pair[1])).collect();
                }
                all.remove(0)
            }
            false => terms(slice(start, 1, columns)).into_iter().map(sum_of_columns).collect(),
        };
        let zeros = vec![b.identity(Combine::Add, total, &[rows, lines]); count];
        let halves = Halves { length, step, zeros, trip: &trip };
        let sums = halves.sum(b.block_id(Axis::Y) * (trips * columns), trips * step);
        // The sum of nothing is +0, and not the identity.
        sums.into_iter().map(|sum| length.eq(0).select(0, sum_of_columns(sum).reshape(&[rows]))).collect()
    }
}

/// Loops of two trips each, one within the other, which add as the tree does.
struct Halves<'t, 'b> {
    length: Value<'b>,
    /// The positions that `trip` sums.
    step: i64,
    zeros: Vec<Value<'b>>,
    trip: &'t dyn Fn(Value<'b>) -> Vec<Value<'b>>,
}

impl<'b> Halves<'_, 'b> {
    fn sum(&self, start: Value<'b>, count: i64) -> Vec<Value<'b>> {
        if count == self.step {
            return (self.trip)(start);
        }
        let starts = steps(start, self.length.min(start + count), count / 2);
        start.builder().fold(starts, self.zeros.clone(), |start, sums| added(&sums, &self.sum(start, count / 2)))
    }
}

fn added<'b>(left: &[Value<'b>], right: &[Value<'b>]) -> Vec<Value<'b>> {
    left.iter().zip(right).map(|(&left, &right)| left + right).collect()
}

/// A sum of two terms is the same in every layout.
fn sum_of_columns(tile: Value<'_>) -> Value<'_> {
    match tile.shape()[..] {
        [rows, columns] if columns > 1 => sum_of_columns(tile.reshape(&[rows, columns / 2, 2]).sum(2)),
        _ => tile,
    }
}

/// Sums the last dimension of `x`, which has rank 2 or more, in the type `total`.
pub(super) fn plan(
    request: &mut Request<'_>,
    workspace: &mut Workspace,
    [x, out]: [View; 2],
    total: Element,
) -> Result<(), Error> {
    let results = out.extents().iter().product::<i64>().max(1);
    let tree = Tree::choose(&x, total, 1).tuned(request, &x).split(request, &x, workspace.room() / results);
    let parts = tree.grid(&x)[1];
    if parts == 1 {
        return launch(request, tree, x, out.with_dims(out.dims().chain([UNIT])), total);
    }
    let partial = workspace.take_parts(out.extents(), parts, parts < results)?;
    launch(request, tree, x, partial, total)?;
    finish(request, partial, out)
}

/// Adds the sums of the parts.
pub(super) fn finish(request: &mut Request<'_>, partial: View, out: View) -> Result<(), Error> {
    let (total, out) = (working(partial.element), out.with_dims(out.dims().chain([UNIT])));
    launch(request, Tree::choose(&partial, total, 1), partial, out, total)
}

fn launch(request: &mut Request<'_>, tree: Tree, x: View, out: View, total: Element) -> Result<(), Error> {
    request.launch(Sum { arrays: [x.ty(), out.ty()], total, tree }, tree.grid(&x), [x, out], &[])
}

/// The last dimension of the output has an element for each part.
#[derive(PartialEq, Eq, Hash)]
struct Sum {
    arrays: [ArrayType; 2],
    total: Element,
    tree: Tree,
}

impl Recipe for Sum {
    fn build(&self) -> Builder {
        let b = block_kernel("reduce", 1);
        let [x, out] = self.arrays.map(|ty| ty.declare(&b));
        let here = self.tree.sweep.rows_of(x);
        let (x, out) = (x.view(here.clone()), out.view(here));
        let terms = |positions| vec![x.view([all(), positions]).padded(-0.0).load().cast(self.total)];
        let sum = self.tree.sums(x.extent(1), (1, self.total), &terms)[0];
        out.view([all(), at(b.block_id(Axis::Y))]).clipped().store(sum.cast(out.element()));
        b
    }
}
