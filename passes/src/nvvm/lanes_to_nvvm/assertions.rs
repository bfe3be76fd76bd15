//! Ends a thread's loops once an assertion of it has failed.
//!
//! Upstream's `cf.assert` stops the kernel, so what follows may loop forever where it fails, and the fault would never be
//! reported. A trap would cost the process its GPU, and a thread that exits may leave others waiting.

use mgpu_dialect::{
    Element, Emitter,
    attributes::FaultName,
    ir::{Op, Value},
    ops::{Fault, IntPredicate, Kind, Upstream, While},
};

use super::NvvmLowering;
use crate::analysis::is_expression;

fn is_assertion(op: Op<'_>) -> bool {
    Fault::of(op).is_some_and(|fault| fault.kind() == FaultName::Assertion)
}

/// Whether `op` cannot wait for another thread, which might take another path once it has left a loop early.
fn never_waits(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Read(_) | Kind::Write(_) | Kind::Fault(_) | Kind::Print(_) | Kind::Alloc(_) | Kind::Local(_) => true,
        Kind::Update(_) => op.ancestors().all(|outer| While::of(outer).is_none()),
        Kind::Upstream(Upstream::Terminator | Upstream::Printf) => true,
        Kind::Upstream(kind) if kind.is_control_flow() => true,
        _ => is_expression(op) || op.has(Emitter::PURE),
    }
}

impl<'m> NvvmLowering<'_, 'm> {
    /// A pointer to an `i32` that says whether one has failed, if the kernel needs it. LLVM keeps it in a register.
    pub(super) fn make_failure_flag(&self, ops: &[Op<'m>]) -> Option<Value<'m>> {
        let is_needed = self.kernel.block_attribute().is_some()
            && ops.iter().copied().any(is_assertion)
            && ops.iter().copied().any(|op| While::of(op).is_some())
            && ops.iter().copied().all(never_waits);
        is_needed.then(|| self.stack_memory(1, Element::I32)).inspect(|&flag| self.store(self.i32(0), flag, 4))
    }

    pub(super) fn note_failure(&self, fault: Op<'m>) {
        if let Some(flag) = self.failure_flag.filter(|_| is_assertion(fault)) {
            self.store(self.i32(1), flag, 4);
        }
    }

    /// Whether the loop makes another trip.
    pub(super) fn goes_on(&mut self, repeat: While<'m>) -> Value<'m> {
        let condition = self.scalar(repeat.condition());
        let Some(flag) = self.failure_flag else { return condition };
        let has_failed = self.e.op("llvm.load").operand(flag).value(self.ty(Element::I32));
        self.e.apply("llvm.and", [condition, self.compare(IntPredicate::Eq, has_failed, self.i32(0))])
    }
}
