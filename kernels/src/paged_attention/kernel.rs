//! The kernel that reads the cache. A block is one warpgroup, which loads ahead from one sequence into the next.

use mgpu::builder::*;

use super::cache::Loader;
use super::entry::FP8;
use super::rows::{FEW_ROWS, ROWS, RowTiling, Rows};
use super::schedule::{Cursor, OwnParts, Schedule, Span};
use super::scores::HeadScores;
use super::split::Split;
use super::task::{Arrays, Task, TaskKind};
use crate::parts::overflow::is_finite;
use crate::parts::softmax::{Partial, no_keys};
use crate::recipe::Recipe;
use crate::view::ArrayType;

/// The grid runs through the KV heads, the tiles of their rows, and the parts of the [`Split`]. Blocks that start together
/// thus read the same pages.
#[derive(PartialEq, Eq, Hash)]
pub struct Decode {
    /// With their rows as [`RowTiling`] says.
    pub arrays: Arrays<ArrayType>,
    pub kind: TaskKind,
    pub rows: RowTiling,
    pub stages: i64,
    /// No more than the first [`FEW_ROWS`] are in use.
    pub has_few_rows: bool,
}

impl Recipe for Decode {
    fn build(&self) -> Builder {
        let b = Builder::new("paged_attention", Semantics::Warpgroup);
        let task @ Task { arrays: Arrays { q, table, .. }, pages, .. } = self.kind.declare(&b, self.arrays);
        let (TaskKind { paging, columns, .. }, element) = (self.kind, self.arrays.caches[0].element);
        let caches = task.caches.map(|cache| cache.head(b.block_id(Axis::X)));
        let tile = [paging.tokens, columns];
        let stages =
            Stages::new(self.stages as usize).buffer(element, &tile).buffer(element, &tile).arrivals(paging.arrivals());
        let (queries, ring) = (b.alloc(q.element(), &[ROWS, columns]), b.ring(&stages, 0));
        // f16 holds every value of fp8, and the hardware converts to nothing else.
        let widened = FP8.contains(&element).then(|| [q.element(), Element::F16].map(|wide| b.alloc(wide, &tile)));
        // Programmatic dependent launch: the set-up above overlaps the end of the previous kernel.
        b.await_previous_kernel();
        b.admit_next_kernel();
        Block {
            b: &b,
            task,
            stages: self.stages,
            has_few_rows: self.has_few_rows,
            rows: self.rows.of_block(q),
            heads: self.rows.heads(),
            scores: task.scores.of_head(b.block_id(Axis::X)),
            loader: Loader { paging, table, caches, pages, columns },
            queries,
            ring,
            widened,
        }
        .run();
        b
    }
}

struct Block<'b> {
    b: &'b Builder,
    task: Task<'b>,
    stages: i64,
    has_few_rows: bool,
    rows: Rows<'b>,
    /// Of each query in the rows.
    heads: i64,
    scores: HeadScores<'b>,
    loader: Loader<'b>,
    queries: Ref<'b>,
    /// Of keys and values. The warpgroup fills it for itself, so it has no consumers to wait for.
    ring: Ring<'b>,
    /// A tile of an fp8 cache, in the types that the tensor cores multiply.
    widened: Option<[Ref<'b>; 2]>,
}

/// The next tile to load, and the stage to use next.
type Progress<'b> = (Cursor<'b>, Value<'b>);

