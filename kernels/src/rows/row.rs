//! A block's rows, as a kernel goes over them: first to measure them, and then to rewrite them.

use mgpu::builder::*;

use super::parts::Parts;
use super::row_tiling::{Fit, RowTiling, Split};
use crate::number::{identity, working};
use crate::tiling::{batch_position, tiles};

/// An array of the shape of `x` that is read along with it.
#[derive(Clone, Copy)]
pub(super) enum Second<'b> {
    None,
    /// The rows are the sums of both.
    Addend(Ref<'b>),
    Gradient(Ref<'b>),
}

impl<'b> Second<'b> {
    fn view(self, indexers: &[Indexer<'b>]) -> Self {
        match self {
            Self::None => Self::None,
            Self::Addend(array) => Self::Addend(array.view(indexers.to_vec())),
            Self::Gradient(array) => Self::Gradient(array.view(indexers.to_vec())),
        }
    }
}

pub(super) struct Rows<'b> {
    tiling: RowTiling,
    x: Ref<'b>,
    second: Second<'b>,
    fill: f64,
    here: Vec<Indexer<'b>>,
    /// The rows of the array from the first of these on.
    left: Value<'b>,
    /// The first column of this block's share.
    start: Value<'b>,
    resident: Option<Part<'b>>,
    /// Its first column, if that has been loaded ahead.
    first: Option<Value<'b>>,
    /// The statistics of the row's parts.
    found: Option<Ref<'b>>,
}

/// The columns that a block holds at one time.
#[derive(Clone, Copy)]
pub(super) struct Part<'b> {
    /// As it is in memory.
    pub x: Value<'b>,
    gradient: Option<Value<'b>>,
    pub start: Value<'b>,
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

    /// In the working type, with zeros past the end of the rows.
    #[track_caller]
    pub fn gradient(self) -> Value<'b> {
        self.gradient.expect("the rows have a gradient").cast(working(self.x.element()))
    }

    /// `value`, with zeros past the end of the rows.
    #[track_caller]
    pub fn masked(self, value: Value<'b>) -> Value<'b> {
        let column = || value.builder().iota(Element::I32, &value.shape(), 1);
        self.real.map_or(value, |real| column().lt(real).select(value, 0))
    }
}

fn declare_found(tiling: RowTiling, b: &Builder) -> Option<Ref<'_>> {
    tiling.split?.found.map(|ty| ty.declare(b))
}

impl<'b> Rows<'b> {
    /// This block's rows of `x`. Past their end they read as `fill`. It declares the kernel's last array, if it has
    /// one for statistics.
    pub fn new(tiling: RowTiling, x: Ref<'b>, second: Second<'b>, fill: f64) -> Self {
        let b = x.builder();
        let number = match tiling.split {
            None => b.block_id(Axis::X),
            Some(Split { measures: true, .. }) => b.block_id(Axis::Y),
            // The cache may still have the rows that were measured last.
            Some(_) => b.grid_dim(Axis::Y) - 1 - b.block_id(Axis::Y),
        };
        Self::of_tile(tiling, x, second, fill, declare_found(tiling, b), number)
    }

