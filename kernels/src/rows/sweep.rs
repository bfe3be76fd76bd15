//! Kernels that go along one axis once, a tile at a time.

use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;

use crate::error::require;
use crate::number::bytes;
use crate::option::Settings;
use crate::outputs::{Extents, Inputs, require_rank};
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, batch_count, batch_position, block_share, rounded_up, rows_within, tiles,
};
use crate::view::{ArrayType, View};
use crate::{Domain, Error, OptionSpec};

/// Of the widest kind, by each lane for each tile.
pub(crate) const LOADS: i64 = 4;
const BYTES_PER_LANE: i64 = 16 * LOADS;
/// Of a lane's registers.
const MOST_WORKING_BYTES: i64 = 256;
/// What a block reads in one piece, where the axis is not the contiguous one.
const SEGMENT_BYTES: i64 = 256;

/// About as many as are resident on an H100 at once.
pub(crate) const USUAL_BLOCKS: i64 = 1024;
/// A second launch takes about as long as a block does for this many tiles.
const TILES_IN_A_LAUNCH: i64 = 4;

pub(crate) static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "tuning: how many blocks to aim for where out is small; 1 never splits the axis",
    domain: Domain::Integers(1, 1 << 16),
};

pub(crate) static AXIS: OptionSpec = OptionSpec {
    name: "axis",
    summary: "the dimension to go along, counted from the end if negative; the last by default",
    domain: Domain::Integers(-(MAX_RANK as i64), MAX_RANK as i64 - 1),
};

/// `x` with the dimension that [`AXIS`] names moved to the end.
pub(crate) fn along_axis(request: &Request<'_>, x: &View) -> Result<View, Error> {
    Ok(x.moved(chosen_axis(request.options, x.name, x.rank())?, x.rank() - 1))
}

/// The shape of `x`, which is the first input, without the dimension that [`AXIS`] names.
pub(crate) fn without_axis(inputs: &Inputs<'_>) -> Result<Extents, Error> {
    let mut shape = inputs.shape(0);
    shape.remove(chosen_axis(inputs.options, "x", shape.len())?);
    Ok(shape)
}

pub(crate) fn chosen_axis(options: Settings<'_>, name: &str, rank: usize) -> Result<usize, Error> {
    require_rank(name, rank, 1, MAX_RANK)?;
    let (axis, rank) = (options.integer(&AXIS).unwrap_or(-1), rank as i64);
    require!((-rank..rank).contains(&axis), "`axis` is {axis}; expected {} to {} for `{name}`", -rank, rank - 1);
    Ok(axis.rem_euclid(rank) as usize)
}

/// Whether blocks should share a row of `count` tiles, if each then has `own` of them.
pub(crate) fn pays_to_split(count: i64, own: i64) -> bool {
    count - own >= TILES_IN_A_LAUNCH
}

/// A block takes `rows` rows, and goes along them `columns` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sweep {
    pub rows: i64,
    pub columns: i64,
    /// Neighbours in memory belong to different rows, as in the column sums of a row-major matrix. Combining lanes is
    /// then dear, and is best left until after the loop.
    pub crosswise: bool,
}

impl Sweep {
    /// For an `x` of rank 2 or more, of whose elements each takes `working_bytes` of registers.
    pub fn choose(x: &View, working_bytes: i64) -> Self {
        let [(height, row_stride), (width, column_stride)] = [2, 1].map(|back| x.dim(x.rank() - back));
        let crosswise = row_stride != 0 && row_stride.unsigned_abs() < column_stride.unsigned_abs();
        if !crosswise {
            return Self::lengthwise(x, working_bytes);
        }
        let rows = rounded_up(height).min(SEGMENT_BYTES / bytes(x.element));
        let elements = Self::elements(x, MOST_WORKING_BYTES / 2 / working_bytes);
        Self { rows, columns: rounded_up(width).min(rows_within(elements, rows)), crosswise }
    }

    /// The same where the axis is taken to be contiguous.
    pub fn lengthwise(x: &View, working_bytes: i64) -> Self {
        let elements = Self::elements(x, MOST_WORKING_BYTES / working_bytes);
        let columns = rounded_up(x.extents()[x.rank() - 1]).min(elements);
        Self { rows: rows_within(elements, columns), columns, crosswise: false }
    }

    /// Of a tile, with at most this many in a lane.
    fn elements(x: &View, most: i64) -> i64 {
        WARPGROUP_LANES * (BYTES_PER_LANE / bytes(x.element)).min(most)
    }

    /// How many blocks take turns at the tiles of each row of `x`, for a result that has no order. There is `room` for
    /// this many results of parts.
    pub fn parts(self, request: &Request<'_>, x: &View, room: i64) -> i64 {
        let (&width, kept) = x.extents().split_last().expect("an axis");
        let wanted = request.integer(&BLOCKS).unwrap_or(USUAL_BLOCKS) / self.grid(x).iter().product::<i64>().max(1);
        let count = tiles(width, self.columns);
        let parts = wanted.min(room / kept.iter().product::<i64>().max(1)).min(count).max(1);
        if pays_to_split(count, tiles(count, parts)) { parts } else { 1 }
    }

    /// The numbers of this block's tiles of the rows `x`, where the grid's second axis has the [`Self::parts`].
    pub fn turns(self, x: Ref<'_>) -> Steps<'_> {
        let (b, count) = (x.builder(), (x.extent(1) + (self.columns - 1)).unsigned() / self.columns);
        steps(b.block_id(Axis::Y), count, b.grid_dim(Axis::Y))
    }

    pub fn tuned(self, request: &Request<'_>) -> Self {
        let rows = request.integer(&TILE_ROWS).unwrap_or(self.rows);
        Self { rows, columns: request.integer(&TILE_COLUMNS).unwrap_or(self.columns), ..self }
    }

    /// Whether a block loads long runs of `x`, so that few need be resident.
    pub fn streams(self, x: ArrayType) -> bool {
        self.columns >= 1024 && x.last_stride == Some(1)
    }

    pub fn grid(self, x: &View) -> [i64; 3] {
        [tiles(x.extents()[x.rank() - 2], self.rows), 1, batch_count(x, 2)]
    }

    /// The indexers of this block's rows of `x`.
    pub fn rows_of(self, x: Ref<'_>) -> Vec<Indexer<'_>> {
        let mut here = batch_position(x, 2);
        here.push(block_share(x.builder(), Axis::X, self.rows));
        here
    }
}
