//! Places the barriers that keep program order within a warpgroup.
//!
//! Invariant: every path between two accesses that may race has a barrier. One that only the way into a loop needs goes
//! in front of the loop, and one that only the next trip needs goes at the end of the body, or into the branch that needs it.
//!
//! ```mlir
//! mgpu.store %v, %buffer
//! mgpu.warpgroup_barrier           // inserted
//! scf.for ... {
//!   %t = mgpu.load %transposed_buffer
//! ```

use std::rc::Rc;

use mgpu_dialect::{
    Emitter, Function,
    ir::Op,
    ops::{EachWarp, Kind, WarpgroupBarrier},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    fences::is_branch,
    hazard::{Access, Hazards, MAX_REMEMBERED},
};
use crate::analysis::{Forward, Lattice, end_of_trip, is_asynchronous, is_loop, solve};

pub fn place_barriers<'m>(kernel: Function<'m>, hazards: &Hazards<'m>) {
    let mut placer = Placer { hazards, accesses: FxHashMap::default(), before: FxHashSet::default() };
    solve(&mut placer, kernel.body(), Pending::default());
    for op in placer.before {
        WarpgroupBarrier::emit(&Emitter::before(op)).build();
    }
}

/// An access that some path has made since its last barrier.
#[derive(Clone)]
struct Earlier<'m> {
    access: Rc<Access<'m>>,
    /// The access as it was made, and the outermost loop whose values have changed since. The two identify it.
    original: Rc<Access<'m>>,
    aged_by: Option<Op<'m>>,
    /// The op in front of which a barrier for it goes, if the access was made before the current loop or in an earlier
    /// trip: that loop, or the end of its body.
    remedy: Option<Op<'m>>,
}

impl Earlier<'_> {
    fn covers(&self, other: &Self) -> bool {
        let is_same = Rc::ptr_eq(&self.original, &other.original) && self.aged_by == other.aged_by;
        self.remedy == other.remedy && (is_same || self.access.covers(&other.access))
    }
}

#[derive(Clone, Default)]
struct Pending<'m>(Vec<Earlier<'m>>);

impl<'m> Pending<'m> {
    fn add(&mut self, more: impl IntoIterator<Item = Earlier<'m>>) -> bool {
        let mut changed = false;
        for earlier in more {
            if !self.0.iter().any(|known| known.covers(&earlier)) {
                self.0.push(earlier);
                changed = true;
            }
        }
        if self.0.len() > MAX_REMEMBERED && self.0.iter().any(|earlier| earlier.access.is_exact()) {
            self.map(|earlier| Some(Earlier { access: Rc::new(earlier.access.blurred()), ..earlier }));
        }
        changed
    }

    fn map(&mut self, change: impl FnMut(Earlier<'m>) -> Option<Earlier<'m>>) {
        let changed: Vec<_> = self.0.drain(..).filter_map(change).collect();
        self.add(changed);
    }
}

impl Lattice for Pending<'_> {
    fn join(&mut self, other: &Self) -> bool {
        self.add(other.0.iter().cloned())
    }
}

struct Placer<'h, 'm> {
    hazards: &'h Hazards<'m>,
    /// The accesses of each op; for a wait, the asynchronous accesses that it ends.
    accesses: FxHashMap<Op<'m>, Vec<Rc<Access<'m>>>>,
    before: FxHashSet<Op<'m>>,
}

impl<'m> Forward<'m> for Placer<'_, 'm> {
    type State = Pending<'m>;
    /// `mgpu.inline` counts as one access of all that it touches.
    const ENTERS_LANE_CODE: bool = false;

    fn transfer(&mut self, op: Op<'m>, pending: &mut Pending<'m>) {
        if self.before.contains(&op) {
            pending.0.clear();
        }
        let kind = Kind::of(op);
        let repeated =
            op.next().is_none().then(|| op.parent()).flatten().filter(|&it| is_loop(it) && end_of_trip(it) == op);
        match (kind, repeated) {
            (_, Some(the_loop)) => pending.map(|earlier| {
                let aged = |earlier: Earlier<'m>| Earlier {
                    access: Rc::new(earlier.access.in_another_trip(the_loop)),
                    aged_by: Some(the_loop),
                    remedy: Some(op),
                    ..earlier
                };
                Some(if earlier.remedy.is_none() { aged(earlier) } else { earlier })
            }),
            _ if is_loop(op) => pending.map(|earlier| Some(Earlier { remedy: earlier.remedy.or(Some(op)), ..earlier })),
            (Kind::Upstream(upstream), _) if upstream.is_control_flow() => {}
            (Kind::EachWarp(_), _) => pending.0.clear(),
            (Kind::Yield(_), _) if op.parent().and_then(EachWarp::of).is_some() => pending.0.clear(),
            _ => self.access(op, kind, pending),
        }
    }

    fn leave(&mut self, op: Op<'m>, pending: &mut Pending<'m>) {
        if is_loop(op) {
            let (end, is_guarded) = (end_of_trip(op), self.before.contains(&op));
            pending.map(|earlier| match earlier.remedy {
                Some(remedy) if remedy == op || remedy == end => {
                    (!self.before.contains(&remedy)).then_some(Earlier { remedy: None, ..earlier })
                }
                Some(_) if is_guarded => None,
                _ => Some(earlier),
            });
        }
    }
}

impl<'m> Placer<'_, 'm> {
    fn access(&mut self, op: Op<'m>, kind: Kind<'m>, pending: &mut Pending<'m>) {
        let (hazards, waits) = (self.hazards, kind.completes().is_some());
        let find = || if waits { hazards.completed_by(op) } else { hazards.accesses(op) };
        let accesses = self.accesses.entry(op).or_insert_with(|| find().into_iter().map(Rc::new).collect());
        // An exchange writes its scratch space before its barrier. A signal starts with its barrier.
        if !waits && (!kind.meets() || matches!(kind, Kind::UseScratch(_))) {
            let is_open = |earlier: &&Earlier<'m>| earlier.remedy.is_none_or(|remedy| !self.before.contains(&remedy));
            let races = |earlier: &&Earlier<'m>| accesses.iter().any(|later| hazards.may_race(&earlier.access, later));
            let remedies: Vec<_> = pending.0.iter().filter(is_open).filter(races).map(|it| it.remedy).collect();
            // A trip that skips a branch need not pay for it.
            let is_skipped = |end: &Op<'m>| {
                end.next().is_none()
                    && op.ancestors().take_while(|&outer| Some(outer) != end.parent()).last().is_some_and(is_branch)
            };
            if remedies.iter().any(|remedy| remedy.as_ref().is_none_or(is_skipped)) {
                self.before.insert(op);
                pending.0.clear();
            } else {
                self.before.extend(remedies.into_iter().flatten());
            }
        }
        if kind.meets() {
            pending.0.clear();
        }
        if !is_asynchronous(op) {
            let made = |access: &Rc<Access<'m>>| Earlier {
                access: access.clone(),
                original: access.clone(),
                aged_by: None,
                remedy: None,
            };
            pending.add(accesses.iter().map(made));
        }
    }
}
