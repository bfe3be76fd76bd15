//! The second kernel of split-KV. It merges the partial results of each sequence that was cut, always in the same order.

use mgpu::builder::*;

use super::schedule::{OwnParts, Schedule};
use super::split::{FIXED_PARTS, Split};
use super::task::{Arrays, Task, TaskKind};
use crate::parts::overflow::is_finite;
use crate::parts::softmax::NO_SCORE;
use crate::recipe::Recipe;
use crate::tiling::{WARPGROUP_LANES, block_share, power_of_two, rows_within, tiles};
use crate::view::ArrayType;

/// The lanes of a block each take a run of this many results, in as many heads as that gives.
const RUN: i64 = 4;
/// The most parts that a lane loads at a time. With more, a block has one head, and its lanes share the parts.
const LANE_PARTS: i64 = 8;
const BLOCK_PARTS: i64 = 32;
/// Up to this many blocks, each has one head in any case.
const FEW_BLOCKS: i64 = 128;

/// The grid runs through tiles of heads, the keys of [spans](super::schedule::Span) or else the sequences, and the queries.
#[derive(PartialEq, Eq, Hash)]
pub struct Merge {
    /// `q`, the caches and the table are read only if a result overflows.
    arrays: Arrays<ArrayType>,
    kind: TaskKind,
    /// The parts and the heads that a block loads at a time.
    shape: [i64; 2],
}

impl Merge {
    /// With its grid. `parts` is the usual number for a sequence.
    pub fn new(
        arrays: Arrays<ArrayType>,
        kind: TaskKind,
        [heads, keys, queries]: [i64; 3],
        parts: i64,
    ) -> (Self, [i64; 3]) {
        let shape = match power_of_two(parts) {
            // The order of the sums must not depend on the batch.
            _ if kind.split == Split::Fixed => [FIXED_PARTS, 1],
            depth @ ..=LANE_PARTS if heads * keys * queries > FEW_BLOCKS => {
                [depth.max(4), rows_within(WARPGROUP_LANES * RUN, kind.columns)]
            }
            depth => [depth.clamp(LANE_PARTS, BLOCK_PARTS), 1],
        };
        (Self { arrays, kind, shape }, [tiles(heads, shape[1]), keys, queries])
    }
}

impl Recipe for Merge {
    fn build(&self) -> Builder {
        let ([depth, rows], columns) = (self.shape, self.kind.columns);
        let b = Builder::new("merge_attention", Semantics::Warpgroup);
        let task @ Task { softmax, lengths, parts, .. } = self.kind.declare(&b, self.arrays);
        let (query, key) = (b.block_id(Axis::Z), b.block_id(Axis::Y).cast(Element::I32));
        let of_query = |array| if self.arrays.q.rank == 4 { Ref::view(array, [all(), at(query)]) } else { array };
        let Arrays { q, out, lse, partials, .. } = task.arrays.map_rows(of_query);
        let ([references, totals, sums], heads) = (partials.expect("a split call"), block_share(&b, Axis::X, rows));

        // Programmatic dependent launch: the lengths can be read before the wait, because the decode kernel lets this one
        // start only after its own wait for whatever wrote them.
        let (sequence, length, span, is_own) = if self.kind.split == Split::Even {
            let schedule = Schedule::new(lengths, parts);
            let [sequence, start] =
                schedule.last(|number, start| number.le(key) | start.lt((key + 1) * schedule.share));
            let length = lengths.of(sequence);
            let span = schedule.span(sequence, start, lengths.tiles(length));
            (sequence, length, span, span.is_cut() & span.key.eq(key))
        } else {
            let length = lengths.of(key);
            let span = OwnParts::new(lengths.tiles(length), parts, self.kind.split).span(key);
            (key, length, span, span.is_cut())
        };
        let wait = || {
            b.await_previous_kernel_after_reads();
            b.admit_next_kernel();
        };

        let merge = || {
            let count = span.last_part - span.first_part + 1;
            let own = [slice(span.slot(span.first_part), 1, count)];
            let pieces = [(references, 1, NO_SCORE), (totals, 1, 0.0), (sums, columns, 0.0)];
            let [reference, total, sum] = pieces.map(|(_, columns, fill)| b.full(Element::F32, &[rows, columns], fill));
            let merged = b.fold(b.tiles(count, depth), ([reference, total], sum), |some, so_far| {
                // Here and not before the loop, so that the addresses are computed while it waits.
                wait();
                let [references, totals, sums] = pieces.map(|(array, columns, fill)| {
                    array
                        .view(own)
                        .view([slice(some.value() * depth, 1, depth), heads, slice(0, 1, columns)])
                        .padded(fill)
                        .load()
                });
                softmax.merge(so_far, ([references, totals], sums))
            });
            b.await_previous_kernel_after_reads();
            let (result, logarithms) = softmax.finish(merged);
            let (result, first) = (result.cast(out.element()), b.block_id(Axis::X) * rows);
            let store = || out.view([at(sequence), heads, slice(0, 1, columns)]).clipped().store(result);
            let repair = || {
                let [heads, shared] = [q.extent(1), task.caches[0].heads()].map(|count| count.cast(Element::I32));
                let (arrays, group) = ([q, out].map(|array| array.view([at(sequence)])), heads.unsigned() / shared);
                let kv_head = |head| Value::cast(head, Element::I32).unsigned() / group;
                task.repair(arrays, (first, rows), [sequence, length, query.cast(Element::I32)], kv_head);
            };
            b.if_else(is_finite(result), store, repair);
            lse.inspect(|lse| lse.view([at(sequence), heads]).clipped().store(logarithms));
        };
        b.if_else(is_own, merge, wait);
        b
    }
}
