//! Finds the proxy fences that `cp.async` needs. It is no part of the asynchronous proxy, but its accesses end after
//! the lanes that started them have arrived, so those cannot fence for it.
//!
//! Invariant: if TMA or `wgmma` may conflict with a lane's copy, whoever waits for that copy fences at once.
//!
//! ```mlir
//! mgpu.lane_copy %tile, %stage
//! mgpu.end_copies %full, %i
//! ...
//! mgpu.wait %full, %i
//! mgpu.proxy_fence             // inserted; every lane has waited, so no barrier follows
//! mgpu.wgmma %a, %stage, ...
//! ```

use mgpu_dialect::{
    Emitter, Function,
    ir::{Op, Value},
    ops::{EndCopies, Kind, ProxyFence},
};
use rustc_hash::FxHashMap;

use super::{
    fences::{Use, conflicts, uses},
    hazard::Hazards,
};
use crate::analysis::{Forward, Lattice, solve};

/// For each `mgpu.end_copies`, the accesses of its copies that conflict with one in the asynchronous proxy.
pub type Ended<'m> = FxHashMap<Op<'m>, Vec<Use<'m>>>;

struct Finder<'h, 'm> {
    hazards: &'h Hazards<'m>,
    asynchronous: &'h [Use<'m>],
    ended: Ended<'m>,
}

impl<'m> Forward<'m> for Finder<'_, 'm> {
    /// The accesses since the last `mgpu.end_copies`.
    type State = Vec<Use<'m>>;

    fn transfer(&mut self, op: Op<'m>, started: &mut Self::State) {
        match Kind::of(op) {
            Kind::LaneCopy(_) => {
                let mut accesses = uses(self.hazards, op);
                accesses.retain(|&access| conflicts(self.hazards, access, self.asynchronous));
                started.join(&accesses);
            }
            Kind::EndCopies(_) => drop(self.ended.insert(op, std::mem::take(started))),
            _ => {}
        }
    }
}

/// Fences after the waits on barriers. Gives the copies that lanes wait for themselves, which are ordinary accesses
/// from there on.
pub fn fence_after_waits<'m>(kernel: Function<'m>, hazards: &Hazards<'m>, asynchronous: &[Use<'m>]) -> Ended<'m> {
    let mut finder = Finder { hazards, asynchronous, ended: Ended::default() };
    if hazards.asynchronous.iter().any(|&op| matches!(Kind::of(op), Kind::LaneCopy(_))) {
        solve(&mut finder, kernel.body(), Vec::new());
    }
    // Whether the fence must cover global memory too.
    let mut arrays = FxHashMap::<Value<'m>, bool>::default();
    finder.ended.retain(|&end, accesses| {
        let Some(barriers) = EndCopies(end).barriers() else { return true };
        if !accesses.is_empty() {
            *arrays.entry(barriers).or_default() |= accesses.iter().any(|access| access.is_global());
        }
        false
    });
    for (barriers, global) in arrays {
        for (wait, _) in barriers.uses().into_iter().filter(|&(user, _)| Kind::of(user).awaited_barriers().is_some()) {
            let next = wait.next().expect("a terminator");
            if ProxyFence::of(next).is_none_or(|fence| global && !fence.global()) {
                let e = Emitter::before(next);
                e.set_location(wait.location());
                ProxyFence::emit(&e, global).build();
            }
        }
    }
    finder.ended
}
