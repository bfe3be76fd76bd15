//! Which rows of queries a block takes, and which keys they see.

use mgpu::Element::I32;
use mgpu::builder::*;

use super::config::{Config, ROWS};
use crate::attention::sequence::{KEYS, QUERIES, Sequences, position};

/// This many rounds of pairs, and any last one that is not full, are dealt as single tiles.
const DEALT_ROUNDS: i64 = 2;

/// A block's rows of one head. All are `i32`, and positions count from the start of the arrays.
#[derive(Clone, Copy)]
pub(super) struct QueryTile<'b> {
    pub batch: Value<'b>,
    pub head: Value<'b>,
    /// That of a head's first tile may be negative, by a whole number of consumers' rows.
    pub first_row: Value<'b>,
    /// Where the queries and the keys of its sequence end.
    pub ends: [Value<'b>; 2],
    pub first_key: Value<'b>,
    /// At least one, so that rows without keys are written too.
    pub steps: Value<'b>,
}

impl<'b> QueryTile<'b> {
    /// The first key of a step. Steps go backwards through the keys, so the masked ones come first.
    pub fn key_at(&self, step: Value<'b>, config: &Config) -> Value<'b> {
        self.first_key + (self.steps - 1 - step.cast(I32)) * config.tile_keys
    }
}

/// One or two tiles of a head, or none.
struct Unit<'b> {
    /// The head, among those of all batches.
    outer: Value<'b>,
    tiles: [Value<'b>; 2],
    count: Value<'b>,
}

/// Under a causal mask, the first heads fill whole rounds with pairs of a long and a short tile. The tiles of the other
/// heads are dealt from the longest down, every other round backwards, so that all blocks end together.
#[derive(Clone, Copy)]
struct Deal<'b> {
    heads: Value<'b>,
    /// Of a head.
    tiles: Value<'b>,
    blocks: Value<'b>,
    /// The units in the rounds of pairs, and the heads that they hold.
    paired: [Value<'b>; 2],
}

impl<'b> Deal<'b> {
    fn new(heads: Value<'b>, tiles: Value<'b>, blocks: Value<'b>) -> Self {
        let pairs = (tiles + 1).unsigned() / 2;
        let units = ((heads * pairs).unsigned() / blocks - DEALT_ROUNDS).max(0) * blocks;
        Self { heads, tiles, blocks, paired: [units, units.unsigned() / pairs] }
    }

    fn total(self) -> Value<'b> {
        let dealt = (self.heads - self.paired[1]) * self.tiles;
        self.paired[0] + (dealt + self.blocks - 1).unsigned() / self.blocks * self.blocks
    }

