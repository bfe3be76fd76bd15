//! Covers arrays of any rank with tiles of their last two dimensions, one for each block.

use mgpu::builder::*;

use crate::number::bytes;
use crate::request::Request;
use crate::view::{View, simplify};
use crate::{Domain, OptionSpec};

/// In a warpgroup.
pub(crate) const WARPGROUP_LANES: i64 = 128;
/// Two of the widest accesses. With eight blocks on a multiprocessor, that is 32 KiB in flight.
pub(crate) const BYTES_PER_LANE: i64 = 32;

pub(crate) static TILE_ROWS: OptionSpec = OptionSpec {
    name: "tile_rows",
    summary: "tuning: the rows that a warpgroup takes at a time",
    domain: Domain::Integers(1, 1 << 16),
};
pub(crate) static TILE_COLUMNS: OptionSpec = OptionSpec {
    name: "tile_columns",
    summary: "tuning: the columns that a warpgroup takes at a time",
    domain: Domain::Integers(1, 1 << 16),
};

/// An empty kernel of block semantics. The library sizes its tiles for a count of warpgroups and for the grid's own order,
/// so it pins both.
///
/// Its resident blocks hide the latency of loads, and stages in shared memory would only cost time.
#[track_caller]
pub(crate) fn block_kernel(name: &str, warpgroups: i64) -> Builder {
    block_kernel_with(name, warpgroups, &[])
}

/// The same with more pins.
#[track_caller]
pub(crate) fn block_kernel_with(name: &str, warpgroups: i64, more: &[(Choice, i64)]) -> Builder {
    let pins = [(Choice::Warpgroups, warpgroups), (Choice::Band, 0), (Choice::Stages, 0)];
    pinned_kernel(name, pins.iter().chain(more).copied())
}

/// A kernel of block semantics, whose other choices are the compiler's.
#[track_caller]
pub(crate) fn pinned_kernel(name: &str, pins: impl IntoIterator<Item = (Choice, i64)>) -> Builder {
    let plan = pins.into_iter().try_fold(Plan::default(), |plan, (choice, value)| plan.with(choice, value));
    Builder::new(name, Semantics::Block).with_plan(plan.expect("values that the plan takes"))
}

/// Rounds up to three significant bits, so that few kernels serve all extents: 96, 768 and 5120 stay as they are.
pub(crate) fn rounded_up(extent: i64) -> i64 {
    let extent = extent.max(1).cast_unsigned();
    extent.next_multiple_of(1 << extent.ilog2().saturating_sub(2)).cast_signed()
}

/// The least that is not below `count`.
pub(crate) fn power_of_two(count: i64) -> i64 {
    count.max(1).cast_unsigned().next_power_of_two().cast_signed()
}

/// How many rows of `columns` fit in `elements`: a power of two, and at least one.
pub(crate) fn rows_within(elements: i64, columns: i64) -> i64 {
    1 << (elements / columns).max(1).ilog2()
}

pub(crate) fn tiles(extent: i64, tile: i64) -> i64 {
    (extent + tile - 1) / tile
}

/// This block's `extent` positions, where the grid has [`tiles`] blocks along `axis`. No block starts past the end then,
/// so the check of a [`tile`] could not fail, and its fault would only take time to compile.
#[track_caller]
pub(crate) fn block_share(b: &Builder, axis: Axis, extent: i64) -> Indexer<'_> {
    slice(b.block_id(axis) * extent, 1, extent)
}

/// The grid's third axis runs through all dimensions but the last `inner`.
pub(crate) fn batch_count(view: &View, inner: usize) -> i64 {
    view.extents()[..view.rank() - inner].iter().product()
}

/// This block's position in all dimensions of `array` but the last `inner`. See [`batch_count`].
pub(crate) fn batch_position<'b>(array: Ref<'b>, inner: usize) -> Vec<Indexer<'b>> {
    position_along(Axis::Z, array, inner)
}

