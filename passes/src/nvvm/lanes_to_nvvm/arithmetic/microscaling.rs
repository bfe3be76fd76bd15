//! The two types of MXFP4, `f4E2M1FN` and `f8E8M0FNU`, and the casts that scale. No target has instructions for them.

use mgpu_dialect::Element::{self, BF16, F4E2M1, F8E8M0, F16, F32, I4, I8, I16, I32};

use super::{
    columns::{Column, each, paired},
    convert::{Rounding, float_to_float, widen},
    expr::Expr,
    fp8,
};

/// The last code of `f8E8M0FNU`.
const POWER_NAN: i64 = 0xff;
/// The bits of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
const AS_F16: [u16; 8] = [0, 0x3800, 0x3c00, 0x3e00, 0x4000, 0x4200, 0x4400, 0x4600];
const AS_BF16: [u16; 8] = [0, 0x3f00, 0x3f80, 0x3fc0, 0x4000, 0x4040, 0x4080, 0x40c0];

/// To f16 or bf16. The eight magnitudes make a table of bytes that `prmt` reads for four elements at once. A word of
/// eight takes 13 or 15 instructions, which matters where such weights feed the tensor cores.
pub fn e2m1_to_halves<'e, 'm>(column: &[Expr<'e, 'm>], to: Element) -> Column<'e, 'm> {
    let (scope, magnitudes) = (column[0].scope, if to == BF16 { AS_BF16 } else { AS_F16 });
    let four = |some: &[Expr<'e, 'm>]| {
        let (word, half) = Expr::join_nibbles(std::array::from_fn(|i| some[i % some.len()]));
        let positions = (word & 0x7777_7777).bits_from(16 * half);
        let [low, high] = [0, 1].map(|byte| {
            let table = u64::from_le_bytes(magnitudes.map(|bits| bits.to_le_bytes()[byte]));
            let [first, second] = [table, table >> 32].map(|bytes| scope.bits(I32, bytes));
            if table == 0 {
                first
            } else {
                Expr::assembly("prmt.b32 $0, $1, $2, $3;", &[I32], &[first, second, positions])[0]
            }
        });
        // Each byte starts with the sign of its element. ptxas would leave (a & b) | c as two instructions.
        let signs = (word << 4).permute(word, 0x5140 + 0x2222 * half);
        let high = Expr::assembly("lop3.b32 $0, $1, 0x80808080, $2, 0xea;", &[I32], &[signs, high])[0];
        [0x5140, 0x7362].into_iter().flat_map(move |pair| low.permute(high, pair).split(to))
    };
    column.chunks(4).flat_map(four).take(column.len()).collect()
}

/// From f32, to the nearest even. What is too large becomes the largest value, and so does NaN.
pub fn to_e2m1<'e, 'm>(x: Expr<'e, 'm>) -> Expr<'e, 'm> {
    (fp8::magnitude_code(x, F4E2M1) | ((x.bits() >> 28) & 8)).resize(I4, false).bitcast(F4E2M1)
}

/// The code is the exponent field of bf16, in which the first, 2^-127, and the last, NaN, need the next bit too.
pub fn power_to_bf16<'e, 'm>(x: Expr<'e, 'm>) -> Expr<'e, 'm> {
    let code = x.bits().resize(I32, false);
    let field = code << 7;
    (field | 0x40).unless((code - 1).below(POWER_NAN - 1), field).resize(I16, false).bitcast(BF16)
}

/// From the magnitude of an f32. A tie goes up, since a significand of 1 is odd, and what is too small becomes 2^-127.
pub fn to_power<'e, 'm>(x: Expr<'e, 'm>, rounding: Rounding) -> Expr<'e, 'm> {
    const DOUBLING: i64 = 1 << 23;
    let bits = x.bits() & 0x7fff_ffff;
    // The first code lies among the denormals. Stretched, they too take one doubling from it to the second.
    let bits = bits.unless(bits.lt(DOUBLING), ((bits << 1) - DOUBLING).binary("llvm.intr.smax", 0));
    let carry = match rounding {
        Rounding::NearestEven | Rounding::NearestAway => DOUBLING / 2,
        Rounding::Upward => DOUBLING - 1,
        Rounding::Downward | Rounding::TowardZero => 0,
    };
    (bits + carry).bits_from(23).binary("llvm.intr.umin", POWER_NAN).resize(I8, false).bitcast(F8E8M0)
}

/// `arith.scaling_extf`: both operands are converted to the result's type, and multiplied there.
pub fn scaled_up<'e, 'm>(column: &[Expr<'e, 'm>], scales: &[Expr<'e, 'm>], to: Element) -> Column<'e, 'm> {
    let wide = if to.bits() < 16 { F32 } else { to };
    let factors = [column, &float_to_float(scales, F8E8M0)].map(|column| float_to_float(column, wide));
    float_to_float(&product(&factors), to)
}

/// The quotient that `arith.scaling_truncf` narrows, which is taken in the operand's type.
pub fn scaled_down<'e, 'm>(column: &[Expr<'e, 'm>], scales: &[Expr<'e, 'm>]) -> Column<'e, 'm> {
    let (from, scales) = (column[0].element, float_to_float(scales, F8E8M0));
    if from == F16 {
        // Its range is not that of the scales, and differs from that of their reciprocals.
        let operands = [widen(column), widen(&float_to_float(&scales, F16))];
        return float_to_float(&each(&operands, |x| x[0] / x[1]), F16);
    }
    // The codes of reciprocals add up to 254, and that of NaN wraps round to itself.
    let inverses: Vec<_> =
        scales.iter().map(|x| (x.bits().literal(POWER_NAN - 1) - x.bits()).bitcast(F8E8M0)).collect();
    let wide = if from.bits() < 16 { F32 } else { from };
    product(&[column, &inverses].map(|column| float_to_float(column, wide)))
}

fn product<'e, 'm>(factors: &[Column<'e, 'm>; 2]) -> Column<'e, 'm> {
    paired(factors, |x| x[0].binary("llvm.fmul", x[1]))
}
