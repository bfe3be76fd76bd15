//! Comparison and selection.

use super::{Decoded, lanewise, lanewise_many};
use crate::decode::Decoder;
use crate::real::Format;
use crate::registers::Reg;
use crate::types::Type;

const SCALARS: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";
const COMPARED: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64 f16 f16x2 bf16 bf16x2";

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

#[derive(Clone, Copy)]
struct Comparison {
    ty: Type,
    /// The outcomes for which it holds.
    outcomes: u8,
    ftz: bool,
}

impl Comparison {
    fn decode(d: &mut Decoder<'_, '_>) -> Result<Self, String> {
        let ty = d.ty(COMPARED)?;
        let orders = [LESS, LESS | EQUAL, GREATER, GREATER | EQUAL, EQUAL, LESS | GREATER];
        let mut names: Vec<_> = ["lt", "le", "gt", "ge", "eq", "ne"].into_iter().zip(orders).collect();
        if ty.format().is_some() {
            names.extend(["ltu", "leu", "gtu", "geu", "equ", "neu"].into_iter().zip(orders.map(|set| set | UNORDERED)));
            names.extend([("num", !UNORDERED), ("nan", UNORDERED)]);
        } else if !ty.is_signed() {
            names.extend(["lo", "ls", "hi", "hs"].into_iter().zip(orders));
        }
        let ftz = matches!(ty.format(), Some(Format::F16 | Format::F32)) && d.flag("ftz");
        Ok(Self { ty, outcomes: d.one_of(&names)?, ftz })
    }

    #[inline]
    fn holds_of<T: PartialOrd>(self, a: T, b: T) -> bool {
        let outcome = (u8::from(a < b) * LESS) | (u8::from(a == b) * EQUAL) | (u8::from(a > b) * GREATER);
        self.outcomes & if outcome == 0 { UNORDERED } else { outcome } != 0
    }

    fn holds(self, a: u64, b: u64) -> bool {
        match self.ty.format() {
            Some(format) => {
                self.holds_of(format.value(format.flush(a, self.ftz)), format.value(format.flush(b, self.ftz)))
            }
            None => self.holds_of(self.ty.value(a), self.ty.value(b)),
        }
    }
}

/// How a comparison joins a further predicate: a truth table, indexed by the two as bits 1 and 0.
#[derive(Clone, Copy, PartialEq)]
struct Join(u8);

impl Join {
    const NONE: Self = Self(0b1100);

    /// Also takes the predicate, which is the last operand.
    fn decode(d: &mut Decoder<'_, '_>) -> Result<(Self, Reg), String> {
        let Some([plain, negated]) =
            d.choice(&[("and", [0b1000, 0b0100]), ("or", [0b1110, 0b1101]), ("xor", [0b0110, 0b1001])])
        else {
            return Ok((Self::NONE, d.literal(0)));
        };
        let other = d.predicate()?;
        Ok((Self(if other.negated { negated } else { plain }), other.reg))
    }

    fn apply(self, holds: bool, other: u64) -> u64 {
        u64::from(self.0) >> (u64::from(holds) << 1 | other & 1) & 1
    }
}

pub(super) fn setp(d: &mut Decoder<'_, '_>) -> Decoded {
    let comparison = Comparison::decode(d)?;
    let ty = comparison.ty;
    let ([p, q], [a, b], (join, c)) = (d.destination_pair(Type::PRED)?, d.sources([ty; 2])?, Join::decode(d)?);
    if join != Join::NONE || q != d.sink() {
        lanewise_many([p, q], [a, b, c], move |[a, b, c]| {
            let first = comparison.holds(a, b);
            let second = if ty.packed { comparison.holds(a >> 16, b >> 16) } else { !first };
            [join.apply(first, c), join.apply(second, c)]
        })
    } else if ty.format().is_some() {
        lanewise(p, [a, b], move |[a, b]| comparison.holds(a, b).into())
    } else {
        // With the sign bit flipped, signed numbers compare as unsigned ones do.
        let (spare, flip) = (64 - ty.bits, u64::from(ty.is_signed()) << 63);
        lanewise(p, [a, b], move |[a, b]| {
            comparison.holds_of(a.wrapping_shl(spare) ^ flip, b.wrapping_shl(spare) ^ flip).into()
        })
    }
}

pub(super) fn set(d: &mut Decoder<'_, '_>) -> Decoded {
    let to = d.ty("u16 s16 u32 s32 f16 f16x2 bf16 bf16x2 f32")?;
    let comparison = Comparison::decode(d)?;
    let (ty, truth) = (comparison.ty, to.format().map_or(u64::MAX, Format::one));
    let (result, [a, b], (join, c)) = (d.destination(to)?, d.sources([ty; 2])?, Join::decode(d)?);
    lanewise(result, [a, b, c], move |[a, b, c]| {
        ty.each([a, b], |[a, b]| truth * join.apply(comparison.holds(a, b), c))
    })
}

pub(super) fn selp(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty(SCALARS)?;
    let (result, [a, b], choice) = (d.destination(ty)?, d.sources([ty; 2])?, d.predicate()?);
    let [a, b] = if choice.negated { [b, a] } else { [a, b] };
    lanewise(result, [a, b, choice.reg], |[a, b, choice]| if choice & 1 == 1 { a } else { b })
}

pub(super) fn slct(d: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, tested) = (d.ty(SCALARS)?, d.ty("s32 f32")?);
    let comparison = Comparison { ty: tested, outcomes: GREATER | EQUAL, ftz: tested == Type::F32 && d.flag("ftz") };
    lanewise(
        d.destination(ty)?,
        d.sources([ty, ty, tested])?,
        move |[a, b, c]| if comparison.holds(c, 0) { a } else { b },
    )
}
