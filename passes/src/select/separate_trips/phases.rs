//! Barriers that are made in a loop must end each trip in the phase in which they began it.

use mgpu_dialect::{
    Diagnostic, WARP_LANES, WARPGROUP_LANES,
    ir::{Block, Op, Value},
    ops::{Barriers, EachWarp, Kind},
};
use rustc_hash::FxHashMap;

use super::{
    paths::{Paths, block_of, blocks_around, holders, owner},
    reuse::arm_of,
};
use crate::analysis::is_loop;

/// Barriers are set up once, so a trip must leave them as it found them.
pub fn check_phases<'m>(paths: &Paths<'m>, barriers: Barriers<'m>) -> Result<(), Diagnostic> {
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
pub struct Trip<'a, 'm> {
    pub paths: &'a Paths<'m>,
    pub barriers: Value<'m>,
    pub body: Block<'m>,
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

    /// The ops that a selected copy consists of leave its arrival to an `mgpu.arrive`, and so do not count.
    pub fn users(&self) -> impl Iterator<Item = Op<'m>> {
        let is_selected =
            |op: &Op<'m>| matches!(Kind::of(*op), Kind::TmaLoad(_) | Kind::BeginFallback(_) | Kind::EndCopies(_));
        let users = self.barriers.uses().into_iter().map(|(user, _)| user).filter(move |user| !is_selected(user));
        users.filter(|&user| blocks_around(user).any(|block| block == self.body))
    }

    /// Whether the trip makes an `mgpu.ring`, and an inner loop steps through its barriers. Those phases cannot be
    /// counted, and the rules of rings have each fill taken.
    pub fn is_ring(&self) -> bool {
        let made = self.barriers.defining_op().and_then(Barriers::of);
        made.is_some_and(|made| made.ring() && blocks_around(made.0).any(|block| block == self.body))
            && self.users().any(|user| {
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
    pub fn is_even(&self, needs_waiter: bool) -> bool {
        let Some(made) = self.barriers.defining_op().and_then(Barriers::of) else { return false };
        let per_phase =
            made.arrivals() as i64 * (WARPGROUP_LANES / WARP_LANES) + made.warp_arrivals().unwrap_or(0) as i64;
        // Both count the arrivals of warps.
        let mut arrived = FxHashMap::<Term<'m>, Count<'m>>::default();
        let mut awaited = FxHashMap::<(Term<'m>, usize), Count<'m>>::default();
        for user in self.users() {
            // The paths of single warps are not followed.
            let Some(index) = barrier_index(user).filter(|_| !EachWarp::holds(user)) else { return false };
            for warpgroup in self.paths.reaching(user) {
                let index = self.term(warpgroup, index);
                let warps = (self.paths.kernel.threads() - warpgroup as i64 * WARPGROUP_LANES + WARP_LANES - 1)
                    .min(WARPGROUP_LANES)
                    / WARP_LANES;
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
