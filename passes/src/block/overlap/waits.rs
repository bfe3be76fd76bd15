//! Places the waits for products as late as they can stand, and each release of a stage after the wait for its readers.
//!
//! Invariant: a product has ended before its sum is read, its stage is released, or another buffer that it reads may change.

use mgpu_dialect::{
    ir::{Block, Op, Value},
    ops::{For, IntPredicate, Kind, Ring, RingRelease, Upstream, Wgmma, WgmmaWait},
};

use super::{Scheduler, is_arithmetic, is_deep};
use crate::{
    analysis::{is_loop, repeats, touches},
    rewrite::{carry, pass_on},
};

/// A product in flight.
struct Flying<'m> {
    /// `None` once it is the accumulator of a later product.
    sum: Option<Value<'m>>,
    /// The ring of each view that it reads, or `None` for another buffer.
    rings: Vec<Option<Value<'m>>>,
    reads_registers: bool,
    /// They follow its wait.
    releases: Vec<Op<'m>>,
}

/// The ring whose stage `view` is.
fn ring_of(view: Value<'_>) -> Option<Value<'_>> {
    let op = view.defining_op()?;
    match Kind::of(op) {
        Kind::RingTake(take) => Some(take.ring()),
        Kind::Index(_) | Kind::Upstream(Upstream::TransposeRef) => ring_of(op.operand(0)),
        Kind::Alloc(_) => view.uses().into_iter().find_map(|(user, _)| Ring::of(user)).map(|ring| ring.0.result(0)),
        _ => None,
    }
}

/// Whether a buffer that is no stage of a ring may change once `op` has run.
fn disturbs(op: Op<'_>) -> bool {
    let writes_shared = touches(op).iter().any(|it| {
        it.effect.writes && it.through.ty().as_ref().is_none_or(|ty| ty.space == mgpu_dialect::ir::Space::Shared)
    });
    writes_shared
        || Kind::of(op).publishes()
        || Kind::of(op).is_block_barrier()
        || matches!(Kind::of(op), Kind::Arrive(_))
}

/// Whether nothing may be in flight across `op`.
fn ends_all(op: Op<'_>) -> bool {
    let steers = |inner| {
        matches!(Kind::of(inner), Kind::Wgmma(_) | Kind::WgmmaWait(_) | Kind::RingTake(_) | Kind::RingRelease(_))
    };
    is_loop(op) || op.descendants().into_iter().any(steers)
}

/// Whether `product` may go on from `sum` while that is in flight.
fn continues<'m>(product: Op<'m>, sum: Value<'m>) -> bool {
    Wgmma::of(product).is_some() && sum.uses() == [(product, 2)]
}

