//! Sums of floats, as a balanced tree: each element is added to its neighbour, each such pair to the next, and so on.
//!
//! A run whose length is a power of two, and that starts at a multiple of it, is a subtree. So tiles, lanes and blocks
//! may share the axis in any such runs, to suit the strides and the count of results, and the bits are the same.

use mgpu::builder::*;
use smallvec::SmallVec;

use super::sweep::{BLOCKS, Sweep, USUAL_BLOCKS, pays_to_split};
use crate::Error;
use crate::arena::{Arena, SECTOR_BYTES};
use crate::number::{bytes, working};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, block_kernel_with, power_of_two, rounded_up, rows_within, tiles,
};
use crate::view::{ArrayType, UNIT, View};

/// Of 16 bytes, by each lane in each trip across the rows of memory.
const LOADS: i64 = 8;
/// Where the pitch is not aligned, each element is an access with a register of its own. A lane takes up to this many in
/// a load, and this many in a trip. It keeps to one line, since each has bounds to check.
const UNALIGNED_IN_A_LOAD: i64 = 4;
const UNALIGNED_IN_A_TRIP: i64 = 32;
/// Each doubling of a block's trips costs registers, and long blocks leave a long last wave. Wide loads across the
/// rows of memory get half as many.
const MOST_TRIPS: i64 = 16;
/// The registers of a multiprocessor are divided among this many blocks that go across the rows of memory. Left to itself,
/// ptxas saves registers by waiting for half of a trip's loads before it starts the others. Unaligned loads
/// have fewer bytes in flight, and get one block more.
const RESIDENT_BLOCKS: i64 = 3;

/// A block sums one part of the axis for its rows. That part is `lines` runs, which it goes along side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tree {
    /// Its columns are those of all lines in one trip.
    pub sweep: Sweep,
    lines: i64,
    trips: i64,
    /// The elements that one access can take, where the pitch keeps that below 16 bytes.
    run: Option<i64>,
}

impl Tree {
    /// One block for all of the last dimension of `x`, of which it loads `inputs` arrays at a time.
    pub fn choose(x: &View, total: Element, inputs: i64) -> Self {
        let (usual, widest) = (Sweep::choose(x, bytes(total)), WARPGROUP_LANES * 16 / bytes(x.element));
        let run = 1 << (x.dim(x.rank() - 1).1 | 16).trailing_zeros();
        if !usual.crosswise || run * bytes(x.element) >= 16 {
            return Self::like(usual, x, widest, LOADS / inputs);
        }
        let rows = rounded_up(x.dim(x.rank() - 2).0).min(widest.min(WARPGROUP_LANES * UNALIGNED_IN_A_LOAD));
        let in_a_load = power_of_two(rows).max(WARPGROUP_LANES * run);
        let in_one_line = UNALIGNED_IN_A_TRIP * WARPGROUP_LANES / in_a_load / tiles(bytes(x.element), 4);
        // With several lines, the checks of each load take registers too.
        let loads = if 2 * rows <= in_a_load { UNALIGNED_IN_A_TRIP / 2 } else { in_one_line };
        let mut tree = Self { run: Some(run), ..Self::like(Sweep { rows, ..usual }, x, in_a_load, loads / inputs) };
        if tree.lines > 1 {
            // Lanes divide evenly among the lines only so.
            tree.sweep.rows = power_of_two(tree.sweep.rows);
        }
        tree
    }

    /// The same for what the last launch has left in L2. Lines of memory need not be read whole there, so blocks take
    /// fewer rows, and need fewer trips.
    fn for_cached(x: &View) -> Self {
        let (usual, size) = (Sweep::choose(x, bytes(working(x.element))), bytes(x.element));
        let in_one_trip = WARPGROUP_LANES * LOADS * 16 / power_of_two(x.extents()[x.rank() - 1]);
        let rows = if usual.crosswise { usual.rows.min(in_one_trip.max(SECTOR_BYTES) / size) } else { usual.rows };
        Self::like(Sweep { rows, ..usual }, x, WARPGROUP_LANES * 16 / size, LOADS)
    }

    fn like(usual: Sweep, x: &View, in_a_load: i64, loads: i64) -> Self {
        let [height, width] = [2, 1].map(|back| x.extents()[x.rank() - back]);
        let length = power_of_two(width);
        if !usual.crosswise {
            let columns = power_of_two(usual.columns);
            let rows = rows_within(power_of_two(usual.rows * usual.columns), columns);
            return Self::covering(width, Sweep { rows, columns, ..usual }, 1);
        }
        let loads = loads.min(length);
        let lines = rows_within(in_a_load, usual.rows).min(length / loads);
        let rows = rounded_up(height).min(in_a_load / lines);
        Self::covering(width, Sweep { rows, columns: lines * loads, ..usual }, lines)
    }

