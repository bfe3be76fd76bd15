//! What the hardware's conversions of 8-bit floats give, for targets that lack them.

use mgpu_dialect::Element::{self, F8E5M2, F16, F32, I8, I16};

use super::{expr::Expr, format::Format};

/// The code that conversions give for NaN, in both formats.
const NAN: i64 = 0x7f;

/// From f32, to the nearest even. What is too large becomes the largest finite value.
pub fn encode<'e, 'm>(x: Expr<'e, 'm>, to: Element) -> Expr<'e, 'm> {
    (magnitude_code(x, to) | ((x.bits() >> 24) & 0x80)).unless(x.is_nan(), NAN).resize(I8, false).bitcast(to)
}

/// The same without a sign, as an `i32`. NaN counts as too large.
pub fn magnitude_code<'e, 'm>(x: Expr<'e, 'm>, to: Element) -> Expr<'e, 'm> {
    let (format, wide) = (Format::of(to), Format::of(F32));
    let size = x.abs().binary("llvm.intr.minnum", format.largest);
    let exponent = size.binary("llvm.intr.maxnum", format.smallest_normal()).bits() >> wide.fraction;
    // The lowest bit of this number is worth that of the result, so the sum is rounded as the result must be.
    let shifter = (exponent + (wide.fraction - format.fraction)) << wide.fraction;
    let significand = (size + shifter.bitcast(F32)).bits() - shifter;
    significand + ((exponent - (wide.bias + 1 - format.bias)) << format.fraction)
}

/// To f16, exactly.
pub fn decode<'e, 'm>(x: Expr<'e, 'm>) -> Expr<'e, 'm> {
    let code = x.bits().resize(I16, false);
    if x.element == F8E5M2 {
        return (code << 8).bitcast(F16);
    }
    // With its fields in the places of f16's, it is too small by the difference of the biases.
    let small = (((code & 0x80) << 8) | ((code & NAN) << 7)).bitcast(F16);
    (small * 256.0).unless((code & NAN).eq(NAN), x.scope.bits(F16, 0x7fff))
}
