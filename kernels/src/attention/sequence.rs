//! Where the tokens of a sequence lie: in a batch of their own, or packed end to end with others (varlen).

use mgpu::Element::{I32, Index};
use mgpu::builder::*;

/// Says which of two extents, starts or tiles is meant.
pub(super) const QUERIES: usize = 0;
pub(super) const KEYS: usize = 1;
/// A multiple of every tile of queries.
pub(super) const PADDING: i64 = 128;

/// As an index, which the compiler knows not to be negative.
pub(super) fn position(number: Value<'_>) -> Value<'_> {
    number.unsigned().cast(Index)
}

/// The sequences of a call.
#[derive(Clone, Copy)]
pub(super) struct Sequences<'b> {
    /// The queries and the keys of each batch.
    pub tokens: [Value<'b>; 2],
    /// Where the queries and the keys of each packed sequence start (`cu_seqlens`).
    pub starts: Option<[Ref<'b>; 2]>,
}

/// All are indices.
#[derive(Clone, Copy)]
pub(super) struct Sequence<'b> {
    /// Among the batches, or among the packed sequences.
    pub number: Value<'b>,
    /// Its queries and its keys.
    pub lengths: [Value<'b>; 2],
    starts: Option<[Value<'b>; 2]>,
}

impl<'b> Sequences<'b> {
    /// The first query and key of a packed sequence and their ends, as `i32`.
    pub fn spans(&self, sequence: Value<'b>) -> [[Value<'b>; 2]; 2] {
        [QUERIES, KEYS].map(|side| {
            let first = self.start(side, sequence);
            [first, first.max(self.start(side, sequence + 1))]
        })
    }

    fn start(&self, side: usize, sequence: Value<'b>) -> Value<'b> {
        let starts = self.starts.expect("packed sequences")[side];
        starts.view([at(position(sequence))]).padded(0).load().cast(Index).clamp(0, self.tokens[side]).cast(I32)
    }

    /// The packed sequence that a tile belongs to, and the tile's number within it, which may lie outside. All are `i32`.
    ///
    /// Sequence `s` has the tiles from `start / size + s` on: all that it needs, and at most one more. So bisection
    /// finds the sequence of a tile, and no one has to add up the lengths.
    pub fn find(&self, side: usize, size: i64, tile: Value<'b>) -> [Value<'b>; 2] {
        let (b, [starts, _]) = (tile.builder(), self.starts.expect("packed sequences"));
        let first_tile = |sequence| self.start(side, sequence).unsigned() / size + sequence;
        let halve = |[low, high]: [Value<'b>; 2]| {
            let middle = (low + high).unsigned() / 2;
            let is_later = first_tile(middle).gt(tile);
            [is_later.select(low, middle), is_later.select(middle, high)]
        };
        let all = [b.constant(I32, 0), starts.extent(0).cast(I32) - 1];
        let [sequence, _] = b.while_loop(all, |[low, high]| (high - low).gt(1), halve);
        [sequence, tile - first_tile(sequence)]
    }

    /// The sequence and the first token of a block's tile, where x counts tiles as [`find`](Self::find) does and z
    /// counts batches. A tile that no sequence needs starts at the end of one.
    pub fn of_block(&self, side: usize, size: i64) -> (Sequence<'b>, Value<'b>) {
        let b = self.tokens[0].builder();
        if self.starts.is_none() {
            return (self.batch(b.block_id(Axis::Z)), b.block_id(Axis::X) * size);
        }
        let [number, tile] = self.find(side, size, b.block_id(Axis::X).cast(I32));
        let spans = self.spans(number);
        let lengths = spans.map(|[first, end]| position(end - first));
        let starts = Some(spans.map(|[first, _]| position(first)));
        (Sequence { number: position(number), lengths, starts }, (position(tile) * size).min(lengths[side]))
    }

    pub fn batch(&self, number: Value<'b>) -> Sequence<'b> {
        Sequence { number, lengths: self.tokens, starts: None }
    }

    /// Bisection reads only a few of the starts, so this checks that all are in order. The blocks share the work.
    pub fn check_starts(&self) {
        let b = self.tokens[0].builder();
        for (starts, tokens) in self.starts.into_iter().flatten().zip(self.tokens) {
            let last = tokens.cast(starts.element());
            b.for_each(b.persistent(starts.extent(0).div_ceil(128)), |part| {
                let from = |offset: i64| starts.view([slice(part * 128 + offset, 1, 128)]).padded(last).load();
                let (start, end) = (from(0), from(1));
                b.assert(start.ge(0) & start.le(end), "the starts must rise from 0 or more to at most the last token");
            });
        }
    }
}

impl<'b> Sequence<'b> {
    /// Its part of one head of an array of `[batch, head, token, ...]`.
    pub fn of(&self, array: Ref<'b>, side: usize, head: Value<'b>) -> Ref<'b> {
        match self.starts {
            Some(starts) => array.view([at(0), at(head), slice(starts[side], 1, self.lengths[side])]),
            None => array.view([at(self.number), at(head)]),
        }
    }

    /// This many of its queries, in an array in which each packed sequence has whole tiles of [`PADDING`] queries.
    pub fn of_padded(&self, array: Ref<'b>, head: Value<'b>, first: Value<'b>, count: i64) -> Ref<'b> {
        let Some([start, _]) = self.starts else {
            return array.view([at(self.number), at(head), slice(first, 1, count)]);
        };
        array.view([at(0), at(head), slice((start.unsigned() / PADDING + self.number) * PADDING + first, 1, count)])
    }

    /// One head of an array of `[batch, head, ...]`, which may have one batch or one head for all.
    pub fn plane(&self, array: Ref<'b>, head: Value<'b>) -> Ref<'b> {
        array.view([(0, self.number), (1, head)].map(|(dim, position)| at(array.extent(dim).eq(1).select(0, position))))
    }
}

/// The `[tokens, columns]` of a matrix from the token `first` on.
pub(super) fn rows<'b>(matrix: Ref<'b>, first: Value<'b>, [tokens, columns]: [i64; 2]) -> Ref<'b> {
    matrix.view([slice(first, 1, tokens), slice(0, 1, columns)])
}
