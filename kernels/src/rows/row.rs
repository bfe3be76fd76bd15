//! Kernels that go over each row several times: first to measure it, and then to rewrite it.
//!
//! A row that fits in the registers of a block is read once. A longer one is read again for each pass.

use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;

use crate::number::{FLOATS, bytes, identity, working};
use crate::option::DTYPE;
use crate::request::Request;
use crate::tiling::{
    TILE_COLUMNS, TILE_ROWS, WARPGROUP_LANES, batch_count, batch_position, block_kernel, block_share, rounded_up,
    rows_within, tiles,
};
use crate::view::{ArrayType, View, simplify_leading};
use crate::{Domain, Error, OptionSpec};

const MOST_WARPGROUPS: i64 = 4;
/// Of a lane's registers, in the working type: what a row takes for preference, and at most.
const USUAL_BYTES: i64 = 128;
const MOST_BYTES: i64 = 256;

static WARPGROUPS: OptionSpec = OptionSpec {
    name: "warpgroups",
    summary: "tuning: how many warpgroups share a row",
    domain: Domain::Integers(1, MOST_WARPGROUPS),
};

pub(crate) static ROW_OPTIONS: &[&OptionSpec] = &[&DTYPE, &TILE_ROWS, &TILE_COLUMNS, &WARPGROUPS];
pub(crate) static ROW_OPTIONS_WITH_EPS: &[&OptionSpec] =
    &[&super::norm::EPS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS, &WARPGROUPS];

/// A block of so many warpgroups takes `rows` rows, `columns` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowTiling {
    rows: i64,
    columns: i64,
    warpgroups: i64,
    fit: Fit,
}

/// How a row compares with what a block takes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Fit {
    Shorter,
    Equal,
    Longer,
}

impl RowTiling {
    /// Rearranges the leading dimensions of `views`, which they share with the first, `x`, and picks the tile.
    pub fn choose(request: &Request<'_>, views: &mut [View]) -> Result<Self, Error> {
        let x = views[0];
        x.require_rank(1, MAX_RANK)?;
        x.require_element(FLOATS)?;
        simplify_leading(views, x.rank() - 1);
        let width = x.extents()[x.rank() - 1];
        let [usual, most] = [USUAL_BYTES, MOST_BYTES].map(|held| WARPGROUP_LANES * held / bytes(working(x.element)));
        let warpgroups = request.integer(&WARPGROUPS).unwrap_or(tiles(width, usual).clamp(1, MOST_WARPGROUPS));
        let share = rounded_up(tiles(width, warpgroups));
        let share = request.integer(&TILE_COLUMNS).unwrap_or(if share <= most { share } else { usual / 2 });
        let (rows, columns) = (if width > share { 1 } else { rows_within(usual, share) }, share * warpgroups);
        let fit = match width - columns {
            ..0 => Fit::Shorter,
            0 => Fit::Equal,
            1.. => Fit::Longer,
        };
        Ok(Self { rows: request.integer(&TILE_ROWS).unwrap_or(rows), columns, warpgroups, fit })
    }

    pub fn grid(self, x: &View) -> [i64; 3] {
        [tiles(x.extents()[x.rank() - 2], self.rows), 1, batch_count(x, 2)]
    }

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

    /// This block's rows of `x`. Past their end they read as `fill`.
    pub fn rows_of<'b>(self, x: Ref<'b>, fill: f64) -> Rows<'b> {
        let b = x.builder();
        let mut here = batch_position(x, 2);
        here.push(block_share(b, Axis::X, self.rows));
        let mut rows = Rows { tiling: self, x: x.view(here.clone()), fill, here, resident: None };
        rows.resident = (self.fit != Fit::Longer).then(|| rows.load(b.constant(Element::Index, 0)));
        rows
    }
}

pub(crate) struct Rows<'b> {
    tiling: RowTiling,
    x: Ref<'b>,
    fill: f64,
    here: Vec<Indexer<'b>>,
    resident: Option<Part<'b>>,
}

/// The columns that a block holds at one time.
#[derive(Clone, Copy)]
pub(crate) struct Part<'b> {
    /// As it is in memory.
    pub x: Value<'b>,
    columns: Indexer<'b>,
    /// How many of the columns are real, where that may be fewer than all.
    real: Option<Value<'b>>,
}

