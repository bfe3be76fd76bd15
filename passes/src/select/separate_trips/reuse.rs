//! Follows the buffers of earlier trips, and the work in flight on them, through a loop.

use mgpu_dialect::{
    Diagnostic,
    ir::{Block, Op, Value},
    ops::{Alloc, Kind, Upstream, Wait, joins},
};
use rustc_hash::FxHashMap;

use super::{
    buffer::view_by,
    paths::{Paths, block_of, blocks_around, holders, owner},
    phases::Trip,
};
use crate::analysis::{Forward, Lattice, is_loop, touches};

/// Which trip's buffer a ref or an address leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    Latest,
    Earlier,
    /// An earlier one, after the latest has been touched.
    Overwritten,
}

/// What an asynchronous access needs next.
#[derive(Clone, Copy, PartialEq)]
enum Stand<'m> {
    /// `mgpu.end_copies`.
    Loose,
    /// An arrival on this barrier of this array. Until then, no phase is known to include it.
    Expected(Value<'m>, Value<'m>),
    /// A wait on that.
    Arrived(Value<'m>, Value<'m>),
    /// `mgpu.commit_stores`.
    Uncommitted,
    /// A wait for stores, or for products, that leaves few enough of them pending.
    Store,
    Product,
}

/// An asynchronous access that no wait has seen.
#[derive(Clone, Copy, PartialEq)]
pub struct PendingAccess<'m> {
    access: Op<'m>,
    alloc: Op<'m>,
    age: Age,
    warpgroup: usize,
    stand: Stand<'m>,
    /// No trip of any loop has ended since, so values are still those that `access` saw.
    is_recent: bool,
    /// The block that its warpgroup certainly enters next. On any other path there is no such access.
    bound_for: Option<Block<'m>>,
}

/// What may be left of buffers at one point of the kernel.
#[derive(Clone, Default)]
pub struct Leftovers<'m> {
    /// The values, other than views of the `mgpu.alloc` itself, that may lead to its memory.
    carried: Vec<(Value<'m>, Op<'m>, Age)>,
    /// Each with the fewest stores or products that have started since.
    flights: Vec<(PendingAccess<'m>, usize)>,
}

impl<'m> Leftovers<'m> {
    fn add(&mut self, flight: PendingAccess<'m>, later: usize) -> bool {
        match self.flights.iter_mut().find(|(known, _)| *known == flight) {
            Some((_, fewest)) => later < std::mem::replace(fewest, later.min(*fewest)),
            None => {
                self.flights.push((flight, later));
                true
            }
        }
    }

    fn advance(&mut self, alloc: Op<'m>, from: Age, to: Age) {
        self.carried.iter_mut().filter(|held| (held.1, held.2) == (alloc, from)).for_each(|held| held.2 = to);
    }
}

impl Lattice for Leftovers<'_> {
    fn join(&mut self, other: &Self) -> bool {
        let changed = Lattice::join(&mut self.carried, &other.carried);
        other.flights.iter().fold(changed, |changed, &(flight, later)| self.add(flight, later) | changed)
    }
}

/// Proves that no path uses a trip's buffer, or has an access to it in flight, once the next trip has touched its own.
pub struct Reuse<'a, 'm> {
    pub paths: &'a Paths<'m>,
    /// The `mgpu.alloc` of each ref that certainly is the latest buffer.
    pub own: FxHashMap<Value<'m>, Op<'m>>,
    /// For barriers and an `mgpu.alloc`, whether the waits of a trip make up for its loads.
    pub counted: FxHashMap<(Value<'m>, Op<'m>), bool>,
    pub refusal: Option<Diagnostic>,
}

impl<'m> Forward<'m> for Reuse<'_, 'm> {
    type State = Leftovers<'m>;

