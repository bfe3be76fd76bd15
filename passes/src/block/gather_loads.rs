//! Starts the loads of a kernel that stages none together, so that their latencies overlap, and makes none twice.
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
use rustc_hash::{FxHashMap, FxHashSet};

use super::chosen;
use crate::analysis::{Derived, Precedence, Slice, is_made_in, registers, uses_block_id};

/// What a lane has in flight at most. More would cost resident blocks.
const MOST_REGISTERS: i64 = 64;
/// What a lane keeps so that it need not load it again.
const KEPT_REGISTERS: i64 = 8;

pub static PASS: Pass = Pass {
    name: "mgpu-gather-loads",
    summary: "Put arithmetic behind the loads that follow it, in a block kernel that stages none",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            let Some(warpgroups) = unstaged_warpgroups(kernel) else { continue };
            let blocks = Vec::from_iter(kernel.0.with_descendants().flat_map(Op::blocks));
            let precedence = Precedence::of_kernel(kernel);
            let repeated: Vec<_> = blocks.iter().flat_map(|&block| repeated(block, &precedence, warpgroups)).collect();
            repeated.into_iter().for_each(|(load, first)| editor.replace(load, &[first]));
            let derived = Derived::among(&kernel.0.descendants());
            blocks.into_iter().for_each(|block| gather(block, &derived, MOST_REGISTERS * warpgroups));
        }
        Ok(())
    },
};

pub fn unstaged_warpgroups(kernel: Function<'_>) -> Option<i64> {
    chosen(kernel, Choice::Warpgroups).filter(|_| chosen(kernel, Choice::Stages) <= Some(0))
}

/// The loads that read again what nothing can have changed, each with the first one's result, which a lane then keeps.
fn repeated<'m>(block: Block<'m>, precedence: &Precedence<'m>, warpgroups: i64) -> Vec<(Op<'m>, Value<'m>)> {
    let (mut firsts, mut kept, mut found) = (FxHashMap::default(), FxHashSet::default(), Vec::new());
    let mut room = KEPT_REGISTERS * warpgroups;
    for load in block.ops().into_iter().filter(|&op| Load::of(op).is_some() && precedence.may_read_early(op).is_ok()) {
        let first = *firsts.entry(load.operands()).or_insert(load.result(0));
        let size = if kept.contains(&first) { 0 } else { registers(first) };
        if first != load.result(0) && size <= room {
            room -= size;
            kept.insert(first);
            found.push((load, first));
        }
    }
    found
}

/// Whether `load` reads a tile that the caches are unlikely to hold, since each block or each trip has another.
pub fn is_streamed(load: Load<'_>) -> bool {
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
