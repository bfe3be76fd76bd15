//! Buffers and barriers that are made in a loop.
//!
//! Each trip makes new ones, but all trips get the same shared memory. Invariant: no kernel that passes can tell, since
//! a trip has finished with its buffer before the next one touches it.
//!
//!     scf.for ... iter_args(%old = %first) {
//!       %new = mgpu.alloc
//!       mgpu.store %v, %new
//!       mgpu.load %old          // refused: it would read %v
//!       scf.yield %new
//!     }

use std::cell::LazyCell;

use mgpu_dialect::{
    Diagnostic, Emitter, Function, LANES, Semantics,
    ir::{Op, Pass, Value},
    ops::{Alloc, Barriers, Kind, Peer, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::is_loop;

pub static PASS: Pass = Pass {
    name: "mgpu-separate-trips",
    summary: "Keep each trip of a loop off the buffers that the trip before made, or refuse the kernel",
    run: |editor| Ok(Function::kernels(editor).into_iter().try_for_each(check)?),
};

fn check(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let ops = kernel.0.descendants();
    let places: LazyCell<FxHashMap<_, _>, _> = LazyCell::new(|| ops.iter().copied().zip(0..).collect());
    let by_thread = LazyCell::new(|| {
        let ids = ops.iter().filter(|op| matches!(op.name(), "mgpu.warpgroup_id" | "gpu.thread_id" | "gpu.lane_id"));
        FxHashSet::from_iter(closure(ids.map(|id| id.result(0)).collect(), |user, _| user.results()))
    });
    for &op in ops.iter().filter(|op| matches!(op.name(), Alloc::NAME | Barriers::NAME)) {
        let Some(repeat) = op.ancestors().find(|&outer| is_loop(outer)) else { continue };
        match Kind::of(op) {
            Kind::Barriers(barriers) => check_phases(kernel, barriers)?,
            Kind::Alloc(alloc) if alloc.over().is_none() => {
                let Some(buffer) = Buffer::new(alloc, repeat, &ops, &places) else { continue };
                buffer.check_carried()?;
                buffer.check_flight()?;
                let has_peers =
                    buffer.own.iter().any(|view| view.defining_op().is_some_and(|op| op.name() == Peer::NAME));
                if has_peers || !alloc.private() && (kernel.threads() > LANES || kernel.semantics() == Semantics::Lane)
                {
                    buffer.separate_trips(kernel.semantics(), &by_thread)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

struct Buffer<'a, 'm> {
    alloc: Op<'m>,
    /// The kernel's ops in the order of the text, and the place of each.
    ops: &'a [Op<'m>],
    places: &'a FxHashMap<Op<'m>, usize>,
    /// The innermost loop around `alloc`.
    repeat: Op<'m>,
    /// The refs that certainly are this trip's buffer.
    own: FxHashSet<Value<'m>>,
    /// The ops that use those other than to make a view, in the order of the text. There is at least one.
    users: Vec<Op<'m>>,
}

/// The ref that `user` makes of its operand, unless it may choose another.
fn view_by(user: Op<'_>) -> Option<Value<'_>> {
    let is_view = match Kind::of(user) {
        Kind::Index(_) | Kind::Reshape(_) | Kind::View(_) | Kind::Alloc(_) | Kind::Peer(_) => true,
        kind => matches!(kind, Kind::Upstream(Upstream::TransposeRef | Upstream::CastRef)),
    };
    is_view.then(|| user.result(0))
}

/// All that a ref can become through operand `position` of `user`.
fn flows_into(user: Op<'_>, position: usize) -> Vec<Value<'_>> {
    let around = match Kind::of(user) {
        Kind::Upstream(Upstream::Select) => return user.results(),
        Kind::Upstream(Upstream::Terminator) => user.parent().expect("a region"),
        Kind::Upstream(upstream) if upstream.is_control_flow() => user,
        _ => return Vec::from_iter(view_by(user)),
    };
    joins(around)
        .into_iter()
        .filter(|join| join.sources.contains(&(user, position)))
        .flat_map(|join| join.targets)
        .collect()
}

/// Adds all that `next` leads to from the uses of what has been `found`.
fn closure<'m>(mut found: Vec<Value<'m>>, next: impl Fn(Op<'m>, usize) -> Vec<Value<'m>>) -> Vec<Value<'m>> {
    let (mut seen, mut done) = (FxHashSet::from_iter(found.iter().copied()), 0);
    while let Some(value) = found.get(done) {
        let more = value.uses().into_iter().flat_map(|(user, position)| next(user, position));
        found.extend(more.filter(|&value| seen.insert(value)));
        done += 1;
    }
    found
}

/// The uses that need the contents, and not only the shape.
fn content_users(value: Value<'_>) -> impl Iterator<Item = Op<'_>> {
    let users = value.uses().into_iter().map(|(user, _)| user);
    users.filter(|&user| !matches!(Kind::of(user), Kind::Stride(_) | Kind::Upstream(Upstream::Dim)))
}

fn outwards(op: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    [op].into_iter().chain(op.ancestors())
}

impl<'a, 'm> Buffer<'a, 'm> {
    fn new(alloc: Alloc<'m>, repeat: Op<'m>, ops: &'a [Op<'m>], places: &'a FxHashMap<Op<'m>, usize>) -> Option<Self> {
        let own = closure(alloc.0.results(), |user, _| Vec::from_iter(view_by(user)));
        let mut users: Vec<_> =
            own.iter().copied().flat_map(content_users).filter(|&op| view_by(op).is_none()).collect();
        users.sort_by_key(|user| places[user]);
        (!users.is_empty()).then(|| Self { alloc: alloc.0, ops, places, repeat, own: own.into_iter().collect(), users })
    }

    fn refuse(&self, why: &str, witness: Op<'m>, note: &str) -> Result<(), Diagnostic> {
        let error =
            self.alloc.error(format!("each trip of this loop gets the same shared memory for this buffer, but {why}"));
        let error = error.help("allocate before the loop, with a part for each buffer that is in use at one time");
        Err(error.note(witness.source_location(), note))
    }

    /// The op in the block of the `mgpu.alloc` that holds the buffer's first use.
    fn first_use(&self) -> Op<'m> {
        outwards(self.users[0]).find(|op| op.block() == self.alloc.block()).expect("a value is used within its block")
    }

    /// No ref that may be an earlier trip's buffer is live where this trip's is first used.
    fn check_carried(&self) -> Result<(), Diagnostic> {
        let first = self.first_use();
        for old in closure(self.alloc.results(), flows_into).into_iter().filter(|value| !self.own.contains(value)) {
            let Some(top) = outwards(first).position(|op| op.block() == old.block()) else { continue };
            let path: Vec<_> = outwards(first).take(top + 1).collect();
            if old.defining_op().is_some_and(|maker| self.places[&maker] >= self.places[&path[top]]) {
                continue;
            }
            let follows = |user: Op<'m>| {
                outwards(user).any(|holder| {
                    let repeats = holder != user && is_loop(holder) && path.contains(&holder);
                    let is_later =
                        |step: &Op<'m>| step.block() == holder.block() && self.places[step] < self.places[&holder];
                    holder == first || repeats || path.iter().any(is_later)
                })
            };
            if let Some(user) = content_users(old).find(|&user| follows(user)) {
                return self.refuse("that of an earlier trip is still in use", user, "it is used here");
            }
        }
        Ok(())
    }

    /// The ops of the loop from `op` to the end of the trip, and then up to the next trip's first use.
    fn until_next_trip(&self, op: Op<'m>) -> impl Iterator<Item = Op<'m>> {
        let start = self.places[&self.repeat];
        let end = self.repeat.blocks().last().and_then(|block| block.last_op()).expect("a terminator");
        let (rest, next) = (self.places[&op] + 1..self.places[&end], start + 1..self.places[&self.users[0]]);
        self.ops[rest].iter().chain(&self.ops[next]).copied()
    }

    /// Each asynchronous access is waited for before the next trip's first use.
    fn check_flight(&self) -> Result<(), Diagnostic> {
        for &user in &self.users {
            let kind = Kind::of(user);
            if !matches!(kind, Kind::AsyncLoad(_) | Kind::AsyncStore(_) | Kind::Wgmma(_)) {
                continue;
            }
            let mut later = 0;
            let is_waited_for = self.until_next_trip(user).any(|op| {
                later += usize::from(op.name() == user.name());
                match (kind, Kind::of(op)) {
                    (Kind::AsyncStore(_), Kind::WaitStores(wait)) => wait.pending() <= later,
                    (Kind::Wgmma(_), Kind::WgmmaWait(wait)) => wait.pending() <= later,
                    (Kind::AsyncLoad(_), Kind::Wait(_)) => true,
                    _ => false,
                }
            });
            // A load may be waited for by another warpgroup, in a branch that comes earlier in the text.
            let waits_elsewhere = matches!(kind, Kind::AsyncLoad(_))
                && self.repeat.descendants().into_iter().any(|op| matches!(Kind::of(op), Kind::Wait(_)));
            if !is_waited_for && !waits_elsewhere {
                return self.refuse(
                    "an access may still be in flight in the next trip",
                    user,
                    "wait for this within the loop",
                );
            }
        }
        Ok(())
    }

    /// Threads that exchange data through the buffer must also meet between one trip's last use and the next one's
    /// first. Where the whole block runs the loop, they are made to. `by_thread` are the values that follow from ids.
    fn separate_trips(&self, semantics: Semantics, by_thread: &FxHashSet<Value<'m>>) -> Result<(), Diagnostic> {
        let has_roles = self.users.iter().any(|user| {
            let mut around = user.ancestors().take_while(|&outer| Some(outer) != self.alloc.parent());
            around.any(|outer| !is_loop(outer) && outer.get_operand(0).is_some_and(|case| by_thread.contains(&case)))
        });
        let hands_over = |op: &Op<'m>| match Kind::of(*op) {
            // Without roles, a barrier that only single loads arrive on is the waiter's own.
            Kind::Wait(wait) => {
                let is_single =
                    wait.barriers().defining_op().and_then(Barriers::of).is_some_and(|made| made.arrivals() == 1);
                has_roles
                    || !is_single
                    || content_users(wait.barriers()).any(|user| matches!(Kind::of(user), Kind::Arrive(_)))
            }
            Kind::WarpgroupBarrier(_) => semantics == Semantics::Lane,
            kind => matches!(kind, Kind::ClusterBarrier(_) | Kind::Upstream(Upstream::Barrier)),
        };
        let may_wait =
            |op| hands_over(&op) || matches!(Kind::of(op), Kind::Await(_) | Kind::Upstream(Upstream::Assembly));
        let last = self.users[self.users.len() - 1];
        let between = &self.ops[self.places[&self.users[0]]..self.places[&last]];
        if !between.iter().any(hands_over) || self.until_next_trip(last).any(may_wait) {
            return Ok(());
        }
        let beside = |name| between.iter().copied().find(|op| op.name() == name && op.block() == self.alloc.block());
        match beside("mgpu.cluster_barrier").or_else(|| beside("gpu.barrier")) {
            Some(barrier) => {
                Emitter::before(self.first_use()).like(barrier).build();
                Ok(())
            }
            None => {
                self.refuse("the next trip may begin while others still use it", last, "no barrier follows this use")
            }
        }
    }
}

/// Barriers are set up once, so a trip must leave them as it found them. That is checked where it can be counted.
fn check_phases<'m>(kernel: Function<'m>, barriers: Barriers<'m>) -> Result<(), Diagnostic> {
    let (op, warpgroups) = (barriers.0, (kernel.threads() / LANES) as usize);
    if kernel.semantics() == Semantics::Lane || barriers.warp_arrivals().is_some() {
        return Ok(());
    }
    // For each barrier: the arrivals and the waits of one warpgroup in one trip.
    let mut counts = FxHashMap::<i64, [usize; 2]>::default();
    for (user, _) in op.result(0).uses() {
        let (index, side) = match Kind::of(user) {
            Kind::Arrive(arrive) if arrive.block().is_none() => (arrive.index(), 0),
            Kind::AsyncLoad(load) => (load.index(), 0),
            Kind::Wait(wait) => (wait.index(), 1),
            _ => return Ok(()),
        };
        let Some(index) = index.as_integer().filter(|_| user.block() == op.block()) else { return Ok(()) };
        counts.entry(index).or_default()[side] += 1;
    }
    // How many warpgroups run the loop is not known, and a barrier that nobody waits for shows nothing.
    let is_even = |&[arrivals, waits]: &[usize; 2]| {
        waits == 0 || (1..=warpgroups).any(|running| running * arrivals == waits * barriers.arrivals())
    };
    if counts.values().all(is_even) {
        return Ok(());
    }
    let error = op.error(
        "barriers that are made in a loop are set up only once, and a trip does not leave these as it found them",
    );
    Err(error.help("make them before the loop, or wait for as many phases as each trip completes"))
}