    fn transfer(&mut self, op: Op<'m>, state: &mut Leftovers<'m>) {
        let kind = Kind::of(op);
        if op.name() == Alloc::NAME {
            state.advance(op, Age::Latest, Age::Earlier);
        }
        self.follow_flights(op, state);
        if matches!(kind, Kind::Stride(_) | Kind::Upstream(Upstream::Dim)) {
            return;
        }
        let reached: Vec<_> = op.operands().into_iter().flat_map(|operand| self.leads_to(operand, state)).collect();
        for &(alloc, age) in reached.iter().filter(|_| is_access(op)) {
            if age == Age::Latest {
                state.advance(alloc, Age::Earlier, Age::Overwritten);
                let mut flights = state.flights.iter().map(|(flight, _)| flight);
                if let Some(flight) = flights.find(|flight| flight.alloc == alloc && flight.age != Age::Latest) {
                    let why = "an access may still be in flight in the next trip";
                    let note = "wait for this within the loop, on every path";
                    self.refusal.get_or_insert_with(|| refusal(alloc, why, flight.access, note));
                }
            }
            if let Some(stand) = self.start(kind, alloc) {
                for warpgroup in self.paths.reaching(op) {
                    let (is_recent, bound_for) = (true, None);
                    state.add(PendingAccess { access: op, alloc, age, warpgroup, stand, is_recent, bound_for }, 0);
                }
            }
        }
        if !reached.is_empty()
            && let Some((alloc, _)) = stored(op).flat_map(|value| self.leads_to(value, state)).next()
        {
            let why = "its address is stored in memory, from where a later trip could use it";
            self.refusal.get_or_insert_with(|| refusal(alloc, why, op, "it is stored here"));
        }
        let is_lost = |held: &&(Value<'m>, Op<'m>, Age)| held.2 == Age::Overwritten && op.operands().contains(&held.0);
        if let Some(&(_, alloc, _)) = state.carried.iter().find(is_lost) {
            let why = "that of an earlier trip is still in use";
            self.refusal.get_or_insert_with(|| refusal(alloc, why, op, "it is used here"));
        }
        if !reached.is_empty() || !state.carried.is_empty() {
            let copies = copies(op);
            let copy = |&(from, to): &(Value<'m>, Value<'m>)| {
                self.leads_to(from, state).into_iter().map(move |(alloc, age)| (to, alloc, age))
            };
            let made: Vec<_> = copies.iter().filter(|(_, to)| !self.own.contains_key(to)).flat_map(copy).collect();
            state.carried.retain(|held| copies.iter().all(|&(_, to)| to != held.0));
            Lattice::join(&mut state.carried, &made);
        }
    }
}

impl<'m> Reuse<'_, 'm> {
    fn leads_to(&self, value: Value<'m>, state: &Leftovers<'m>) -> Vec<(Op<'m>, Age)> {
        let carried = state.carried.iter().filter(|held| held.0 == value).map(|&(_, alloc, age)| (alloc, age));
        carried.chain(self.own.get(&value).map(|&alloc| (alloc, Age::Latest))).collect()
    }

    /// The wait for a load may be another warpgroup's, or that of a later step of a pipeline, so no one path shows it.
    fn is_counted(&mut self, barriers: Value<'m>, alloc: Op<'m>) -> bool {
        *self.counted.entry((barriers, alloc)).or_insert_with(|| {
            let trip = Trip { paths: self.paths, barriers, body: block_of(alloc) };
            trip.users().any(|user| user.name() == Wait::NAME) && (trip.is_ring() || trip.is_even(true))
        })
    }

    /// The asynchronous access that an op starts, unless a wait is certain.
    fn start(&mut self, kind: Kind<'m>, alloc: Op<'m>) -> Option<Stand<'m>> {
        match kind {
            Kind::AsyncLoad(load) => self.arrived(load.barriers(), load.index(), alloc),
            Kind::TmaLoad(load) => Some(Stand::Expected(load.barriers(), load.index())),
            Kind::LaneCopy(_) => Some(Stand::Loose),
            Kind::TmaStore(_) => Some(Stand::Uncommitted),
            Kind::AsyncStore(store) => Some(if store.open() { Stand::Uncommitted } else { Stand::Store }),
            Kind::Wgmma(_) => Some(Stand::Product),
            _ => None,
        }
    }

    fn arrived(&mut self, barriers: Value<'m>, index: Value<'m>, alloc: Op<'m>) -> Option<Stand<'m>> {
        (!self.is_counted(barriers, alloc)).then_some(Stand::Arrived(barriers, index))
    }

    /// What is left of `flight` after an op, with the number of stores or products that have then started since.
    fn after(&mut self, kind: Kind<'m>, flight: &PendingAccess<'m>, later: usize) -> Option<(Stand<'m>, usize)> {
        let names = |[barriers, index]: [Value<'m>; 2], [other, position]: [Value<'m>; 2]| {
            barriers == other && self.is_same(flight, index, position)
        };
        let stand = match (flight.stand, kind) {
            (Stand::Loose, Kind::EndCopies(end)) => Stand::Expected(end.barriers()?, end.index()?),
            (Stand::Expected(barriers, index), Kind::Arrive(arrive))
                if arrive.block().is_none() && names([barriers, index], [arrive.barriers(), arrive.index()]) =>
            {
                self.arrived(barriers, index, flight.alloc)?
            }
            (Stand::Expected(barriers, index), Kind::AsyncLoad(load))
                if names([barriers, index], [load.barriers(), load.index()]) =>
            {
                self.arrived(barriers, index, flight.alloc)?
            }
            (Stand::Arrived(barriers, index), Kind::Wait(wait))
                if names([barriers, index], [wait.barriers(), wait.index()]) =>
            {
                return None;
            }
            (stand, Kind::AsyncStore(store)) if store.open() => stand,
            (Stand::Uncommitted, Kind::CommitStores(_) | Kind::AsyncStore(_)) => Stand::Store,
            (Stand::Store, Kind::WaitStores(wait)) if wait.pending() <= later => return None,
            (Stand::Product, Kind::WgmmaWait(wait)) if wait.pending() <= later => return None,
            (Stand::Store, Kind::CommitStores(_) | Kind::AsyncStore(_)) | (Stand::Product, Kind::Wgmma(_)) => {
                return Some((flight.stand, later + 1));
            }
            (stand, _) => stand,
        };
        Some((stand, later))
    }

    fn follow_flights(&mut self, op: Op<'m>, state: &mut Leftovers<'m>) {
        let kind = Kind::of(op);
        let ends_trip = kind == Kind::Upstream(Upstream::Terminator) && op.parent().is_some_and(is_loop);
        for (mut flight, later) in std::mem::take(&mut state.flights) {
            let is_elsewhere = flight.bound_for.is_some_and(|block| block != block_of(op));
            if !is_elsewhere && let Some((stand, later)) = self.after(kind, &flight, later) {
                flight.is_recent &= !ends_trip;
                (flight.stand, flight.age) = (stand, if op == flight.alloc { Age::Earlier } else { flight.age });
                flight.bound_for = op.blocks().into_iter().find(|&block| self.enters(&flight, block));
                state.add(flight, later);
            }
        }
    }

    /// Whether what the access saw as `then` equals `now`.
    fn is_same(&self, flight: &PendingAccess<'m>, then: Value<'m>, now: Value<'m>) -> bool {
        let constant = |value| self.paths.constant(flight.warpgroup, value);
        let is_fixed = || !holders(now).any(is_loop);
        then == now && (flight.is_recent || is_fixed()) || constant(then).is_some() && constant(then) == constant(now)
    }

    fn enters(&self, flight: &PendingAccess<'m>, block: Block<'m>) -> bool {
        let is_alike = |taken: Block<'m>| match (arm_of(taken), arm_of(block)) {
            (Some((then, first)), Some((now, second))) => first == second && self.is_same(flight, then, now),
            _ => false,
        };
        self.paths.runs(flight.warpgroup, block).is_some_and(|runs| runs > 0)
            || blocks_around(flight.access).any(is_alike)
    }
}

