//! A buffer that is made in a loop, with its views and their users.

use mgpu_dialect::{
    Diagnostic, Emitter, Semantics,
    ir::{Op, Value},
    ops::{Alloc, Barriers, Kind, Upstream},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::Paths;
use super::reuse::refusal;
use crate::analysis::is_loop;

pub struct Buffer<'a, 'm> {
    pub alloc: Op<'m>,
    /// The kernel's ops in the order of the text, and the place of each.
    ops: &'a [Op<'m>],
    places: &'a FxHashMap<Op<'m>, usize>,
    /// The innermost loop around `alloc`.
    repeat: Op<'m>,
    /// The refs that certainly are this trip's buffer.
    pub own: FxHashSet<Value<'m>>,
    /// The ops that use those other than to make a view, in the order of the text. There is at least one.
    users: Vec<Op<'m>>,
}

/// The ref or address that `user` makes of its operand, unless it may choose another.
pub fn view_by(user: Op<'_>) -> Option<Value<'_>> {
    let is_view = match Kind::of(user) {
        Kind::Index(_) | Kind::Reshape(_) | Kind::View(_) | Kind::Alloc(_) | Kind::Peer(_) => true,
        Kind::Reinterpret(_) | Kind::Address(_) => true,
        kind => matches!(kind, Kind::Upstream(Upstream::TransposeRef | Upstream::CastRef)),
    };
    is_view.then(|| user.result(0))
}

/// Adds all that `next` leads to from the uses of what has been `found`.
pub fn closure<'m>(mut found: Vec<Value<'m>>, next: impl Fn(Op<'m>, usize) -> Vec<Value<'m>>) -> Vec<Value<'m>> {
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

pub fn outwards(op: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    [op].into_iter().chain(op.ancestors())
}

impl<'a, 'm> Buffer<'a, 'm> {
    pub fn new(
        alloc: Alloc<'m>,
        repeat: Op<'m>,
        ops: &'a [Op<'m>],
        places: &'a FxHashMap<Op<'m>, usize>,
    ) -> Option<Self> {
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
    /// first. Where the whole block runs the loop, they are made to.
    pub fn separate_trips(&self, paths: &Paths<'m>) -> Result<(), Diagnostic> {
        let (semantics, by_thread) = (paths.kernel.semantics(), paths.by_thread());
        let has_roles = self.users.iter().any(|user| {
            let mut around = user.ancestors().take_while(|&outer| Some(outer) != self.alloc.parent());
            around.any(|outer| !is_loop(outer) && outer.get_operand(0).is_some_and(|case| by_thread.contains(&case)))
        });
        let hands_over = |op: &Op<'m>| match (Kind::of(*op), Kind::of(*op).awaited_barriers()) {
            (_, Some(barriers)) if paths.are_unshared(barriers) => false,
            // Without roles, a barrier that only single loads arrive on is the waiter's own.
            (_, Some(barriers)) => {
                let is_single = barriers.defining_op().and_then(Barriers::of).is_some_and(|made| made.arrivals() == 1);
                has_roles || !is_single || content_users(barriers).any(|user| matches!(Kind::of(user), Kind::Arrive(_)))
            }
            (Kind::WarpgroupBarrier(_), _) => semantics == Semantics::Lane,
            (kind, _) => kind.is_block_barrier() || matches!(kind, Kind::ClusterBarrier(_)),
        };
        let may_wait =
            |op| hands_over(&op) || Kind::of(op).acquires() || Kind::of(op) == Kind::Upstream(Upstream::Assembly);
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
