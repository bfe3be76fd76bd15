//! When each buffer is in use, so that those that never are at once can share memory.
//!
//! Invariant: a buffer's lifetime is a range of the text that holds every op at which, on some path, the buffer has
//! contents that are still needed or asynchronous work that is still going on.
//!
//! ```mlir
//! mgpu.wgmma %a, %b, ...           // the lifetimes of %a and %b include this
//! scf.if %p { mgpu.wgmma_wait }
//! mgpu.wgmma_wait                  // and end here, where no path has the product in flight
//! ```

use std::{iter::successors, ops::RangeInclusive};

use mgpu_dialect::{
    Function, Semantics, WARPGROUP_LANES,
    ir::{Op, Value},
    ops::{Alloc, Barriers, BeginFallback, EachWarp, Kind, Work},
};
use rustc_hash::FxHashMap;

use super::{Forward, Lattice, is_loop, solve, with_underlying};

pub const ALWAYS: RangeInclusive<usize> = 0..=usize::MAX;

/// The first and the last of a run of ops, numbered in the order in which they are written.
type Span = (usize, usize);

pub struct Lifetimes<'m> {
    /// The span of each op, with its regions.
    spans: FxHashMap<Op<'m>, Span>,
    /// For each op that starts asynchronous work, the span from there to the waits for it.
    held: FxHashMap<Op<'m>, Span>,
    /// The kernel has one warpgroup and no cluster, so program order covers every access of shared memory.
    alone: bool,
}

/// The wait that is certain to end some work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until<'m> {
    /// A wait that leaves nothing of this kind pending.
    Drained(Work),
    /// A wait on this array of barriers, at this index.
    Phase(Value<'m>, Value<'m>),
    /// None yet, since the store's group is still open.
    Committed,
    Never,
}

impl<'m> Until<'m> {
    /// On a primed barrier, the next wait may be the one that passes at once.
    fn phase(barriers: Value<'m>, index: Value<'m>) -> Self {
        let is_fresh = barriers.defining_op().and_then(Barriers::of).is_some_and(|barriers| !barriers.primed());
        if is_fresh { Self::Phase(barriers, index) } else { Self::Never }
    }
}

impl<'m> Forward<'m> for Lifetimes<'m> {
    /// The work that may be in flight.
    type State = Vec<(Op<'m>, Until<'m>)>;

    fn transfer(&mut self, op: Op<'m>, flight: &mut Self::State) {
        let mut ended = None;
        match Kind::of(op) {
            // A peer may multicast at any time.
            Kind::TmaLoad(load) if load.multicast().is_some() => {}
            Kind::TmaLoad(load) => self.start(op, Until::phase(load.barriers(), load.index()), flight),
            // The simulator takes a copy that fell back to hold its buffer as the real one would.
            Kind::BeginFallback(begin) if begin.multicast().is_some() => self.hold(op, (0, usize::MAX)),
            Kind::BeginFallback(begin) => {
                let load = begin.barriers().zip(begin.index()).map(|(barriers, index)| Until::phase(barriers, index));
                self.start(op, load.unwrap_or(Until::Committed), flight);
            }
            Kind::TmaStore(_) => self.start(op, Until::Committed, flight),
            Kind::CommitStores(_) => {
                let open = flight.extract_if(.., |(_, until)| *until == Until::Committed);
                let closed = open.map(|(store, _)| (store, Until::Drained(Work::Store))).collect();
                Lattice::join(flight, &closed);
            }
            Kind::EndCopies(end) if end.barriers().is_some() => {
                let copies = flight.iter_mut().filter(|(_, until)| *until == Until::Drained(Work::LaneCopy));
                copies.for_each(|(_, until)| *until = Until::phase(op.operand(0), op.operand(1)));
            }
            Kind::Wait(wait) => ended = Some(Until::Phase(wait.barriers(), wait.index())),
            Kind::WgmmaWait(wait) if wait.pending() > 0 => {}
            Kind::WaitStores(wait) if wait.pending() > 0 => {}
            kind => {
                kind.starts().into_iter().for_each(|work| self.start(op, Until::Drained(work), flight));
                ended = kind.completes().map(Until::Drained);
            }
        }
        if ended.is_some() {
            let here = self.spans[&op];
            flight.extract_if(.., |&mut (_, until)| Some(until) == ended).for_each(|(start, _)| self.hold(start, here));
        }
        if let Some(the_loop) = op.parent().filter(|&parent| op.next().is_none() && is_loop(parent)) {
            let (first, last) = self.spans[&the_loop];
            for (start, until) in flight {
                self.hold(*start, (first, last));
                // In the next trip, the same index may name another barrier.
                let home = |index: Value<'m>| index.block().and_then(|block| block.parent_op());
                if matches!(*until, Until::Phase(_, index) if home(index).is_some_and(|it| (first..=last).contains(&self.spans[&it].0)))
                {
                    *until = Until::Never;
                }
            }
        }
    }
}