impl<'m> Scheduler<'_, 'm> {
    pub(super) fn place_waits(&self, block: Block<'m>) {
        let mut flying: Vec<Flying<'m>> = Vec::new();
        let mut ops = block.ops();
        let end = ops.pop().expect("a terminator");
        for op in ops {
            if let Some(release) = RingRelease::of(op) {
                if let Some(last) = flying.iter_mut().rfind(|it| it.rings.contains(&Some(release.ring()))) {
                    last.releases.push(op);
                }
                continue;
            }
            let is_in_the_way = |product: &Flying<'m>| {
                let is_read =
                    |sum| !continues(op, sum) && op.with_descendants().any(|inner| inner.operands().contains(&sum));
                let is_refilled = |inner: Op<'m>| {
                    matches!(Kind::of(inner), Kind::RingFill(_))
                        && !is_deep(inner)
                        && product.rings.contains(&Some(inner.operand(0)))
                };
                product.sum.is_some_and(is_read)
                    || ends_all(op)
                    || op
                        .with_descendants()
                        .any(|inner| product.rings.contains(&None) && disturbs(inner) || is_refilled(inner))
            };
            let count = flying.iter().rposition(is_in_the_way).map_or(0, |last| last + 1);
            self.wait(&mut flying, count, op);
            match Kind::of(op) {
                Kind::Wgmma(product) => {
                    flying.iter_mut().filter(|it| it.sum == Some(product.accumulator())).for_each(|it| it.sum = None);
                    let rings = op.operands().into_iter().filter(|it| it.ty().is_memref()).map(ring_of).collect();
                    let reads_registers = product.a().ty().is_vector();
                    flying.push(Flying { sum: Some(op.result(0)), rings, reads_registers, releases: Vec::new() });
                }
                Kind::WgmmaWait(_) => self.editor.replace(op, &op.operands()),
                _ => op.blocks().into_iter().for_each(|inner| self.place_waits(inner)),
            }
        }
        let repeat = block.parent_op().filter(|&outer| repeats(outer)).and_then(For::of);
        let can_stay = |product: &&Flying<'m>| {
            !product.reads_registers
                && !product.rings.contains(&None)
                && product.releases.iter().all(|&release| is_deep(release))
                && product.sum.is_none_or(|sum| matches!(sum.uses()[..], [(user, _)] if user == end))
        };
        let staying = flying.iter().rev().take_while(can_stay).count();
        let ending = flying.len() - staying;
        match repeat.and_then(|repeat| Some((repeat, self.landing(repeat, &flying[ending..])?))) {
            Some((repeat, _)) if staying > 0 => {
                self.wait(&mut flying, ending, end);
                self.fly_on(repeat, flying);
            }
            _ => self.wait(&mut flying, ending + staying, end),
        }
    }

    /// Ends the first `count` products in front of `place`.
    fn wait(&self, flying: &mut Vec<Flying<'m>>, count: usize, place: Op<'m>) {
        if count > 0 {
            let ended: Vec<_> = flying.drain(..count).collect();
            self.e.move_before(place);
            self.end(&Vec::from_iter(ended.iter().filter_map(|it| it.sum)), flying.len());
            ended.iter().flat_map(|it| &it.releases).for_each(|release| release.move_before(place));
        }
    }

    /// Emits a wait, through which `sums` then reach their users.
    fn end(&self, sums: &[Value<'m>], pending: usize) {
        let wait = WgmmaWait::emit(self.e, sums, pending).results(sums.iter().map(|sum| sum.ty())).build();
        sums.iter().zip(wait.results()).for_each(|(sum, result)| sum.replace_uses_with(result));
        wait.set_operands(sums);
    }

    /// The arguments of the body in which the sums of `flying` arrive.
    fn arrivals(repeat: For<'m>, flying: &[Flying<'m>]) -> Vec<Value<'m>> {
        let pairs = repeat.carried().into_iter().zip(repeat.yielded());
        pairs
            .filter(|&(_, yielded)| flying.iter().any(|it| it.sum == Some(yielded)))
            .map(|(argument, _)| argument)
            .collect()
    }

    /// The op of the next trip in front of which `flying` must end, and how many products start before it. `None` if
    /// none does, so that there is nothing to gain.
    fn landing(&self, repeat: For<'m>, flying: &[Flying<'m>]) -> Option<(Op<'m>, usize)> {
        let (sums, mut started) = (Self::arrivals(repeat, flying), 0);
        for op in repeat.body().ops() {
            let is_read = |&sum: &Value<'m>| !continues(op, sum) && op.operands().contains(&sum);
            let leads_to_a_product = match Kind::of(op) {
                Kind::Wgmma(_) | Kind::RingTake(_) => true,
                Kind::Load(_) => !is_arithmetic(op),
                kind => kind.is_range_edge() || kind.is_pure() && !is_arithmetic(op),
            };
            if !leads_to_a_product || sums.iter().any(is_read) {
                return (started > 0).then_some((op, started));
            }
            started += usize::from(Wgmma::of(op).is_some());
        }
        None
    }

    /// Leaves `flying` in flight at the end of each trip. The next one ends them, or else the code after the loop.
    fn fly_on(&self, mut repeat: For<'m>, flying: Vec<Flying<'m>>) {
        let e = self.e;
        let mut released = Vec::new();
        for release in flying.iter().flat_map(|it| it.releases.iter().copied()).map(RingRelease) {
            let (ring, step) = (release.ring(), release.step());
            if !repeat.yielded().contains(&step) {
                repeat = For(carry(self.editor, repeat.0, e.integer(step.element(), 0)));
                pass_on(self.editor, repeat.body(), step);
            }
            released
                .push((ring, repeat.yielded().iter().position(|&yielded| yielded == step).expect("a carried step")));
        }
        let (place, started) = self.landing(repeat, &flying).expect("a landing");
        let place = if flying.iter().any(|it| it.releases.contains(&place)) {
            self.after_releases(place, &flying)
        } else {
            place
        };
        flying.iter().flat_map(|it| &it.releases).for_each(|&release| self.editor.erase(release));
        let sums = Self::arrivals(repeat, &flying);
        let is_taken = |sum: &Value<'m>| {
            sum.uses().iter().all(|&(user, _)| std::iter::successors(user.next(), |op| op.next()).any(|op| op == place))
        };
        e.move_before(place);
        self.end(&Vec::from_iter(sums.iter().copied().filter(|sum| !is_taken(sum))), started);
        if !released.is_empty() {
            e.when(e.compare(IntPredicate::Ne, repeat.counter(), repeat.lower()), || {
                released.iter().for_each(|&(ring, i)| _ = RingRelease::emit(e, ring, repeat.carried()[i]).build());
            });
        }

        // Where the path without trips joined before the wait, the moves there would make ptxas serialise the products.
        e.move_before(repeat.0);
        let less = if repeat.is_unsigned() { IntPredicate::Ult } else { IntPredicate::Slt };
        let (results, uses) = (repeat.0.results(), Vec::from_iter(repeat.0.results().into_iter().map(Value::uses)));
        let with_trips = || {
            repeat.0.move_to_end(e.block());
            released.iter().for_each(|&(ring, i)| _ = RingRelease::emit(e, ring, results[i]).build());
            results.clone()
        };
        let runs = e.compare(less, repeat.lower(), repeat.upper());
        let joined = e.branch(runs, &repeat.0.result_types(), with_trips, || repeat.initial());
        for (uses, joined) in uses.into_iter().zip(joined) {
            uses.into_iter().for_each(|(user, position)| user.set_operand(position, joined));
        }
        e.move_before(repeat.0.next().expect("a terminator"));
        self.end(&Vec::from_iter(sums.iter().map(|sum| results[sum.position() - 1])), 0);
    }

    /// The first op from `place` on that is not one of the releases which are about to go.
    fn after_releases(&self, place: Op<'m>, flying: &[Flying<'m>]) -> Op<'m> {
        let stays = |op: &Op<'m>| !flying.iter().any(|it| it.releases.contains(op));
        std::iter::successors(Some(place), |op| op.next()).find(stays).expect("a terminator")
    }
}
