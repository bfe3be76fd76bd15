//! GELU, in a quarter of the instructions that `erfc` takes. With that, arithmetic and not memory would set the pace.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use mgpu::Element;
use mgpu::builder::Value;

/// The normal distribution's tail beyond `d` is `t P(t) exp(-d² / 2)`, where `t = 1 / (d + 3)`. This is a least-squares
/// fit of `P`, highest power first. In f32 the tail is within a relative `3e-7 (1 + d² / 4)`.
const TAIL: [f32; 9] =
    [-505.94708, 941.52454, -654.17224, 181.99786, -17.906916, 10.380103, 2.98166, 1.204514, 0.39882246];
/// The tail has underflowed here, and infinity would make the product NaN.
const FARTHEST: f32 = 14.0;

/// Of f32 or f64.
pub(crate) fn gelu(x: Value<'_>) -> Value<'_> {
    if x.element() == Element::F64 {
        return 0.5 * x * (x * -FRAC_1_SQRT_2).erfc();
    }
    let (b, distance) = (x.builder(), x.abs().min(FARTHEST));
    let t = b.approximate(|| 1.0 / (distance + 3.0));
    let bell = b.approximate(|| (distance * distance * (-0.5 * LOG2_E)).exp2());
    let ratio = TAIL[2..].iter().fold(t.mul_add(TAIL[0], TAIL[1]), |sum, &term| sum.mul_add(t, term)) * t;
    (distance * ratio).mul_add(-bell, x.max(0))
}
