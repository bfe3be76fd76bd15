//! The kernel that reads the cache. A block is one warpgroup, which loads ahead for itself.

use mgpu::builder::*;

use super::cache::{Cache, Paging, Sequence};
use super::partial::{self, Partial, Scale};
use super::schedule::{Lengths, Schedule};
use crate::recipe::Recipe;
use crate::view::ArrayType;

/// The query heads of a block. Most are usually padding, which costs nothing while the memory sets the pace.
pub const ROWS: i64 = 64;

/// The grid runs through the KV heads, the tiles of their query heads, and the parts of the [`Schedule`]; or, without a
/// workspace, the sequences. Blocks that start together thus read the same pages.
#[derive(PartialEq, Eq, Hash)]
pub struct Decode {
    /// Those of the entry, with three in place of the workspace. Query heads are split by KV head.
    pub arrays: Vec<ArrayType>,
    pub paging: Paging,
    /// The width of a head, with its padding.
    pub columns: i64,
    pub stages: i64,
}

impl Recipe for Decode {
    fn build(&self) -> Builder {
        let b = Builder::new("paged_attention", Semantics::Warpgroup);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let &[q, k, v, table, lengths, out, ref optional @ ..] = &arrays[..] else { unreachable!() };
        let scale = b.scalar(Element::F32);
        let [pages, capacity] = [(); 2].map(|()| b.scalar(Element::I32).cast(Element::Index));
        let caches = [k, v].map(|array| self.paging.cache(array, b.block_id(Axis::X)));
        let queries = b.alloc(q.element(), &[ROWS, self.columns]);
        let block = Block { b: &b, recipe: self, q, queries, caches, table, pages, scale: Scale::new(scale) };
        let lengths = Lengths { array: lengths, capacity, tokens: self.paging.tokens };
        b.await_previous_kernel();
        b.admit_next_kernel();

        let finish = |sequence, result| {
            let [result, logarithms] = block.scale.finish(result);
            // A direct store would take scratch space to change the layout, and so the room of the second block.
            queries.store(result.cast(out.element()));
            queries.copy_to(block.rows_of(out, sequence, Some(self.columns)).clipped());
            optional.first().inspect(|&&lse| block.rows_of(lse, sequence, None).clipped().store(logarithms));
        };
        let Some(partials @ [_, ..]) = optional.get(1..) else {
            let sequence = b.block_id(Axis::Z);
            let length = lengths.of(sequence);
            finish(sequence, block.attend(sequence, length, b.constant(Element::Index, 0), lengths.tiles(length)));
            return b;
        };
        let (schedule, part) = (Schedule::new(lengths, b.grid_dim(Axis::Z)), b.block_id(Axis::Z));
        let begin = part * schedule.share;
        let end = (begin + schedule.share).min(schedule.total);
        b.while_loop(
            schedule.last(|_, start| start.le(begin)),
            |[_, start]| start.max(begin).lt(end),
            |[sequence, start]| {
                let length = lengths.of(sequence);
                let tiles = lengths.tiles(length);
                let result = block.attend(sequence, length, (begin - start - 1).max(0), (end - start - 1).min(tiles));
                let span = schedule.span(sequence, start, tiles);
                let set_aside = || {
                    for (&array, value) in partials.iter().zip(result) {
                        block.rows_of(array, span.slot(part), Some(value.shape()[1])).clipped().store(value);
                    }
                };
                b.if_else(span.is_cut(), set_aside, || finish(sequence, result));
                [sequence + 1, start + tiles + 1]
            },
        );
        b
    }
}

struct Block<'b> {
    b: &'b Builder,
    recipe: &'b Decode,
    q: Ref<'b>,
    queries: Ref<'b>,
    caches: [Cache<'b>; 2],
    table: Ref<'b>,
    pages: Value<'b>,
    scale: Scale<'b>,
}

impl<'b> Block<'b> {
    /// This block's heads, at one position of the first dimension.
    fn rows_of(&self, array: Ref<'b>, position: Value<'b>, columns: Option<i64>) -> Ref<'b> {
        let rows = [at(position), at(self.b.block_id(Axis::X)), tile(self.b.block_tile(Axis::Y), ROWS)];
        array.view(rows.into_iter().chain(columns.map(|columns| slice(0, 1, columns))))
    }

    /// Goes through the tiles of a sequence from `first` up to `end`.
    fn attend(&self, number: Value<'b>, length: Value<'b>, first: Value<'b>, end: Value<'b>) -> Partial<'b> {
        let (b, &Decode { paging, columns, stages, .. }) = (self.b, self.recipe);
        let length = length.min(end * paging.tokens).cast(Element::I32);
        let (entries, queries) = (self.table.view([at(number)]), self.queries);
        let sequence = Sequence { paging, caches: self.caches, columns, entries, length, pages: self.pages };
        let rings = [(); 2].map(|()| b.alloc(self.q.element(), &[stages, paging.tokens, columns]));
        let full = b.barriers(stages as usize, paging.arrivals());
        let stage_of = |tile: Value<'b>| tile.cast(Element::I32).unsigned() % stages;
        let buffers = |stage| rings.map(|ring| ring.view([at(stage)]));
        let load = |tile, stage| sequence.load(tile, buffers(stage), full.at(stage));

        b.for_each(steps(first, end.min(first + stages), 1), |tile| load(sequence.look_up(tile), stage_of(tile)));
        self.rows_of(self.q, number, Some(columns)).padded(0).copy_to(queries);
        b.fold(steps(first, end, 1), partial::empty(b, ROWS, columns), |tile, so_far| {
            let (stage, ahead) = (stage_of(tile), sequence.look_up(tile + stages));
            let mask = paging.mask(length - (tile * paging.tokens).cast(Element::I32));
            full.at(stage).wait();
            let result = self.step(buffers(stage), mask, so_far);
            b.when((tile + stages).lt(end), || load(ahead, stage));
            result
        })
    }

    fn step(&self, [keys, values]: [Ref<'b>; 2], mask: Value<'b>, so_far: Partial<'b>) -> Partial<'b> {
        let [before, total, sum] = so_far;
        let zeros = Accumulator::new(self.b.full(Element::F32, &[ROWS, self.recipe.paging.tokens], 0));
        let scores = zeros.wgmma(self.queries, keys.transpose(&[1, 0])).wait(0);
        let scores = mask.select(scores * self.scale.sign, f64::NEG_INFINITY);
        let largest = before.max(scores.reduce_max(keep(1)));
        let (weights, decay) = (self.scale.weight(scores, largest), self.scale.weight(before, largest));
        let sum = Accumulator::new(sum * decay).wgmma(weights.cast(values.element()), values);
        [largest, total * decay + weights.sum(keep(1)), sum.wait(0)]
    }
}
