//! The values of which any strip can be made anywhere, so that they tie no two ops together.
//!
//! Invariant: making one again gives the same elements, wherever the value itself is visible.
//!
//! ```mlir
//! %zeros = arith.constant dense<0.0>    // follows from coordinates and scalars
//! %gain = mgpu.load %weights            // nothing in the kernel writes %weights
//! scf.for %row ... { uses both }
//! ```

use mgpu_dialect::{
    ir::{Block, Op, Value},
    ops::{Contract, Load},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Cut, Derived, Precedence, cuts, faults_by_element, is_defined_within, is_expression, is_fence};

/// Each use repeats all ops behind the value.
const MOST_STEPS: usize = 16;

pub(super) struct Remade<'m> {
    derived: Derived<'m>,
    /// Those too that follow from memory which never changes, with the ops that they take.
    steps: FxHashMap<Value<'m>, usize>,
}

impl<'m> Remade<'m> {
    pub fn among(ops: &[Op<'m>], precedence: &Precedence<'m>) -> Self {
        let accesses = ops.iter().flat_map(|&op| precedence.accesses(op));
        let written: FxHashSet<_> = accesses.filter(|access| access.writes).map(|access| access.region).collect();
        let has_fence = ops.iter().copied().any(is_fence);
        let mut steps = FxHashMap::default();
        for &op in ops.iter().filter(|op| op.result_count() == 1 && op.result(0).ty().is_vector()) {
            let repeats = match Load::of(op) {
                Some(_) => {
                    let is_constant = precedence.accesses(op).iter().all(|read| !written.contains(&read.region));
                    is_constant && !has_fence && !faults_by_element(op)
                }
                None => is_expression(op) && Contract::of(op).is_none(),
            };
            let vectors = op.operands().into_iter().filter(|operand| operand.ty().is_vector());
            let before = vectors.map(|operand| steps.get(&operand)).sum::<Option<usize>>();
            steps.extend(
                before.filter(|&before| repeats && before < MOST_STEPS).map(|before| (op.result(0), before + 1)),
            );
        }
        Self { derived: Derived::among(ops), steps }
    }

    /// For ops of `block`. What that loads itself keeps its place among its other ops.
    pub fn contains(&self, value: Value<'m>, block: Block<'m>) -> bool {
        let is_outside = || !is_defined_within(value, block.parent_op().expect("an op around a block"));
        self.derived.contains(value) || self.steps.contains_key(&value) && is_outside()
    }

    /// The op that makes a strip of `value` along `dim`, and how.
    pub fn maker(&self, value: Value<'m>, dim: usize, block: Block<'m>) -> Option<(Op<'m>, Cut)> {
        let op = value.defining_op().filter(|_| self.contains(value, block))?;
        Some((op, cuts(op, 1).into_iter().find(|cut| cut.results[0] == Some(dim) && !cut.crosses)?))
    }
}
