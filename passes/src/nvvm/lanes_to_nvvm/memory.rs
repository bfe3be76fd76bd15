//! A thread's own memory, and tables of constants.

use mgpu_dialect::{
    Element,
    ir::{Space, Value},
    ops::{Local, Table},
};

use super::NvvmLowering;

/// That of the widest access.
const ALIGNMENT: i64 = 16;

impl<'m> NvvmLowering<'_, 'm> {
    /// A generic pointer to `count` elements. Only an `alloca` in the entry block is part of the stack frame.
    pub(super) fn stack_memory(&self, count: usize, element: Element) -> Value<'m> {
        let (cx, block, location) = (self.e.cx(), self.e.block(), self.e.location());
        if let Some(first) = self.function.body().first_op() {
            self.e.move_before(first);
        }
        let alloca = self.e.op("llvm.alloca").operand(self.i32(count.max(1) as i64));
        let memory = alloca.attribute("elem_type", self.ty(element).into()).value(cx.ty("!llvm.ptr"));
        self.e.move_to_end(block);
        self.e.set_location(location);
        memory
    }

    pub(super) fn local(&mut self, op: Local<'m>) {
        let (cx, memory) = (self.e.cx(), self.stack_memory(op.bytes(), Element::I8));
        memory.defining_op().expect("an alloca").set_attribute("alignment", cx.i64(ALIGNMENT));
        self.define(op.0.result(0), self.e.op("llvm.addrspacecast").operand(memory).value(cx.pointer(Space::Local)));
    }

    pub(super) fn table(&mut self, op: Table<'m>) {
        let mut bytes = op.bytes().expect("verified digits");
        // PTX has no empty arrays.
        bytes.resize(bytes.len().max(1), 0);
        let address = self.constant_address(bytes, Some(ALIGNMENT));
        self.define(op.0.result(0), address);
    }
}