/// For an arm of an `scf.if`: the condition, and its value there.
pub fn arm_of(block: Block<'_>) -> Option<(Value<'_>, bool)> {
    let around = owner(block);
    (around.name() == "scf.if").then(|| (around.operand(0), around.blocks()[0] == block))
}

/// Whether `op` may touch the memory that an operand leads to.
fn is_access(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Upstream(upstream) => upstream == Upstream::Assembly,
        _ => view_by(op).is_none(),
    }
}

/// The operands that `op` may write to memory as data. What assembly does with an address is its author's concern.
fn stored(op: Op<'_>) -> impl Iterator<Item = Value<'_>> {
    let stores = !matches!(Kind::of(op), Kind::Upstream(_) | Kind::Inline(_))
        && touches(op).iter().any(|touch| touch.effect.writes);
    stores.then(|| op.operands()).into_iter().flatten().filter(|operand| is_data(*operand))
}

fn is_data(value: Value<'_>) -> bool {
    !value.ty().is_memref() && value.ty().as_pointer().is_none()
}

/// The pairs of an operand of `op` and a value that may then lead to the same memory.
fn copies(op: Op<'_>) -> Vec<(Value<'_>, Value<'_>)> {
    let around = match Kind::of(op) {
        Kind::Upstream(Upstream::Terminator) => op.parent().expect("a region"),
        Kind::Upstream(upstream) if upstream.is_control_flow() => op,
        Kind::Inline(_) => return op.operands().into_iter().zip(op.body().arguments()).collect(),
        _ => {
            // An access gives what the memory holds, but may also pass an address on.
            let is_assembly = Kind::of(op) == Kind::Upstream(Upstream::Assembly);
            let passes_on = |&(from, to): &(Value<'_>, Value<'_>)| {
                !is_access(op) || to.ty().as_pointer().is_some() || !is_assembly && is_data(from)
            };
            let pairs = op.results().into_iter().flat_map(|to| op.operands().into_iter().map(move |from| (from, to)));
            return pairs.filter(passes_on).collect();
        }
    };
    if matches!(Kind::find(around), Some(Kind::Inline(_))) {
        return op.operands().into_iter().zip(around.results()).collect();
    }
    let mut pairs = Vec::new();
    for join in Kind::find(around).into_iter().flat_map(|_| joins(around)) {
        for &(_, position) in join.sources.iter().filter(|(source, _)| *source == op) {
            pairs.extend(join.targets.iter().map(|&target| (op.operand(position), target)));
        }
    }
    pairs
}

pub fn refusal<'m>(alloc: Op<'m>, why: &str, witness: Op<'m>, note: &str) -> Diagnostic {
    let error = alloc.error(format!("each trip of this loop gets the same shared memory for this buffer, but {why}"));
    let error = error.help("allocate before the loop, with a part for each buffer that is in use at one time");
    error.note(witness.source_location(), note)
}
