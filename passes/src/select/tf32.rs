//! Rounding to tf32.

use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, FloatPredicate},
};

use super::Selector;

/// The low bits of an `f32` that the tensor cores ignore.
const CUT_BITS: i64 = 13;

impl<'m> Selector<'_, 'm> {
    /// Rounds `f32` to the nearest tf32, ties to even, and leaves other types alone. The hardware would truncate.
    pub(super) fn as_tf32(&self, value: Value<'m>) -> Value<'m> {
        if value.element() != Element::F32 {
            return value;
        }
        let (e, bits) = (self.e, self.e.cast(Arith::Bitcast, value, Element::I32));
        let number = |n| e.splat(bits.ty(), e.cx().integer(Element::I32, n));
        let with = |name, x, n| e.apply(name, [x, number(n)]);
        let is_odd = with(Arith::AndI, with(Arith::ShrUI, bits, CUT_BITS), 1);
        let raised = e.apply(Arith::AddI, [with(Arith::AddI, bits, (1 << (CUT_BITS - 1)) - 1), is_odd]);
        // A NaN would carry into the sign, or lose its whole payload.
        let kept = e.select(e.compare_floats(FloatPredicate::Uno, value, value), number(i32::MAX.into()), raised);
        e.cast(Arith::Bitcast, with(Arith::AndI, kept, -1 << CUT_BITS), Element::F32)
    }
}
