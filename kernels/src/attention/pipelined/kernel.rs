//! The kernel: persistent and warp-specialised. In each block a producer warpgroup loads by TMA, and consumers compute.
//!
//! A step starts two products: the scores of its own keys (`Q @ K.T`), and the weights of the step before times their
//! values (`P @ V`). The softmax of the first then overlaps the second, and the products of the other consumers. That
//! pipeline runs on from one tile of queries into the next, so a tile's epilogue is in the first step of the next.

use mgpu::Element::{F32, I32};
use mgpu::builder::*;

use super::config::{Config, ROWS};
use super::schedule::{QueryTile, Schedule};
use crate::attention::arrays::group;
use crate::attention::sequence::{Sequences, position};
use crate::parts::epilogue::store_rows;
use crate::parts::mask::Mask;
use crate::parts::overflow::{Row, for_each_row, has_overflowed};
use crate::parts::softmax::{Partial, Softmax, no_keys};

/// Tokens of one head, as `i32`: the batch, the head, the first token, and the end of its sequence.
type Place<'b> = [Value<'b>; 4];

/// The arrays are `[batch, head, token, width]`, and `lse` lacks the width.
pub(super) struct Attention<'b, 'c> {
    pub config: &'c Config,
    pub arrays: [Ref<'b>; 4],
    pub lse: Option<Ref<'b>>,
    pub starts: Option<[Ref<'b>; 2]>,
    pub order: Option<Ref<'b>>,
    pub softmax: Softmax<'b>,
}

impl<'b> Attention<'b, '_> {
    pub fn build(&self) {
        let (b, config, [q, k, ..]) = (self.builder(), self.config, self.arrays);
        let &Config { consumers, width, .. } = config;
        let queries = Stages::new(config.query_stages() as usize).buffer(q.element(), &[config.tile_rows(), width]);
        // Keys and values take the stages of one ring in turn.
        let tokens =
            Stages::new(config.stages as usize).multicast_buffer(k.element(), &[config.tile_keys, width], Axis::X);
        let [queries, tokens] = [queries, tokens].map(|stages| b.ring(&stages, consumers as usize));
        let sequences = Sequences { tokens: [q.extent(2), k.extent(2)], starts: self.starts };
        let schedule = Schedule { config, q, sequences, order: self.order };
        // Programmatic dependent launch: the set-up above overlaps the end of the previous kernel.
        b.await_previous_kernel();
        b.admit_next_kernel();
        let [for_producer, for_consumers] = [0, 1].map(|role| config.registers().map(|counts| counts[role]));
        b.roles([
            Role::new(consumers as usize, |number| self.consume(&schedule, &queries, &tokens, number))
                .registers(for_consumers),
            Role::new(1, |_| self.produce(&schedule, &queries, &tokens)).registers(for_producer),
        ]);
    }

    fn builder(&self) -> &'b Builder {
        self.arrays[0].builder()
    }

    /// A place past the end of `array`, for the step before a block's first: loads give zeros, and stores are clipped away.
    fn nowhere(&self, array: Ref<'b>) -> Place<'b> {
        let (zero, end) = (self.builder().constant(I32, 0), array.extent(2).cast(I32));
        [zero, zero, end, end]
    }

    /// With varlen, the view may reach into the next sequence, because TMA clips only at the edge of an array.
    fn tokens(&self, array: Ref<'b>, place: Place<'b>, count: i64) -> Ref<'b> {
        let [batch, head, first, _] = place;
        array.view([at(position(batch)), at(position(head)), slice(first, 1, count), slice(0, 1, self.config.width)])
    }

