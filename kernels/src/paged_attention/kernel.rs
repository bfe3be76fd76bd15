//! The kernel that reads the cache. A block is one warpgroup, which loads ahead from one sequence into the next.

use mgpu::builder::*;

use super::cache::{Loader, Paging};
use super::repair::Repair;
use super::schedule::{Cursor, Lengths, Schedule};
use crate::parts::epilogue::store_rows;
use crate::parts::overflow::is_finite;
use crate::parts::softmax::{Partial, ScaleKind, Softmax, Tuning, no_keys};
use crate::recipe::Recipe;
use crate::view::ArrayType;

/// The query heads of a block. Most are usually padding, which is free, as the kernel is memory-bound.
pub const ROWS: i64 = 64;

/// The grid runs through the KV heads, the tiles of their query heads, and the parts of the [`Schedule`]; or, without a
/// workspace, the sequences. Blocks that start together thus read the same pages.
#[derive(PartialEq, Eq, Hash)]
pub struct Decode {
    /// The entry's arrays, with the workspace as its three pieces, and query heads as `[kv_head, group]`.
    pub arrays: Vec<ArrayType>,
    pub paging: Paging,
    /// The width of a head, with its padding.
    pub columns: i64,
    pub stages: i64,
    pub scale: ScaleKind,
}

impl Recipe for Decode {
    fn build(&self) -> Builder {
        let b = Builder::new("paged_attention", Semantics::Warpgroup);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let &[q, k, v, table, lengths, out, ref optional @ ..] = &arrays[..] else { unreachable!() };
        let softmax = Softmax::declare(&b, self.scale, Tuning::default());
        let [pages, capacity] = [(); 2].map(|()| b.scalar(Element::I32));
        let (&Self { paging, columns, stages, .. }, element) = (self, q.element());
        let caches = [k, v].map(|array| paging.cache(array));
        let repair = Repair { softmax, paging, table, caches, columns };
        let caches = caches.map(|cache| cache.head(b.block_id(Axis::X)));
        let tile = [paging.tokens, columns];
        let stages =
            Stages::new(stages as usize).buffer(element, &tile).buffer(element, &tile).arrivals(paging.arrivals());
        let block = Block {
            b: &b,
            recipe: self,
            softmax,
            repair,
            lengths: Lengths { array: lengths, capacity, tokens: paging.tokens },
            loader: Loader { paging, table, caches, pages, columns },
            queries: b.alloc(element, &[ROWS, columns]),
            ring: b.ring(&stages, 0),
        };
        // Programmatic dependent launch: the set-up above overlaps the end of the previous kernel.
        b.await_previous_kernel();
        b.admit_next_kernel();
        // The workspace has three pieces.
        let (lse, partials) = optional.split_at(optional.len() % 3);
        block.run(q, out, lse.first().copied(), partials);
        b
    }
}

struct Block<'b> {
    b: &'b Builder,
    recipe: &'b Decode,
    softmax: Softmax<'b>,
    repair: Repair<'b>,
    lengths: Lengths<'b>,
    loader: Loader<'b>,
    queries: Ref<'b>,
    /// Of keys and values. The warpgroup fills it for itself, so it has no consumers to wait for.
    ring: Ring<'b>,
}

/// The next tile to load, and the stage to use next.
type Progress<'b> = (Cursor<'b>, Value<'b>);

