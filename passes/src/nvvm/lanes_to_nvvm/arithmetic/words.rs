//! Narrow elements within 32-bit words. LLVM does not see that bytes which were taken apart only need putting back.

use mgpu_dialect::{
    Element::{self, I8, I32},
    ir::Value,
};

use super::{expr::Expr, stored_as};

/// The `i32` and the bit position that a byte was cut from, if it was.
pub fn origin_of_byte(byte: Value<'_>) -> Option<(Value<'_>, u32)> {
    let cut = byte.defining_op().filter(|op| op.name() == "llvm.trunc")?.operand(0);
    if (byte.ty().as_scalar(), cut.ty().as_scalar()) != (Some(I8), Some(I32)) {
        return None;
    }
    let shifted = cut.defining_op().filter(|op| op.name() == "llvm.lshr").and_then(|shift| {
        let amount = shift.operand(1).defining_op()?.attribute("value")?.as_integer()?;
        matches!(amount, 8 | 16 | 24).then(|| (shift.operand(0), amount as u32))
    });
    Some(shifted.unwrap_or((cut, 0)))
}

impl Expr<'_, '_> {
    /// The `integer` that has the bits of `elements`, the first lowest.
    pub fn join(elements: &[Self], integer: Element) -> Self {
        let origin = origin_of_byte(elements[0].value).filter(|&(word, first)| {
            (0..).zip(elements).all(|(i, element)| origin_of_byte(element.value) == Some((word, first + 8 * i)))
        });
        match origin {
            Some((word, first)) => elements[0].scope.wrap(I32, word).bits_from(first).resize(integer, false),
            None => Self::pack(elements).bitcast(integer),
        }
    }

    /// The reverse of [`Self::join`], for an integer of up to 32 bits.
    pub fn split(self, element: Element) -> Vec<Self> {
        let count = self.element.bits() / element.bits();
        if element.bits() == 8 {
            let word = self.resize(I32, false);
            return (0..count).map(|i| word.bits_from(8 * i).resize(I8, false).bitcast(element)).collect();
        }
        let ty = self.scope.e.cx().vector(&[count.into()], stored_as(element));
        self.scope.wrap(element, Self::op("llvm.bitcast", &[self]).value(ty)).unpack()
    }

    fn bits_from(self, position: u32) -> Self {
        if position == 0 { self } else { self.binary("llvm.lshr", i64::from(position)) }
    }
}
