//! Unrolls the loops whose trips load so little that each would only wait for memory.
//!
//! Invariant: the trips run in their order. `mgpu-gather-loads` then starts the loads of several together.
//!
//! ```mlir
//! scf.for %i = 0 to %n {     // scf.for %j = 0 to %n / 4 { the trips 4 j to 4 j + 3 }
//!   %v = mgpu.load %small    // scf.for %i = %n / 4 * 4 to %n { ... }
//! ```

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Editor, Pass, Value},
    ops::{Arith, For, Kind, Load},
};

use super::{
    chosen,
    gather_loads::{is_streamed, unstaged_warpgroups},
    record,
};
use crate::{
    analysis::{registers, whole_steps},
    rewrite::{Copier, terminator},
};

const TRIPS: i64 = 4;
/// What a lane loads in one trip of such a loop.
const MOST_REGISTERS: i64 = 8;
const MOST_OPS: usize = 150;
/// With this many trips, the loop's latency matters more than the count of resident blocks.
const LONG_LOOP: i64 = 64;

pub static PASS: Pass = Pass {
    name: "mgpu-unroll",
    summary: "Unroll the loops of a block kernel whose trips only load a few bytes and compute",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            let Some(warpgroups) = unstaged_warpgroups(kernel) else { continue };
            let loops = kernel.0.descendants().into_iter().filter_map(For::of);
            let loops = Vec::from_iter(loops.filter(|&it| gains(it, warpgroups)));
            // Unless it is told that one block may have all registers, ptxas saves some by putting each load back in
            // front of its use. Every trip then waits for memory.
            let is_long = loops.iter().any(|&it| whole_steps(it).is_some_and(|count| count >= LONG_LOOP));
            if is_long && chosen(kernel, Choice::ResidentBlocks).is_none() {
                record(kernel, Choice::ResidentBlocks, 1);
            }
            loops.into_iter().for_each(|it| unroll(editor, it));
        }
        Ok(())
    },
};

fn gains(repeat: For<'_>, warpgroups: i64) -> bool {
    let mut ops = repeat.body().ops();
    ops.pop();
    ops.retain(|&op| !Kind::of(op).is_range_edge());
    let loads = ops.iter().copied().filter_map(Load::of).filter(|&load| is_streamed(load));
    let loaded: i64 = loads.map(|load| registers(load.0.result(0))).sum();
    let only_reads = ops.iter().all(|&op| op.blocks().is_empty() && (Kind::of(op).is_pure() || Load::of(op).is_some()));
    let is_long = repeat.step().as_integer().is_some_and(|step| step > 0)
        && whole_steps(repeat).is_none_or(|count| count >= 2 * TRIPS);
    let is_plain = repeat.counter().element() == Element::Index && !repeat.is_unsigned();
    (1..=MOST_REGISTERS * warpgroups).contains(&loaded) && ops.len() <= MOST_OPS && only_reads && is_long && is_plain
}

fn unroll<'m>(editor: &Editor<'m>, repeat: For<'m>) {
    let (e, [lower, upper, step]) = (Emitter::before(repeat.0), repeat.bounds());
    let span = e.apply(Arith::SubI, [e.apply(Arith::MaxSI, [upper, lower]), lower]);
    let rounds = e.apply(Arith::DivUI, [e.apply(Arith::DivUI, [span, step]), e.index(TRIPS)]);
    let counter = |round: Value<'m>, trip: i64| {
        let trips = e.apply(Arith::AddI, [e.apply(Arith::MulI, [round, e.index(TRIPS)]), e.index(trip)]);
        e.apply(Arith::AddI, [lower, e.apply(Arith::MulI, [trips, step])])
    };
    let rest = counter(rounds, 0);
    let unrolled = For::emit(&e, [e.index(0), rounds, e.index(1)], &repeat.initial());
    e.within(unrolled.body(), || {
        let (mut copier, mut carried, end) = (Copier::default(), unrolled.carried(), terminator(repeat.body()));
        for trip in 0..TRIPS {
            copier.set(&[repeat.counter()], &[counter(unrolled.counter(), trip)]);
            copier.set(&repeat.carried(), &carried);
            for op in repeat.body().ops().into_iter().filter(|&op| op != end) {
                copier.copy(&e, op);
            }
            carried = copier.all(&repeat.yielded());
        }
        e.like(end).operands(carried).build();
    });
    match repeat.bounds().map(Value::as_integer) {
        [Some(lower), Some(upper), Some(step)] if upper.abs_diff(lower).is_multiple_of((step * TRIPS) as u64) => {
            editor.replace(repeat.0, &unrolled.0.results());
        }
        _ => repeat.0.set_operands(&[vec![rest, upper, step], unrolled.0.results()].concat()),
    }
}
