//! Gives rows to blocks, for the kernels that first measure a row and then rewrite it.
//!
//! A row that fits in the registers of a block is read once. A longer one is cut into parts by its length alone: one
//! launch measures each part, and a second merges what was found and rewrites each part. Without scratch space, one
//! block reads such a row again for each pass.

use mgpu::Scalar;
use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;

use super::lanes::RowLanes;
use super::sweep::BLOCKS;
use crate::arena::Arena;
use crate::number::{FLOATS, bytes, working};
use crate::option::DTYPE;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, batch_count, block_kernel_with, power_of_two, rounded_up, rows_within,
    tiles,
};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Domain, Error, OptionSpec};

const MOST_WARPGROUPS: i64 = 4;
/// Of a lane's registers, in the working type: what a row takes for preference, and at most.
const USUAL_BYTES: i64 = 128;
const MOST_BYTES: i64 = 256;
/// Elements of a lane, with 128 registers.
const MOST_UNPACKED_AHEAD: i64 = 12;
/// Of one row. Each block reads what all of them have found.
const MOST_PARTS: i64 = 512;
/// One warp merges this many parts without a barrier.
const FEW_PARTS: i64 = 32;

pub(super) static WARPGROUPS: OptionSpec = OptionSpec {
    name: "warpgroups",
    summary: "tuning: how many warpgroups share a row",
    domain: Domain::Integers(1, MOST_WARPGROUPS),
};

pub(super) static ROW_OPTIONS: &[&OptionSpec] = &[&DTYPE, &TILE_ROWS, &TILE_COLUMNS, &WARPGROUPS];

/// A block of this many warpgroups takes `rows` rows, `columns` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RowTiling {
    pub rows: i64,
    pub columns: i64,
    pub warpgroups: i64,
    pub fit: Fit,
    pub lanes: RowLanes,
    pub split: Option<Split>,
}

/// How a block's share of a row compares with what it takes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fit {
    Shorter,
    Equal,
    Longer,
}

/// The grid has the parts of a row along its first axis, and the rows along its second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Split {
    /// Of a part.
    pub length: i64,
    pub most_parts: i64,
    /// The array of the parts' statistics, if they have any.
    pub found: Option<ArrayType>,
    /// Whether this is the first launch.
    pub measures: bool,
}

/// What a kernel does with each row.
#[derive(Clone, Copy)]
pub(super) struct Passes {
    /// The arrays of which it holds a row.
    pub inputs: i64,
    /// The numbers that it finds out about each part.
    pub statistics: i64,
    /// Whether it writes a whole row, and not only numbers for it.
    pub rewrites: bool,
}

/// A tiling, and the one for sharing the same rows if they are long.
pub(super) struct RowPlan {
    whole: RowTiling,
    part: Option<i64>,
    /// The columns that a warpgroup takes for preference.
    usual: i64,
    /// This many blocks take turns at rewriting the tiles of rows. Without it, each tile has its own.
    turns: Option<i64>,
    passes: Passes,
    pub workspace: Arena,
}

impl RowPlan {
    /// Rearranges the leading dimensions of `views`, which they share with the first, `x`, and picks the tile.
    pub fn choose(request: &Request<'_>, views: &mut [View], passes: Passes) -> Result<Self, Error> {
        let workspace = Arena::holding(request, Self::check(&views[0])?)?;
        Ok(Self::with_workspace(request, workspace, views, passes))
    }

    /// Gives the working type.
    pub fn check(x: &View) -> Result<Element, Error> {
        x.require_rank(1, MAX_RANK)?;
        x.require_element(FLOATS).map(|()| working(x.element))
    }

    /// As [`Self::choose`], for an `x` that has passed [`Self::check`].
    pub fn with_workspace(request: &Request<'_>, workspace: Arena, views: &mut [View], passes: Passes) -> Self {
        let x = views[0];
        let size = views.iter().filter(|view| view.rank() == x.rank()).map(|view| bytes(view.element)).max();
        simplify_leading(views, x.rank() - 1);
        let (width, held) = (x.extents()[x.rank() - 1], passes.inputs * bytes(working(x.element)));
        let [usual, most] = [USUAL_BYTES, MOST_BYTES].map(|room| WARPGROUP_LANES * room / held);
        let warpgroups = request.integer(&WARPGROUPS).unwrap_or(tiles(width, usual).clamp(1, MOST_WARPGROUPS));
        let share = rounded_up(tiles(width, warpgroups));
        let share = request.integer(&TILE_COLUMNS).unwrap_or(if share <= most { share } else { usual / 2 });
        let (rows, columns) = (if width > share { 1 } else { rows_within(usual, share) }, share * warpgroups);
        let fit = match width - columns {
            ..0 => Fit::Shorter,
            0 => Fit::Equal,
            1.. => Fit::Longer,
        };
        let (rows, lanes) = (request.integer(&TILE_ROWS).unwrap_or(rows), RowLanes::of(width, size.unwrap_or(1)));
        // With nothing to measure, sharing a row costs no second launch.
        let pays = if passes.statistics == 0 { width > usual } else { fit == Fit::Longer && workspace.is_usable() };
        let part =
            (pays && request.integer(&WARPGROUPS).is_none()).then(|| request.integer(&TILE_COLUMNS).unwrap_or(usual));
        let whole = RowTiling { rows, columns, warpgroups, fit, lanes, split: None };
        Self { whole, part, usual, turns: None, passes, workspace }
    }

