//! Narrow elements within 32-bit words. LLVM does not see that bytes which were taken apart only need putting back.

use mgpu_dialect::{
    Element::{self, I4, I8, I32},
    ir::Value,
};

use super::{expr::Expr, stored_as};

/// The `i32` and the bit position that a byte was cut from, if it was.
pub fn origin_of_byte(byte: Value<'_>) -> Option<(Value<'_>, u32)> {
    origin_of(byte, I8)
}

fn origin_of(field: Value<'_>, element: Element) -> Option<(Value<'_>, u32)> {
    let cut = field.defining_op().filter(|op| op.name() == "llvm.trunc")?.operand(0);
    if (field.ty().as_scalar(), cut.ty().as_scalar()) != (Some(element), Some(I32)) {
        return None;
    }
    let shifted = cut.defining_op().filter(|op| op.name() == "llvm.lshr").and_then(|shift| {
        let amount = shift.operand(1).defining_op()?.attribute("value")?.as_integer()?;
        ((1..32).contains(&amount) && amount % i64::from(element.bits()) == 0)
            .then(|| (shift.operand(0), amount as u32))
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

    /// An `i32` with one `i4` at the bottom of each half. Its other bits are arbitrary.
    pub fn spread_nibbles(low: Self, high: Self) -> Self {
        let Some((word, byte)) = Self::byte_of(low, high) else {
            return low.resize(I32, false) | high.resize(I32, false) << 16;
        };
        word.permute(word.bits_from(4), 0x400 + byte * 0x101)
    }

    /// An `i32` with four nibbles in one of its halves, and the number of that half.
    pub fn join_nibbles([a, b, c, d]: [Self; 4]) -> (Self, u32) {
        let [(low, first), (high, second)] = [(a, b), (c, d)].map(|(low, high)| {
            Self::byte_of(low, high).unwrap_or_else(|| (low.resize(I32, false) | high.resize(I32, false) << 4, 0))
        });
        match low.value == high.value && first % 2 == 0 && second == first + 1 {
            true => (low, first / 2),
            false => (low.permute(high, first | (second + 4) << 4), 0),
        }
    }

    /// The `i32` of which two nibbles were one byte, and the number of that byte.
    fn byte_of(low: Self, high: Self) -> Option<(Self, u32)> {
        let is_byte = |&(word, first): &_| first % 8 == 0 && origin_of(high.value, I4) == Some((word, first + 4));
        origin_of(low.value, I4).filter(is_byte).map(|(word, first)| (low.scope.wrap(I32, word), first / 8))
    }

    /// The bytes of two words that the nibbles of `selector` number.
    pub fn permute(self, other: Self, selector: u32) -> Self {
        Self::assembly(&format!("prmt.b32 $0, $1, $2, {selector};"), &[I32], &[self, other])[0]
    }

    pub fn bits_from(self, position: u32) -> Self {
        if position == 0 { self } else { self.binary("llvm.lshr", i64::from(position)) }
    }
}
