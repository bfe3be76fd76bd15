//! Inline PTX, for the instructions that have no op of their own in flat lane code.

use mgpu_dialect::{Element, ir::Value};

use super::LaneLowering;

/// Makes the predicate `elected` true in one lane of the warp, the same each time.
pub const ELECT: &str = ".reg .pred elected; elect.sync _|elected, -1;";

fn constraint(element: Element) -> &'static str {
    match element {
        Element::I16 => "h",
        Element::I64 | Element::Index => "l",
        Element::F32 => "f",
        _ => "r",
    }
}

impl<'m> LaneLowering<'_, 'm> {
    /// Operands are numbered from `$0`: the results, then the inputs. Results start out as `initial`, if that is given.
    pub(super) fn ptx(
        &self,
        text: &str,
        results: &[Element],
        inputs: &[Value<'m>],
        initial: &[Value<'m>],
    ) -> Vec<Value<'m>> {
        let (e, cx) = (self.e, self.e.cx());
        // A result is written before the last input is read.
        let marker = if initial.is_empty() { "=&" } else { "=" };
        let outputs = results.iter().map(|&element| format!("{marker}{}", constraint(element)));
        let read = inputs.iter().map(|input| constraint(input.element()).to_owned());
        let constraints: Vec<_> = outputs.chain(read).chain((0..initial.len()).map(|tied| tied.to_string())).collect();
        let operands = inputs.iter().map(|&input| self.storable(input)).chain(initial.iter().copied());
        let op = e.op("llvm.inline_asm").operands(operands).flag("has_side_effects", true);
        let op = op
            .attribute("asm_string", cx.string(format!("{{ {text} }}")))
            .attribute("constraints", cx.string(constraints.join(",")));
        let types: Vec<_> = results.iter().map(|&element| cx.scalar(element)).collect();
        if types.len() < 2 {
            return op.results(types).build().results();
        }
        let all = op.value(cx.llvm_struct(&types));
        let member =
            |(i, ty)| e.op("llvm.extractvalue").operand(all).attribute("position", cx.i64_array(&[i])).value(ty);
        (0..).zip(types).map(member).collect()
    }

    /// PTX without results.
    pub(super) fn instruction(&self, text: &str, inputs: &[Value<'m>]) {
        self.ptx(text, &[], inputs, &[]);
    }

    /// A pointer as a number: an `i32` in shared memory, and an `i64` in global memory.
    pub(super) fn address_bits(&self, pointer: Value<'m>, element: Element) -> Value<'m> {
        self.e.op("llvm.ptrtoint").operand(pointer).value(self.scalar_type(element))
    }
}
