//! The shared memory through which lanes exchange values. Each warpgroup has its own.
//!
//! A small exchange gets a buffer to itself, so that it needs one barrier and not two. Large ones share a pool.

use std::cell::{Cell, RefCell};

use mgpu_dialect::{
    Diagnostic, Element, Emitter, Function, LANES,
    ir::{Op, RefType, Space, Value},
    ops::{Address, Alloc, WarpgroupBarrier},
};
use mgpu_layout::{Arithmetic, Known};

use super::Lowering;
use crate::{
    analysis::{SHARED_ALIGNMENT, is_loop},
    analysis::{check_budget, footprint},
    ints::Int,
};

const SMALL_BYTES: i64 = 512;
const MAX_SMALL_BUFFERS: usize = 8;
/// Larger exchanges take several rounds, so that more than one block fits on a multiprocessor.
const POOL_BYTES: i64 = 64 << 10;

#[derive(Clone, Copy)]
struct Buffer<'m> {
    alloc: Op<'m>,
    base: Value<'m>,
    /// A constant that is given the size for each warpgroup, once that is final.
    pitch: Value<'m>,
    bytes: i64,
}

#[derive(Default)]
pub struct Scratch<'m> {
    small: RefCell<Vec<Buffer<'m>>>,
    pool: Cell<Option<Buffer<'m>>>,
}

/// A warpgroup's part of a buffer.
#[derive(Clone, Copy)]
pub struct Region<'m> {
    pub base: Value<'m>,
    pub start: Int<'m>,
}

impl<'m> Lowering<'_, 'm> {
    /// The most that one claim should ask for.
    pub(super) fn scratch_room(&self) -> i64 {
        let warpgroups = self.kernel.threads() / LANES;
        let reserved = self.kernel.shared_bytes() + MAX_SMALL_BUFFERS as i64 * SMALL_BYTES * warpgroups;
        let free = (self.kernel.target().limits().shared_bytes - reserved) / warpgroups;
        free.clamp(2 * SMALL_BYTES, POOL_BYTES) / SHARED_ALIGNMENT * SHARED_ALIGNMENT
    }

    /// Memory that is ready to be written: whoever read it before has finished.
    pub(super) fn claim_scratch(&self, bytes: i64) -> Region<'m> {
        let bytes = (bytes as u64).next_multiple_of(SHARED_ALIGNMENT as u64) as i64;
        let is_small = bytes <= SMALL_BYTES && self.scratch.small.borrow().len() < MAX_SMALL_BUFFERS;
        let reused = self.scratch.pool.get().filter(|_| !is_small);
        let mut buffer = reused.unwrap_or_else(|| self.new_buffer());
        buffer.bytes = buffer.bytes.max(bytes);
        if is_small {
            self.scratch.small.borrow_mut().push(buffer)
        } else {
            self.scratch.pool.set(Some(buffer))
        }
        if reused.is_some() || self.user.get().ancestors().any(is_loop) {
            self.wait_for_warpgroup();
        }
        Region { base: buffer.base, start: self.narrow.mul(self.warpgroup(), Int::Value(buffer.pitch)) }
    }

    pub(super) fn wait_for_warpgroup(&self) {
        WarpgroupBarrier::emit(self.e).build();
    }

    fn new_buffer(&self) -> Buffer<'m> {
        let function = self.e.block().parent_op().into_iter().flat_map(|op| [op].into_iter().chain(op.ancestors()));
        let function =
            function.into_iter().find(|op| op.name() == "func.func").expect("a function around the insertion point");
        let top = Emitter::before(function.body().first_op().expect("the thread's number"));
        top.set_location(self.e.location());
        let alloc = Alloc::emit(&top, None, false, None, None, None).result(self.buffer_type(0)).build();
        let base = Address::emit(&top, alloc.result(0)).value(top.cx().pointer(Space::Shared));
        let pitch = top
            .op("arith.constant")
            .attribute("value", top.cx().integer(Element::I32, 0))
            .value(self.scalar_type(Element::I32));
        self.intervals.borrow_mut().set(pitch, Known::between(0, 1 << 20).congruent(0, SHARED_ALIGNMENT as u64));
        Buffer { alloc, base, pitch, bytes: 0 }
    }

    fn buffer_type(&self, bytes: i64) -> mgpu_dialect::ir::Type<'m> {
        self.e.cx().memref(&RefType::dense(Element::I8, Space::Shared, vec![Some(bytes)]))
    }

    /// Sizes the buffers, and puts them after the kernel's own.
    pub(super) fn place_scratch(&self, new: Function<'m>) -> Result<(), Diagnostic> {
        let (cx, mut total) = (self.e.cx(), self.kernel.shared_bytes());
        for Buffer { alloc, pitch, bytes, .. } in self.scratch.small.take().into_iter().chain(self.scratch.pool.take())
        {
            pitch.defining_op().expect("a constant").set_attribute("value", cx.integer(Element::I32, bytes));
            alloc.result(0).set_type(self.buffer_type(bytes * (self.kernel.threads() / LANES)));
            alloc.set_attribute("offset", cx.i64(total));
            total += footprint(alloc);
        }
        new.0.set_attribute(Function::SHARED_BYTES, cx.i64(total));
        check_budget(new, total)
    }
}
