//! Folds one lane's own registers by a fixed kind, with packed instructions where there are any.

use mgpu_dialect::{
    Element,
    attributes::{Combining, read},
    ir::{Op, Value},
};

use super::LaneLowering;

/// The kind of an upstream reduction, scan or contraction.
pub fn kind_of(op: Op<'_>) -> Combining {
    read(op, "kind").unwrap_or(Combining::Add)
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn combine(&self, kind: Combining, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        self.e.apply(kind.op_name(a.element()).expect("a verified kind"), [a, b])
    }

    /// To another width of the same class, taking integers as signed.
    pub(super) fn resized(&self, value: Value<'m>, to: Element) -> Value<'m> {
        let from = value.element();
        let cast = match (from.is_float(), from.bits() < to.bits()) {
            _ if from == Element::Index || to == Element::Index => "arith.index_cast",
            (true, true) => "arith.extf",
            (true, false) => "arith.truncf",
            (false, true) => "arith.extsi",
            (false, false) => "arith.trunci",
        };
        self.e.cast(cast, value, to)
    }

    /// A balanced tree. Each level is one op on two halves, so that neighbours stay paired.
    pub(super) fn fold(&self, kind: Combining, elements: &[Value<'m>]) -> Value<'m> {
        if elements[0].element() == Element::I8 && elements.len() >= 4 && kind != Combining::Mul {
            let (packed, rest) = elements.split_at(elements.len() / 4 * 4);
            return rest.iter().fold(self.fold_bytes(kind, packed), |total, &byte| self.combine(kind, total, byte));
        }
        let mut elements = elements.to_vec();
        while elements.len() > 1 {
            let half = if elements.len() >= 4 { elements.len() / 4 * 2 } else { 1 };
            let (low, high) = (self.e.pack(&elements[..half]), self.e.pack(&elements[half..2 * half]));
            elements.splice(..2 * half, self.e.unpack(self.combine(kind, low, high)));
        }
        elements[0]
    }

    fn fold_bytes(&self, kind: Combining, bytes: &[Value<'m>]) -> Value<'m> {
        let e = self.e;
        let words = self.reinterpret(e.pack(bytes), Element::I32);
        match kind {
            Combining::Add => e.cast("arith.trunci", self.sum_bytes(bytes, true), Element::I8),
            Combining::And | Combining::Or | Combining::Xor => {
                let four = e.unpack(self.reinterpret(self.fold(kind, &e.unpack(words)), Element::I8));
                self.combine(kind, self.combine(kind, four[0], four[1]), self.combine(kind, four[2], four[3]))
            }
            // The order of 16-bit numbers is that of their upper bytes, whatever lies below them.
            _ => {
                let raised = e.apply("arith.shli", [words, e.splat(words.ty(), e.cx().integer(Element::I32, 8))]);
                let halves: Vec<_> =
                    [words, raised].into_iter().flat_map(|w| e.unpack(self.reinterpret(w, Element::I16))).collect();
                let best = e.apply("arith.shrui", [self.fold(kind, &halves), e.integer(Element::I16, 8)]);
                e.cast("arith.trunci", best, Element::I8)
            }
        }
    }

    /// The exact sum as an `i32`, four bytes to an instruction.
    pub(super) fn sum_bytes(&self, bytes: &[Value<'m>], signed: bool) -> Value<'m> {
        let e = self.e;
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(4), e.integer(Element::I8, 0));
        let ptx = format!("dp4a.{0}.{0} $0, $1, 0x01010101, $2;", if signed { "s32" } else { "u32" });
        let add = |sum: Value<'m>, &word: &Value<'m>| e.pure_asm(&ptx, "=r,r,r", &[word, sum], sum.ty());
        let words = e.unpack(self.reinterpret(e.pack(&padded), Element::I32));
        // Several short chains overlap better than one long one.
        let sums: Vec<_> = words.chunks(8).map(|chain| chain.iter().fold(e.i32(0), add)).collect();
        self.fold(Combining::Add, &sums)
    }
}
