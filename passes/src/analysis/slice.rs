//! All that some loads need: the ops that give their addresses, and the control flow that decides whether they run.
//!
//! Invariant: a slice has no effect but to fault, and reads the same whenever it runs, so another warpgroup can run it ahead.
//!
//! ```mlir
//! scf.for %j = %c0 to %steps ... {    // the loop and %steps, but not its accumulator
//!   %page = mgpu.load %table[%j]      // this load
//!   %keys = mgpu.load %cache[%page]   // the slice of this one
//! ```

use mgpu_dialect::{
    attributes::Axis,
    ir::{Op, Value},
    ops::{Arith, For, Kind, Upstream, While, joins},
};
use rustc_hash::FxHashSet;

use super::{Precedence, is_argument};

/// A producer has few registers.
const MOST_ELEMENTS: i64 = 1024;

#[derive(Default)]
pub struct Slice<'m> {
    pub ops: FxHashSet<Op<'m>>,
    /// Of control flow, only these results and arguments are needed.
    pub values: FxHashSet<Value<'m>>,
}

impl<'m> Slice<'m> {
    /// What decides `values`, and whether the ops `around` are reached. The reason for refusing follows "because".
    pub fn of(
        values: impl IntoIterator<Item = Value<'m>>,
        around: impl IntoIterator<Item = Op<'m>>,
        precedence: &Precedence<'m>,
    ) -> Result<Self, &'static str> {
        let (mut slice, mut pending) = (Self::default(), Vec::from_iter(values));
        around.into_iter().for_each(|op| slice.enter(op.ancestors(), &mut pending));
        while let Some(value) = pending.pop() {
            if is_argument(value) || !slice.values.insert(value) {
                continue;
            }
            if value.ty().is_vector() && value.ty().element_count() > MOST_ELEMENTS {
                return Err("its address or its loop depends on a tile");
            }
            let op = value.defining_op().or_else(|| value.block()?.parent_op()).expect("an op in a kernel");
            match Kind::of(op) {
                Kind::Upstream(upstream) if upstream.is_control_flow() => {
                    if let Some(join) = joins(op).into_iter().find(|join| join.targets.contains(&value)) {
                        pending.extend(join.source_values().chain(join.targets.iter().copied()));
                    }
                }
                Kind::Upstream(Upstream::Contract)
                | Kind::WgmmaWait(_)
                | Kind::Reduce(_)
                | Kind::Scan(_)
                | Kind::BitonicSort(_) => {
                    return Err("its address or its loop depends on a tile");
                }
                Kind::Alloc(_) | Kind::RingTake(_) => return Err("its address or its loop depends on shared memory"),
                Kind::Load(_) => {
                    precedence
                        .may_read_early(op)
                        .map_err(|_| "its address or its loop depends on memory that the kernel may write")?;
                    pending.extend(op.operands());
                }
                Kind::Ring(_) => continue,
                kind if kind.is_pure() => pending.extend(op.operands()),
                _ => return Err("its address or its loop depends on an op with effects"),
            }
            slice.enter([op].into_iter().chain(op.ancestors()), &mut pending);
        }
        Ok(slice)
    }

    /// The ops that `values` are computed from, whichever way control flows.
    pub fn of_data(values: impl IntoIterator<Item = Value<'m>>) -> Self {
        let (mut slice, mut pending) = (Self::default(), Vec::from_iter(values));
        while let Some(value) = pending.pop() {
            if let Some(op) = value.defining_op().filter(|&op| slice.ops.insert(op)) {
                pending.extend(op.operands());
            }
        }
        slice
    }

    /// Adds ops from the inside out, with what steers those that are control flow.
    fn enter(&mut self, ops: impl Iterator<Item = Op<'m>>, pending: &mut Vec<Value<'m>>) {
        for op in ops.take_while(|op| op.name() != "func.func") {
            if !self.ops.insert(op) {
                break;
            }
            pending.extend(steering(op));
        }
    }

    pub fn holds(&self, test: impl Fn(Op<'m>) -> bool) -> bool {
        self.ops.iter().copied().any(test)
    }
}

/// The values that decide which regions of `op` run, and how often.
pub fn steering(op: Op<'_>) -> Vec<Value<'_>> {
    match Kind::of(op) {
        Kind::Upstream(Upstream::For) => For(op).bounds().into(),
        Kind::Upstream(Upstream::While) => vec![While(op).condition()],
        Kind::Upstream(Upstream::If | Upstream::IndexSwitch) => op.operands(),
        _ => Vec::new(),
    }
}

/// Whether `op` takes `gpu.block_id` along `axis`. With `cluster`, a quotient that is the same for this many neighbours does
/// not count.
pub fn uses_block_id(op: Op<'_>, axis: usize, cluster: Option<i64>) -> bool {
    let is_id = |id: Op<'_>| Kind::of(id) == Kind::Upstream(Upstream::BlockId) && Axis::of(id) as usize == axis;
    op.operands().into_iter().filter_map(Value::defining_op).any(is_id)
        && cluster.is_none_or(|cluster| divisor(op).is_none_or(|it| it % cluster != 0))
}

/// The positive constant by which `op` divides a number that is not negative.
pub fn divisor(op: Op<'_>) -> Option<i64> {
    let constant = op.get_operand(1)?.as_integer().filter(|&constant| constant > 0)?;
    match Arith::of(op)? {
        Arith::DivUI | Arith::DivSI | Arith::FloorDivSI => Some(constant),
        Arith::ShrUI | Arith::ShrSI if constant < 32 => Some(1 << constant),
        _ => None,
    }
}