impl<'b> Part<'b> {
    /// The same columns of a vector, in the working type.
    #[track_caller]
    pub fn of(self, vector: Ref<'b>) -> Value<'b> {
        vector.view([self.columns]).padded(0).load().cast(working(self.x.element()))
    }

    /// `value`, with zeros past the end of the rows.
    #[track_caller]
    pub fn masked(self, value: Value<'b>) -> Value<'b> {
        let column = || value.builder().iota(Element::I32, &value.shape(), 1);
        self.real.map_or(value, |real| column().lt(real).select(value, 0))
    }
}

impl<'b> Rows<'b> {
    /// The length of a row, in the working type.
    pub fn width(&self) -> Value<'b> {
        self.x.extent(1).cast(working(self.x.element()))
    }

    /// Goes through the same rows in small pieces that are read again for each pass, so that a rare path does not set
    /// the kernel's count of registers. `body` gets some of the rows, and their part of the results `per_row`.
    pub fn in_pieces(&self, per_row: &[Value<'b>], body: impl FnOnce(&Self, &[Value<'b>])) {
        let (b, RowTiling { rows, columns, warpgroups, .. }) = (self.x.builder(), self.tiling);
        let (tiling, mut here) = (RowTiling { fit: Fit::Longer, ..self.tiling }, self.here.clone());
        if rows % 32 != 0 {
            let tiling =
                RowTiling { columns: (tiles(columns, 32 * warpgroups) * 8 * warpgroups).min(columns), ..tiling };
            return body(&Self { tiling, here, resident: None, ..*self }, per_row);
        }
        let set_aside = |&value: &Value<'b>| {
            let buffer = b.alloc(value.element(), &[rows, 1]);
            buffer.store(value);
            buffer
        };
        let (kept, count): (Vec<_>, _) = (per_row.iter().map(set_aside).collect(), rows / 8);
        b.for_each(steps(0, rows, count), |first| {
            let some = [slice(first, 1, count)];
            *here.last_mut().expect("the rows") = slice(b.block_id(Axis::X) * rows + first, 1, count);
            let tiling = RowTiling { rows: count, ..tiling };
            let per_row: Vec<_> = kept.iter().map(|all| all.view(some).load()).collect();
            body(&Self { tiling, x: self.x.view(some), here, resident: None, ..*self }, &per_row);
        });
    }

    pub fn first_column(&self) -> Value<'b> {
        self.x.view([all(), slice(0, 1, 1)]).padded(self.fill).load()
    }

    fn load(&self, start: Value<'b>) -> Part<'b> {
        let RowTiling { columns: count, fit, .. } = self.tiling;
        let columns = slice(start, 1, count);
        let real = (fit != Fit::Equal).then(|| (self.x.extent(1) - start).min(count).cast(Element::I32));
        Part { x: self.x.view([all(), columns]).padded(self.fill).load(), columns, real }
    }

    fn starts(&self) -> Steps<'b> {
        steps(0, self.x.extent(1), self.tiling.columns)
    }

    /// Combines `term` over each row. The result has one column and the given element.
    pub fn reduce(&self, how: Combine, element: Element, term: impl Fn(Part<'b>) -> Value<'b>) -> Value<'b> {
        let (b, RowTiling { rows, columns, .. }) = (self.x.builder(), self.tiling);
        let terms = self.resident.map(&term).unwrap_or_else(|| {
            let start = b.full(element, &[rows, columns], identity(how, element));
            b.fold(self.starts(), start, |start, total| total.combine(how, term(self.load(start))))
        });
        terms.reduce(how, keep(1))
    }

    /// Writes `value` to the same rows of `out`, cast to its type.
    pub fn store(&self, out: Ref<'b>, value: impl Fn(Part<'b>) -> Value<'b>) {
        let out = out.view(self.here.clone());
        let store = |part: Part<'b>| out.view([all(), part.columns]).clipped().store(value(part).cast(out.element()));
        match self.resident {
            Some(part) => store(part),
            None => out.builder().for_each(self.starts(), |start| store(self.load(start))),
        }
    }

    /// Writes a result of [`Self::reduce`] to an array that has one element for each row.
    pub fn store_per_row(&self, out: Ref<'b>, value: Value<'b>) {
        out.view(self.here.clone()).clipped().store(value.reshape(&[self.tiling.rows]));
    }
}
