//! The atomics of the `memref` dialect. Those that the hardware lacks become a loop around a compare-and-swap.

use mgpu_dialect::{
    Diagnostic, Element,
    attributes::AtomicKind,
    ir::{Attribute, Op, Space, Value},
    ops::{Arith, Atomic, IntPredicate, Load, Store},
};

use super::{Importer, Rewritten, views::ref_type};

/// Upstream's kinds by their numbers, each with ours and with the op that combines. `assign` has none.
const KINDS: [(Option<AtomicKind>, Option<Arith>); 16] = [
    (Some(AtomicKind::Add), Some(Arith::AddF)),
    (Some(AtomicKind::Add), Some(Arith::AddI)),
    (Some(AtomicKind::And), Some(Arith::AndI)),
    (Some(AtomicKind::Exchange), None),
    (Some(AtomicKind::MaxFloat), Some(Arith::MaximumF)),
    (None, Some(Arith::MaxNumF)),
    (Some(AtomicKind::MaxSigned), Some(Arith::MaxSI)),
    (Some(AtomicKind::MaxUnsigned), Some(Arith::MaxUI)),
    (Some(AtomicKind::MinFloat), Some(Arith::MinimumF)),
    (None, Some(Arith::MinNumF)),
    (Some(AtomicKind::MinSigned), Some(Arith::MinSI)),
    (Some(AtomicKind::MinUnsigned), Some(Arith::MinUI)),
    (None, Some(Arith::MulF)),
    (None, Some(Arith::MulI)),
    (Some(AtomicKind::Or), Some(Arith::OrI)),
    (Some(AtomicKind::Xor), Some(Arith::XorI)),
];

impl<'m> Importer<'_, 'm> {
    pub(super) fn atomic(&self, op: Op<'m>) -> Rewritten {
        let (value, cell) = (op.operand(0), self.cell(op, 1)?);
        let (kind, arith) = KINDS[op.attribute("kind").and_then(Attribute::as_integer).expect("a kind") as usize];
        let old = match kind.filter(|_| ref_type(cell).space != Space::Local) {
            Some(kind) => Atomic::emit(&self.e, value, cell, None, kind, false, None).value(value.ty()),
            None => self.update(cell, |old| arith.map_or(value, |arith| self.e.apply(arith, [old, value]))),
        };
        self.replace(op, &[old])
    }

    pub(super) fn generic_atomic(&self, op: Op<'m>) -> Rewritten {
        let old = self.update(self.cell(op, 0)?, |old| self.take_block(op.body(), &[old])[0]);
        self.replace(op, &[old])
    }

    /// The element that the operands from `first` on name.
    fn cell(&self, op: Op<'m>, first: usize) -> Result<Value<'m>, Diagnostic> {
        let cell = self.element(self.with_proven_type(op.operand(first)), &op.operands()[first + 1..]);
        if !AtomicKind::CompareAndSwap.applies_to(cell.element()) {
            let error = op.error(format!("`{}` cannot update {}", op.name(), cell.element()));
            return Err(error.help("it takes integers of 8 bits or more, and floats of 16 or more"));
        }
        Ok(cell)
    }

    /// Replaces what `cell` holds by what `next` makes of it, and gives the old value.
    fn update(&self, cell: Value<'m>, next: impl FnOnce(Value<'m>) -> Value<'m>) -> Value<'m> {
        let (e, ty) = (&self.e, self.e.cx().scalar(cell.element()));
        if ref_type(cell).space == Space::Local {
            let old = Load::emit(e, cell, None).value(ty);
            Store::emit(e, next(old), cell, false).build();
            return old;
        }
        let swap = |old, new| Atomic::emit(e, new, cell, Some(old), AtomicKind::CompareAndSwap, false, None).value(ty);
        // A plain load would race with the other threads' updates.
        let repeat = e.op("scf.while").operand(swap(self.zero(ty), self.zero(ty))).result(ty).regions(2).build();
        let [before, after] = [0, 1].map(|region| repeat.regions()[region].append_block(&[ty], e.location()));
        e.within(before, || {
            let expected = before.arguments()[0];
            let found = swap(expected, next(expected));
            let has_failed = e.compare(IntPredicate::Ne, self.bits_of(found), self.bits_of(expected));
            e.op("scf.condition").operands([has_failed, found]).build();
        });
        e.within(after, || e.op("scf.yield").operands(after.arguments()).build());
        repeat.result(0)
    }

    /// An integer as it is, and a float as an integer of its width.
    pub(super) fn bits_of(&self, value: Value<'m>) -> Value<'m> {
        let from = value.element();
        let integer = Element::ALL.into_iter().find(|to| from.is_float() && !to.is_float() && to.bits() == from.bits());
        self.e.cast(Arith::Bitcast, value, integer.unwrap_or(from))
    }
}
