//! Runs a forward analysis over structured control flow, to a fixed point.
//!
//! Invariant: the last state with which an op is visited covers every path that reaches it. So an analysis that decides
//! something for an op overwrites its decision on each visit, and acts on its decisions afterwards.
//!
//! ```mlir
//! scf.for ... {            // the state before the loop, joined with that at the end of the body
//!   scf.if %c { ... }      // the arm's state, joined with that of the path that skips it
//! }                        // the state after the last trip, joined with that of no trip
//! ```

use mgpu_dialect::{
    ir::{Block, Op},
    ops::{Kind, Upstream},
};
use rustc_hash::FxHashMap;

pub trait Lattice: Clone {
    /// Adds what holds on another path, and says whether that changed anything.
    fn join(&mut self, other: &Self) -> bool;
}

/// True on some path.
impl Lattice for bool {
    fn join(&mut self, other: &Self) -> bool {
        *other && !std::mem::replace(self, true)
    }
}

/// A count that only grows.
impl Lattice for usize {
    fn join(&mut self, other: &Self) -> bool {
        let grows = other > self;
        *self = *other.max(self);
        grows
    }
}

impl<A: Lattice, B: Lattice> Lattice for (A, B) {
    fn join(&mut self, other: &Self) -> bool {
        self.0.join(&other.0) | self.1.join(&other.1)
    }
}

/// A small set.
impl<T: Clone + PartialEq> Lattice for Vec<T> {
    fn join(&mut self, other: &Self) -> bool {
        let before = self.len();
        for member in other {
            if !self.contains(member) {
                self.push(member.clone());
            }
        }
        self.len() > before
    }
}

pub trait Forward<'m> {
    type State: Lattice;
    /// Whether the ops within `mgpu.inline` are visited.
    const ENTERS_LANE_CODE: bool = true;

    /// The effect of `op`, terminators included. An op with regions is visited before them.
    fn transfer(&mut self, op: Op<'m>, state: &mut Self::State);

    /// Visits control flow again, once its regions have reached their fixed point.
    fn leave(&mut self, _op: Op<'m>, _state: &mut Self::State) {}
}

/// Gives the state at the end of `block`.
pub fn solve<'m, A: Forward<'m>>(analysis: &mut A, block: Block<'m>, entry: A::State) -> A::State {
    Solver { analysis, heads: FxHashMap::default() }.block(block, entry)
}

struct Solver<'a, 'm, A: Forward<'m>> {
    analysis: &'a mut A,
    /// The state at the top of each loop. It is kept between the trips of outer loops, or nesting would take
    /// exponential time.
    heads: FxHashMap<Op<'m>, A::State>,
}

impl<'m, A: Forward<'m>> Solver<'_, 'm, A> {
    fn block(&mut self, block: Block<'m>, mut state: A::State) -> A::State {
        for op in block.ops() {
            self.analysis.transfer(op, &mut state);
            let kind = Kind::of(op);
            state = match kind {
                Kind::Upstream(Upstream::For | Upstream::While) => self.repeat(op, state),
                Kind::Upstream(upstream) if upstream.is_control_flow() => self.branch(op, state),
                Kind::Inline(_) if A::ENTERS_LANE_CODE => self.block(op.body(), state),
                // Each warp takes one of the paths through the body.
                Kind::EachWarp(_) => self.block(op.body(), state),
                _ => state,
            };
            if matches!(kind, Kind::Upstream(upstream) if upstream.is_control_flow()) {
                self.analysis.leave(op, &mut state);
            }
        }
        state
    }

    fn branch(&mut self, op: Op<'m>, entry: A::State) -> A::State {
        let arms = op.blocks();
        let skipped = (arms.len() < op.regions().len()).then(|| entry.clone());
        let ends = arms.into_iter().map(|arm| self.block(arm, entry.clone())).chain(skipped);
        ends.reduce(joined).expect("an arm")
    }

    fn repeat(&mut self, op: Op<'m>, entry: A::State) -> A::State {
        let blocks = op.blocks();
        let mut head = self.heads.remove(&op).into_iter().fold(entry.clone(), joined);
        loop {
            let first = self.block(blocks[0], head.clone());
            // An `scf.while` leaves after its first region.
            let (exit, end) = match blocks.get(1) {
                Some(&second) => (first.clone(), self.block(second, first)),
                None => (joined(entry.clone(), first.clone()), first),
            };
            if !head.join(&end) {
                self.heads.insert(op, head);
                return exit;
            }
        }
    }
}

fn joined<S: Lattice>(mut state: S, other: S) -> S {
    state.join(&other);
    state
}
