//! Pipelines a loop within its own warpgroups: the first stages are filled in front of it, and each trip ends by
//! refilling the stage of the trip before.

use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Editor, Value},
    ops::{Arith, For, IntPredicate, Kind},
};

use super::steps::{Deep, after, sharing_counters};
use crate::{
    analysis::{PlainRing, Precedence, Slice},
    rewrite::{Copier, carry, pass_on, terminator},
};

/// Whether a later trip's fill can be made from the counter alone.
pub fn check<'m>(ring: &PlainRing<'m>, slice: &Slice<'m>) -> Result<(), &'static str> {
    let repeat =
        ring.site.parent().and_then(For::of).ok_or("only a producer gets ahead outside the body of an `scf.for`")?;
    let is_small = |step: i64| step > 0 && repeat.counter().element().bits() >= 32 && step < 1 << 24;
    if !repeat.step().as_integer().is_some_and(is_small) {
        return Err("the step of its loop is not a constant");
    }
    if repeat.carried().iter().any(|carried| slice.values.contains(carried)) {
        return Err("only a producer can follow an address that the loop carries");
    }
    let is_nested =
        |op: mgpu_dialect::ir::Op<'m>| op.parent() != Some(repeat.0) && op.ancestors().any(|outer| outer == repeat.0);
    if slice.holds(|op| is_nested(op) || op.parent() == Some(repeat.0) && !op.regions().is_empty()) {
        return Err("only a producer can follow an address that comes out of control flow");
    }
    Ok(())
}

pub fn fill_ahead<'m>(editor: &Editor<'m>, kernel: Function<'m>, rings: &[Deep<'m>]) {
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    // Each loop leaves its stages free, so it counts by itself.
    let each = rings.iter().flat_map(|(uses, depth)| uses.iter().map(|&one| (vec![one], *depth)));
    for (group, depth) in sharing_counters(each) {
        let sources = group.iter().flat_map(|ring| ring.fill.sources());
        let slice = Slice::of(sources, [], &Precedence::of_kernel(kernel)).expect("a checked slice");
        let old = group[0].site.parent().expect("a loop");
        let repeat = For(carry(editor, old, e.i32(depth - 1)));
        let (counter, previous) = (repeat.counter(), repeat.carried().pop().expect("the stage"));
        let (element, step) = (counter.element(), repeat.step().as_integer().expect("a constant step"));
        let distance = e.integer(element, step * (depth - 1));
        let mut ops = repeat.body().ops();
        ops.retain(|&op| slice.ops.contains(&op) || group.iter().any(|ring| ring.site == op));
        // Each warpgroup that has stages of its own starts at its number.
        let own = group[0].fill.step();
        let stage_of = |stage: Value<'m>| match group[0].ring.stages() == depth {
            true => stage,
            false => e.apply(
                Arith::AddI,
                [e.apply(Arith::MulI, [e.cast(Arith::IndexCast, own, Element::I32), e.i32(depth)]), stage],
            ),
        };
        let fill = |position: Value<'m>, stage: Value<'m>| {
            let (mut copier, stage) = (Copier::default(), stage_of(stage));
            copier.set(&[counter], &[position]);
            for &op in &ops {
                let copy = copier.copy(&e, op);
                let fills = copy.with_descendants().filter(|&op| matches!(Kind::of(op), Kind::RingFill(_)));
                fills.for_each(|fill| fill.set_operand(1, stage));
            }
        };
        // The distance to the end is right as an unsigned number, where a sum could wrap.
        let goes_on = |from| e.compare(IntPredicate::Ugt, e.apply(Arith::SubI, [repeat.upper(), from]), distance);

        e.move_before(repeat.0);
        let runs = e.compare(
            if repeat.is_unsigned() { IntPredicate::Ult } else { IntPredicate::Slt },
            repeat.lower(),
            repeat.upper(),
        );
        let is_long = e.apply(Arith::AndI, [runs, goes_on(repeat.lower())]);
        let end = e.select(is_long, e.apply(Arith::AddI, [repeat.lower(), distance]), repeat.upper());
        let first = For::emit(&e, [repeat.lower(), end, repeat.step()], &[e.i32(0)]);
        first.0.set_flag("unsignedCmp", repeat.is_unsigned());
        e.within(first.body(), || {
            fill(first.counter(), first.carried()[0]);
            e.op("scf.yield").operand(e.apply(Arith::AddI, [first.carried()[0], e.i32(1)])).build();
        });

        e.move_before(terminator(repeat.body()));
        e.when(goes_on(counter), || fill(e.apply(Arith::AddI, [counter, distance]), previous));
        e.move_before(repeat.body().first_op().expect("a terminator"));
        let stage = after(&e, previous, e.i32(depth - 1));
        let own_stage = stage_of(stage);
        for ring in &group {
            editor.erase(ring.site);
            [ring.take.0, ring.release.0].into_iter().for_each(|op| op.set_operand(1, own_stage));
        }
        pass_on(editor, repeat.body(), stage);
    }
}
