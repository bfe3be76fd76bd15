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

use std::cell::{LazyCell, OnceCell};

use mgpu_dialect::{
    Diagnostic, Emitter, Function, LANES, Semantics, WARP,
    ir::{Block, Op, Pass, Value},
    ops::{Alloc, AsyncLoad, AsyncStore, Barriers, Kind, Peer, Upstream, Wait, Wgmma, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Forward, Intervals, Lattice, is_loop, solve};

pub static PASS: Pass = Pass {
    name: "mgpu-separate-trips",
    summary: "Keep each trip of a loop off the buffers that the trip before made, or refuse the kernel",
    run: |editor| Ok(Function::kernels(editor).into_iter().try_for_each(check)?),
};

fn check(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let ops = kernel.0.descendants();
    let places: LazyCell<FxHashMap<_, _>, _> = LazyCell::new(|| ops.iter().copied().zip(0..).collect());
    let (paths, mut buffers) = (Paths { kernel, intervals: OnceCell::new(), by_thread: OnceCell::new() }, Vec::new());
    for &op in ops.iter().filter(|op| matches!(op.name(), Alloc::NAME | Barriers::NAME)) {
        let Some(repeat) = op.ancestors().find(|&outer| is_loop(outer)) else { continue };
        match Kind::of(op) {
            Kind::Barriers(barriers) => check_phases(&paths, barriers)?,
            Kind::Alloc(alloc) if alloc.over().is_none() => buffers.extend(Buffer::new(alloc, repeat, &ops, &places)),
            _ => {}
        }
    }
    if buffers.is_empty() {
        return Ok(());
    }
    let own = buffers.iter().flat_map(|buffer| buffer.own.iter().map(|&view| (view, buffer.alloc))).collect();
    let mut reuse = Reuse { paths: &paths, own, counted: FxHashMap::default(), refusal: None };
    solve(&mut reuse, kernel.body(), Leftovers::default());
    reuse.refusal.map_or(Ok(()), Err)?;
    let has_others = kernel.threads() > LANES || kernel.semantics() == Semantics::Lane;
    for buffer in buffers {
        let has_peers = buffer.own.iter().any(|view| view.defining_op().is_some_and(|op| op.name() == Peer::NAME));
        if has_peers || has_others && !Alloc(buffer.alloc).private() {
            buffer.separate_trips(kernel.semantics(), paths.by_thread())?;
        }
    }
    Ok(())
}

/// What is known of the way that each warpgroup takes through a kernel.
struct Paths<'m> {
    kernel: Function<'m>,
    intervals: OnceCell<Vec<Intervals<'m>>>,
    by_thread: OnceCell<FxHashSet<Value<'m>>>,
}

impl<'m> Paths<'m> {
    fn intervals(&self) -> &[Intervals<'m>] {
        let warpgroups = (0..).take_while(|warpgroup| warpgroup * LANES < self.kernel.threads());
        self.intervals
            .get_or_init(|| warpgroups.map(|warpgroup| Intervals::of_warpgroup(self.kernel, warpgroup)).collect())
    }

    /// The values that follow from the ids of threads.
    fn by_thread(&self) -> &FxHashSet<Value<'m>> {
        self.by_thread.get_or_init(|| {
            let is_id = |op: &Op<'_>| matches!(op.name(), "mgpu.warpgroup_id" | "gpu.thread_id" | "gpu.lane_id");
            let ids = self.kernel.0.descendants().into_iter().filter(is_id).map(|id| id.result(0));
            closure(ids.collect(), |user, _| user.results()).into_iter().collect()
        })
    }

    fn constant(&self, warpgroup: usize, value: Value<'m>) -> Option<i64> {
        self.intervals()[warpgroup].get(value).constant()
    }

    /// How many times `warpgroup` runs `block` each time that it runs the op around it.
    fn runs(&self, warpgroup: usize, block: Block<'m>) -> Option<i64> {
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

    /// The warpgroups that may get to `op`.
    fn reaching(&self, op: Op<'m>) -> impl Iterator<Item = usize> {
        let reaches = move |&warpgroup: &usize| blocks_around(op).all(|block| self.runs(warpgroup, block) != Some(0));
        (0..self.intervals().len()).filter(reaches)
    }
}

