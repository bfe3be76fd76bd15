//! Prefetches for a load that goes through registers, which would otherwise wait for DRAM in each trip of its loop.
//!
//! ```mlir
//! scf.for %k = ... {
//!   scf.if %k + 2 < %end { mgpu.prefetch %x[%i, %k + 2] }    // inserted
//!   mgpu.async_load %x[%i, %k], ...
//! ```

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{Arith, For, IntPredicate, Prefetch},
};
use rustc_hash::FxHashMap;

use super::Selector;
use crate::analysis::{Transfer, is_defined_within, is_expression, is_loop};

/// A trip of a product's loop is about as long as DRAM takes, and four were no faster than two.
const TRIPS_AHEAD: i64 = 2;
/// A longer computation would cost a producer more than the prefetch saves.
const MOST_OPS: usize = 48;

impl<'m> Selector<'_, 'm> {
    /// Where the view follows from the counter of the loop around it by arithmetic alone.
    pub(super) fn prefetch_later_trip(&self, load: &Transfer<'m>) {
        let Some(repeat) = load.op.ancestors().find(|&outer| is_loop(outer)).and_then(For::of) else { return };
        let mut ops = Vec::new();
        let is_computed = collect(load.from, repeat, &mut ops, 0).is_some();
        if !is_computed || !ops.iter().any(|op| op.operands().contains(&repeat.counter())) {
            return;
        }
        let (e, counter) = (self.e, repeat.counter());
        let distance = e.apply(Arith::MulI, [repeat.step(), e.integer(counter.element(), TRIPS_AHEAD)]);
        let left = e.apply(Arith::SubI, [repeat.upper(), counter]);
        e.when(e.compare(IntPredicate::Ugt, left, distance), || {
            let mut later = FxHashMap::from_iter([(counter, e.apply(Arith::AddI, [counter, distance]))]);
            for op in ops {
                let operands = op.operands().into_iter().map(|old| later.get(&old).copied().unwrap_or(old));
                let new = e.like(op).operands(operands).results(op.result_types()).build();
                later.extend(op.results().into_iter().zip(new.results()));
            }
            Prefetch::emit(e, later[&load.from]).build();
        });
    }
}

/// Adds the ops of `repeat` that give `value`, each after those that it uses. `None` if they cannot run for another trip.
fn collect<'m>(value: Value<'m>, repeat: For<'m>, ops: &mut Vec<Op<'m>>, depth: usize) -> Option<()> {
    if value == repeat.counter() || !is_defined_within(value, repeat.0) {
        return Some(());
    }
    // A branch around the load may be what keeps a divisor from zero.
    let may_fail = |op: Op<'m>| {
        Arith::of(op).is_some_and(Arith::is_integer_division) && op.operand(1).as_integer().is_none_or(|it| it <= 0)
    };
    let is_plain = |&op: &Op<'m>| is_expression(op) && op.regions().is_empty() && !may_fail(op);
    let op =
        value.defining_op().filter(is_plain).filter(|_| !value.ty().is_vector() && ops.len() + depth < MOST_OPS)?;
    if !ops.contains(&op) {
        op.operands().into_iter().try_for_each(|operand| collect(operand, repeat, ops, depth + 1))?;
        ops.push(op);
    }
    Some(())
}