impl<'m> Lifetimes<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        let alone = kernel.threads() == WARPGROUP_LANES && kernel.cluster_size() == 1;
        let mut lifetimes = Self { spans: FxHashMap::default(), held: FxHashMap::default(), alone };
        if kernel.semantics() == Semantics::Lane {
            return lifetimes;
        }
        let (ops, spans) = ([vec![kernel.0], kernel.0.descendants()].concat(), &mut lifetimes.spans);
        for (place, &op) in ops.iter().enumerate().rev() {
            let last = op.blocks().last().and_then(|block| block.last_op());
            spans.insert(op, (place, last.map_or(place, |last| spans.get(&last).map_or(place, |&(_, end)| end))));
        }
        for (start, _) in solve(&mut lifetimes, kernel.body(), Vec::new()) {
            lifetimes.hold(start, (usize::MAX, usize::MAX));
        }
        for begin in ops.into_iter().filter(|&op| BeginFallback::of(op).is_some()) {
            let held = lifetimes.held[&begin];
            let parts = successors(begin.next(), |op| op.next());
            let parts = parts.take_while(|&op| !matches!(Kind::of(op), Kind::EndFallback(_)));
            parts.flat_map(Op::with_descendants).for_each(|op| lifetimes.hold(op, held));
        }
        lifetimes
    }

    fn start(&mut self, op: Op<'m>, until: Until<'m>, flight: &mut Vec<(Op<'m>, Until<'m>)>) {
        self.hold(op, self.spans[&op]);
        if !flight.contains(&(op, until)) {
            flight.push((op, until));
        }
    }

    fn hold(&mut self, op: Op<'m>, span: Span) {
        self.held.entry(op).and_modify(|held| *held = hull(*held, span)).or_insert(span);
    }

    /// The lifetime of `buffer`. One that other warpgroups or blocks may touch is always in use.
    pub fn of(&self, buffer: Op<'m>) -> RangeInclusive<usize> {
        let own = Alloc::of(buffer).filter(|buffer| self.alone || buffer.private());
        own.and_then(|buffer| self.follow(buffer)).unwrap_or(ALWAYS)
    }

    fn follow(&self, Alloc(buffer): Alloc<'m>) -> Option<RangeInclusive<usize>> {
        let (mut life, mut views) = ((usize::MAX, self.spans.get(&buffer)?.0), vec![buffer.result(0)]);
        let home = with_underlying(buffer).last()?.0.parent();
        while let Some(view) = views.pop() {
            for (user, _) in view.uses() {
                let held = self.held.get(&user).copied();
                let used = match Kind::of(user) {
                    Kind::View(_) => {
                        views.push(user.result(0));
                        continue;
                    }
                    Kind::Alloc(_) => continue,
                    Kind::UseScratch(_) => self.spans[&user.next()?],
                    Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) => held.unwrap_or(self.spans[&user]),
                    _ => held?,
                };
                // Contents last from one trip to the next of each loop that their memory was allocated outside of.
                // Warps run side by side, so the order of their text says nothing.
                let within = user.ancestors().take_while(|outer| Some(*outer) != home);
                let repeated = within.filter(|&outer| is_loop(outer) || EachWarp::of(outer).is_some()).last();
                life = hull(hull(life, used), self.spans[&repeated.unwrap_or(user)]);
            }
        }
        Some(life.0.min(life.1)..=life.1)
    }
}

fn hull(a: Span, b: Span) -> Span {
    (a.0.min(b.0), a.1.max(b.1))
}
