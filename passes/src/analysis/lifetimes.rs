//! When each buffer is in use, so that those that never are at once can share memory.

use std::ops::RangeInclusive;

use mgpu_dialect::{
    Function, LANES, Semantics,
    ir::{Op, Value},
    ops::{Alloc, Barriers, BeginFallback, EndCopies, Kind, Wait},
};
use rustc_hash::FxHashMap;

use crate::analysis::is_loop;

pub const ALWAYS: RangeInclusive<usize> = 0..=usize::MAX;

/// The place of each op in the text, and of the last op within it.
pub struct Lifetimes<'m> {
    spans: FxHashMap<Op<'m>, (usize, usize)>,
    /// For each op of a copy that fell back, the place of the wait for that copy. The simulator takes the copy to hold
    /// its buffer until then.
    held_until: FxHashMap<Op<'m>, usize>,
    /// One warpgroup, in program order, is all that touches shared memory.
    alone: bool,
}

impl<'m> Lifetimes<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        let mut spans = FxHashMap::default();
        if kernel.semantics() == Semantics::Warpgroup {
            for (place, op) in kernel.0.descendants().into_iter().enumerate().rev() {
                let last = op.blocks().last().and_then(|block| block.last_op());
                spans.insert(op, (place, last.map_or(place, |last| spans.get(&last).map_or(place, |&(_, end)| end))));
            }
        }
        let mut held_until = FxHashMap::default();
        for &begin in spans.keys().filter(|&&op| BeginFallback::of(op).is_some()) {
            let end = completion(begin).map_or(usize::MAX, |wait| spans[&wait].1);
            let parts = later_ops(begin).take_while(|&op| !matches!(Kind::of(op), Kind::EndFallback(_)));
            held_until.extend(parts.flat_map(|op| [op].into_iter().chain(op.descendants())).map(|op| (op, end)));
        }
        Self { spans, held_until, alone: kernel.threads() == LANES && kernel.cluster_size() == 1 }
    }

    /// A buffer that others may touch is always in use.
    pub fn of(&self, buffer: Op<'m>) -> RangeInclusive<usize> {
        let own = Alloc::of(buffer).filter(|buffer| self.alone || buffer.private());
        own.and_then(|buffer| self.follow(buffer)).unwrap_or(ALWAYS)
    }

    fn follow(&self, Alloc(buffer): Alloc<'m>) -> Option<RangeInclusive<usize>> {
        let (mut first, mut last, mut views) = (usize::MAX, self.spans.get(&buffer)?.0, vec![buffer.result(0)]);
        while let Some(view) = views.pop() {
            for (user, _) in view.uses() {
                let end = match Kind::of(user) {
                    Kind::View(_) => {
                        views.push(user.result(0));
                        continue;
                    }
                    Kind::Alloc(_) => continue,
                    Kind::UseScratch(_) => user.next()?,
                    Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) => user,
                    _ => completion(user)?,
                };
                // With no wait in its block, it may be held into the next trip of a loop.
                let held = self.held_until.get(&user).copied().unwrap_or(0);
                if let Some(outermost) = user.ancestors().filter(|&outer| held == usize::MAX && is_loop(outer)).last() {
                    first = first.min(self.spans[&outermost].0);
                }
                last = last.max(held);
                // Contents last from one trip to the next of each loop that the buffer was made outside of.
                let within = user.ancestors().take_while(|outer| Some(*outer) != buffer.parent());
                let repeated = within.filter(|&outer| is_loop(outer)).last();
                first = first.min(self.spans[&repeated.unwrap_or(user)].0);
                last = last.max(self.spans[&repeated.unwrap_or(end)].1).max(self.spans[&end].1);
            }
        }
        Some(first.min(last)..=last)
    }
}

/// The later op in its block by which an asynchronous op is certain to be complete.
fn completion(op: Op<'_>) -> Option<Op<'_>> {
    let kind = Kind::of(op);
    if let Kind::LaneCopy(_) = kind {
        // Its pieces may go round a loop.
        let end = [op].into_iter().chain(op.parent()).flat_map(later_ops).find_map(EndCopies::of)?;
        return if end.barriers().is_some() { completion(end.0) } else { Some(end.0) };
    }
    later_ops(op).find(|&later| match (kind, Kind::of(later)) {
        (Kind::Wgmma(_), Kind::WgmmaWait(wait)) => wait.pending() == 0,
        (Kind::TmaStore(_), Kind::WaitStores(wait)) => wait.pending() == 0,
        // On a primed barrier, the next wait may be the one that passes at once. A peer may multicast at any time.
        (Kind::TmaLoad(load), Kind::Wait(wait)) if load.multicast().is_none() => {
            sees(wait, load.barriers(), load.index())
        }
        (Kind::BeginFallback(begin), Kind::WaitStores(wait)) => begin.barriers().is_none() && wait.pending() == 0,
        (Kind::BeginFallback(begin), Kind::Wait(wait)) => {
            begin.barriers().zip(begin.index()).is_some_and(|(barriers, index)| sees(wait, barriers, index))
        }
        (Kind::EndCopies(_), Kind::Wait(wait)) => sees(wait, op.operand(0), op.operand(1)),
        _ => false,
    })
}

fn later_ops(op: Op<'_>) -> impl Iterator<Item = Op<'_>> {
    std::iter::successors(op.next(), |op| op.next())
}

fn sees<'m>(wait: Wait<'m>, barriers: Value<'m>, index: Value<'m>) -> bool {
    (barriers, index) == (wait.barriers(), wait.index())
        && barriers.defining_op().and_then(Barriers::of).is_some_and(|barriers| !barriers.primed())
}
