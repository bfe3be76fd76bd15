//! PTX on the elements of tiles.

use crate::{Element, ir::Value};

op! {
    /// PTX that maps elements of `values` to those of the result at the same positions, and has no effects. Unlike
    /// `mgpu.inline` it suits any layout, so block code may hold it. All have one shape, and elements of 8 bits or more.
    ///
    /// One run of `asm_string` takes `pack` elements of each value, a power of two and by default 1. Which go together is
    /// the compiler's choice. Narrow ones share registers of up to 32 bits, the first in the lowest bits. `constraints`
    /// has LLVM's letter for each register, `h`, `r`, `l`, `f` or `d`, and the outputs first, each after `=` or `=&`. The
    /// result is in those from number `output`, by default 0. So PTX with several results takes an op for each.
    ElementwisePtx = "mgpu.elementwise_ptx" {
        operands { values: Many Data }
        attributes { asm_string: Required String, constraints: Required String, pack: Optional usize, output: Optional usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @fast_tanh(%x: memref<512xf16>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<512xf16>) -> vector<512xf16>
  %t = "mgpu.elementwise_ptx"(%v) {asm_string = "tanh.approx.f16x2 $0, $1;", constraints = "=r,r", pack = 2}
      : (vector<512xf16>) -> vector<512xf16>
  "mgpu.store"(%t, %x) : (vector<512xf16>, memref<512xf16>) -> ()
  return
}"#,
    }
}

impl<'m> ElementwisePtx<'m> {
    pub const MAX_PACK: usize = 64;

    /// How many of `pack` elements share a register.
    pub fn per_register(element: Element, pack: usize) -> usize {
        (32 / element.bits() as usize).clamp(1, pack.max(1))
    }

    /// The types of the output registers and of the input registers, or else a constraint that is wrong.
    pub fn registers(self) -> Result<[Vec<Element>; 2], String> {
        let (constraints, mut outputs, mut inputs) = (self.constraints(), Vec::new(), Vec::new());
        for constraint in constraints.split(',') {
            let output = constraint.strip_prefix("=&").or(constraint.strip_prefix('=')).filter(|_| inputs.is_empty());
            let register = match output.unwrap_or(constraint) {
                "h" => Element::I16,
                "r" => Element::I32,
                "l" => Element::I64,
                "f" => Element::F32,
                "d" => Element::F64,
                _ => return Err(constraint.into()),
            };
            if output.is_some() { &mut outputs } else { &mut inputs }.push(register);
        }
        Ok([outputs, inputs])
    }

    /// For each register that `value` takes in one run, the bits that it fills.
    pub fn widths(self, value: Value<'m>) -> Vec<u32> {
        let (element, pack) = (value.element(), self.pack().unwrap_or(1));
        let count = Self::per_register(element, pack);
        vec![element.bits() * count as u32; pack / count]
    }
}
