//! Gives rows to blocks, for the kernels that first measure a row and then rewrite it.
//!
//! A row that fits in the registers of a block is read once. A longer one is cut into parts by its length alone: one
//! launch measures each part, and a second merges what was found and rewrites each part. Without scratch space, one
//! block reads such a row again for each pass.

use mgpu::Scalar;
use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;

use super::lanes::RowLanes;
use super::workspace::Workspace;
use crate::number::{FLOATS, bytes, working};
use crate::option::DTYPE;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, batch_count, block_kernel, power_of_two, rounded_up, rows_within, tiles,
};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Domain, Error, OptionSpec};

const MOST_WARPGROUPS: i64 = 4;
/// Of a lane's registers, in the working type: what a row takes for preference, and at most.
const USUAL_BYTES: i64 = 128;
const MOST_BYTES: i64 = 256;
/// Of one row. Each block reads what all of them have found.
const MOST_PARTS: i64 = 512;
/// One warp merges so many parts without a barrier.
const FEW_PARTS: i64 = 32;

pub(super) static WARPGROUPS: OptionSpec = OptionSpec {
    name: "warpgroups",
    summary: "tuning: how many warpgroups share a row",
    domain: Domain::Integers(1, MOST_WARPGROUPS),
};

pub(super) static ROW_OPTIONS: &[&OptionSpec] = &[&DTYPE, &TILE_ROWS, &TILE_COLUMNS, &WARPGROUPS];

/// A block of so many warpgroups takes `rows` rows, `columns` at a time.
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
    passes: Passes,
    pub workspace: Workspace,
}

impl RowPlan {
    /// Rearranges the leading dimensions of `views`, which they share with the first, `x`, and picks the tile.
    pub fn choose(request: &Request<'_>, views: &mut [View], passes: Passes) -> Result<Self, Error> {
        let workspace = Workspace::of(request, Self::check(&views[0])?)?;
        Ok(Self::with_workspace(request, workspace, views, passes))
    }

    /// Gives the working type.
    pub fn check(x: &View) -> Result<Element, Error> {
        x.require_rank(1, MAX_RANK)?;
        x.require_element(FLOATS).map(|()| working(x.element))
    }

    /// As [`Self::choose`], for an `x` that has passed [`Self::check`].
    pub fn with_workspace(request: &Request<'_>, workspace: Workspace, views: &mut [View], passes: Passes) -> Self {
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
        let pays = if passes.statistics == 0 { width > usual } else { fit == Fit::Longer && workspace.exists() };
        let part =
            (pays && request.integer(&WARPGROUPS).is_none()).then(|| request.integer(&TILE_COLUMNS).unwrap_or(usual));
        Self { whole: RowTiling { rows, columns, warpgroups, fit, lanes, split: None }, part, passes, workspace }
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
        let Some(columns) = self.part else {
            return request.launch(recipe(self.whole), [tiles(height, self.whole.rows), 1, batch], views, scalars);
        };
        let length = columns * power_of_two(tiles(width, columns * MOST_PARTS));
        let (parts, Passes { statistics, rewrites, .. }) = (tiles(width, length), self.passes);
        let found =
            (statistics > 0).then(|| self.workspace.take_parts(leading, statistics * parts, false)).transpose()?;
        let (most_parts, views) = (power_of_two(parts).max(FEW_PARTS), [views, found.as_slice()].concat());
        let fit = if length > columns { Fit::Longer } else { Fit::Shorter };
        for measures in [true, false].into_iter().filter(|&measures| !measures || statistics > 0) {
            let split = Some(Split { length, most_parts, found: found.map(|found| found.ty()), measures });
            let tiling = RowTiling { rows: 1, columns, warpgroups: 1, fit, split, ..self.whole };
            let grid = [if measures || rewrites { parts } else { 1 }, height, batch];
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
        block_kernel(name, self.warpgroups)
    }
}
