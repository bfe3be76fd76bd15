//! The shared memory that `mgpu.use_scratch` gives an op for its exchanges. Each warpgroup has a row of each buffer.

use std::{cell::RefCell, collections::VecDeque};

use mgpu_dialect::{
    ir::{Space, Value},
    ops::{UseScratch, WarpgroupBarrier},
};
use mgpu_layout::Arithmetic;

use super::LaneLowering;
use crate::{analysis::shape_of, ints::Int};

/// Of the op that is being lowered.
#[derive(Default)]
pub struct Scratch<'m> {
    unused: RefCell<VecDeque<Value<'m>>>,
    used: RefCell<Vec<Value<'m>>>,
}

/// A warpgroup's row of a buffer.
#[derive(Clone, Copy)]
pub struct Region<'m> {
    pub base: Value<'m>,
    pub start: Int<'m>,
    pub bytes: i64,
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn with_scratch(&self, given: UseScratch<'m>, lower: impl FnOnce()) {
        self.scratch.unused.replace(given.buffers().into());
        self.outside_fallback(lower);
        // The op has declared a barrier, which others may rely on, even if folding has left it nothing to exchange.
        if self.scratch.used.take().is_empty() {
            self.wait_for_warpgroup();
        }
        self.scratch.unused.take();
    }

    /// The memory for the op's next exchange, ready to be written.
    pub(super) fn claim_scratch(&self) -> Region<'m> {
        let buffer = self.scratch.unused.borrow_mut().pop_front().expect("scratch space for each exchange");
        if self.scratch.used.borrow().contains(&buffer) {
            self.wait_for_warpgroup();
        }
        self.scratch.used.borrow_mut().push(buffer);
        let bytes = shape_of(buffer)[1];
        Region { base: self.base(buffer, Space::Shared), start: self.narrow.mul(self.warpgroup(), bytes), bytes }
    }

    /// Or for the single warp that stands in for it.
    pub(super) fn wait_for_warpgroup(&self) {
        match self.is_single_warp.get() {
            true => self.instruction("bar.warp.sync -1;", &[]),
            false => _ = WarpgroupBarrier::emit(self.e).build(),
        }
    }
}
