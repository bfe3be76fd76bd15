//! Logic, shifts and bit fields.

use super::{Decoded, lanewise, lanewise_many};
use crate::decode::Decoder;
use crate::types::Type;

const B32: Type = Type::B32;
const CLAMPS: [(&str, bool); 2] = [("clamp", true), ("wrap", false)];

/// The lowest `count` bits.
fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// A count of bits from a 32-bit operand, under `.clamp` or `.wrap`.
fn bit_count(operand: u64, clamps: bool) -> u64 {
    if clamps { B32.truncate(operand).min(32) } else { operand & 31 }
}

pub(super) fn logic(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("pred b16 b32 b64")?;
    let result = d.destination(ty)?;
    match d.opcode() {
        "and" => lanewise(result, d.sources([ty; 2])?, |[a, b]| a & b),
        "or" => lanewise(result, d.sources([ty; 2])?, |[a, b]| a | b),
        "xor" => lanewise(result, d.sources([ty; 2])?, |[a, b]| a ^ b),
        "not" => lanewise(result, d.sources([ty])?, |[a]| !a),
        _ => lanewise(result, d.sources([ty])?, move |[a]| (ty.truncate(a) == 0).into()),
    }
}

pub(super) fn lop3(d: &mut Decoder<'_, '_>) -> Decoded {
    let joins_by_and = d.choice(&[("and", true), ("or", false)]);
    d.ty("b32")?;
    let (results, [a, b, c], table) = (d.destination_pair(B32)?, d.sources([B32; 3])?, d.immediate()?);
    let look_up = move |[a, b, c]: [u64; 3]| {
        let input = |word: u64, wanted: u32| if wanted & 1 == 1 { word } else { !word };
        let rows = (0..8).filter(|row| table >> row & 1 == 1);
        rows.fold(0, |word, row| word | input(a, row >> 2) & input(b, row >> 1) & input(c, row))
    };
    let Some(joins_by_and) = joins_by_and else { return lanewise(results[0], [a, b, c], look_up) };
    let q = d.predicate()?;
    lanewise_many(results, [a, b, c, q.reg], move |[a, b, c, other]| {
        let word = look_up([a, b, c]);
        let (set, other) = (u64::from(word as u32 != 0), other ^ u64::from(q.negated));
        [word, if joins_by_and { set & other } else { set | other }]
    })
}

pub(super) fn shift(d: &mut Decoder<'_, '_>) -> Decoded {
    let is_left = d.opcode() == "shl";
    let ty = d.ty(if is_left { "b16 b32 b64" } else { "b16 b32 b64 u16 u32 u64 s16 s32 s64" })?;
    let (result, sources) = (d.destination(ty)?, d.sources([ty, B32])?);
    if is_left {
        lanewise(result, sources, |[a, b]| a.unbounded_shl(b as u32))
    } else if ty.is_signed() {
        lanewise(result, sources, move |[a, b]| (ty.extend(a) as i64).unbounded_shr(b as u32) as u64)
    } else {
        lanewise(result, sources, move |[a, b]| ty.truncate(a).unbounded_shr(b as u32))
    }
}

pub(super) fn funnel_shift(d: &mut Decoder<'_, '_>) -> Decoded {
    let (is_left, clamps, _) = (d.one_of(&[("l", true), ("r", false)])?, d.one_of(&CLAMPS)?, d.ty("b32")?);
    lanewise(d.destination(B32)?, d.sources([B32; 3])?, move |[low, high, count]| {
        let count = bit_count(count, clamps);
        (high << 32 | B32.truncate(low)) >> if is_left { 32 - count } else { count }
    })
}

pub(super) fn whole_word(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("b32 b64")?;
    let spare = 64 - ty.bits;
    let (result, source) = (d.destination(if d.opcode() == "brev" { ty } else { B32 })?, d.sources([ty])?);
    match d.opcode() {
        "popc" => lanewise(result, source, move |[a]| ty.truncate(a).count_ones().into()),
        "clz" => lanewise(result, source, move |[a]| (ty.truncate(a).leading_zeros() - spare).into()),
        _ => lanewise(result, source, move |[a]| a.reverse_bits() >> spare),
    }
}

