//! The split-KV schedule: shares the tiles of all sequences evenly among the blocks, by lengths that only the GPU knows.
//!
//! Work is counted in units: a sequence takes one for its set-up, and then one for each tile. The units of all sequences
//! are numbered in order, and cut into parts of one size, as in stream-K. A sequence that a cut goes through leaves a
//! partial result for each of its parts. All numbers here are `i32`.

use mgpu::builder::*;

use super::cache::Paging;
use super::scores::Sight;
use super::split::Split;

/// The most units in all, and the most tokens of a sequence. Counting a little past either still fits `i32`.
pub const MOST_COUNT: i64 = 1 << 30;
/// A smaller part does not pay for its partial results.
pub const LEAST_SHARE: i64 = 2;
/// The lengths that are read at a time.
const CHUNK: i64 = 128;

#[derive(Clone, Copy)]
pub struct Lengths<'b> {
    /// Without it, every sequence has `capacity` tokens.
    pub array: Option<Ref<'b>>,
    /// An array whose first dimension is the batch.
    pub sequences: Ref<'b>,
    /// The tokens that a row of the table stands for.
    pub capacity: Value<'b>,
    pub paging: Paging,
    pub sight: Sight<'b>,
}

/// The loader's position: a sequence, its length, the next tile (perhaps past its end), and the units left in the part.
pub type Cursor<'b> = [Value<'b>; 4];

impl<'b> Lengths<'b> {
    /// The length of a sequence, within what its row of the table holds.
    pub fn of(self, sequence: Value<'b>) -> Value<'b> {
        self.read(at(sequence))[0]
    }

    /// The same, with a fault where that changes it.
    pub fn checked(self, sequence: Value<'b>) -> Value<'b> {
        let [length, given] = self.read(at(sequence));
        let fits = length.cast(given.element()).eq(given);
        length.builder().assert(fits, "a length is negative, or more than its row of the table holds");
        length
    }

    fn read(self, sequences: Indexer<'b>) -> [Value<'b>; 2] {
        let given = self.array.map_or(self.capacity, |array| array.view([sequences]).padded(0).load());
        [given.min(self.capacity.cast(given.element())).max(0).cast(Element::I32), given]
    }

    /// Tiles are counted from the run that has the first token in any window, so earlier pages are not looked up.
    pub fn first_token(self, length: Value<'b>, tile: Value<'b>) -> Value<'b> {
        let within = tile * self.paging.tokens;
        let [first, _] = self.sight.range(length, length.builder().constant(Element::I32, 0));
        if self.sight.window.is_some() { (first & -self.paging.run()) + within } else { within }
    }

    pub fn tiles(self, length: Value<'b>) -> Value<'b> {
        let (tokens, first) =
            (self.paging.tokens, self.first_token(length, length.builder().constant(Element::I32, 0)));
        (length - first + (tokens - 1)).unsigned() / tokens
    }

    /// Moves past the ends of sequences, until it is at a tile or the part has no units left.
    pub fn seek(self, cursor: Cursor<'b>) -> Cursor<'b> {
        let b = self.capacity.builder();
        b.while_loop(
            cursor,
            |[_, length, tile, left]| left.gt(0) & self.first_token(length, tile).ge(length),
            |[sequence, .., left]| [sequence + 1, self.of(sequence + 1), b.constant(Element::I32, 0), left - 1],
        )
    }

    fn units(self, chunk: TileNumber<'b>) -> Value<'b> {
        let [lengths, _] = self.read(tile(chunk, CHUNK));
        chunk.mask(self.sequences.extent(0), CHUNK).select(self.tiles(lengths) + 1, 0)
    }
}

#[derive(Clone, Copy)]
pub struct Schedule<'b> {
    lengths: Lengths<'b>,
    /// The units of all sequences.
    pub total: Value<'b>,
    /// The units of a part.
    pub share: Value<'b>,
}

/// The parts that a sequence is in.
#[derive(Clone, Copy)]
pub struct Span<'b> {
    pub first_part: Value<'b>,
    pub last_part: Value<'b>,
    /// The lesser of its number and its first part. Both grow from each sequence that is cut to the next, so the key
    /// tells those apart, and is below both the batch and the number of parts. Of [`OwnParts`], it is the first slot.
    pub key: Value<'b>,
}

impl<'b> Span<'b> {
    pub fn is_cut(self) -> Value<'b> {
        self.first_part.ne(self.last_part)
    }

    /// Where the partial result of a part is kept. No other has the same slot.
    pub fn slot(self, part: Value<'b>) -> Value<'b> {
        self.key + part
    }
}

impl<'b> Schedule<'b> {
    pub fn new(lengths: Lengths<'b>, parts: Value<'b>) -> Self {
        let (b, chunks) = (parts.builder(), lengths.sequences.tiles(0, CHUNK));
        let total = b.fold(chunks, b.full(Element::I32, &[CHUNK], 0), |chunk, sums| sums + lengths.units(chunk)).sum(0);
        Self { lengths, total, share: ((total + parts - 1).unsigned() / parts).max(LEAST_SHARE) }
    }

    /// The number and the first unit of the last sequence for which `holds(number, first_unit)`. It must hold for sequence 0.
    pub fn last(self, holds: impl FnOnce(Value<'b>, Value<'b>) -> Value<'b>) -> [Value<'b>; 2] {
        let (b, array) = (self.total.builder(), self.lengths.sequences);
        let zero = b.constant(Element::I32, 0);
        let (_, found) = b.fold(array.tiles(0, CHUNK), (zero, [zero; 2]), |chunk, (before, [number, start])| {
            let units = self.lengths.units(chunk);
            let numbers = b.iota(Element::I32, &[CHUNK], 0) + chunk.value().cast(Element::I32) * CHUNK;
            let starts = units.exclusive_scan(Combine::Add, 0) + before;
            let chosen = units.gt(0) & holds(numbers, starts);
            let last = |values: Value<'b>| chosen.select(values, 0).reduce_max(0);
            (before + units.sum(0), [number.max(last(numbers)), start.max(last(starts))])
        });
        found
    }

    pub fn span(self, sequence: Value<'b>, start: Value<'b>, tiles: Value<'b>) -> Span<'b> {
        let [first_part, last_part] = [start, start + tiles].map(|unit| unit.unsigned() / self.share);
        Span { first_part, last_part, key: sequence.min(first_part) }
    }
}

/// The parts of a sequence that is cut for itself. Its units are numbered from 0.
#[derive(Clone, Copy)]
pub struct OwnParts<'b> {
    tiles: Value<'b>,
    /// The most that any sequence has.
    parts: Value<'b>,
    /// The tiles of a part.
    share: Value<'b>,
}

impl<'b> OwnParts<'b> {
    pub fn new(tiles: Value<'b>, parts: Value<'b>, split: Split) -> Self {
        Self { tiles, parts, share: ((tiles + parts - 1).unsigned() / parts).max(split.least_share()) }
    }

    /// The first unit of a part, and the end of its units. Only part 0 has any if there are no tiles for it.
    pub fn units(self, part: Value<'b>) -> [Value<'b>; 2] {
        [part * self.share + part.min(1), self.tiles.min((part + 1) * self.share) + 1]
    }

    pub fn span(self, sequence: Value<'b>) -> Span<'b> {
        let (first_part, last_tile) = (sequence.builder().constant(Element::I32, 0), (self.tiles - 1).max(0));
        Span { first_part, last_part: last_tile.unsigned() / self.share, key: sequence * self.parts }
    }
}
