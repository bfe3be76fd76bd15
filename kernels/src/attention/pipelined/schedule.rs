//! Which rows of queries a block takes, and which keys they see.

use mgpu::Element::I32;
use mgpu::builder::*;

use super::config::Config;
use crate::attention::sequence::{KEYS, QUERIES, Sequences, position};

/// A block's rows of one head. All are `i32`, and positions count from the start of the arrays.
#[derive(Clone, Copy)]
pub(super) struct QueryTile<'b> {
    pub batch: Value<'b>,
    pub head: Value<'b>,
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
        let (total, clusters) = (position(batches * heads * units), b.grid_dim(Axis::X).unsigned() / config.cluster);
        b.fold(b.persistent(total + clusters), initial, |number, carried| {
            let (outer, unit, [[first_row, row_end], [first_key, key_end]]) = match self.order {
                Some(order) => self.in_order(order, number, [total, clusters]),
                None => {
                    let outer = number.cast(I32).unsigned() / units;
                    let unit = number.cast(I32) - outer * units;
                    match self.sequences.starts.map(|_| self.sequences.find(QUERIES, config.unit_rows(), unit)) {
                        Some([sequence, unit]) => (outer, unit, self.sequences.spans(sequence)),
                        None => (outer, unit, [[zero, rows], [zero, keys]]),
                    }
                }
            };
            let batch = outer.unsigned() / heads;
            let (height, share) = (config.cluster_rows(), 1 + i64::from(config.paired));
            let tiles = covering(row_end - first_row, height);
            let count = unit.lt(0).select(0, (tiles - unit * share).clamp(0, share));
            let is_real = number.lt(total);
            b.fold(steps(0, position(is_real.select(count, 1)), 1), carried, |turn, carried| {
                let top = first_row + turn.eq(0).select(tiles - 1 - unit, unit) * height;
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
        let (round, is_real) = (number.unsigned() / blocks, number.lt(total));
        let is_turned = (round & 1).eq(1) & ((round + 1) * blocks).le(total);
        let number = is_real.select(is_turned.select((2 * round + 1) * blocks - 1 - number, number), 0);
        let entry = |it| order.view([at(position(number.unsigned() / heads)), at(it)]).padded(0).load();
        let (spans @ [[first_row, row_end], _], own) = (self.sequences.spans(entry(0)), number - entry(1) * heads);
        let units = (row_end - first_row).div_ceil(self.config.unit_rows()).max(1);
        let head = own.unsigned() / units;
        (is_real.select(head, heads), own - head * units, spans)
    }
}
