//! Gathers the ops that are cut into loops. A loop holds some ops whose effects or whole results are due, and all that
//! those take strips of, so an op may be in several.
//!
//! Invariant: two accesses of one element, of which one writes, keep their order, and so do the first checks of any two
//! ops that may fault. A schedule is made by rules of thumb, and then held to this.
//!
//! ```mlir
//! %x = mgpu.load %row              // in both loops
//! mgpu.store (f %x), %row          // waits for the second, since that loads %row again
//! %sum = vector.reduction %x       // the first loop
//! mgpu.store (%x / %sum), %to      // the second
//! ```

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{Kind, Load, Store},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reason, Survey, cutting::Cutting, totals::is_scan};
use crate::analysis::{
    Access, Relations, checked_view, faults_by_element, is_expression, is_fence, is_injective, is_loop, makers_within,
    may_fault, moves_on,
};

/// Accesses are compared in pairs.
const MOST_ACCESSES: usize = 256;
/// The ops that are followed to tell that two views are the same.
const MOST_COMPARED: usize = 256;

pub(super) struct Loop<'m> {
    pub before: Op<'m>,
    /// Of the block itself, in order.
    pub ops: Vec<Op<'m>>,
    /// Those whose whole results this loop gives.
    pub due: FxHashSet<Op<'m>>,
    /// Whether no two strips touch the same element, unless both only read it.
    pub is_independent: bool,
    /// Whether it starts with the last strip, as a reverse scan needs.
    pub is_backwards: bool,
}

#[derive(Default)]
pub(super) struct Schedule<'m> {
    pub loops: Vec<Loop<'m>>,
    /// The accesses that leave their bounds check where they stand.
    pub checks: Vec<Op<'m>>,
    /// All ops that the loops replace.
    pub moved: FxHashSet<Op<'m>>,
}

struct Scheduler<'s, 'm> {
    survey: &'s Survey<'m>,
    cutting: &'s Cutting<'m>,
    ops: &'s [Op<'m>],
    positions: &'s FxHashMap<Op<'m>, usize>,
    /// Whether a store waits for the last loop that it can be in, and does not join the first.
    delays_stores: bool,
    schedule: Schedule<'m>,
    /// The ops whose effects or whole results no loop gives yet.
    due: Vec<Op<'m>>,
    /// The ops that may fault, and have to be in the next loop for that.
    unchecked: Vec<Op<'m>>,
    /// Of all that those two need.
    accesses: Vec<Access<'m>>,
}

impl<'m> Schedule<'m> {
    pub fn of(survey: &Survey<'m>, cutting: &Cutting<'m>) -> Result<Self, Reason> {
        let ops = cutting.block.ops();
        let positions = ops.iter().copied().zip(0..).collect();
        let moved = with_passengers(cutting, &ops);
        if moved.iter().map(|&op| accesses(survey, op).len()).sum::<usize>() > MOST_ACCESSES {
            return Err("too many accesses follow from it");
        }
        let attempt = |delays_stores| {
            let (schedule, (due, unchecked, accesses)) =
                (Self { moved: moved.clone(), ..Self::default() }, Default::default());
            let mut scheduler = Scheduler {
                survey,
                cutting,
                ops: &ops,
                positions: &positions,
                delays_stores,
                schedule,
                due,
                unchecked,
                accesses,
            };
            ops.iter().for_each(|&op| scheduler.visit(op));
            scheduler.check().map(|()| scheduler.schedule)
        };
        attempt(false).or_else(|_| attempt(true))
    }
}

fn accesses<'m>(survey: &Survey<'m>, top: Op<'m>) -> Vec<Access<'m>> {
    top.with_descendants().flat_map(|op| survey.precedence.accesses(op)).collect()
}

fn faults<'m>(survey: &Survey<'m>, top: Op<'m>) -> bool {
    top.with_descendants().any(|op| may_fault(op, &survey.intervals))
}

/// Whether the operand is needed only within a strip.
fn is_within_loops<'m>(cutting: &Cutting<'m>, moved: &FxHashSet<Op<'m>>, the_use: (Op<'m>, usize)) -> bool {
    cutting.top(the_use.0).is_some_and(|top| moved.contains(&top)) && !cutting.starts_total(the_use)
}

