//! The second kernel of split-KV. It merges the partial results of each sequence that was cut, always in the same order.

use mgpu::builder::*;

use super::cache::Paging;
use super::repair::Repair;
use super::schedule::{Lengths, Schedule};
use crate::parts::overflow::is_finite;
use crate::parts::softmax::{NO_SCORE, ScaleKind, Softmax, Tuning};
use crate::recipe::Recipe;
use crate::tiling::tiles;
use crate::view::{ArrayType, View};

/// The parts and the heads that a block loads at a time, where sequences are few and so each is in many parts.
const DEEP: [i64; 2] = [48, 1];
/// The same, where sequences are many.
const WIDE: [i64; 2] = [4, 8];
/// Up to this many blocks, each has one head.
const FEW_BLOCKS: i64 = 512;

/// The grid runs through tiles of heads, and the keys of [spans](super::schedule::Span).
#[derive(PartialEq, Eq, Hash)]
pub struct Merge {
    /// The entry's arrays, with the workspace as its three pieces. The first four are read only if a result overflows.
    arrays: Vec<ArrayType>,
    paging: Paging,
    shape: [i64; 2],
    columns: i64,
    scale: ScaleKind,
}

impl Merge {
    /// With its grid.
    pub fn new(
        views: &[View],
        paging: Paging,
        columns: i64,
        scale: ScaleKind,
        [heads, keys]: [i64; 2],
    ) -> (Self, [i64; 3]) {
        let shape = if heads * keys <= FEW_BLOCKS { DEEP } else { WIDE };
        (
            Self { arrays: views.iter().map(View::ty).collect(), paging, shape, columns, scale },
            [tiles(heads, shape[1]), keys, 1],
        )
    }
}

impl Recipe for Merge {
    fn build(&self) -> Builder {
        let Self { paging, shape: [depth, rows], columns, .. } = *self;
        let b = Builder::new("merge_attention", Semantics::Warpgroup);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let &[q, k, v, table, lengths, out, ref lse @ .., references, totals, sums] = &arrays[..] else {
            unreachable!()
        };
        let softmax = Softmax::declare(&b, self.scale, Tuning::default());
        let [capacity, parts] = [(); 2].map(|()| b.scalar(Element::I32));
        let caches = [k, v].map(|array| paging.cache(array));
        let lengths = Lengths { array: lengths, capacity, tokens: paging.tokens };
        let (heads, key) = (tile(b.block_tile(Axis::X), rows), b.block_id(Axis::Y).cast(Element::I32));

        // Programmatic dependent launch: the lengths can be read before the wait, because the decode kernel lets this one
        // start only after its own wait for whatever wrote them.
        let schedule = Schedule::new(lengths, parts);
        let [sequence, start] = schedule.last(|number, start| number.le(key) | start.lt((key + 1) * schedule.share));
        let length = lengths.of(sequence);
        let span = schedule.span(sequence, start, lengths.tiles(length));
        b.await_previous_kernel_after_reads();
        b.admit_next_kernel();

        b.when(span.is_cut() & span.key.eq(key), || {
            let count = span.last_part - span.first_part + 1;
            let own = [slice(span.slot(span.first_part), 1, count)];
            let pieces = [(references, 1, NO_SCORE), (totals, 1, 0.0), (sums, columns, 0.0)];
            let [reference, total, sum] = pieces.map(|(_, columns, fill)| b.full(Element::F32, &[rows, columns], fill));
            let merged = b.fold(b.tiles(count, depth), ([reference, total], sum), |some, so_far| {
                let [references, totals, sums] = pieces.map(|(array, columns, fill)| {
                    array.view(own).view([tile(some, depth), heads, slice(0, 1, columns)]).padded(fill).load()
                });
                softmax.merge(so_far, ([references, totals], sums))
            });
            let (result, logarithms) = softmax.finish(merged);
            let (result, first) = (result.cast(out.element()), b.block_id(Axis::X) * rows);
            let store = || out.view([at(sequence), heads, slice(0, 1, columns)]).clipped().store(result);
            let repair = || {
                let [heads, shared] = [q.extent(1), caches[0].heads()].map(|count| count.cast(Element::I32));
                let (arrays, group) = ([q, out].map(|array| array.view([at(sequence)])), heads.unsigned() / shared);
                let kv_head = |head| Value::cast(head, Element::I32).unsigned() / group;
                Repair { softmax, paging, table, caches, columns }.run(
                    arrays,
                    (first, rows),
                    [sequence, length],
                    kv_head,
                );
            };
            b.if_else(is_finite(result), store, repair);
            lse.iter().for_each(|lse| lse.view([at(sequence), heads]).clipped().store(logarithms));
        });
        b
    }
}