fn position_along<'b>(batch: Axis, array: Ref<'b>, inner: usize) -> Vec<Indexer<'b>> {
    // The grid's extents fit 32 bits, in which division is far cheaper.
    let mut rest = array.builder().block_id(batch).cast(Element::I32);
    let mut position = Vec::new();
    for axis in (0..array.shape().len() - inner).rev() {
        let extent = array.extent(axis).cast(Element::I32);
        let own = if axis == 0 { rest } else { rest.unsigned() % extent };
        position.insert(0, at(own.unsigned().cast(Element::Index)));
        rest = rest.unsigned() / extent;
    }
    position
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TileShape {
    rows: i64,
    columns: i64,
    /// The grid runs through the batch first, and through the tiles of one matrix last.
    batch_first: bool,
}

impl TileShape {
    /// Rearranges `views`, which have one shape, and picks their tile. The first is the output.
    ///
    /// Its densest dimension becomes the columns. If an input's densest is another, that becomes the rows and the tile
    /// is about square, so that both sides move whole lines. Otherwise the tile is as flat as the shape allows. Either
    /// has at most this many elements `in_a_lane`.
    pub fn choose(request: &Request<'_>, views: &mut [View], in_a_lane: i64) -> Self {
        simplify(views);
        views.iter_mut().for_each(|view| view.raise_rank(2));
        let last = views[0].rank() - 1;
        let densest = |view: &View| {
            let moving = (0..=last).filter(|&axis| view.strides()[axis] != 0);
            moving.min_by_key(|&axis| view.strides()[axis].unsigned_abs()).filter(|_| view.strides()[last] != 0)
        };
        let crossing = views.iter().filter_map(densest).find(|&axis| axis != last);
        if let Some(axis) = crossing {
            views.iter_mut().for_each(|view| *view = view.moved(axis, last - 1));
        }

        let size = views.iter().map(|view| bytes(view.element)).max().unwrap_or(1);
        let [height, width] = [last - 1, last].map(|axis| views[0].extents()[axis]);
        let (rows, columns) = if crossing.is_some() {
            let side = match size {
                ..=2 => 128,
                4 => 64,
                _ => 32,
            }
            .min(WARPGROUP_LANES.saturating_mul(in_a_lane).isqrt());
            let rows = rounded_up(height).min(rows_within(side * side, rounded_up(width).min(side)));
            (rows, rounded_up(width).min(rows_within(side * side, rows)))
        } else {
            let elements = WARPGROUP_LANES * in_a_lane.min(BYTES_PER_LANE / size);
            let columns = if height == 1 { elements } else { rounded_up(width).min(elements) };
            (rows_within(elements, columns), columns)
        };
        Self {
            rows: request.integer(&TILE_ROWS).unwrap_or(rows),
            columns: request.integer(&TILE_COLUMNS).unwrap_or(columns),
            batch_first: false,
        }
    }

    pub fn elements(self) -> i64 {
        self.rows * self.columns
    }

    pub fn with_batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Puts what belongs to the columns, the rows and the batch in the order of the grid's axes, and back.
    fn ordered<T>(self, [columns, rows, batch]: [T; 3]) -> [T; 3] {
        if self.batch_first { [batch, rows, columns] } else { [columns, rows, batch] }
    }

    /// Whether the blocks of these `views`, as [`Self::choose`] left them, go through full runs that nothing reads twice.
    pub fn streams(self, views: &[View]) -> bool {
        views.iter().all(|view| {
            let [(height, pitch), (width, step)] = [2, 1].map(|back| view.dim(view.rank() - back));
            let has_long_rows = pitch != 0 && width >= 4 * self.columns;
            matches!(step.abs(), 1 | 2) && (height == 1 || has_long_rows)
        })
    }

    pub fn grid(self, out: &View) -> [i64; 3] {
        let [height, width] = [2, 1].map(|back| out.extents()[out.rank() - back]);
        self.ordered([tiles(width, self.columns), tiles(height, self.rows), batch_count(out, 2)])
    }

    /// The indexers of this block's tile of `out`, which has the last `inner` of the tile's two dimensions.
    pub fn tile_of(self, out: Ref<'_>, inner: usize) -> Vec<Indexer<'_>> {
        let [across, down, batch] = self.ordered([Axis::X, Axis::Y, Axis::Z]);
        let (b, mut here) = (out.builder(), position_along(batch, out, inner));
        let sides = [(down, self.rows), (across, self.columns)];
        here.extend(sides[2 - inner..].iter().map(|&(axis, extent)| block_share(b, axis, extent)));
        here
    }
}
