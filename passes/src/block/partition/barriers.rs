//! Keeps a block's program order among its warpgroups: a barrier goes between two accesses that may touch one element
//! from different warpgroups, if either writes.

use mgpu_dialect::{
    Emitter, Function,
    ir::{Op, Value},
    ops::Kind,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{
    Access, Forward, Precedence, Region, end_of_trip, is_injective, is_loop, is_made_in, moves_on, repeats, solve,
};

/// Which warpgroups make an access, where not each makes all of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner<'m> {
    First,
    Each { whole: Value<'m>, dim: usize },
}

struct Hazards<'o, 'm> {
    precedence: Precedence<'m>,
    owners: &'o FxHashMap<Op<'m>, Owner<'m>>,
    written: FxHashSet<Region<'m>>,
    /// The ops that get a barrier in front.
    guarded: FxHashSet<Op<'m>>,
}

/// An access since the last barrier, and whether its view may have moved onto other warpgroups' elements since.
type Pending<'m> = (Access<'m>, bool);

impl<'m> Hazards<'_, 'm> {
    fn accesses(&self, op: Op<'m>) -> Vec<Access<'m>> {
        let mut accesses = self.precedence.accesses(op);
        accesses.retain(|access| self.written.contains(&access.region));
        accesses
    }

    fn is_hazard(&self, (earlier, has_moved): &Pending<'m>, later: &Access<'m>) -> bool {
        earlier.conflicts_with(later)
            && match [earlier.op, later.op].map(|op| self.owners.get(&op).copied()) {
                [Some(Owner::First), Some(Owner::First)] => false,
                [first @ Some(Owner::Each { whole, .. }), second] => {
                    first != second || *has_moved || !is_injective(whole)
                }
                _ => true,
            }
    }

    fn end_trip(&self, the_loop: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        let is_inside = |access: &Access<'m>| access.op.ancestors().any(|outer| outer == the_loop);
        pending.retain(|(access, _)| repeats(the_loop) || !access.is_global() || !is_inside(access));
        for (access, has_moved) in pending.iter_mut().filter(|(access, _)| is_inside(access)) {
            if let Some(&Owner::Each { whole, .. }) = self.owners.get(&access.op) {
                *has_moved |= is_made_in(whole, the_loop) && !moves_on(whole, the_loop);
            }
        }
    }
}

impl<'m> Forward<'m> for Hazards<'_, 'm> {
    type State = Vec<Pending<'m>>;

    fn transfer(&mut self, op: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        let (kind, accesses) = (Kind::of(op), self.accesses(op));
        // Whoever awaits a signal or acquires an element sees all that the block did before it.
        let is_hazard = |earlier| kind.publishes() || accesses.iter().any(|it| self.is_hazard(earlier, it));
        if pending.iter().any(is_hazard) || self.guarded.contains(&op) {
            self.guarded.insert(op);
            pending.clear();
        }
        // Every warpgroup waits for a fill before it goes on.
        for access in accesses.into_iter().filter(|_| !matches!(kind, Kind::RingFill(_))) {
            if !pending.contains(&(access, false)) {
                pending.push((access, false));
            }
        }
        if let Some(the_loop) =
            op.parent().filter(|&parent| op.next().is_none() && is_loop(parent) && end_of_trip(parent) == op)
        {
            self.end_trip(the_loop, pending);
        }
    }

    fn leave(&mut self, op: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        if is_loop(op) && !repeats(op) {
            let inside = op.descendants().into_iter().flat_map(|inner| self.accesses(inner));
            pending.extend(inside.filter(Access::is_global).map(|access| (access, true)));
        }
    }
}

pub fn insert<'m>(kernel: Function<'m>, owners: &FxHashMap<Op<'m>, Owner<'m>>) {
    let (precedence, ops) = (Precedence::of_kernel(kernel), kernel.0.descendants());
    let written =
        ops.iter().flat_map(|&op| precedence.accesses(op)).filter(|it| it.writes).map(|it| it.region).collect();
    // One warpgroup acquires an element on behalf of all.
    let acquiring = ops.iter().filter(|&&op| owners.contains_key(&op) && Kind::of(op).acquires());
    let mut hazards = Hazards { precedence, owners, written, guarded: acquiring.filter_map(|op| op.next()).collect() };
    solve(&mut hazards, kernel.body(), Vec::new());
    for op in ops.into_iter().filter(|op| hazards.guarded.contains(op)) {
        Emitter::before(op).op("gpu.barrier").build();
    }
}