/// The members, and the loads and expressions that only those use and that follow a loop or a branch among them. Left
/// where they are, their operands or their checks would need that to have run, and so it would run twice.
fn with_passengers<'m>(cutting: &Cutting<'m>, ops: &[Op<'m>]) -> FxHashSet<Op<'m>> {
    let mut moved = cutting.members.clone();
    let first = ops.iter().position(|op| moved.contains(op) && !cutting.cuts.contains_key(op));
    for &op in ops[first.unwrap_or(ops.len())..].iter().rev() {
        let uses: Vec<_> = op.results().into_iter().flat_map(Value::uses).collect();
        let serves = uses.iter().all(|&the_use| is_within_loops(cutting, &moved, the_use));
        if (Load::of(op).is_some() || is_expression(op)) && !uses.is_empty() && serves {
            moved.insert(op);
        }
    }
    moved
}

impl<'m> Scheduler<'_, 'm> {
    /// The moved ops that `top` takes values of, each with whether that must be computed in the same loop.
    fn inputs(&self, top: Op<'m>) -> Vec<(Op<'m>, bool)> {
        let Self { cutting, schedule, .. } = self;
        let input = |(user, position): (Op<'m>, usize)| {
            let value = user.operand(position);
            let maker = value.defining_op().filter(|maker| schedule.moved.contains(maker))?;
            let is_beside = match cutting.held(value) {
                None => !cutting.cuts.contains_key(&maker) && !cutting.starts_total((user, position)),
                held => held == cutting.wanted(user, position),
            };
            Some((maker, is_beside))
        };
        top.with_descendants().flat_map(|op| (0..op.operand_count()).map(move |i| (op, i))).filter_map(input).collect()
    }

    /// `roots` and all that they take strips of, in order.
    fn needed_by(&self, mut roots: Vec<Op<'m>>) -> Vec<Op<'m>> {
        let mut found = FxHashSet::default();
        while let Some(op) = roots.pop() {
            if found.insert(op) {
                roots.extend(self.inputs(op).into_iter().filter(|&(_, is_beside)| is_beside).map(|(maker, _)| maker));
            }
        }
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|op| self.positions[op]);
        found
    }

    fn gives_whole(&self, op: Op<'m>) -> bool {
        let Self { cutting, schedule, .. } = self;
        let needs_it = |the_use| cutting.cuts.contains_key(&op) || !is_within_loops(cutting, &schedule.moved, the_use);
        let is_whole = |result: Value<'m>| match cutting.held(result) {
            Some(_) => cutting.gathered.contains(&result),
            None => result.uses().into_iter().any(needs_it),
        };
        op.results().into_iter().any(is_whole)
    }

    fn visit(&mut self, op: Op<'m>) {
        let (is_moved, own) = (self.schedule.moved.contains(&op), accesses(self.survey, op));
        let collides = |earlier: &Access<'m>| {
            own.iter().any(|own| {
                self.conflicts(earlier, own)
                    && !(is_moved && self.stay_in_step(earlier, own) && (own.writes || !self.delays_stores))
            })
        };
        // A profile should show the work in the range that it was written in.
        let bounds_range = Kind::of(op).is_range_edge() && !self.delays_stores;
        if op.next().is_none()
            || bounds_range
            || op.with_descendants().any(is_fence)
            || self.accesses.iter().any(collides)
        {
            self.close(op, true);
        }
        let may_fault = faults(self.survey, op);
        let is_late = |&earlier: &Op<'m>| !is_moved || faults_by_element(earlier);
        let needs_due = |(maker, is_beside): (Op<'m>, bool)| !(is_beside && is_moved) && self.due.contains(&maker);
        if may_fault && self.unchecked.iter().any(is_late) || self.inputs(op).into_iter().any(needs_due) {
            self.close(op, !self.delays_stores);
        }
        if !is_moved {
            return;
        }
        let stays_here = |(view, _): (Value<'m>, bool)| {
            !view.defining_op().is_some_and(|maker| self.schedule.moved.contains(&maker))
        };
        let is_checked_here =
            self.unchecked.is_empty() && !faults_by_element(op) && checked_view(op).is_some_and(stays_here);
        let is_due = own.iter().any(|access| access.writes) || self.gives_whole(op);
        self.due.extend(is_due.then_some(op));
        match may_fault {
            true if is_checked_here => self.schedule.checks.push(op),
            true => self.unchecked.push(op),
            false => {}
        }
        if is_due || may_fault && !is_checked_here {
            self.note_accesses();
        }
    }

    fn note_accesses(&mut self) {
        let needed = self.needed_by([&self.due[..], &self.unchecked].concat());
        self.accesses = needed.into_iter().flat_map(|op| accesses(self.survey, op)).collect();
    }

    /// Ends a loop in front of `before`.
    fn close(&mut self, before: Op<'m>, with_stores: bool) {
        if self.due.is_empty() && self.unchecked.is_empty() {
            return;
        }
        let wanted = self.due.iter().copied().filter(|&op| with_stores || self.gives_whole(op));
        let ops = self.needed_by(wanted.chain(self.unchecked.iter().copied()).collect());
        let due = self.due.extract_if(.., |op| ops.contains(op)).collect();
        let mut writes = ops.iter().flat_map(|&op| accesses(self.survey, op)).filter(|access| access.writes);
        let is_independent = writes.all(|write| Store::of(write.op).is_some() && is_injective(write.view));
        let is_backwards = ops.iter().any(|&op| self.scans_backwards(op) == Some(true));
        self.schedule.loops.push(Loop { before, ops, due, is_independent, is_backwards });
        self.unchecked.clear();
        self.note_accesses();
    }

    /// `None` unless `op` scans from strip to strip.
    fn scans_backwards(&self, op: Op<'m>) -> Option<bool> {
        self.cutting.cuts.get(&op).filter(|cut| cut.crosses && is_scan(op)).map(|_| op.has("reverse"))
    }

    fn conflicts(&self, a: &Access<'m>, b: &Access<'m>) -> bool {
        let runs_once = |op: Op<'m>| !self.loops_around(op).any(|_| true);
        let are_apart = || {
            runs_once(a.op)
                && runs_once(b.op)
                && Relations::at(self.ops[0], &self.survey.intervals).are_apart(a.view, b.view)
        };
        a.conflicts_with(b) && !are_apart()
    }

    fn loops_around(&self, op: Op<'m>) -> impl Iterator<Item = Op<'m>> {
        let holder = self.cutting.block.parent_op();
        op.ancestors().take_while(move |&outer| Some(outer) != holder).filter(|&outer| is_loop(outer))
    }

    /// Whether each element that both touch is in the same strip of both.
    fn stay_in_step(&self, a: &Access<'m>, b: &Access<'m>) -> bool {
        let dim = |access: &Access<'m>| {
            let position = access.op.operands().iter().position(|&operand| operand == access.view)?;
            self.cutting.wanted(access.op, position)
        };
        let keeps_strips =
            |the_loop| makers_within([a.view], the_loop, |_| false).is_some() || moves_on(a.view, the_loop);
        // Within one op, nothing orders the elements that it touches twice.
        let is_alone = a.op == b.op && self.loops_around(a.op).next().is_none();
        let is_alike = dim(a).is_some() && dim(a) == dim(b) && are_same(a.view, b.view, &mut { MOST_COMPARED });
        is_alone || is_alike && is_injective(a.view) && self.loops_around(a.op).all(keeps_strips)
    }

    fn check(&self) -> Result<(), Reason> {
        const CHANGED: Reason = "a store may change what a later strip loads";
        let of = |op| accesses(self.survey, op).into_iter().map(move |access| (op, access));
        let loops: Vec<Vec<_>> =
            self.schedule.loops.iter().map(|it| it.ops.iter().flat_map(|&op| of(op)).collect()).collect();
        let others = || self.ops.iter().copied().filter(|op| !self.schedule.moved.contains(op));
        let staying: Vec<_> = others().flat_map(of).collect();
        let fences: Vec<_> = others().filter(|&op| op.with_descendants().any(is_fence)).collect();
        for (number, (the_loop, own)) in self.schedule.loops.iter().zip(&loops).enumerate() {
            let goes_forwards = |&op: &Op<'m>| self.scans_backwards(op) == Some(false) || faults_by_element(op);
            if the_loop.is_backwards && the_loop.ops.iter().any(goes_forwards) {
                return Err("a reverse scan needs the last strip first, and another op the first");
            }
            for (top, access) in own {
                let is_passed = |other: &Op<'m>| {
                    (self.positions[top]..self.positions[&the_loop.before]).contains(&self.positions[other])
                };
                if fences.iter().any(is_passed) {
                    return Err("another block may change what a later strip loads");
                }
                let passes = staying.iter().any(|(other, it)| is_passed(other) && self.conflicts(access, it));
                // With the same position, a write would be made twice.
                let follows = |(other, it): &(Op<'m>, Access<'m>)| {
                    self.positions[other] >= self.positions[top] && self.conflicts(access, it)
                };
                let crosses =
                    |(_, it): &(Op<'m>, Access<'m>)| self.conflicts(access, it) && !self.stay_in_step(access, it);
                if passes || loops[..number].iter().flatten().any(follows) || own.iter().any(crosses) {
                    return Err(CHANGED);
                }
            }
        }
        Ok(())
    }
}

/// Whether the two are computed alike from the same values.
fn are_same<'m>(a: Value<'m>, b: Value<'m>, budget: &mut usize) -> bool {
    let (Some(x), Some(y), false, 1..) = (a.defining_op(), b.defining_op(), a == b, *budget) else { return a == b };
    *budget -= 1;
    let head =
        |value: Value<'m>, op: Op<'m>| (op.name(), op.attributes(), op.operand_count(), value.ty(), value.position());
    is_expression(x)
        && head(a, x) == head(b, y)
        && x.operands().into_iter().zip(y.operands()).all(|(a, b)| are_same(a, b, budget))
}
