//! The kernel: a persistent grid, in whose blocks a producer feeds consumers that take turns on the tensor cores.
//!
//! A step starts two products: the scores of its own keys, and the weights of the step before times their values. The
//! softmax of the first then overlaps the second, and the products of the other consumers. That goes on from one tile
//! into the next, so a tile's rows are written in the first step of the next.

use mgpu::Element::{F32, I32};
use mgpu::builder::*;

use super::config::{Config, ROWS};
use super::ring::Ring;
use super::schedule::{Schedule, Tile, position};
use super::softmax::{Softmax, Totals, no_keys};

/// Tokens of one head, as `i32`: the batch, the head, the first token, and the end of its sequence.
type Place<'b> = [Value<'b>; 4];

/// The arrays are `[batch, head, token, width]`, and `lse` lacks the width.
pub(super) struct Attention<'b, 'c> {
    pub config: &'c Config,
    pub arrays: [Ref<'b>; 4],
    pub lse: Option<Ref<'b>>,
    pub starts: Option<[Ref<'b>; 2]>,
    pub softmax: Softmax<'b>,
}

impl<'b> Attention<'b, '_> {
    pub fn build(&self) {
        let (b, config, [q, k, ..]) = (self.builder(), self.config, self.arrays);
        let &Config { consumers, width, .. } = config;
        let queries = Ring::new(b, q.element(), [config.query_stages(), config.tile_rows(), width], consumers, 1);
        let tokens = Ring::new(b, k.element(), [config.stages, config.tile_keys, width], consumers, config.cluster);
        let schedule = Schedule { config, q, k, starts: self.starts };
        b.await_previous_kernel();
        b.admit_next_kernel();
        let (id, registers) = (b.warpgroup_id(), config.registers());
        b.if_else(
            id.eq(consumers),
            || {
                registers.inspect(|&[count, _]| b.set_registers(count));
                self.produce(&schedule, queries, tokens);
            },
            || {
                registers.inspect(|&[_, count]| b.set_registers(count));
                self.consume(&schedule, queries, tokens, id.min(consumers - 1));
            },
        );
    }

    fn builder(&self) -> &'b Builder {
        self.arrays[0].builder()
    }

    /// Stands for the step before the first: nothing is read or written there.
    fn nowhere(&self, array: Ref<'b>) -> Place<'b> {
        let (zero, end) = (self.builder().constant(I32, 0), array.extent(2).cast(I32));
        [zero, zero, end, end]
    }

    /// The view goes on into the next sequence, because the copy engine knows only the edges of arrays.
    fn tokens(&self, array: Ref<'b>, place: Place<'b>, count: i64) -> Ref<'b> {
        let [batch, head, first, _] = place.map(position);
        array.view([at(batch), at(head), slice(first, 1, count), slice(0, 1, self.config.width)])
    }

