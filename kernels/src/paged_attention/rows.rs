//! The rows of a block's products: the heads that share its KV head, for one query or for several.

use mgpu::builder::*;

use crate::parts::epilogue::store_rows;
use crate::tiling::{power_of_two, tiles};

/// Most are usually padding, which is free, as the kernel is memory-bound.
pub const ROWS: i64 = 64;
/// Each lane of the first warp holds one of so many.
pub const FEW_ROWS: i64 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RowTiling {
    /// Arrays are `[batch, kv_head, group]`, and then the width.
    Heads,
    /// Arrays are `[batch, kv_head, query, group]`. Each query has this many rows, a power of two.
    Queries(i64),
}

impl RowTiling {
    pub fn new(queries: i64, group: i64) -> Self {
        if queries == 1 { Self::Heads } else { Self::Queries(power_of_two(group.min(ROWS))) }
    }

    /// The heads of a tile.
    pub fn heads(self) -> i64 {
        if let Self::Queries(heads) = self { heads } else { ROWS }
    }

    pub fn are_few(self, queries: i64, group: i64) -> bool {
        if self == Self::Heads { group <= FEW_ROWS } else { queries.saturating_mul(self.heads()) <= FEW_ROWS }
    }

    /// The tiles for each KV head.
    pub fn count(self, queries: i64, group: i64) -> i64 {
        tiles(queries, ROWS / self.heads()) * tiles(group, self.heads())
    }

    /// Those of this block: x is its KV head, and y its tile.
    pub fn of_block(self, q: Ref<'_>) -> Rows<'_> {
        let (b, heads) = (q.builder(), self.heads());
        let number = b.block_id(Axis::Y);
        let [query, head] = match self {
            Self::Heads => [b.constant(Element::Index, 0), number],
            Self::Queries(ROWS) => {
                let across = q.extent(3).div_ceil(ROWS);
                [number.unsigned() / across, number.unsigned() % across]
            }
            Self::Queries(_) => [number, b.constant(Element::Index, 0)],
        };
        Rows { tiling: self, first_query: query * (ROWS / heads), first_head: head * heads }
    }
}

#[derive(Clone, Copy)]
pub struct Rows<'b> {
    tiling: RowTiling,
    first_query: Value<'b>,
    /// Within the group.
    pub first_head: Value<'b>,
}

impl<'b> Rows<'b> {
    /// The query of each row, as `i32` that broadcast against the scores.
    pub fn queries(self) -> Value<'b> {
        let first = self.first_query.cast(Element::I32);
        match self.tiling {
            RowTiling::Heads => first,
            RowTiling::Queries(heads) => first + first.builder().iota(Element::I32, &[ROWS, 1], 0).unsigned() / heads,
        }
    }

    /// Those of an array at one position of its first dimension.
    fn of(self, array: Ref<'b>, position: Value<'b>, columns: Option<i64>) -> Ref<'b> {
        let b = array.builder();
        let rows = match self.tiling {
            RowTiling::Heads => vec![tile(b.block_tile(Axis::Y), ROWS)],
            RowTiling::Queries(heads) => {
                vec![slice(self.first_query, 1, ROWS / heads), slice(self.first_head, 1, heads)]
            }
        };
        let columns = columns.map(|columns| slice(0, 1, columns));
        array.view([at(position), at(b.block_id(Axis::X))].into_iter().chain(rows).chain(columns))
    }

    pub fn copy_to(self, q: Ref<'b>, sequence: Value<'b>, buffer: Ref<'b>) {
        let rows = self.of(q, sequence, Some(buffer.shape()[1])).padded(0);
        match self.tiling {
            RowTiling::Heads => rows.copy_to(buffer),
            RowTiling::Queries(_) => buffer.store(rows.load().reshape(&buffer.shape())),
        }
    }

    /// `value` has [`ROWS`] rows, or elements.
    pub fn store(self, value: Value<'b>, array: Ref<'b>, position: Value<'b>) {
        let rows = self.of(array, position, value.shape().get(1).copied());
        rows.clipped().store(if self.tiling == RowTiling::Heads { value } else { value.reshape(&rows.shape()) });
    }

    /// The same through a buffer, on which `wait_store_sources` must be called before it is written again.
    pub fn store_through(self, staging: Ref<'b>, value: Value<'b>, array: Ref<'b>, position: Value<'b>) {
        if self.tiling == RowTiling::Heads {
            let matrix = array.view([at(position), at(array.builder().block_id(Axis::X))]);
            return store_rows(staging, value, matrix, self.first_head, None);
        }
        staging.store(value);
        self.store(staging.load(), array, position);
    }

    /// Gives `body` each of the block's queries as an `i32`, with its part of arrays: `[group, width]`.
    pub fn each_query(self, arrays: [Ref<'b>; 2], sequence: Value<'b>, body: impl FnOnce(Value<'b>, [Ref<'b>; 2])) {
        let (b, first) = (sequence.builder(), self.first_query);
        let arrays = arrays.map(|array| array.view([at(sequence), at(b.block_id(Axis::X))]));
        let RowTiling::Queries(heads) = self.tiling else { return body(first.cast(Element::I32), arrays) };
        b.for_each(steps(first, arrays[0].extent(0).min(first + ROWS / heads), 1), |query| {
            body(query.cast(Element::I32), arrays.map(|array| array.view([at(query)])));
        });
    }
}