impl<'b> Block<'b> {
    fn run(&self) {
        let (b, Task { lengths, parts, kind, .. }) = (self.b, self.task);
        let (number, zero) = (b.block_id(Axis::Z).cast(Element::I32), b.constant(Element::I32, 0));
        let part_from = |units, first, part, span: &dyn Fn([Value<'b>; 3]) -> Span<'b>| {
            self.run_part(units, first, |sequence, result| {
                let span = span(sequence);
                let set_aside = || self.set_aside(result.1, span.slot(part));
                b.if_else(span.is_cut(), set_aside, || self.finish([sequence[0], result.0], result.1));
            });
        };
        match kind.split {
            Split::Whole => {
                let units = [zero, lengths.tiles(lengths.of(number)) + 1];
                self.run_part(units, [number, zero], |[sequence, ..], (length, result)| {
                    self.finish([sequence, length], result)
                });
            }
            Split::Each | Split::Fixed => {
                let (sequence, part) = (number.unsigned() / parts, number.unsigned() % parts);
                let own = OwnParts::new(lengths.tiles(lengths.of(sequence)), parts, kind.split);
                part_from(own.units(part), [sequence, zero], part, &|_| own.span(sequence));
            }
            Split::Even => {
                let schedule @ Schedule { share, total, .. } = Schedule::new(lengths, parts);
                let (begin, span) =
                    (number * share, |[sequence, start, tiles]: [_; 3]| schedule.span(sequence, start, tiles));
                part_from([begin, total.min(begin + share)], schedule.last(|_, start| start.le(begin)), number, &span);
            }
        }
    }

    /// Goes through the units from `begin` up to `end`, the first of which belongs to the `sequence` that has `start`.
    /// `deliver` gets the number, the first unit and the tiles of each sequence, and then its length and its result.
    fn run_part(
        &self,
        [begin, end]: [Value<'b>; 2],
        [sequence, start]: [Value<'b>; 2],
        deliver: impl FnOnce([Value<'b>; 3], (Value<'b>, Partial<'b>)),
    ) {
        let (b, lengths) = (self.b, self.task.lengths);
        let first_tile = |start: Value<'b>| (begin - start - 1).max(0);
        let cursor = [sequence, lengths.of(sequence), first_tile(start), end - start - 1 - first_tile(start)];
        let cursor = b.fold(steps(0, self.stages, 1), cursor, |stage, cursor| self.refill(cursor, stage, || ()).0);
        let each_sequence = |(sequence, start, progress): (Value<'b>, Value<'b>, Progress<'b>)| {
            b.wait_store_sources(0);
            self.rows.copy_to(self.task.arrays.q, sequence, self.queries);
            let length = lengths.checked(sequence);
            let tiles = lengths.tiles(length);
            let (progress, (totals, sum)) =
                self.attend(progress, length, steps(first_tile(start), tiles.min(end - start - 1), 1));
            deliver([sequence, start, tiles], (length, (totals, self.scores.restore(sum))));
            (sequence + 1, start + tiles + 1, progress)
        };
        let first = (sequence, start, (cursor, b.constant(Element::I32, 0)));
        b.while_loop(first, |(_, start, _)| start.max(begin).lt(end), each_sequence);
    }

    fn finish(&self, [sequence, length]: [Value<'b>; 2], result: Partial<'b>) {
        let (b, rows, Arrays { q, out, lse, .. }) = (self.b, self.rows, self.task.arrays);
        let (mean, logarithms) = self.task.softmax.finish(result);
        let mean = mean.cast(out.element());
        // A buffer of its own for the results would leave no room for a second block on the multiprocessor.
        let store = || rows.store_through(self.queries, mean, out, sequence);
        let repair = || {
            rows.each_query([q, out], sequence, |query, arrays| {
                let heads = (rows.first_head, self.heads);
                self.task.repair(arrays, heads, [sequence, length, query], |_| b.block_id(Axis::X));
            });
        };
        b.if_else(is_finite(mean), store, repair);
        lse.inspect(|&lse| rows.store(logarithms, lse, sequence));
    }

    /// Leaves the partial result of a split sequence in the workspace, for the merge.
    fn set_aside(&self, ([reference, totals], sum): Partial<'b>, slot: Value<'b>) {
        let partials = self.task.arrays.partials.expect("a split call");
        for (array, value) in partials.into_iter().zip([reference, totals.sum(keep(1)), sum]) {
            self.rows.store(value, array, slot);
        }
    }

    /// Runs `work` on a stage, and then loads the next tile, if any, into it. Its pages are looked up first, so that `work`
    /// hides that latency.
    fn refill<R>(&self, cursor: Cursor<'b>, stage: Value<'b>, work: impl FnOnce() -> R) -> (Cursor<'b>, R) {
        let lengths = self.task.lengths;
        // Other parts stay in one sequence, so they read its table without waiting for its length.
        let [sequence, length, tile, left] =
            if self.task.kind.split == Split::Even { lengths.seek(cursor) } else { cursor };
        let next = self.loader.look_up(sequence, left.gt(0).select(length, 0), lengths.first_token(length, tile));
        let result = work();
        let load = || self.ring.fill(stage, |buffers, full| self.loader.load(next, buffers, full));
        self.b.when(left.gt(0), || self.b.range("load", load));
        ([sequence, length, tile + 1, left - 1], result)
    }

    /// Goes through some tiles of a sequence.
    fn attend(&self, progress: Progress<'b>, length: Value<'b>, tiles: Steps<'b>) -> (Progress<'b>, Partial<'b>) {
        let nothing = (no_keys(self.b, ROWS), self.b.full(Element::F32, &[ROWS, self.task.kind.columns], 0));
        self.b.fold(tiles, (progress, nothing), |tile, ((cursor, counter), so_far)| {
            let stage = counter.unsigned() % self.stages;
            let (cursor, result) = self.refill(cursor, stage, || {
                let (buffers, hide) =
                    (self.ring.take(stage), |scores| self.hide(scores, length, tile.cast(Element::I32)));
                self.b.range("attend", || self.step([buffers[0], buffers[1]], hide, so_far))
            });
            ((cursor, stage + 1), result)
        })
    }

    /// A lane holds two rows, [`FEW_ROWS`] apart. Where the second is always padding, the softmax leaves it out.
    fn needed(&self, tile: Value<'b>) -> Value<'b> {
        let &[ROWS, columns] = &tile.shape()[..] else { return tile };
        let (warps, by_warp) = (ROWS / FEW_ROWS / 2, |half: Value<'b>| half.reshape(&[ROWS / 2, columns]));
        match self.has_few_rows {
            true => {
                by_warp(tile.reshape(&[warps, 2, FEW_ROWS, columns]).slice(&[0; 4], &[warps, 1, FEW_ROWS, columns]))
            }
            false => tile,
        }
    }

    /// The reverse of [`Self::needed`]: the second row repeats the first.
    fn whole(&self, tile: Value<'b>) -> Value<'b> {
        let (warps, columns) = (ROWS / FEW_ROWS / 2, tile.shape()[1]);
        match self.has_few_rows {
            true => tile
                .reshape(&[warps, 1, FEW_ROWS, columns])
                .broadcast(&[warps, 2, FEW_ROWS, columns])
                .reshape(&[ROWS, columns]),
            false => tile,
        }
    }

    /// Hides the [needed](Self::needed) scores of a tile that do not count.
    fn hide(&self, scores: Value<'b>, length: Value<'b>, tile: Value<'b>) -> Value<'b> {
        let (lengths, paging, hidden) = (self.task.lengths, self.task.kind.paging, self.task.softmax.hidden());
        let first = lengths.first_token(length, tile);
        if lengths.sight.is_whole() {
            let left = length - first;
            return self.b.if_else(left.lt(paging.tokens), || paging.mask(left).select(scores, hidden), || scores);
        }
        let [begin, end] = lengths.sight.range(length, self.needed(self.rows.queries()));
        let is_seen = (paging.offsets(length - first) - (begin - first)).unsigned().lt(end - begin);
        (paging.mask(length - first) & is_seen).select(scores, hidden)
    }

    fn step(
        &self,
        buffers: [Ref<'b>; 2],
        hide: impl FnOnce(Value<'b>) -> Value<'b>,
        ([old, totals], sum): Partial<'b>,
    ) -> Partial<'b> {
        let softmax = self.task.softmax;
        let factor = |cache: usize| {
            let Some(wide) = self.widened.map(|widened| widened[cache]) else { return buffers[cache] };
            wide.store(buffers[cache].load().cast(wide.element()));
            wide
        };
        let zeros = Accumulator::new(self.b.full(Element::F32, &[ROWS, self.task.kind.paging.tokens], 0));
        let products = zeros.wgmma(self.queries, factor(0).transpose(&[1, 0]));
        // They are widened while the tensor cores work on the keys.
        let values = factor(1);
        let scores = hide(self.scores.adjust(self.needed(products.wait(0))));
        let (weights, [reference, added], rescale) = softmax.weigh(self.needed(old), scores);
        let [weights, reference, added, rescale] =
            [weights.cast(values.element()), reference, added, rescale].map(|it| self.whole(it));
        let sum = Accumulator::new(softmax.rescaled(sum, rescale)).wgmma(weights, values);
        ([reference, totals.mul_add(rescale, added)], sum.wait(0))
    }
}
