//! Starts the loads of a kernel that stages none together, so that their latencies overlap.
//!
//! Invariant: only arithmetic moves, so accesses and their faults keep their order.
//!
//! ```mlir
//! %a = mgpu.load %x
//! %t = vector.transpose %a    // now after the second load
//! %b = mgpu.load %y
//! ```

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Function,
    ir::{Block, Op, Pass, Space, Value},
    ops::{For, Kind, Load},
};
use rustc_hash::FxHashSet;

use super::chosen;
use crate::analysis::{Derived, Slice, is_made_in, registers, uses_block_id};

/// What a lane has in flight at most. More would cost resident blocks.
const MOST_REGISTERS: i64 = 64;

pub static PASS: Pass = Pass {
    name: "mgpu-gather-loads",
    summary: "Put arithmetic behind the loads that follow it, in a block kernel that stages none",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            let is_staged = chosen(kernel, Choice::Stages) > Some(0);
            let Some(warpgroups) = chosen(kernel, Choice::Warpgroups).filter(|_| !is_staged) else { continue };
            let ops = kernel.0.descendants();
            let derived = Derived::among(&ops);
            for block in [kernel.body()].into_iter().chain(ops.iter().flat_map(|op| op.blocks())) {
                gather(block, &derived, MOST_REGISTERS * warpgroups);
            }
        }
        Ok(())
    },
};

/// Whether `load` reads a tile that the caches are unlikely to hold, since each block or each trip has another.
fn is_streamed(load: Load<'_>) -> bool {
    let view = load.0.operand(0);
    let moves = || {
        Slice::of_data([view]).holds(|op| (0..3).any(|axis| uses_block_id(op, axis, None)))
            || load.0.parent().and_then(For::of).is_some_and(|repeat| is_made_in(view, repeat.0))
    };
    load.0.result(0).ty().is_vector() && view.ty().as_ref().is_some_and(|ty| ty.space == Space::Global) && moves()
}

fn gather<'m>(block: Block<'m>, derived: &Derived<'m>, most_registers: i64) {
    let (mut arithmetic, mut made) = (Vec::<Op<'m>>::new(), FxHashSet::<Value<'m>>::default());
    let mut in_flight = 0;
    for op in block.ops().into_iter().filter(|&op| !Kind::of(op).is_range_edge()) {
        let is_pure = Kind::of(op).is_pure() && op.blocks().is_empty();
        let depends = op.operands().iter().any(|operand| made.contains(operand));
        let takes_tile = op.operands().into_iter().any(|it| it.ty().is_vector() && !derived.contains(it));
        let makes_view = op.results().iter().any(|it| it.ty().is_memref());
        if is_pure && !makes_view && (depends || takes_tile) {
            made.extend(op.results());
            arithmetic.push(op);
            continue;
        }
        let load = Load::of(op);
        let size = load.filter(|&load| is_streamed(load)).map_or(0, |load| registers(load.0.result(0)));
        in_flight += size;
        if depends || !is_pure && load.is_none() || in_flight > most_registers {
            (arithmetic, made, in_flight) = (Vec::new(), FxHashSet::default(), size);
        } else if size > 0 && in_flight > size {
            let next = op.next().expect("a terminator");
            arithmetic.iter().for_each(|op| op.move_before(next));
        }
    }
}