impl<'b> Block<'b> {
    /// `partials` is empty without a workspace.
    fn run(&self, q: Ref<'b>, out: Ref<'b>, lse: Option<Ref<'b>>, partials: &[Ref<'b>]) {
        let (b, lengths, columns) = (self.b, self.lengths, Some(self.recipe.columns));
        let (part, zero) = (b.block_id(Axis::Z).cast(Element::I32), b.constant(Element::I32, 0));
        let schedule = (!partials.is_empty()).then(|| Schedule::new(lengths, b.grid_dim(Axis::Z).cast(Element::I32)));
        let (begin, end, [sequence, start]) = match schedule {
            Some(schedule @ Schedule { share, total, .. }) => {
                let begin = part * share;
                (begin, total.min(begin + share), schedule.last(|_, start| start.le(begin)))
            }
            None => (zero, lengths.tiles(lengths.of(part)) + 1, [part, zero]),
        };
        let first_tile = |start: Value<'b>| (begin - start - 1).max(0);

        let cursor = [sequence, lengths.of(sequence), first_tile(start), end - start - 1 - first_tile(start)];
        let cursor =
            b.fold(steps(0, self.recipe.stages, 1), cursor, |stage, cursor| self.refill(cursor, stage, || ()).0);
        let each_sequence = |(sequence, start, progress): (Value<'b>, Value<'b>, Progress<'b>)| {
            b.wait_store_sources(0);
            self.rows_of(q, sequence, columns).padded(0).copy_to(self.queries);
            let length = lengths.checked(sequence);
            let tiles = lengths.tiles(length);
            let (progress, result) =
                self.attend(progress, length, steps(first_tile(start), tiles.min(end - start - 1), 1));
            let finish = || {
                let (mean, logarithms) = self.softmax.finish(result);
                let [q, out] = [q, out].map(|array| array.view([at(sequence), at(b.block_id(Axis::X))]));
                let (mean, first) = (mean.cast(out.element()), b.block_id(Axis::Y) * ROWS);
                // A buffer of its own for the results would leave no room for a second block on the multiprocessor.
                let store = || store_rows(self.queries, mean, out, first, None);
                let repair = || self.repair.run([q, out], (first, ROWS), [sequence, length], |_| b.block_id(Axis::X));
                b.if_else(is_finite(mean), store, repair);
                lse.inspect(|&lse| self.rows_of(lse, sequence, None).clipped().store(logarithms));
            };
            match schedule.map(|schedule| schedule.span(sequence, start, tiles)) {
                Some(span) => b.if_else(span.is_cut(), || self.set_aside(result, partials, span.slot(part)), finish),
                None => finish(),
            }
            (sequence + 1, start + tiles + 1, progress)
        };
        b.while_loop((sequence, start, (cursor, zero)), |(_, start, _)| start.max(begin).lt(end), each_sequence);
    }

    /// This block's heads, at one position of the first dimension.
    fn rows_of(&self, array: Ref<'b>, position: Value<'b>, columns: Option<i64>) -> Ref<'b> {
        let rows = [at(position), at(self.b.block_id(Axis::X)), tile(self.b.block_tile(Axis::Y), ROWS)];
        array.view(rows.into_iter().chain(columns.map(|columns| slice(0, 1, columns))))
    }

    /// Leaves the partial result of a split sequence in the workspace, for the merge.
    fn set_aside(&self, ([reference, totals], sum): Partial<'b>, partials: &[Ref<'b>], slot: Value<'b>) {
        for (&array, value) in partials.iter().zip([reference, totals.sum(keep(1)), sum]) {
            self.rows_of(array, slot, Some(value.shape()[1])).clipped().store(value);
        }
    }

    /// Runs `work` on a stage, and then loads the next tile, if any, into it. Its pages are looked up first, so that `work`
    /// hides that latency.
    fn refill<R>(&self, cursor: Cursor<'b>, stage: Value<'b>, work: impl FnOnce() -> R) -> (Cursor<'b>, R) {
        let [sequence, length, tile, left] = self.lengths.seek(cursor);
        let next = self.loader.look_up(sequence, left.gt(0).select(length, 0), tile);
        let result = work();
        let load = || self.ring.fill(stage, |buffers, full| self.loader.load(next, buffers, full));
        self.b.when(left.gt(0), || self.b.range("load", load));
        ([sequence, length, tile + 1, left - 1], result)
    }

    /// Goes through some tiles of a sequence.
    fn attend(&self, progress: Progress<'b>, length: Value<'b>, tiles: Steps<'b>) -> (Progress<'b>, Partial<'b>) {
        let (b, &Decode { paging, columns, stages, .. }) = (self.b, self.recipe);
        b.fold(
            tiles,
            (progress, (no_keys(b, ROWS), b.full(Element::F32, &[ROWS, columns], 0))),
            |tile, ((cursor, counter), so_far)| {
                let stage = counter.unsigned() % stages;
                let (cursor, result) = self.refill(cursor, stage, || {
                    let buffers = self.ring.take(stage);
                    let mask = paging.mask(length - tile.cast(Element::I32) * paging.tokens);
                    b.range("attend", || self.step([buffers[0], buffers[1]], mask, so_far))
                });
                ((cursor, stage + 1), result)
            },
        )
    }

    fn step(&self, [keys, values]: [Ref<'b>; 2], mask: Value<'b>, so_far: Partial<'b>) -> Partial<'b> {
        let ([old, totals], sum) = so_far;
        let zeros = Accumulator::new(self.b.full(Element::F32, &[ROWS, self.recipe.paging.tokens], 0));
        let scores = zeros.wgmma(self.queries, keys.transpose(&[1, 0])).wait(0);
        let (weights, [reference, added], rescale) =
            self.softmax.weigh(old, mask.select(scores, self.softmax.hidden()));
        let sum = Accumulator::new(self.softmax.rescaled(sum, rescale)).wgmma(weights.cast(values.element()), values);
        ([reference, totals.mul_add(rescale, added)], sum.wait(0))
    }
}