    /// As [`Self::new`] with a `fill` of 0, where blocks take turns at the tiles of rows. `body` carries values from
    /// each of this block's tiles to the next.
    pub fn fold(
        tiling: RowTiling,
        x: Ref<'b>,
        second: Second<'b>,
        start: Vec<Value<'b>>,
        body: impl FnOnce(&Self, Vec<Value<'b>>) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let (b, height) = (x.builder(), x.extent(x.shape().len() - 2));
        let (found, count) = (declare_found(tiling, b), (height + (tiling.rows - 1)).unsigned() / tiling.rows);
        let (first, step) = (b.block_id(tiling.axis_of_rows()), b.grid_dim(tiling.axis_of_rows()));
        let of_turn = |turn: Value<'b>| {
            let number = if tiling.split.is_some() { count - 1 - turn } else { turn };
            Self::of_tile(tiling, x, second, 0.0, found, number)
        };
        let turns = steps(first, count, step);
        if x.element().bits() > 16 || !tiling.has_room_for_next() {
            return b.fold(turns, start, |turn, carried| body(&of_turn(turn), carried));
        }
        // Few blocks are resident, and narrow tiles have few bytes in flight, so each is loaded a turn ahead. Loads
        // return in order, so `body` should make none: it would wait for the next turn's.
        let tiles_of = |turn| {
            let rows = of_turn(turn);
            let part = rows.resident.expect("a block that takes turns holds its columns");
            Vec::from_iter([rows.first_column(), part.x].into_iter().chain(part.gradient))
        };
        let (_, sums) = b.fold(turns, (tiles_of(first), start), |turn, (loaded, carried)| {
            let (next, mut rows) = (tiles_of(turn + step), of_turn(turn));
            rows.first = Some(loaded[0]);
            rows.resident = rows.resident.map(|part| Part { x: loaded[1], gradient: loaded.get(2).copied(), ..part });
            (next, body(&rows, carried))
        });
        sums
    }

    fn of_tile(
        tiling: RowTiling,
        x: Ref<'b>,
        second: Second<'b>,
        fill: f64,
        found: Option<Ref<'b>>,
        number: Value<'b>,
    ) -> Self {
        let (mut here, first_row) = (batch_position(x, 2), number * tiling.rows);
        here.push(slice(first_row, 1, tiling.rows));
        let (found, left) = (found.map(|found| found.view(here.clone())), x.extent(here.len() - 1) - first_row);
        let (x, second, start) = (x.view(here.clone()), second.view(&here), tiling.first_column(x.builder()));
        let mut rows = Self { tiling, x, second, fill, here, left, start, resident: None, first: None, found };
        rows.resident = (tiling.fit != Fit::Longer).then(|| rows.load(start));
        rows
    }

    /// The working type.
    pub fn element(&self) -> Element {
        working(self.x.element())
    }

