//! Loop-invariant code.
//!
//! Invariant: hoisting keeps no more registers alive through a loop than were alive before, but for a few scalars
//! that save a reduction in each trip. The invariant ops that feed one another move together, or not at all.
//!
//! ```mlir
//! scf.for ... {
//!   %w = arith.extf %q         // both move if nothing else uses %q: %s takes its registers
//!   %s = arith.truncf %w
//!   %e = math.exp %k           // stays if %k has another user: the loop would hold two tiles for one
//! }
//! ```
//!
//! Arithmetic on scalars alone is left to ptxas, which knows how many registers are free. No op leaves a branch.

use std::iter::successors;

use mgpu_dialect::{
    Function, Semantics, WARPGROUP_LANES,
    ir::{Block, Constant, Op, Value},
    ops::{Inline, Kind, Upstream},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{is_argument, is_expression, is_loop};

/// The registers that the results of reductions may add to a nest of loops. ptxas hoists no shuffle or barrier.
const SPARE_REGISTERS: i64 = 4;

/// Leaves the ops that `keeps` names where they are, and says whether any op moved.
pub(super) fn loop_invariants(function: Function<'_>, keeps: fn(Op<'_>) -> bool) -> bool {
    let ops = function.0.descendants();
    if !ops.iter().copied().any(is_loop) {
        return false;
    }
    // A kernel that shares out its registers has counted them.
    let has_budget = function.0.has(Function::REGISTERS)
        || function.resident_blocks().is_some()
        || ops.iter().any(|&op| matches!(Kind::of(op), Kind::SetRegisters(_)));
    let allowance = if has_budget { 0 } else { SPARE_REGISTERS };
    let mut hoister = Hoister { uses: count_uses(&ops), spare: allowance, moved: false };
    // Outer loops come first, so that an op moves once.
    for repeat in ops.into_iter().filter(|&op| is_loop(op)) {
        if loop_around(repeat.block()).is_none() {
            hoister.spare = allowance;
        }
        let is_inline = |outer| Inline::of(outer).is_some();
        let is_lane_code = function.semantics() == Semantics::Lane || repeat.ancestors().any(is_inline);
        for group in invariant_groups(repeat, keeps) {
            hoister.consider(&group, repeat, if is_lane_code { 1 } else { WARPGROUP_LANES });
        }
    }
    hoister.moved
}

struct Hoister<'m> {
    /// In the whole function.
    uses: FxHashMap<Value<'m>, usize>,
    spare: i64,
    moved: bool,
}

impl<'m> Hoister<'m> {
    fn consider(&mut self, group: &[Op<'m>], repeat: Op<'m>, lanes: i64) {
        let has_vectors =
            |op: &Op<'m>| op.operands().into_iter().chain(op.results()).any(|value| value.ty().is_vector());
        if !group.iter().any(has_vectors) && !group.iter().copied().all(takes_no_register) {
            return;
        }
        let own_uses = count_uses(group);
        let is_used_elsewhere = |value: &Value<'m>| self.uses.get(value) != own_uses.get(value);
        // What the loop would hold: the results that it uses, and the operands behind those that are only names.
        let (mut held, mut added) = (FxHashSet::default(), Vec::new());
        for &op in group.iter().rev() {
            let results = op.results().into_iter().filter(|result| is_used_elsewhere(result) || held.contains(result));
            match results.collect::<Vec<_>>() {
                results if !results.is_empty() && takes_no_register(op) => held.extend(op.operands()),
                results => added.extend(results),
            }
        }
        // A value from before an outer loop stays alive for that loop's next trip.
        let (members, outer) = (FxHashSet::from_iter(group.iter().copied()), loop_around(repeat.block()));
        let is_freed = |value: &Value<'m>| {
            !value.defining_op().is_some_and(|op| members.contains(&op) || takes_no_register(op))
                && !is_used_elsewhere(value)
                && !held.contains(value)
                && loop_around(value.block()) == outer
        };
        let freed: i64 = own_uses.keys().copied().filter(is_freed).map(|value| registers(value, lanes)).sum();
        let growth = added.iter().map(|&value| registers(value, lanes)).sum::<i64>() - freed;
        if growth > 0 {
            let reduces =
                |op: &Op<'m>| matches!(Upstream::find(op.name()), Some(Upstream::Reduction | Upstream::MultiReduction));
            if growth > self.spare || !group.iter().any(reduces) || added.iter().any(|value| value.ty().is_vector()) {
                return;
            }
            self.spare -= growth;
        }
        for &op in group {
            let leaves = op.operands().into_iter().filter_map(Value::defining_op).filter(|&maker| is_leaf(maker));
            leaves
                .filter(|leaf| leaf.ancestors().any(|outer| outer == repeat))
                .for_each(|leaf| leaf.move_before(repeat));
            op.move_before(repeat);
        }
        self.moved = true;
    }
}