    fn produce(&self, schedule: &Schedule<'b, '_>, queries: &Ring<'b>, tokens: &Ring<'b>) {
        let (b, config, [q, k, v, _]) = (self.builder(), self.config, self.arrays);
        let (count, group) = (config.tile_keys, group(q, k));
        let landed = self.starts.map(|_| b.barriers(1, 1).at(0));
        let load_values = |slot, place @ [_, _, first, end]: Place<'b>| {
            let source = self.tokens(v, place, count);
            let Some(landed) = landed else { return tokens.load(slot, [source.padded(0)]) };
            // 0 * NaN is NaN, so masking the scores is not enough: values of the next sequence are overwritten with zeros.
            let load_and_wipe = |buffer: Ref<'b>, full: Barrier<'b>| {
                source.padded(0).load_async(buffer, landed);
                landed.wait();
                let wipe = |row| buffer.view([slice(row, 1, 8)]).clipped().store(0);
                b.for_each(steps(position(end - first), count, 8), wipe);
                full.arrive();
            };
            tokens.fill(slot, |buffers, full| {
                b.if_else(
                    (end - first).lt(count),
                    || load_and_wipe(buffers[0], full),
                    || source.padded(0).load_async(buffers[0], full),
                )
            })
        };
        schedule.sequences.check_starts();
        let start = (queries.before_first(), (tokens.before_first(), self.nowhere(v)));
        schedule.for_each_tile(start, |tile, (query_slot, carried)| {
            let QueryTile { batch, head, first_row, ends: [row_end, key_end], .. } = tile;
            let rows = self.tokens(q, [batch, head, first_row, row_end], config.tile_rows());
            let query_slot = queries.after(query_slot);
            queries.load(query_slot, [rows.padded(0)]);
            let head = head.unsigned() / group;
            let carried = b.fold(steps(0, position(tile.steps), 1), carried, |step, (slot, previous)| {
                let place = [batch, head, tile.key_at(step, config), key_end];
                let key_slot = tokens.after(slot);
                tokens.load(key_slot, [self.tokens(k, place, count).padded(0)]);
                let value_slot = tokens.after(key_slot);
                load_values(value_slot, previous);
                (value_slot, place)
            });
            (query_slot, carried)
        });
    }

    fn consume(&self, schedule: &Schedule<'b, '_>, queries: &Ring<'b>, tokens: &Ring<'b>, number: Value<'b>) {
        let (b, config, [q, _, _, out]) = (self.builder(), self.config, self.arrays);
        let (&Config { consumers, width, tile_keys, .. }, lazy) = (config, config.softmax.lazy);
        let staging = b.alloc(out.element(), &[consumers, ROWS, width]).view([at(number)]);
        let overflowed = b.alloc(I32, &[consumers]).view([at(number)]);
        overflowed.store(0);
        let turns = config.turns.then(|| b.barriers(consumers as usize, 1));
        let pass_turn = || turns.iter().for_each(|turns| turns.at((number + 1).unsigned() % consumers).arrive());
        b.when(number.eq(consumers - 1), pass_turn);

        let zeros = |element, columns| b.full(element, &[ROWS, columns], 0);
        let sums = (tokens.before_first(), zeros(q.element(), tile_keys), zeros(F32, width), no_keys(b, ROWS));
        let start = (queries.before_first(), self.nowhere(out), sums);
        schedule.for_each_tile(start, |tile, (slot, previous, sums)| {
            let query_slot = queries.after(slot);
            let own = queries.take(query_slot)[0].view([slice(number * ROWS, 1, ROWS)]);
            let rows: Factor<'b> = if config.holds_queries { own.load().into() } else { own.into() };
            if config.holds_queries {
                queries.release(query_slot);
            }
            let first_row = tile.first_row + number.cast(I32) * ROWS;
            let sums = b.fold(steps(0, position(tile.steps), 1), sums, |step, (slot, weights, sum, totals)| {
                let key_slot = tokens.after(slot);
                let keys = tokens.take(key_slot)[0];
                turns.inspect(|turns| b.range("wait for the turn", || turns.at(number).wait()));
                let scores = Accumulator::new(zeros(F32, tile_keys)).wgmma(rows, keys.transpose(&[1, 0]));
                let value_slot = tokens.after(key_slot);
                let values = tokens.take(value_slot)[0];
                let sum = Accumulator::new(sum).wgmma(weights, values);
                pass_turn();
                let scores = b.range("wait for scores", || scores.wait(1));
                tokens.release(key_slot);

                let mask = Mask { causal: config.causal, ends: tile.ends };
                let scores = mask.apply(scores, [first_row, tile.key_at(step, config)], self.softmax.hidden());
                let is_first = step.eq(0);
                let old = is_first.select(no_keys(b, ROWS)[0], totals[0]);
                let (weights, [reference, parts], rescale) = b.range("softmax", || self.softmax.weigh(old, scores));
                // The totals are rescaled under the second product, or, if lazy, in the branch that rescales the sums.
                let add_to = |earlier: Value<'b>| earlier.mul_add(rescale, parts);
                let parts = if lazy { parts } else { add_to(is_first.select(0, totals[1])) };
                let sum = b.range("wait for sums", || sum.wait(0));
                tokens.release(value_slot);
                let weights = if config.narrows_late { weights } else { weights.cast(q.element()) };
                let start_anew = || {
                    b.range("epilogue", || self.write(previous, (totals, sum), staging, overflowed));
                    (zeros(F32, width), parts)
                };
                let go_on = || (self.softmax.rescaled(sum, rescale), if lazy { add_to(totals[1]) } else { parts });
                let (sum, parts) = b.if_else(is_first, start_anew, go_on);
                (value_slot, weights.cast(q.element()), sum, [reference, parts])
            });
            if !config.holds_queries {
                queries.release(query_slot);
            }
            (query_slot, [tile.batch, tile.head, first_row.lt(0).select(tile.ends[0], first_row), tile.ends[0]], sums)
        });
        b.when(overflowed.load().ne(0), || self.repair(schedule, number));
    }

    /// Goes through a consumer's rows again, and computes those anew whose results are not finite.
    fn repair(&self, schedule: &Schedule<'b, '_>, number: Value<'b>) {
        let (b, config, group) = (self.builder(), self.config, group(self.arrays[0], self.arrays[1]));
        b.wait_stores(0);
        schedule.for_each_tile((), |QueryTile { batch, head, first_row, ends, first_key, .. }, ()| {
            let first_row = first_row + number.cast(I32) * ROWS;
            let count = (position(batch).lt(self.arrays[0].extent(0)) & first_row.ge(0))
                .select((ends[0] - first_row).clamp(0, ROWS), 0);
            let token = |array: Ref<'b>, head, token| array.view([batch, head, token].map(|i| at(position(i))));
            for_each_row(position(count), self.arrays, |row, [q, k, v, out]| {
                let query = first_row + row.cast(I32);
                let row = Row { query: token(q, head, query), result: token(out, head, query), columns: config.width };
                b.when(row.has_overflowed(), || {
                    let seen = Mask { causal: config.causal, ends }.seen([query, first_key]);
                    let (keys, head) = ([first_key, first_key + seen], head.unsigned() / group);
                    row.attend(&self.softmax, keys, |key| [k, v].map(|array| token(array, head, key)));
                });
            });
        });
    }

    /// Sets `overflowed` if a result is not finite.
    fn write(&self, place: Place<'b>, partial: Partial<'b>, staging: Ref<'b>, overflowed: Ref<'b>) {
        let (b, (mean, lse)) = (self.builder(), self.softmax.finish(partial));
        let mean = mean.cast(staging.element());
        let [batch, head, first, end] = place.map(position);
        let of_head = |array: Ref<'b>| array.view([at(batch), at(head)]);
        b.wait_store_sources(0);
        // Before the rows, whose barriers then order it too.
        b.inline((mean, overflowed), &[Layout::Wgmma, Layout::Uniform], &[], |(own, overflowed)| {
            b.when(has_overflowed(own), || overflowed.store(1));
        });
        store_rows(staging, mean, of_head(self.arrays[3]), first, self.starts.map(|_| end));
        if let Some(array) = self.lse {
            of_head(array).view([slice(0, 1, end)]).view([slice(first, 1, ROWS)]).clipped().store(lse);
        }
    }
}
