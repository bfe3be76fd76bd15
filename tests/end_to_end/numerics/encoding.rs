//! What the bits of each element type mean, written to be plain and not fast.

use mgpu::Element::{self, *};

use crate::harness::noise;

pub const INTEGERS: [Element; 7] = [I1, I4, I8, I16, I32, I64, Index];
pub const FLOATS: [Element; 6] = [F8E4M3, F8E5M2, F16, BF16, F32, F64];

pub fn wrap(element: Element, value: i128) -> u64 {
    value as u64 & u64::MAX >> (64 - element.bits())
}

pub fn signed(element: Element, bits: u64) -> i128 {
    i128::from(bits) << (128 - element.bits()) >> (128 - element.bits())
}

pub fn sign_bit(element: Element) -> u64 {
    1 << (element.bits() - 1)
}

pub fn fraction_bits(element: Element) -> u32 {
    match element {
        F8E4M3 => 3,
        F8E5M2 => 2,
        F16 => 10,
        BF16 => 7,
        F32 => 23,
        _ => 52,
    }
}

/// The code after that of the largest number.
pub fn overflow_code(element: Element) -> u64 {
    if element == F8E4M3 { 0x7f } else { sign_bit(element) - (1 << fraction_bits(element)) }
}

/// The value of a code without a sign, as if no code were special.
fn magnitude(element: Element, code: u64) -> f64 {
    let fraction = fraction_bits(element);
    let (field, bias) = (code >> fraction, (1 << (element.bits() - fraction - 2)) - 1);
    let significand = code - (field.saturating_sub(1) << fraction);
    significand as f64 * f64::from_bits((1023 + field.max(1) - bias - u64::from(fraction)) << 52)
}

pub fn decode(element: Element, bits: u64) -> f64 {
    let (code, sign) = (bits & (sign_bit(element) - 1), if bits & sign_bit(element) == 0 { 1.0 } else { -1.0 });
    match code.cmp(&overflow_code(element)) {
        _ if element == F64 => f64::from_bits(bits),
        std::cmp::Ordering::Less => sign * magnitude(element, code),
        std::cmp::Ordering::Equal if element != F8E4M3 => sign * f64::INFINITY,
        _ => f64::NAN.copysign(sign),
    }
}

/// Upstream's rounding modes in their order, and that of `mgpu.saturate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    NearestEven,
    Downward,
    Upward,
    TowardZero,
    NearestAway,
    Saturating,
}

pub fn round(element: Element, value: f64, rounding: Rounding) -> u64 {
    if element == F64 {
        return value.to_bits();
    }
    if value.is_nan() {
        return sign_bit(element) - 1;
    }
    let (size, negative, overflow) = (value.abs(), value.is_sign_negative(), overflow_code(element));
    let inner = (0..element.bits() - 1).rev().fold(0, |code, bit| {
        let larger = code | 1 << bit;
        if larger < overflow && magnitude(element, larger) <= size { larger } else { code }
    });
    let middle = f64::midpoint(magnitude(element, inner), magnitude(element, inner + 1));
    let (inexact, nearer) = (size > magnitude(element, inner), size > middle || (size == middle && inner % 2 == 1));
    let outwards = match rounding {
        Rounding::Saturating => nearer && inner + 1 < overflow,
        _ if value.is_infinite() => true,
        Rounding::NearestEven => nearer,
        Rounding::Downward => inexact && negative,
        Rounding::Upward => inexact && !negative,
        Rounding::TowardZero => false,
        Rounding::NearestAway => size >= middle,
    };
    inner + u64::from(outwards) + if negative { sign_bit(element) } else { 0 }
}

pub fn encode(element: Element, value: f64) -> u64 {
    if element == F32 { (value as f32).to_bits().into() } else { round(element, value, Rounding::NearestEven) }
}

/// All NaNs are alike; the two zeros are not.
pub fn same(element: Element, a: u64, b: u64) -> bool {
    a == b || (element.is_float() && decode(element, a).is_nan() && decode(element, b).is_nan())
}

/// The edges of a type, then random bits. A type with at most `count` values gives them all.
pub fn samples(element: Element, count: usize) -> Vec<u64> {
    if 1u128 << element.bits() <= count as u128 {
        return (0..1 << element.bits()).collect();
    }
    let sign = sign_bit(element);
    let edges = if element.is_float() {
        let (normal, overflow) = (1 << fraction_bits(element), overflow_code(element));
        let numbers = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 10.0].map(|number| encode(element, number));
        let codes = [0, 1, normal - 1, normal, numbers[0] - 1, overflow - 1, overflow, sign - 1].into_iter();
        codes.chain(numbers).flat_map(|code| [code, code | sign]).collect()
    } else {
        let small = (-3..=7).map(|number| wrap(element, number));
        small.chain([sign - 1, sign, sign + 1, (element.bits() - 1).into(), element.bits().into()]).collect::<Vec<_>>()
    };
    edges.into_iter().chain((0..).map(|i| wrap(element, noise(i).into()))).take(count).collect()
}