/// The ops of `repeat` and of the loops directly within it that are the same in each trip. A group holds those that use
/// one another's results, in their order. Leaves are in no group, so that a constant does not tie two together.
fn invariant_groups<'m>(repeat: Op<'m>, keeps: fn(Op<'_>) -> bool) -> Vec<Vec<Op<'m>>> {
    let (mut blocks, mut invariant) = (FxHashSet::default(), Vec::new());
    let mut positions = FxHashMap::default();
    let mut pending = vec![repeat];
    while let Some(op) = pending.pop() {
        if is_loop(op) {
            blocks.extend(op.blocks());
            pending.extend(op.blocks().into_iter().flat_map(Block::ops).rev());
            continue;
        }
        let is_invariant = |value: Value<'m>| {
            value.defining_op().is_some_and(|maker| positions.contains_key(&maker))
                || value.block().is_some_and(|block| !blocks.contains(&block))
        };
        if may_run_early(op) && !keeps(op) && op.operands().into_iter().all(is_invariant) {
            positions.insert(op, invariant.len());
            invariant.push(op);
        }
    }
    let mut neighbours = vec![Vec::new(); invariant.len()];
    for (user, op) in invariant.iter().enumerate() {
        let makers = op.operands().into_iter().filter_map(Value::defining_op).filter(|&maker| !is_leaf(maker));
        for &maker in makers.filter_map(|maker| positions.get(&maker)) {
            neighbours[user].push(maker);
            neighbours[maker].push(user);
        }
    }
    let (mut is_taken, mut groups) = (vec![false; invariant.len()], Vec::new());
    for first in (0..invariant.len()).filter(|&first| !is_leaf(invariant[first])) {
        let (mut group, mut pending) = (Vec::new(), vec![first]);
        while let Some(position) = pending.pop() {
            if !std::mem::replace(&mut is_taken[position], true) {
                group.push(position);
                pending.extend(&neighbours[position]);
            }
        }
        group.sort_unstable();
        groups.extend((!group.is_empty()).then(|| group.into_iter().map(|at| invariant[at]).collect::<Vec<_>>()));
    }
    groups
}

/// Whether the op may run once in front of a loop, also where that has no trip.
fn may_run_early(op: Op<'_>) -> bool {
    is_expression(op)
        && match Kind::of(op) {
            // The loop's bounds may be what keeps the divisor from zero.
            Kind::Upstream(Upstream::Arith(arith)) if arith.is_integer_division() => {
                op.operand(1).as_integer().is_some_and(|divisor| divisor > 0)
            }
            // A product takes shared memory, and an address lengthens the life of its buffer.
            Kind::Upstream(Upstream::Contract | Upstream::AlignedPointer | Upstream::Llvm) => false,
            Kind::Address(_) | Kind::Peer(_) => false,
            // What it costs depends on the layouts, and `mgpu-insert-conversions` hoists by those.
            Kind::Pin(_) => false,
            _ => true,
        }
}

/// Such as a constant, which moves only with an op that uses it.
fn is_leaf(op: Op<'_>) -> bool {
    op.operand_count() == 0 && takes_no_register(op)
}

/// Whether the result is only a name for the operands, or is made anew by each user.
fn takes_no_register(op: Op<'_>) -> bool {
    use Upstream::{BlockDim, BlockId, Broadcast, CastRef, Dim, GridDim, Poison, Step, TransposeRef};
    match Kind::of(op) {
        Kind::Upstream(Upstream::Constant) => matches!(op.result(0).as_constant(), Some(Constant::Splat(_))),
        Kind::Upstream(Poison | Step | Broadcast | BlockId | GridDim | BlockDim | Dim | TransposeRef | CastRef) => true,
        Kind::Index(_) | Kind::Reshape(_) | Kind::View(_) | Kind::Stride(_) | Kind::Iota(_) => true,
        Kind::LogicalGrid(_) => true,
        _ => false,
    }
}

/// In each lane. An `i1` is not packed, and a kernel's arguments and the roots of views are in no register.
fn registers(value: Value<'_>, lanes: i64) -> i64 {
    let ty = value.ty();
    let Some(element) = ty.element().filter(|_| !ty.is_memref() && !is_argument(value)) else { return 0 };
    let bits = if element.bits() == 1 { 32 } else { element.bits() };
    ((ty.element_count() as u64).div_ceil(lanes as u64) * u64::from(bits)).div_ceil(32) as i64
}

fn count_uses<'m>(ops: &[Op<'m>]) -> FxHashMap<Value<'m>, usize> {
    let mut uses = FxHashMap::default();
    ops.iter().flat_map(|op| op.operands()).for_each(|value| *uses.entry(value).or_default() += 1);
    uses
}

fn loop_around(block: Option<Block<'_>>) -> Option<Op<'_>> {
    successors(block?.parent_op(), |op| op.parent()).find(|&op| is_loop(op))
}