    fn covering(width: i64, sweep: Sweep, lines: i64) -> Self {
        Self { sweep, lines, trips: power_of_two(tiles(width, sweep.columns)), run: None }
    }

    pub fn tuned(self, request: &Request<'_>, x: &View) -> Self {
        let rows = request.integer(&TILE_ROWS).unwrap_or(self.sweep.rows);
        let columns = request.integer(&TILE_COLUMNS).map_or(self.sweep.columns, power_of_two);
        let lines = if self.sweep.crosswise { (self.lines * columns / self.sweep.columns).max(1) } else { 1 };
        Self {
            run: self.run,
            ..Self::covering(x.extents()[x.rank() - 1], Sweep { rows, columns, ..self.sweep }, lines)
        }
    }

    /// With the axis in up to `most` parts, if that pays.
    pub fn split(self, request: &Request<'_>, x: &View, most: i64) -> Self {
        let (count, asked) = (tiles(x.extents()[x.rank() - 1], self.sweep.columns), request.integer(&BLOCKS));
        let wanted = asked.unwrap_or(USUAL_BLOCKS) / self.sweep.grid(x).iter().product::<i64>().max(1);
        let most_trips = if self.sweep.crosswise && self.run.is_none() { MOST_TRIPS / 2 } else { MOST_TRIPS };
        let parts = wanted.max(if asked.is_some() { 1 } else { tiles(count, most_trips) }).min(most).max(1);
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
        let (b, Self { sweep: Sweep { rows, columns, crosswise }, lines, trips, .. }) = (length.builder(), self);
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
    workspace: &mut Arena,
    [x, out]: [View; 2],
    total: Element,
) -> Result<(), Error> {
    let results = out.extents().iter().product::<i64>().max(1);
    let tree = Tree::choose(&x, total, 1).tuned(request, &x).split(request, &x, workspace.capacity(1) / results);
    let parts = tree.grid(&x)[1];
    if parts == 1 {
        return launch(request, tree, x, &[out.with_dims(out.dims().chain([UNIT]))], total);
    }
    let partial = workspace.demand_parts(request, out.extents(), parts, parts < results)?;
    launch(request, tree, x, &[partial], total)?;
    finish(request, partial, &[out])
}

/// Adds the sums of the parts. With several `outs`, the first dimension of `partial` has a position for each.
pub(super) fn finish(request: &mut Request<'_>, partial: View, outs: &[View]) -> Result<(), Error> {
    let outs = Vec::from_iter(outs.iter().map(|out| out.with_dims(out.dims().chain([UNIT]))));
    launch(request, Tree::for_cached(&partial), partial, &outs, working(partial.element))
}

fn launch(request: &mut Request<'_>, tree: Tree, x: View, outs: &[View], total: Element) -> Result<(), Error> {
    let views = [&[x], outs].concat();
    request.launch(Sum { arrays: views.iter().map(View::ty).collect(), total, tree }, tree.grid(&x), views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Sum {
    /// `x` and the outputs, whose last dimension has an element for each part.
    arrays: SmallVec<[ArrayType; 3]>,
    total: Element,
    tree: Tree,
}

impl Recipe for Sum {
    fn build(&self) -> Builder {
        let resident = RESIDENT_BLOCKS + i64::from(self.tree.run.is_some());
        let pin = self.tree.sweep.crosswise.then_some((Choice::ResidentBlocks, resident));
        let b = block_kernel_with("reduce", 1, pin.as_slice());
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let here = self.tree.sweep.rows_of(arrays[0]);
        let x = arrays[0].view(here.clone());
        let Tree { sweep, lines, run, .. } = self.tree;
        let terms = |positions| {
            let tile = x.view([all(), positions]).padded(-0.0).load();
            // The few lines that happen to be aligned would otherwise set a layout that suits no other.
            let pinned = |run| tile.transpose(&[1, 0]).pin(Layout::coalesced(&[lines, sweep.rows], run, 32 * run));
            vec![run.map_or(tile, |run| pinned(run).transpose(&[1, 0])).cast(self.total)]
        };
        let sum = self.tree.sums(x.extent(1), (1, self.total), &terms)[0];
        for (number, out) in arrays[1..].iter().enumerate() {
            let own = here[here.len() + 1 - out.shape().len()..].to_vec();
            let store =
                || out.view(own).view([all(), at(b.block_id(Axis::Y))]).clipped().store(sum.cast(out.element()));
            if arrays.len() == 2 { store() } else { b.when(b.block_id(Axis::Z).eq(number), store) }
        }
        b
    }
}