    fn unit(self, number: Value<'b>) -> Unit<'b> {
        let Self { heads, tiles, blocks, paired: [units, early] } = self;
        let (is_pair, place) = (number.lt(units), snaked((number - units).max(0), blocks));
        let (place, period) =
            (is_pair.select(number, place), is_pair.select((tiles + 1).unsigned() / 2, heads - early));
        let quotient = place.unsigned() / period;
        let rest = place - quotient * period;
        let (outer, rank) = (is_pair.select(quotient, early + rest), is_pair.select(rest, quotient));
        let count = is_pair.select(outer.lt(early).select((tiles - 2 * rank).min(2), 0), rank.lt(tiles).cast(I32));
        Unit { outer, tiles: [tiles - 1 - rank, rank], count }
    }
}

/// With every other round of this many `blocks` reversed.
fn snaked<'b>(number: Value<'b>, blocks: Value<'b>) -> Value<'b> {
    let round = number.unsigned() / blocks;
    (round & 1).eq(1).select((2 * round + 1) * blocks - 1 - number, number)
}

pub(super) struct Schedule<'b, 'c> {
    pub config: &'c Config,
    pub q: Ref<'b>,
    pub sequences: Sequences<'b>,
    /// What [`order::plan`](super::order::plan) gave.
    pub order: Option<Ref<'b>>,
}

impl<'b> Schedule<'b, '_> {
    /// Visits this block's tiles, a unit of work at a time: see [`Config::paired`].
    ///
    /// A tile's results are stored in the first step of the next. So each block ends with a dummy tile of one step, whose
    /// batch is out of bounds: it loads only zeros, and its own results are never stored.
    pub fn for_each_tile<C: Carried<'b>>(&self, initial: C, body: impl FnOnce(QueryTile<'b>, C) -> C) -> C {
        let (b, config) = (self.q.builder(), self.config);
        let [batches, heads, rows] = [0, 1, 2].map(|dim| self.q.extent(dim).cast(I32));
        let (keys, zero) = (self.sequences.tokens[KEYS].cast(I32), b.constant(I32, 0));
        let covering = |length: Value<'b>, size: i64| (length + (size - 1)).unsigned() / size;
        let units = match (self.order, self.sequences.starts) {
            (Some(order), _) => order.view([at(order.extent(0) - 1), at(0)]).padded(0).load(),
            (_, Some([starts, _])) => rows.unsigned() / config.unit_rows() + starts.extent(0).cast(I32) - 1,
            _ => covering(rows, config.unit_rows()),
        };
        let (height, clusters) = (config.cluster_rows(), b.grid_dim(Axis::X).unsigned() / config.cluster);
        let deal = (config.paired && self.sequences.starts.is_none())
            .then(|| Deal::new(batches * heads, covering(rows, height), clusters.cast(I32)));
        let total = position(deal.map_or(batches * heads * units, |deal| deal.total()));
        // A short first tile costs less than a short last one.
        let shift = match self.sequences.starts {
            None if config.causal && height % config.tile_keys != 0 => {
                covering(rows, height) * height - covering(rows, ROWS) * ROWS
            }
            _ => zero,
        };
        b.fold(b.persistent(total + clusters), initial, |number, carried| {
            let is_real = number.lt(total);
            let in_turn = |outer, unit: Value<'b>, spans @ [[first_row, row_end], _]: [[Value<'b>; 2]; 2]| {
                let (tiles, share) = (covering(row_end - first_row, height), 1 + i64::from(config.paired));
                (
                    Unit {
                        outer,
                        tiles: [tiles - 1 - unit, unit],
                        count: unit.lt(0).select(0, (tiles - unit * share).clamp(0, share)),
                    },
                    spans,
                )
            };
            let (outer, whole) = (number.cast(I32).unsigned() / units, [[zero, rows], [zero, keys]]);
            let unit = number.cast(I32) - outer * units;
            let (Unit { outer, tiles, count }, [[first_row, row_end], [first_key, key_end]]) = match (deal, self.order)
            {
                (Some(deal), _) => (deal.unit(number.cast(I32)), whole),
                (_, Some(order)) => {
                    let (outer, unit, spans) = self.in_order(order, number, [total, clusters]);
                    in_turn(outer, unit, spans)
                }
                _ => match self.sequences.starts.map(|_| self.sequences.find(QUERIES, config.unit_rows(), unit)) {
                    Some([sequence, unit]) => in_turn(outer, unit, self.sequences.spans(sequence)),
                    None => in_turn(outer, unit, whole),
                },
            };
            let outer = is_real.select(outer, batches * heads);
            let batch = outer.unsigned() / heads;
            b.fold(steps(0, position(is_real.select(count, 1)), 1), carried, |turn, carried| {
                let top = first_row + turn.eq(0).select(tiles[0], tiles[1]) * height - shift;
                let unseen = if config.causal { (row_end - top - height).max(0) } else { zero };
                let tile = QueryTile {
                    batch,
                    head: outer - batch * heads,
                    first_row: top + b.cluster_position(Axis::X).cast(I32) * config.tile_rows(),
                    ends: [row_end, key_end],
                    first_key,
                    steps: covering(is_real.select(key_end - first_key - unseen, 0).max(1), config.tile_keys),
                };
                body(tile, carried)
            })
        })
    }

    /// The head, the unit and the spans of a number. All heads of a sequence come before the next sequence, and every
    /// other round is dealt backwards, so that no block always gets the longer end of a round.
    fn in_order(
        &self,
        order: Ref<'b>,
        number: Value<'b>,
        [total, blocks]: [Value<'b>; 2],
    ) -> (Value<'b>, Value<'b>, [[Value<'b>; 2]; 2]) {
        let [number, total, blocks, heads] = [number, total, blocks, self.q.extent(1)].map(|it| it.cast(I32));
        let is_full = ((number.unsigned() / blocks + 1) * blocks).le(total);
        let number = number.lt(total).select(is_full.select(snaked(number, blocks), number), 0);
        let entry = |it| order.view([at(position(number.unsigned() / heads)), at(it)]).padded(0).load();
        let (spans @ [[first_row, row_end], _], own) = (self.sequences.spans(entry(0)), number - entry(1) * heads);
        let units = (row_end - first_row).div_ceil(self.config.unit_rows()).max(1);
        let head = own.unsigned() / units;
        (head, own - head * units, spans)
    }
}