    /// The length of a row, in the working type.
    pub fn width(&self) -> Value<'b> {
        self.x.extent(1).cast(self.element())
    }

    /// The columns of this block's share, if it holds them all at once.
    pub fn resident(&self) -> Option<Part<'b>> {
        self.resident
    }

    /// One column, with zeros past the last row of the array.
    pub fn masked(&self, per_row: Value<'b>) -> Value<'b> {
        let row = || self.x.builder().iota(Element::Index, &[self.tiling.rows, 1], 0);
        if self.tiling.rows == 1 { per_row } else { row().lt(self.left).select(per_row, 0) }
    }

    /// Whether other blocks have parts of the same rows.
    pub fn is_shared(&self) -> bool {
        self.tiling.split.is_some()
    }

    /// The length of this block's share, in the working type.
    pub fn own_width(&self) -> Value<'b> {
        (self.end() - self.start).cast(self.element())
    }

    fn end(&self) -> Value<'b> {
        self.tiling.split.map_or_else(|| self.x.extent(1), |split| self.x.extent(1).min(self.start + split.length))
    }

    /// Numbers of the working type for each whole row. `measure` finds them for this block's share, and `merge` from
    /// those of all parts. The launch that only measures gets none, and has nothing more to do.
    pub fn statistics(
        &self,
        measure: impl FnOnce() -> Vec<Value<'b>>,
        merge: impl FnOnce(&Parts<'b>) -> Vec<Value<'b>>,
    ) -> Option<Vec<Value<'b>>> {
        let (b, Some((split, found))) = (self.x.builder(), self.tiling.split.zip(self.found)) else {
            return Some(measure());
        };
        if !split.measures {
            return Some(merge(&Parts::new(found, self.x.extent(1), split.length, split.most_parts)));
        }
        for (number, value) in measure().into_iter().enumerate() {
            found.view([all(), slice(b.grid_dim(Axis::X) * number + b.block_id(Axis::X), 1, 1)]).store(value);
        }
        None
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
            let (tiling, second) = (RowTiling { rows: count, ..tiling }, self.second.view(&some));
            let per_row: Vec<_> = kept.iter().map(|all| all.view(some).load()).collect();
            body(&Self { tiling, x: self.x.view(some), second, here, resident: None, ..*self }, &per_row);
        });
    }

    /// Of this block's share.
    pub fn first_column(&self) -> Value<'b> {
        self.first.unwrap_or_else(|| self.read(slice(self.start, 1, 1)))
    }

    /// The element of each row at its position in `columns`, which lie within the rows.
    pub fn pick(&self, columns: Value<'b>) -> Value<'b> {
        if self.tiling.rows == 1 {
            return self.read(slice(columns.extract([0, 0]).cast(Element::Index), 1, 1)).cast(self.element());
        }
        let picked = |part: Part<'b>| self.is_at(part, columns).select(part.x, f64::NEG_INFINITY);
        self.reduce(Combine::Max, self.x.element(), picked).cast(self.element())
    }

    /// Whether each element of `part` stands at its row's position in `columns`.
    pub fn is_at(&self, part: Part<'b>, columns: Value<'b>) -> Value<'b> {
        let offsets = (columns - part.start.cast(columns.element())).clamp(-1, self.tiling.columns);
        self.x.builder().iota(Element::I32, &part.x.shape(), 1).eq(offsets.cast(Element::I32))
    }

    fn read(&self, columns: Indexer<'b>) -> Value<'b> {
        let x = self.x.view([all(), columns]).padded(self.fill).load();
        if let Second::Addend(addend) = self.second { x + addend.view([all(), columns]).padded(0).load() } else { x }
    }

    fn load(&self, start: Value<'b>) -> Part<'b> {
        let RowTiling { columns: count, fit, .. } = self.tiling;
        let columns = slice(start, 1, count);
        let real = (fit != Fit::Equal).then(|| (self.x.extent(1) - start).min(count).cast(Element::I32));
        let gradient = match self.second {
            Second::Gradient(gradient) => Some(gradient.view([all(), columns]).padded(0).load()),
            _ => None,
        };
        Part { x: self.read(columns), gradient, start, columns, real }
    }

    fn starts(&self) -> Steps<'b> {
        steps(self.start, self.end(), self.tiling.columns)
    }

    /// Combines `term` over this block's share of each row. The result has one column and the given element.
    pub fn reduce(&self, how: Combine, element: Element, term: impl Fn(Part<'b>) -> Value<'b>) -> Value<'b> {
        let (b, RowTiling { rows, columns, warpgroups, lanes, .. }) = (self.x.builder(), self.tiling);
        let terms = self.resident.map(&term).unwrap_or_else(|| {
            let start = b.full(element, &[rows, columns], identity(how, element));
            b.fold(self.starts(), start, |start, total| total.combine(how, term(self.load(start))))
        });
        let terms = if how == Combine::Add { terms.pin(lanes.layout(&[rows, columns / warpgroups])) } else { terms };
        terms.reduce(how, keep(1))
    }

    /// The same for a sum in the working type.
    pub fn sum(&self, term: impl Fn(Part<'b>) -> Value<'b>) -> Value<'b> {
        self.reduce(Combine::Add, self.element(), |part| term(part).broadcast(&part.x.shape()))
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

    /// One column, from an array that has one element for each row. Rows past the last have 0.
    pub fn load_per_row(&self, array: Ref<'b>) -> Value<'b> {
        array.view(self.here.clone()).padded(0).load().reshape(&[self.tiling.rows, 1])
    }

    /// Writes one column to such an array, cast to its type.
    pub fn store_per_row(&self, out: Ref<'b>, value: Value<'b>) {
        let value = value.reshape(&[self.tiling.rows]).cast(out.element());
        let store = || out.view(self.here.clone()).clipped().store(value);
        if self.is_shared() { out.builder().when(self.start.eq(0), store) } else { store() }
    }
}
