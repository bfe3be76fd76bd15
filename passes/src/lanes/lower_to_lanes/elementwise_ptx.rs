//! `mgpu.elementwise_ptx`: one run for each `pack` registers of a lane's share.

use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, ElementwisePtx},
};
use mgpu_layout::Layout;

use super::{LaneLowering, tile::LaneTile};

fn integer(bits: u32) -> Element {
    match bits {
        8 => Element::I8,
        16 => Element::I16,
        32 => Element::I32,
        _ => Element::I64,
    }
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn elementwise_ptx(&self, op: ElementwisePtx<'m>, frame: &Layout) -> LaneTile<'m> {
        let (e, pack, result) = (self.e, op.pack().unwrap_or(1), op.0.result(0));
        let [outputs, inputs] = op.registers().expect("verified constraints");
        let values: Vec<_> = op.values().into_iter().map(|old| self.registers(&self.tile(old, frame))).collect();
        let types: Vec<_> = outputs.into_iter().map(|register| e.cx().scalar(register)).collect();
        // The braces keep the names that it declares apart, and the line break ends a comment.
        let (text, constraints) = (format!("{{ {}\n}}", op.asm_string()), op.constraints());
        let (count, mut elements) = (frame.register_count() as usize, Vec::new());
        for first in (0..count).step_by(pack) {
            let (mut classes, mut operands) = (inputs.iter(), Vec::new());
            for share in &values {
                // A last run that is short takes the first elements again.
                let taken: Vec<_> = (first..first + pack).map(|r| share[r % share.len()]).collect();
                for part in taken.chunks(ElementwisePtx::per_register(share[0].element(), pack)) {
                    operands.push(self.in_register(part, *classes.next().expect("a verified count")));
                }
            }
            let ty = if types.len() == 1 { types[0] } else { e.cx().llvm_struct(&types) };
            let all = e.pure_asm(&text, &constraints, &operands, ty);
            for (number, bits) in (op.output().unwrap_or(0)..).zip(op.widths(result)) {
                let position = e.cx().i64_array(&[number as i64]);
                let member = || e.op("llvm.extractvalue").operand(all).attribute("position", position);
                let register = if types.len() == 1 { all } else { member().value(types[number]) };
                elements.extend(self.out_of_register(register, bits, result.element()));
            }
        }
        self.tile_of(frame, &elements[..count])
    }

    fn in_register(&self, elements: &[Value<'m>], register: Element) -> Value<'m> {
        let bits = elements[0].element().bits() * elements.len() as u32;
        let mut word = self.e.unpack(self.reinterpret(self.e.pack(elements), integer(bits)))[0];
        if bits < register.bits() {
            word = self.e.cast(Arith::ExtUI, word, integer(register.bits()));
        }
        self.e.unpack(self.reinterpret(word, register))[0]
    }

    /// The elements in its lowest `bits`.
    fn out_of_register(&self, register: Value<'m>, bits: u32, element: Element) -> Vec<Value<'m>> {
        let mut word = self.e.unpack(self.reinterpret(register, integer(register.element().bits())))[0];
        if bits < word.element().bits() {
            word = self.e.cast(Arith::TruncI, word, integer(bits));
        }
        self.e.unpack(self.reinterpret(word, element))
    }
}
