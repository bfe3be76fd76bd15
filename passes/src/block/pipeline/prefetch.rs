//! Times the producer's prefetches for the middle of its main loop. Between two tiles, every block of the GPU is storing
//! its results, and memory has nothing to spare.

use std::iter::successors;

use mgpu_dialect::{
    Emitter,
    ir::{Block, Editor, Op},
    ops::{Arith, For, IntPredicate, Kind},
};

use super::projection::Projection;
use crate::analysis::{Precedence, Slice, in_block_of, repeats};

pub fn move_into_loops<'m>(editor: &Editor<'m>, e: &Emitter<'m>, producer: Block<'m>, precedence: &Precedence<'m>) {
    let ops = producer.descendants();
    let fills = ops.iter().filter(|&&op| matches!(Kind::of(op), Kind::RingFill(_)));
    let Some(main) = fills.filter_map(|fill| fill.parent().filter(|&outer| repeats(outer))).find_map(For::of) else {
        return;
    };
    for &prefetch in ops.iter().filter(|&&op| matches!(Kind::of(op), Kind::Prefetch(_)) && !op.ancestors().any(repeats))
    {
        let Ok(mut slice) = Slice::of(prefetch.operands(), [prefetch], precedence) else { continue };
        slice.ops.insert(prefetch);
        let later: Vec<_> = successors(main.0.next(), |op| op.next()).collect();
        let tiles = main.0.ancestors().filter(|outer| outer.has(For::INDEPENDENT)).last().map(For);
        // What a tile loads after the loop is fetched in that loop, and what it loads before, in that of the tile before.
        let (ops, next) = match (in_block_of(main.0, prefetch).is_some_and(|op| later.contains(&op)), tiles) {
            (true, _) => (later, None),
            (false, Some(tiles)) if prefetch.ancestors().any(|outer| outer == tiles.0) => {
                (tiles.body().ops(), Some(tiles))
            }
            _ => continue,
        };
        let is_copied = |op: Op<'m>| [op].into_iter().chain(op.ancestors()).any(|outer| ops.contains(&outer));
        let is_unknown = |value| slice.values.contains(&value);
        if slice.holds(|op| is_copied(op) && matches!(Kind::of(op), Kind::Load(_)))
            || next.map_or(main.0.results(), For::carried).into_iter().any(is_unknown)
        {
            continue;
        }
        e.move_before(main.body().first_op().expect("a terminator"));
        let from_start = |value| e.apply(Arith::SubI, [value, main.lower()]);
        let half = e.apply(Arith::ShrUI, [from_start(main.upper()), e.integer(main.counter().element(), 1)]);
        let mut is_due =
            e.compare(IntPredicate::Ult, e.apply(Arith::SubI, [half, from_start(main.counter())]), main.step());
        let mut projection = Projection::new(e, &slice);
        if let Some(tiles) = next {
            let left = e.apply(Arith::SubI, [tiles.upper(), tiles.counter()]);
            is_due = e.apply(Arith::AndI, [is_due, e.compare(IntPredicate::Ugt, left, tiles.step())]);
            projection.copier.set(&[tiles.counter()], &[e.apply(Arith::AddI, [tiles.counter(), tiles.step()])]);
            projection.first_trips_only = true;
        }
        e.when(is_due, || projection.copy_ops(&ops));
        if next.is_none() {
            editor.erase(prefetch);
        }
    }
}
