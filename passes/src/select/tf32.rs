//! Rounding to tf32.

use mgpu_dialect::{Element, ir::Value, ops::FloatPredicate};

use super::Selector;

/// The low bits of an `f32` that the tensor cores ignore.
const CUT_BITS: i64 = 13;

impl<'m> Selector<'_, 'm> {
    /// Rounds `f32` to the nearest tf32, ties to even, and leaves other types alone. The hardware would truncate.
    pub(super) fn as_tf32(&self, value: Value<'m>) -> Value<'m> {
        if value.element() != Element::F32 {
            return value;
        }
        let (e, bits) = (self.e, self.e.cast("arith.bitcast", value, Element::I32));
        let number = |n| e.splat(bits.ty(), e.cx().integer(Element::I32, n));
        let with = |name, x, n| e.apply(name, [x, number(n)]);
        let is_odd = with("arith.andi", with("arith.shrui", bits, CUT_BITS), 1);
        let raised = e.apply("arith.addi", [with("arith.addi", bits, (1 << (CUT_BITS - 1)) - 1), is_odd]);
        // A NaN would carry into the sign, or lose its whole payload.
        let kept = e.select(e.compare_floats(FloatPredicate::Uno, value, value), number(i32::MAX.into()), raised);
        e.cast("arith.bitcast", with("arith.andi", kept, -1 << CUT_BITS), Element::F32)
    }
}