    /// Lets blocks that are all resident at once take turns at rewriting the rows of `x`, as it was rearranged. Each
    /// keeps to one tile's columns, and has registers to spare for their sums. Gives how many have the same columns of
    /// one matrix.
    pub fn take_turns(&mut self, request: &Request<'_>, x: &View) -> i64 {
        if self.whole.columns > self.usual * self.whole.warpgroups || self.whole.fit == Fit::Longer {
            self.part = Some(self.usual);
        }
        let [height, width] = [2, 1].map(|back| x.extents()[x.rank() - back]);
        let (count, across, warpgroups) = match self.part {
            Some(columns) => (height, tiles(width, columns), 1),
            None => (tiles(height, self.whole.rows), 1, self.whole.warpgroups),
        };
        let resident = i64::from(request.multiprocessors()) * resident_in_turns(warpgroups);
        let most = (request.integer(&BLOCKS).unwrap_or(resident) / (across * batch_count(x, 2))).max(1);
        *self.turns.insert(tiles(count, tiles(count, most)))
    }

    /// Adds the launches of the kernel that `recipe` gives for a tiling. `views` start with `x`, as it was rearranged.
    pub fn launch<R: Recipe>(
        &mut self,
        request: &mut Request<'_>,
        views: &[View],
        scalars: &[Scalar],
        recipe: impl Fn(RowTiling) -> R,
    ) -> Result<(), Error> {
        let (&width, leading) = views[0].extents().split_last().expect("a row");
        let (height, batch) = (leading[leading.len() - 1], batch_count(&views[0], 2));
        // The compiler realigns no rows in a loop.
        let in_turns = RowTiling { lanes: self.whole.lanes.within(width), ..self.whole };
        let Some(columns) = self.part else {
            let (tiling, blocks) = self.turns.map_or((self.whole, tiles(height, self.whole.rows)), |it| (in_turns, it));
            return request.launch(recipe(tiling), [blocks, 1, batch], views, scalars);
        };
        let length = columns * power_of_two(tiles(width, columns * MOST_PARTS));
        let (parts, Passes { statistics, rewrites, .. }) = (tiles(width, length), self.passes);
        let found = (statistics > 0)
            .then(|| self.workspace.demand_parts(request, leading, statistics * parts, false))
            .transpose()?;
        let (most_parts, views) = (power_of_two(parts).max(FEW_PARTS), [views, found.as_slice()].concat());
        for measures in [true, false].into_iter().filter(|&measures| !measures || statistics > 0) {
            let split = Some(Split { length, most_parts, found: found.map(|found| found.ty()), measures });
            let (grid, share, like) = match self.turns.filter(|_| !measures) {
                Some(turns) => ([tiles(width, columns), turns, batch], columns, in_turns),
                None => ([if measures || rewrites { parts } else { 1 }, height, batch], length, self.whole),
            };
            let fit = if share > columns { Fit::Longer } else { Fit::Shorter };
            let tiling = RowTiling { rows: 1, columns, warpgroups: 1, fit, split, ..like };
            request.launch(recipe(tiling), grid, views.clone(), scalars)?;
        }
        Ok(())
    }
}

impl RowTiling {
    /// The type of an array whose last dimension is the row.
    pub fn ty(self, view: &View) -> ArrayType {
        ArrayType { last_extent: (self.fit == Fit::Equal).then_some(self.columns), ..view.ty() }
    }

    /// Whether each block is one warpgroup that loads a large tile of `x` at once, so that few need be resident.
    pub fn streams(self, x: ArrayType) -> bool {
        let is_large = self.rows * self.columns >= 3072 && matches!(bytes(x.element), 2 | 4);
        is_large && self.warpgroups == 1 && self.fit == Fit::Equal && x.last_stride == Some(1)
    }

    #[track_caller]
    pub fn builder(self, name: &str) -> Builder {
        // A row that fits has loops only where it overflows, so it loses nothing by an early launch.
        let pin = (self.fit != Fit::Longer).then_some((Choice::EarlyLaunch, 1));
        block_kernel_with(name, self.warpgroups, pin.as_slice())
    }

    /// The same for [`RowPlan::take_turns`].
    #[track_caller]
    pub fn builder_for_turns(self, name: &str) -> Builder {
        block_kernel_with(name, self.warpgroups, &[(Choice::ResidentBlocks, resident_in_turns(self.warpgroups))])
    }

    /// Whether a block that takes turns can hold its next tiles of 16 bits too. Elements that are loaded one by one
    /// take a register each.
    pub fn has_room_for_next(self) -> bool {
        let in_a_lane = self.rows * self.columns / (self.warpgroups * WARPGROUP_LANES);
        self.lanes.within(1) != self.lanes || in_a_lane <= MOST_UNPACKED_AHEAD || self.warpgroups == 3
    }

    pub fn axis_of_rows(self) -> Axis {
        if self.split.is_some() { Axis::Y } else { Axis::X }
    }

    /// Of this block's share.
    pub fn first_column(self, b: &Builder) -> Value<'_> {
        let share = |split: Split| if self.fit == Fit::Longer { split.length } else { self.columns };
        self.split.map_or_else(|| b.constant(Element::Index, 0), |split| b.block_id(Axis::X) * share(split))
    }
}

/// On one multiprocessor. That leaves a lane 128 registers, and with three warpgroups 168.
fn resident_in_turns(warpgroups: i64) -> i64 {
    MOST_WARPGROUPS / warpgroups
}