pub(super) fn bfind(d: &mut Decoder<'_, '_>) -> Decoded {
    let (wants_shift, ty) = (d.flag("shiftamt"), d.ty("u32 u64 s32 s64")?);
    lanewise(d.destination(B32)?, d.sources([ty])?, move |[a]| {
        let position = ty.truncate(if ty.value(a) < 0 { !a } else { a }).checked_ilog2();
        position.map_or(u32::MAX, |position| if wants_shift { ty.bits - 1 - position } else { position }).into()
    })
}

pub(super) fn fns(d: &mut Decoder<'_, '_>) -> Decoded {
    d.ty("b32")?;
    lanewise(d.destination(B32)?, d.sources([B32; 3])?, |[mask, base, offset]| {
        let (base, offset) = (base & 31, offset as i32);
        let is_set = |position: &u64| mask >> position & 1 == 1;
        let found = match offset {
            0 => Some(base).filter(is_set),
            1.. => (base..32).filter(is_set).nth(offset as usize - 1),
            _ => (0..=base).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
        };
        found.unwrap_or(u64::MAX)
    })
}

/// The start or length of a field. The manual takes the lowest byte, but for 64 bits the hardware takes the word.
fn field_bound(ty: Type, operand: u64) -> u64 {
    if ty.bits == 64 { B32.truncate(operand) } else { operand & 0xff }.min(64)
}

pub(super) fn bfe(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("u32 u64 s32 s64")?;
    lanewise(d.destination(ty)?, d.sources([ty, B32, B32])?, move |[a, start, length]| {
        let field = (ty.value(a) >> field_bound(ty, start)) as u64;
        match field_bound(ty, length) {
            0 => 0,
            length => Type { bits: length as u32, ..ty }.extend(field),
        }
    })
}

pub(super) fn bfi(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("b32 b64")?;
    lanewise(d.destination(ty)?, d.sources([ty, ty, B32, B32])?, move |[field, into, start, length]| {
        let start = field_bound(ty, start) as u32;
        let mask = low_bits(field_bound(ty, length)).unbounded_shl(start);
        into & !mask | field.unbounded_shl(start) & mask
    })
}

pub(super) fn szext(d: &mut Decoder<'_, '_>) -> Decoded {
    let (clamps, ty) = (d.one_of(&CLAMPS)?, d.ty("u32 s32")?);
    lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |[a, bits]| match bit_count(bits, clamps) {
        0 => 0,
        bits => Type { bits: bits as u32, ..ty }.extend(a),
    })
}

pub(super) fn bmsk(d: &mut Decoder<'_, '_>) -> Decoded {
    let (clamps, _) = (d.one_of(&CLAMPS)?, d.ty("b32")?);
    lanewise(d.destination(B32)?, d.sources([B32; 2])?, move |[start, length]| {
        low_bits(bit_count(length, clamps)) << bit_count(start, clamps)
    })
}

pub(super) fn prmt(d: &mut Decoder<'_, '_>) -> Decoded {
    // Each mode is four selectors of the generic form.
    let mode: Option<[u16; 4]> = d.choice(&[
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ]);
    d.ty("b32")?;
    lanewise(d.destination(B32)?, d.sources([B32; 3])?, move |[a, b, c]| {
        let bytes = (b << 32 | B32.truncate(a)).to_le_bytes();
        let selector = mode.map_or(c as u16, |selectors| selectors[c as usize & 3]);
        let pick = |nibble: u16| {
            let byte = bytes[usize::from(nibble & 7)];
            if nibble & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        };
        u32::from_le_bytes([pick(selector), pick(selector >> 4), pick(selector >> 8), pick(selector >> 12)]).into()
    })
}
