//! Which blocks of a loop run together, and for which threads.

use std::cell::OnceCell;

use mgpu_dialect::{
    Function, Semantics, WARPGROUP_LANES,
    ir::{Block, Op, Value},
    ops::{Inline, Kind},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::{closure, outwards};
use crate::analysis::Intervals;

/// What is known of the way that each warpgroup takes through a kernel.
pub struct Paths<'m> {
    pub kernel: Function<'m>,
    pub intervals: OnceCell<Vec<Intervals<'m>>>,
    pub by_thread: OnceCell<FxHashSet<Value<'m>>>,
}

impl<'m> Paths<'m> {
    fn intervals(&self) -> &[Intervals<'m>] {
        let warpgroups = (0..).take_while(|warpgroup| warpgroup * WARPGROUP_LANES < self.kernel.threads());
        self.intervals
            .get_or_init(|| warpgroups.map(|warpgroup| Intervals::of_warpgroup(self.kernel, warpgroup)).collect())
    }

    /// The values that follow from the ids of threads.
    pub fn by_thread(&self) -> &FxHashSet<Value<'m>> {
        self.by_thread.get_or_init(|| {
            let is_id = |op: &Op<'_>| matches!(op.name(), "mgpu.warpgroup_id" | "gpu.thread_id" | "gpu.lane_id");
            let ids = self.kernel.0.descendants().into_iter().filter(is_id).map(|id| id.result(0));
            closure(ids.collect(), |user, _| user.results()).into_iter().collect()
        })
    }

    pub fn constant(&self, warpgroup: usize, value: Value<'m>) -> Option<i64> {
        self.intervals()[warpgroup].get(value).constant()
    }

    /// How many times `warpgroup` runs `block` each time that it runs the op around it.
    pub fn runs(&self, warpgroup: usize, block: Block<'m>) -> Option<i64> {
        let around = owner(block);
        let operand = |position| self.constant(warpgroup, around.operand(position));
        let arm = match around.name() {
            "scf.if" => usize::from(operand(0)? == 0),
            "scf.index_switch" => {
                let (case, cases) = (operand(0)?, around.attribute("cases")?.as_integers()?);
                cases.iter().position(|&listed| listed == case).map_or(0, |position| position + 1)
            }
            "scf.for" => {
                let [first, end, step] =
                    [0, 1, 2].map(|position| operand(position).and_then(|bound| u32::try_from(bound).ok()));
                return Some(end?.saturating_sub(first?).div_ceil(step.filter(|&step| step > 0)?).into());
            }
            "scf.while" => return None,
            _ => return Some(1),
        };
        Some((around.blocks().get(arm) == Some(&block)).into())
    }

    /// Whether each of these barriers is used by one warpgroup alone, so that it orders nothing between warpgroups.
    pub fn are_unshared(&self, barriers: Value<'m>) -> bool {
        let mut owners = FxHashMap::default();
        barriers.uses().into_iter().all(|(user, position)| {
            let is_local = match Kind::of(user) {
                Kind::Arrive(arrive) => arrive.block().is_none(),
                _ => !user.has("multicast"),
            };
            let is_whole = self.kernel.semantics() != Semantics::Lane
                && !user.ancestors().any(|outer| Inline::of(outer).is_some());
            // The index follows the array in every op.
            let mut is_own = |warpgroup| {
                let index = user.get_operand(position + 1).and_then(|index| self.constant(warpgroup, index));
                index.is_some_and(|index| *owners.entry(index).or_insert(warpgroup) == warpgroup)
            };
            is_local && is_whole && Inline::of(user).is_none() && self.reaching(user).all(&mut is_own)
        })
    }

    /// The warpgroups that may get to `op`.
    pub fn reaching(&self, op: Op<'m>) -> impl Iterator<Item = usize> {
        let reaches = move |&warpgroup: &usize| blocks_around(op).all(|block| self.runs(warpgroup, block) != Some(0));
        (0..self.intervals().len()).filter(reaches)
    }
}

pub fn owner(block: Block<'_>) -> Op<'_> {
    block.last_op().and_then(Op::parent).expect("a terminator")
}

/// From the inside out, up to the kernel's body.
pub fn blocks_around(op: Op<'_>) -> impl Iterator<Item = Block<'_>> {
    outwards(op).take_while(|op| op.name() != "func.func").map(block_of)
}

/// The ops in whose regions `value` is defined.
pub fn holders(value: Value<'_>) -> impl Iterator<Item = Op<'_>> {
    value.block().map(owner).into_iter().flat_map(outwards)
}

pub fn block_of(op: Op<'_>) -> Block<'_> {
    op.block().expect("an op of a kernel")
}