    fn produce(&self, schedule: &Schedule<'b, '_>, queries: Ring<'b>, tokens: Ring<'b>) {
        let (b, config, [q, k, v, _]) = (self.builder(), self.config, self.arrays);
        let (count, group) = (config.tile_keys, q.extent(1).cast(I32).unsigned() / k.extent(1).cast(I32));
        let landed = self.starts.map(|_| b.barriers(1, 1).at(0));
        let load_values = |slot, place @ [_, _, first, end]: Place<'b>| {
            let source = self.tokens(v, place, count);
            let Some(landed) = landed else { return tokens.load(slot, source) };
            // A weight of zero would not keep out a NaN of the next sequence, so its values are wiped.
            let load_and_wipe = |buffer: Ref<'b>, full: Barrier<'b>| {
                source.padded(0).load_async(buffer, landed);
                landed.wait();
                let wipe = |row| buffer.view([slice(row, 1, 8)]).clipped().store(0);
                b.for_each(steps(position(end - first), count, 8), wipe);
                full.arrive();
            };
            tokens.fill(slot, |buffer, full| {
                b.if_else(
                    (end - first).lt(count),
                    || load_and_wipe(buffer, full),
                    || source.padded(0).load_async(buffer, full),
                )
            })
        };
        schedule.check_starts();
        let start = (queries.before_first(), (tokens.before_first(), self.nowhere(v)));
        schedule.for_each_tile(start, |tile, (query_slot, carried)| {
            let Tile { batch, head, first_row, ends: [row_end, key_end], .. } = tile;
            let query_slot =
                queries.load(query_slot, self.tokens(q, [batch, head, first_row, row_end], config.tile_rows()));
            let head = head.unsigned() / group;
            let carried = b.fold(steps(0, position(tile.steps), 1), carried, |step, (slot, previous)| {
                let place = [batch, head, tile.key_at(step, config), key_end];
                (load_values(tokens.load(slot, self.tokens(k, place, count)), previous), place)
            });
            (query_slot, carried)
        });
    }

    fn consume(&self, schedule: &Schedule<'b, '_>, queries: Ring<'b>, tokens: Ring<'b>, number: Value<'b>) {
        let (b, config, [q, _, _, out]) = (self.builder(), self.config, self.arrays);
        let &Config { consumers, width, tile_keys, .. } = config;
        let outbox = b.alloc(out.element(), &[consumers, ROWS, width]).view([at(number)]);
        let turns = config.turns.then(|| b.barriers(consumers as usize, 1));
        let pass_turn = || turns.iter().for_each(|turns| turns.at((number + 1).unsigned() % consumers).arrive());
        b.when(number.eq(consumers - 1), pass_turn);

        let zeros = |element, columns| b.full(element, &[ROWS, columns], 0);
        let sums = (tokens.before_first(), zeros(q.element(), tile_keys), zeros(F32, width), no_keys(b));
        let start = (queries.before_first(), self.nowhere(out), sums);
        schedule.for_each_tile(start, |tile, (slot, previous, sums)| {
            let (query_slot, buffer) = queries.take(slot);
            let own = buffer.view([slice(number * ROWS, 1, ROWS)]);
            let rows: Factor<'b> = if config.holds_queries { own.load().into() } else { own.into() };
            if config.holds_queries {
                queries.release(query_slot);
            }
            let first_row = tile.first_row + number.cast(I32) * ROWS;
            let sums = b.fold(steps(0, position(tile.steps), 1), sums, |step, (slot, weights, sum, totals)| {
                let (key_slot, keys) = tokens.take(slot);
                turns.inspect(|turns| b.range("wait for the turn", || turns.at(number).wait()));
                let scores = Accumulator::new(zeros(F32, tile_keys)).wgmma(rows, keys.transpose(&[1, 0]));
                let (value_slot, values) = tokens.take(key_slot);
                let sum = Accumulator::new(sum).wgmma(weights, values);
                pass_turn();
                let scores = b.range("wait for scores", || scores.wait(1));
                tokens.release(key_slot);

                let scores = self.masked(scores, &tile, first_row, tile.key_at(step, config));
                let is_first = step.eq(0);
                let old = is_first.select(no_keys(b)[0], totals[0]);
                let (weights, [reference, parts], shrink) = b.range("softmax", || self.softmax.weigh(old, scores));
                // The totals are rescaled under the second product, or, if lazy, in the branch that rescales the sums.
                let add_to = |earlier: Value<'b>| earlier.mul_add(shrink, parts);
                let parts = if config.lazy { parts } else { add_to(is_first.select(0, totals[1])) };
                let sum = b.range("wait for sums", || sum.wait(0));
                tokens.release(value_slot);
                let weights = if config.narrows_late { weights } else { weights.cast(q.element()) };
                let start_anew = || {
                    b.range("epilogue", || self.write(previous, totals, sum, outbox));
                    (zeros(F32, width), parts)
                };
                let go_on = || (self.softmax.shrunk(sum, shrink), if config.lazy { add_to(totals[1]) } else { parts });
                let (sum, parts) = b.if_else(is_first, start_anew, go_on);
                (value_slot, weights.cast(q.element()), sum, [reference, parts])
            });
            if !config.holds_queries {
                queries.release(query_slot);
            }
            (query_slot, [tile.batch, tile.head, first_row, tile.ends[0]], sums)
        });
    }

    /// With a causal mask, the last query of a sequence sees its last key, and each query before it one key fewer.
    fn masked(&self, scores: Value<'b>, tile: &Tile<'b>, first_row: Value<'b>, first_key: Value<'b>) -> Value<'b> {
        let (b, [row_end, key_end]) = (self.builder(), tile.ends);
        let left = key_end - first_key;
        let fewest = if self.config.causal { (left - (row_end - 1 - first_row)).min(left) } else { left };
        let visible = || if self.config.causal { (fewest + b.iota(I32, &[ROWS, 1], 0)).min(left) } else { left };
        b.if_else(fewest.lt(self.config.tile_keys), || self.softmax.masked(scores, visible()), || scores)
    }

    fn write(&self, place: Place<'b>, totals: Totals<'b>, sum: Value<'b>, outbox: Ref<'b>) {
        let (mean, lse) = self.softmax.finish(totals, sum);
        let (out, [batch, head, first, end]) = (self.arrays[3], place.map(position));
        let rows = |array: Ref<'b>, is_cut: bool| {
            let tokens = array.view([at(batch), at(head)]);
            if is_cut { tokens.view([slice(0, 1, end)]) } else { tokens }.view([slice(first, 1, ROWS)])
        };
        let send =
            |is_cut| outbox.store_async(rows(out, is_cut).view([all(), slice(0, 1, self.config.width)]).clipped());
        self.builder().wait_store_sources(0);
        outbox.store(mean.cast(out.element()));
        match self.starts {
            Some(_) => self.builder().if_else((first + ROWS).gt(end), || send(true), || send(false)),
            None => send(false),
        }
        if let Some(array) = self.lse {
            rows(array, true).clipped().store(lse.reshape(&[ROWS]));
        }
    }
}
