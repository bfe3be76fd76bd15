//! Integer arithmetic.

use super::{Decoded, lanewise, lanewise_many};
use crate::decode::Decoder;
use crate::registers::Reg;
use crate::types::Type;

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";
const WITH_PAIRS: &str = "u16 u32 u64 s16 s32 s64 u16x2 s16x2";
const WITH_CARRY: &str = "u32 u64 s32 s64";

/// Where an instruction takes its carry from and leaves it, if it is part of a carry chain.
///
/// An H100 subtracts as `a + !b + carry`, so a chain of subtractions starts with the flag set, and a borrow clears it.
fn carries(d: &mut Decoder<'_, '_>) -> Option<(Reg, Reg)> {
    let (takes, gives, first) = (d.opcode().ends_with('c'), d.flag("cc"), u64::from(d.opcode() == "sub"));
    (takes || gives)
        .then(|| (if takes { d.carry() } else { d.literal(first) }, if gives { d.carry() } else { d.sink() }))
}

/// The sum of two words and a carry, and the carry out.
fn add_carrying(ty: Type, a: u64, b: u64, carry: u64) -> [u64; 2] {
    let sum = u128::from(ty.truncate(a)) + u128::from(ty.truncate(b)) + u128::from(carry & 1);
    [sum as u64, (sum >> ty.bits) as u64]
}

pub(super) fn add_sub(d: &mut Decoder<'_, '_>) -> Decoded {
    let adds = d.opcode().starts_with("add");
    let carries = carries(d);
    let saturates = carries.is_none() && d.flag("sat");
    let ty = d.ty(match () {
        () if carries.is_some() => WITH_CARRY,
        () if saturates => "s32",
        () if adds => WITH_PAIRS,
        () => INTEGERS,
    })?;
    let (result, [a, b]) = (d.destination(ty)?, d.sources([ty; 2])?);
    match carries {
        Some((from, to)) if adds => {
            lanewise_many([result, to], [a, b, from], move |[a, b, c]| add_carrying(ty, a, b, c))
        }
        Some((from, to)) => lanewise_many([result, to], [a, b, from], move |[a, b, c]| add_carrying(ty, a, !b, c)),
        None if saturates => {
            let sign = if adds { 1 } else { -1 };
            lanewise(result, [a, b], move |[a, b]| ty.saturate(ty.value(a) + sign * ty.value(b)))
        }
        None if ty.packed => lanewise(result, [a, b], move |pairs| ty.each(pairs, |[a, b]| a.wrapping_add(b))),
        None if adds => lanewise(result, [a, b], |[a, b]| a.wrapping_add(b)),
        None => lanewise(result, [a, b], |[a, b]| a.wrapping_sub(b)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Low,
    High,
    Wide,
}

pub(super) fn multiply(d: &mut Decoder<'_, '_>) -> Decoded {
    let (adds, is_24) = (d.opcode().starts_with("mad"), d.opcode().ends_with("24"));
    let carries = if adds && !is_24 { carries(d) } else { None };
    let parts = [("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)];
    let part = d.one_of(if is_24 || carries.is_some() { &parts[..2] } else { &parts })?;
    let saturates = adds && part == Part::High && carries.is_none() && d.flag("sat");
    let ty = d.ty(match part {
        _ if saturates => "s32",
        _ if is_24 => "u32 s32",
        _ if carries.is_some() => WITH_CARRY,
        Part::Wide => "u16 u32 s16 s32",
        _ => INTEGERS,
    })?;
    let wide = if part == Part::Wide { Type { bits: ty.bits * 2, ..ty } } else { ty };
    let (result, [a, b]) = (d.destination(wide)?, d.sources([ty; 2])?);
    let c = if adds { d.source(wide)? } else { d.literal(0) };
    let factor = if is_24 { Type { bits: 24, ..ty } } else { ty };
    let shift = match part {
        Part::High if is_24 => 16,
        Part::High => ty.bits,
        _ => 0,
    };
    let product = move |a, b| (factor.value(a).wrapping_mul(factor.value(b)) >> shift) as u64;
    match (carries, part) {
        (Some((from, to)), _) => lanewise_many([result, to], [a, b, c, from], move |[a, b, c, carry]| {
            add_carrying(ty, product(a, b), c, carry)
        }),
        _ if saturates => {
            lanewise(result, [a, b, c], move |[a, b, c]| ty.saturate(ty.value(product(a, b)) + ty.value(c)))
        }
        (_, Part::Low) if !is_24 => lanewise(result, [a, b, c], |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        _ => lanewise(result, [a, b, c], move |[a, b, c]| product(a, b).wrapping_add(c)),
    }
}

/// PTX leaves the result of a division by zero open. Here it has all bits set.
pub(super) fn divide(d: &mut Decoder<'_, '_>) -> Decoded {
    let wants_remainder = d.opcode() == "rem";
    let ty = d.ty(INTEGERS)?;
    lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |[a, b]| match (ty.value(a), ty.value(b)) {
        (_, 0) => u64::MAX,
        (a, b) if wants_remainder => (a % b) as u64,
        (a, b) => (a / b) as u64,
    })
}

pub(super) fn sign(d: &mut Decoder<'_, '_>) -> Decoded {
    let negates = d.opcode() == "neg";
    let ty = d.ty("s16 s32 s64")?;
    lanewise(
        d.destination(ty)?,
        d.sources([ty])?,
        move |[a]| if negates || ty.value(a) < 0 { a.wrapping_neg() } else { a },
    )
}

pub(super) fn min_max(d: &mut Decoder<'_, '_>) -> Decoded {
    let (wants_max, relu) = (d.opcode() == "max", d.flag("relu"));
    let ty = d.ty(if relu { "s32 s16x2" } else { WITH_PAIRS })?;
    lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |registers| {
        ty.each(registers, |[a, b]| {
            let chosen = if (ty.value(a) > ty.value(b)) == wants_max { a } else { b };
            if relu && ty.value(chosen) < 0 { 0 } else { chosen }
        })
    })
}

pub(super) fn sad(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty(INTEGERS)?;
    lanewise(d.destination(ty)?, d.sources([ty; 3])?, move |[a, b, c]| {
        c.wrapping_add(ty.value(a).abs_diff(ty.value(b)) as u64)
    })
}

pub(super) fn dot(d: &mut Decoder<'_, '_>) -> Decoded {
    let (terms, skipped) = if d.opcode() == "dp4a" { (4, 0) } else { (2, d.one_of(&[("lo", 0), ("hi", 2)])?) };
    let left = Type { bits: 32 / terms, ..d.ty("u32 s32")? };
    let right = Type { bits: 8, ..d.ty("u32 s32")? };
    lanewise(d.destination(Type::B32)?, d.sources([Type::B32; 3])?, move |[a, b, c]| {
        let term = |i: u32| left.extend(a >> (i * left.bits)).wrapping_mul(right.extend(b >> ((i + skipped) * 8)));
        (0..terms).map(term).fold(c, u64::wrapping_add)
    })
}
