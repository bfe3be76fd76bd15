//! Whether two accesses may touch the same memory, before views are merged and buffers placed.
//!
//! Invariant: the answer errs towards yes. It is asked only where one of the two writes, and a launch refuses a written
//! array that overlaps itself, so different coordinates of one root are different bytes.
//!
//! ```mlir
//! mgpu.load %x          // arguments may alias, unless the facts say `disjoint`
//! mgpu.store %v, %y
//! ```

use std::iter::successors;

use mgpu_dialect::{Function, ir::Value, ops::Alloc};
use mgpu_layout::Step;

use super::{Intervals, Linear, Origins, Relations, Trace, is_argument};
use crate::ints::Int;

pub struct Aliases<'m> {
    origins: Origins<'m>,
    are_arguments_disjoint: bool,
}

impl<'m> Aliases<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        Self { origins: Origins::of_kernel(kernel), are_arguments_disjoint: kernel.facts().disjoint }
    }

    /// Whether the arrays or buffers that the refs lie in may share a byte.
    pub fn may_share_root(&self, a: Value<'m>, b: Value<'m>) -> bool {
        let lowest = |root| successors(Some(root), |root: &Value<'m>| Alloc::of(root.defining_op()?)?.over()).last();
        let may_alias = |a, b| match is_argument(a) && is_argument(b) {
            true => a == b || !self.are_arguments_disjoint,
            false => lowest(a) == lowest(b),
        };
        let others = self.origins.roots(b);
        self.origins.roots(a).into_iter().any(|a| others.iter().any(|&b| may_alias(a, b)))
    }

    /// Of two views as they are at one time.
    pub fn may_overlap(&self, a: Value<'m>, b: Value<'m>, relations: &Relations<'_, 'm>) -> bool {
        let are_apart = || {
            let (a, b) = (Trace::of(a)?, Trace::of(b)?);
            let span = |trace: &Trace<'m>, axis| {
                let runs = relations.runs(trace, axis)?;
                let start = runs.iter().fold(Linear::default(), |sum, run| sum + &run.start);
                Some((start.clone() + &runs.last()?.length[0], start))
            };
            let is_apart = |axis| {
                span(&a, axis).zip(span(&b, axis)).is_some_and(|((a_end, a_start), (b_end, b_start))| {
                    relations.is_natural(&(b_start - &a_end)) || relations.is_natural(&(a_start - &b_end))
                })
            };
            Some(a.root == b.root && (0..a.links.len()).any(is_apart))
        };
        self.may_share_root(a, b) && are_apart() != Some(true)
    }
}

/// Whether no two elements of `view` are the same element of its root.
pub fn has_distinct_elements<'m>(view: Value<'m>, intervals: &Intervals<'m>) -> bool {
    let repeats = |link: &Step<Int<'m>>| matches!(link, Step::Slice { step, .. } if step.known(intervals).admits(0));
    Trace::of(view).is_some_and(|trace| !trace.links.iter().flatten().any(repeats))
}
