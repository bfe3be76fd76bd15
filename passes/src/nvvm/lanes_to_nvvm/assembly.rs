//! Inline PTX, `nvvm` ops and the `llvm` ops that feed them, which keep the types that their author wrote.

use mgpu_dialect::{
    Element, Emitter,
    ir::{Op, Type, Value},
};

use super::{NvvmLowering, registers::Piece};

const MEMORY_CLOBBER: &str = "~{memory}";

/// The number of words in a vector of narrow elements that fills them.
fn whole_words(ty: Type<'_>) -> Option<i64> {
    let width = i64::from(ty.element()?.bits());
    let bits = width * ty.element_count();
    (matches!(width, 8 | 16) && bits % 32 == 0).then_some(bits / 32)
}

impl<'m> NvvmLowering<'_, 'm> {
    pub(super) fn pass_through(&mut self, op: Op<'m>) {
        if matches!(op.name(), "llvm.mlir.undef" | "llvm.mlir.poison") {
            return self.zero(op);
        }
        let operands: Vec<_> = op.operands().into_iter().map(|operand| self.assemble(operand)).collect();
        let results = op.result_types().into_iter().map(|ty| self.assembled_type(ty));
        // A pointer that breaks the promise of `inbounds` would be poison.
        let new = self.e.like(op).without("noWrapFlags").operands(operands).results(results).build();
        if op.name() == "llvm.inline_asm" {
            if op.has(Emitter::PURE) {
                new.remove_attribute(Emitter::PURE);
            } else {
                give_effects(new);
            }
        }
        for (old, new) in op.results().into_iter().zip(new.results()) {
            self.disassemble(old, new);
        }
    }

    fn assembled_type(&self, ty: Type<'m>) -> Type<'m> {
        match ty.element().map(|element| self.ty(element)) {
            Some(scalar) if ty.is_vector() => {
                self.e.cx().vector(&[ty.element_count()], scalar.element().expect("an LLVM scalar"))
            }
            Some(scalar) => scalar,
            None => ty,
        }
    }

    fn assemble(&mut self, old: Value<'m>) -> Value<'m> {
        if !old.ty().is_vector() || old.ty().element().is_none() {
            return self.scalar(old);
        }
        let parts = if whole_words(old.ty()).is_some() { self.words(old) } else { self.scalars(old) };
        let bits = match (whole_words(old.ty()), &parts[..]) {
            (Some(_), &[word]) => word,
            _ => self.build_vector(&parts),
        };
        self.reinterpret(bits, self.assembled_type(old.ty()))
    }

    fn disassemble(&mut self, old: Value<'m>, new: Value<'m>) {
        match whole_words(old.ty()) {
            Some(1) => self.define_by_words(old, &[self.reinterpret(new, self.ty(Element::I32))]),
            Some(count) => {
                let words = self.reinterpret(new, self.e.cx().vector(&[count], Element::I32));
                self.define_by_words(old, &self.vector_elements(words));
            }
            None if old.ty().is_vector() && old.ty().element().is_some() => {
                self.values.insert(old, self.vector_elements(new).into_iter().map(Piece::Whole).collect());
            }
            None => self.define(old, new),
        }
    }
}

/// Assembly may do anything, whatever its author marked.
fn give_effects(assembly: Op<'_>) {
    let cx = assembly.cx();
    let constraints = assembly.attribute("constraints").and_then(|text| text.as_string()).unwrap_or_default();
    let others = constraints.split(',').filter(|&constraint| !constraint.is_empty() && constraint != MEMORY_CLOBBER);
    assembly.set_attribute("constraints", cx.string(others.chain([MEMORY_CLOBBER]).collect::<Vec<_>>().join(",")));
    assembly.set_attribute("has_side_effects", cx.unit());
}