fn owner(block: Block<'_>) -> Op<'_> {
    block.last_op().and_then(Op::parent).expect("a terminator")
}

/// From the inside out, up to the kernel's body.
fn blocks_around(op: Op<'_>) -> impl Iterator<Item = Block<'_>> {
    outwards(op).take_while(|op| op.name() != "func.func").map(block_of)
}

/// The ops in whose regions `value` is defined.
fn holders(value: Value<'_>) -> impl Iterator<Item = Op<'_>> {
    value.block().map(owner).into_iter().flat_map(outwards)
}

fn block_of(op: Op<'_>) -> Block<'_> {
    op.block().expect("an op of a kernel")
}

/// Which trip's buffer a ref or an address leads to.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    Latest,
    Earlier,
    /// An earlier one, after the latest has been touched.
    Overwritten,
}

/// An asynchronous access that no wait has seen.
#[derive(Clone, Copy, PartialEq)]
struct Flight<'m> {
    access: Op<'m>,
    alloc: Op<'m>,
    age: Age,
    warpgroup: usize,
    /// No trip of any loop has ended since, so values are still those that `access` saw.
    is_recent: bool,
    /// The block that its warpgroup certainly enters next. On any other path there is no such access.
    bound_for: Option<Block<'m>>,
}

/// What may be left of buffers at one point of the kernel.
#[derive(Clone, Default)]
struct Leftovers<'m> {
    /// The values, other than views of the `mgpu.alloc` itself, that may lead to its memory.
    carried: Vec<(Value<'m>, Op<'m>, Age)>,
    /// Each with the fewest accesses of its kind that have started since.
    flights: Vec<(Flight<'m>, usize)>,
}

impl<'m> Leftovers<'m> {
    fn add(&mut self, flight: Flight<'m>, later: usize) -> bool {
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
struct Reuse<'a, 'm> {
    paths: &'a Paths<'m>,
    /// The `mgpu.alloc` of each ref that certainly is the latest buffer.
    own: FxHashMap<Value<'m>, Op<'m>>,
    /// For barriers and an `mgpu.alloc`, whether the waits of a trip make up for its loads.
    counted: FxHashMap<(Value<'m>, Op<'m>), bool>,
    refusal: Option<Diagnostic>,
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
            if matches!(kind, Kind::AsyncStore(_) | Kind::Wgmma(_))
                || AsyncLoad::of(op).is_some_and(|load| !self.is_counted(load.barriers(), alloc))
            {
                for warpgroup in self.paths.reaching(op) {
                    state.add(Flight { access: op, alloc, age, warpgroup, is_recent: true, bound_for: None }, 0);
                }
            }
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

    fn follow_flights(&self, op: Op<'m>, state: &mut Leftovers<'m>) {
        let kind = Kind::of(op);
        let ends_trip = kind == Kind::Upstream(Upstream::Terminator) && op.parent().is_some_and(is_loop);
        for (mut flight, later) in std::mem::take(&mut state.flights) {
            let is_over = match kind {
                _ if flight.bound_for.is_some_and(|block| block != block_of(op)) => true,
                Kind::WaitStores(wait) => flight.access.name() == AsyncStore::NAME && wait.pending() <= later,
                Kind::WgmmaWait(wait) => flight.access.name() == Wgmma::NAME && wait.pending() <= later,
                Kind::Wait(wait) => AsyncLoad::of(flight.access).is_some_and(|load| {
                    load.barriers() == wait.barriers() && self.is_same(&flight, load.index(), wait.index())
                }),
                _ => false,
            };
            if !is_over {
                flight.age = if op == flight.alloc { Age::Earlier } else { flight.age };
                flight.is_recent &= !ends_trip;
                flight.bound_for = op.blocks().into_iter().find(|&block| self.enters(&flight, block));
                state.add(flight, later + usize::from(op.name() == flight.access.name()));
            }
        }
    }

    /// Whether what the access saw as `then` equals `now`.
    fn is_same(&self, flight: &Flight<'m>, then: Value<'m>, now: Value<'m>) -> bool {
        let constant = |value| self.paths.constant(flight.warpgroup, value);
        let is_fixed = || !holders(now).any(is_loop);
        then == now && (flight.is_recent || is_fixed()) || constant(then).is_some() && constant(then) == constant(now)
    }

    fn enters(&self, flight: &Flight<'m>, block: Block<'m>) -> bool {
        let is_alike = |taken: Block<'m>| match (arm_of(taken), arm_of(block)) {
            (Some((then, first)), Some((now, second))) => first == second && self.is_same(flight, then, now),
            _ => false,
        };
        self.paths.runs(flight.warpgroup, block).is_some_and(|runs| runs > 0)
            || blocks_around(flight.access).any(is_alike)
    }
}

/// For an arm of an `scf.if`: the condition, and its value there.
fn arm_of(block: Block<'_>) -> Option<(Value<'_>, bool)> {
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

/// The pairs of an operand of `op` and a value that may then lead to the same memory.
fn copies(op: Op<'_>) -> Vec<(Value<'_>, Value<'_>)> {
    let around = match Kind::of(op) {
        Kind::Upstream(Upstream::Terminator) => op.parent().expect("a region"),
        Kind::Upstream(upstream) if upstream.is_control_flow() => op,
        Kind::Inline(_) => return op.operands().into_iter().zip(op.body().arguments()).collect(),
        _ => {
            let results =
                op.results().into_iter().filter(|result| !is_access(op) || result.ty().as_pointer().is_some());
            return results.flat_map(|to| op.operands().into_iter().map(move |from| (from, to))).collect();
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

fn refusal<'m>(alloc: Op<'m>, why: &str, witness: Op<'m>, note: &str) -> Diagnostic {
    let error = alloc.error(format!("each trip of this loop gets the same shared memory for this buffer, but {why}"));
    let error = error.help("allocate before the loop, with a part for each buffer that is in use at one time");
    error.note(witness.source_location(), note)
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

/// The ref or address that `user` makes of its operand, unless it may choose another.
fn view_by(user: Op<'_>) -> Option<Value<'_>> {
    let is_view = match Kind::of(user) {
        Kind::Index(_) | Kind::Reshape(_) | Kind::View(_) | Kind::Alloc(_) | Kind::Peer(_) => true,
        Kind::Address(_) => true,
        kind => matches!(kind, Kind::Upstream(Upstream::TransposeRef | Upstream::CastRef)),
    };
    is_view.then(|| user.result(0))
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

    /// The op in the block of the `mgpu.alloc` that holds the buffer's first use.
    fn first_use(&self) -> Op<'m> {
        outwards(self.users[0]).find(|op| op.block() == self.alloc.block()).expect("a value is used within its block")
    }

    /// The ops of the loop from `op` to the end of the trip, and then up to the next trip's first use.
    fn until_next_trip(&self, op: Op<'m>) -> impl Iterator<Item = Op<'m>> {
        let start = self.places[&self.repeat];
        let end = self.repeat.blocks().last().and_then(|block| block.last_op()).expect("a terminator");
        let (rest, next) = (self.places[&op] + 1..self.places[&end], start + 1..self.places[&self.users[0]]);
        self.ops[rest].iter().chain(&self.ops[next]).copied()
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
                let why = "the next trip may begin while others still use it";
                Err(refusal(self.alloc, why, last, "no barrier follows this use"))
            }
        }
    }
}

/// Barriers are set up once, so a trip must leave them as it found them.
fn check_phases<'m>(paths: &Paths<'m>, barriers: Barriers<'m>) -> Result<(), Diagnostic> {
    let trip = Trip { paths, barriers: barriers.0.result(0), body: block_of(barriers.0) };
    if trip.is_ring() || trip.is_even(false) {
        return Ok(());
    }
    let error = barriers.0.error(
        "barriers that are made in a loop are set up only once, and a trip may not leave these as it found them",
    );
    Err(error.help("make them before the loop, or wait for as many phases as each trip completes, on every path"))
}

/// The uses of an array of barriers in one run of `body`.
struct Trip<'a, 'm> {
    paths: &'a Paths<'m>,
    barriers: Value<'m>,
    body: Block<'m>,
}

/// A number that only a run shows. One that differs between warpgroups has that of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Term<'m> {
    Constant(i64),
    Value(Value<'m>, Option<usize>),
}

/// How many times a block runs for each run of the op around it, where that is no constant.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Factor<'m> {
    /// 1 if it holds, and otherwise 0.
    Condition(Term<'m>),
    Bounds([Term<'m>; 3]),
    Other(Block<'m>, Option<usize>),
}

/// A polynomial: the coefficient of each product.
type Count<'m> = FxHashMap<Vec<Factor<'m>>, i64>;

impl<'m> Trip<'_, 'm> {
    /// Each `else` around a use doubles its products.
    const MOST_PRODUCTS: usize = 256;

    fn users(&self) -> impl Iterator<Item = Op<'m>> {
        let users = self.barriers.uses().into_iter().map(|(user, _)| user);
        users.filter(|&user| blocks_around(user).any(|block| block == self.body))
    }

    /// Whether an inner loop steps through the barriers, as a pipeline does. Its phases cannot be counted.
    fn is_ring(&self) -> bool {
        self.users().any(|user| {
            let Some(index) = barrier_index(user) else { return false };
            let mut inner = blocks_around(user).take_while(|&block| block != self.body).map(owner);
            let holds_index = |repeat| holders(index).any(|outer| outer == repeat);
            index.as_integer().is_none() && inner.any(|outer| is_loop(outer) && holds_index(outer))
        })
    }

    fn term(&self, warpgroup: usize, value: Value<'m>) -> Term<'m> {
        let own = self.paths.by_thread().contains(&value).then_some(warpgroup);
        self.paths.constant(warpgroup, value).map_or(Term::Value(value, own), Term::Constant)
    }

    /// Adds `weight` for each time that `warpgroup` runs `user`.
    fn count(&self, total: &mut Count<'m>, warpgroup: usize, user: Op<'m>, weight: i64) -> Option<()> {
        let mut products = vec![(Vec::new(), weight)];
        for block in blocks_around(user).take_while(|&block| block != self.body) {
            let (around, term) = (owner(block), |value| self.term(warpgroup, value));
            let sum = match (self.paths.runs(warpgroup, block), arm_of(block)) {
                (Some(runs), _) => vec![(None, runs)],
                (_, Some((condition, true))) => vec![(Some(Factor::Condition(term(condition))), 1)],
                (_, Some((condition, false))) => vec![(None, 1), (Some(Factor::Condition(term(condition))), -1)],
                _ if around.name() == "scf.for" => {
                    vec![(Some(Factor::Bounds([0, 1, 2].map(|position| term(around.operand(position))))), 1)]
                }
                _ => {
                    let is_own = around.operands().iter().any(|operand| self.paths.by_thread().contains(operand));
                    vec![(Some(Factor::Other(block, is_own.then_some(warpgroup))), 1)]
                }
            };
            let pairs = products.iter().flat_map(|product| sum.iter().map(move |summand| (product, summand)));
            let multiplied = pairs.map(|((factors, a), (factor, b))| {
                Some((factors.iter().chain(factor).cloned().collect(), a.checked_mul(*b)?))
            });
            products = multiplied.collect::<Option<Vec<_>>>().filter(|all| all.len() <= Self::MOST_PRODUCTS)?;
        }
        for (factors, coefficient) in products {
            let sum = total.entry(factors).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        total.retain(|_, coefficient| *coefficient != 0);
        Some(())
    }

    /// Whether each warpgroup that waits on a barrier does so once for each phase, whichever way the trip goes. With
    /// `needs_waiter`, every barrier that is arrived on must have such a warpgroup.
    fn is_even(&self, needs_waiter: bool) -> bool {
        let Some(made) = self.barriers.defining_op().and_then(Barriers::of) else { return false };
        let per_phase = made.arrivals() as i64 * (LANES / WARP) + made.warp_arrivals().unwrap_or(0) as i64;
        // Both count the arrivals of warps.
        let mut arrived = FxHashMap::<Term<'m>, Count<'m>>::default();
        let mut awaited = FxHashMap::<(Term<'m>, usize), Count<'m>>::default();
        for user in self.users() {
            let Some(index) = barrier_index(user) else { return false };
            for warpgroup in self.paths.reaching(user) {
                let index = self.term(warpgroup, index);
                let warps = (self.paths.kernel.threads() - warpgroup as i64 * LANES + WARP - 1).min(LANES) / WARP;
                let counted = match Kind::of(user) {
                    Kind::Wait(_) => {
                        self.count(awaited.entry((index, warpgroup)).or_default(), warpgroup, user, per_phase)
                    }
                    // Other blocks may take other paths.
                    Kind::Arrive(arrive) if arrive.block().is_some() => None,
                    _ => self.count(arrived.entry(index).or_default(), warpgroup, user, warps),
                };
                if counted.is_none() {
                    return false;
                }
            }
        }
        let may_be_one = |a, b| a == b || !matches!((a, b), (Term::Constant(_), Term::Constant(_)));
        awaited.iter().all(|(&(index, warpgroup), waits)| {
            let mut aliases = arrived.keys().filter(|&&other| may_be_one(index, other));
            arrived.get(&index) == Some(waits) && aliases.all(|&other| awaited.contains_key(&(other, warpgroup)))
        }) && (!needs_waiter || arrived.keys().all(|index| awaited.keys().any(|(other, _)| other == index)))
    }
}

/// The barrier that `user` arrives or waits on.
fn barrier_index(user: Op<'_>) -> Option<Value<'_>> {
    match Kind::of(user) {
        Kind::Arrive(arrive) => Some(arrive.index()),
        Kind::AsyncLoad(load) => Some(load.index()),
        Kind::Wait(wait) => Some(wait.index()),
        _ => None,
    }
}
