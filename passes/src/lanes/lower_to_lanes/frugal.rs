//! Accesses that compute their addresses anew in each trip of a loop, by one instruction for each row.
//!
//! ptxas would keep the address and the mask of each row alive through the loop. In a producer of 40 registers that
//! spills, and elsewhere it takes the registers that should hold loads in flight. It hoists nothing that follows from a
//! shuffle, so the lane's number passes through one.

use mgpu_dialect::{Semantics, WARP_LANES};
use mgpu_layout::Arithmetic;

use super::LaneLowering;
use crate::ints::Int;

/// No thread's number has this bit.
const PAST_ALL_THREADS: i64 = 16;

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn frugally<R>(&self, wanted: bool, lower: impl FnOnce() -> R) -> R {
        if !wanted || self.is_frugal.get() || self.semantics.get() == Semantics::Lane {
            return lower();
        }
        let (a, thread) = (&self.narrow, self.thread.get());
        let same = self.shuffle_in_groups(a.value(thread), a.rem(thread, WARP_LANES), WARP_LANES);
        let known = a.known(thread);
        self.intervals.borrow_mut().define(same, known);
        self.thread.set(Int::Value(same));
        self.is_frugal.set(true);
        let result = lower();
        self.is_frugal.set(false);
        self.thread.set(thread);
        result
    }

    /// Whether the accesses at hand stand in for a load by TMA.
    pub(super) fn replaces_tma_load(&self) -> bool {
        self.kernel.target().limits().tma && self.fallback.get().is_some_and(|begin| begin.barriers().is_some())
    }

    /// The same stride, as a number of 32 bits that ptxas can neither hoist nor merge with other products.
    pub(super) fn fresh_stride(&self, stride: Int<'m>) -> Int<'m> {
        let (a, known) = (&self.narrow, self.wide.known(stride));
        if !self.is_frugal.get() || known.constant().is_some() || known.wrapped(32) != known {
            return stride;
        }
        let zero = self.e.apply("arith.shrui", [a.value(self.thread.get()), self.e.i32(PAST_ALL_THREADS)]);
        self.wide.adopt(a.add(a.adopt(stride), Int::Value(zero)))
    }
}
