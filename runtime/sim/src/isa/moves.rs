//! Moves between registers, and between kinds of address.

use super::{Decoded, Op, Special, lanewise, lanewise_many};
use crate::decode::Decoder;
use crate::registers::Reg;
use crate::space::Space;
use crate::syntax::Operand;
use crate::types::{Class, Type};

/// The two rows of a 128-bit register.
pub(super) fn halves(reg: Reg) -> [Reg; 2] {
    [reg, Reg(reg.0 + 1)]
}

pub(super) fn mov(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = d.ty("pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64")?;
    // A vector as operand splits the register into equal parts, lowest first.
    let part = |count: usize| match count {
        2 | 4 if ty.bits >= 8 * count as u32 => Ok(Type::scalar(Class::Bits, ty.bits / count as u32)),
        _ => Err(format!("{} bits do not split into {count} parts", ty.bits)),
    };
    let rows = |reg, spare| if ty.bits == 128 { halves(reg) } else { [reg, spare] };
    let (sink, zero) = (d.sink(), d.literal(0));
    match d.remaining() {
        [_, Operand::Name { name: "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", .. }] => {
            let result = d.destination(ty)?;
            d.name().map(|_| Op::Time(result))
        }
        [Operand::Vector(parts), _] if parts.len() > 1 => {
            let (part, mut results) = (part(parts.len())?, [sink; 4]);
            for (result, operand) in results.iter_mut().zip(d.vector(parts.len())?) {
                *result = d.destination_of(operand, part)?;
            }
            lanewise_many(results, rows(d.source(ty)?, zero), move |[low, high]| {
                let whole = u128::from(high) << 64 | u128::from(low);
                std::array::from_fn(|at| whole.wrapping_shr(at as u32 * part.bits) as u64)
            })
        }
        [_, Operand::Vector(parts)] if parts.len() > 1 => {
            let (part, results, mut sources) = (part(parts.len())?, rows(d.destination(ty)?, sink), [zero; 4]);
            for (source, operand) in sources.iter_mut().zip(d.vector(parts.len())?) {
                *source = d.source_of(operand, part)?;
            }
            lanewise_many(results, sources, move |parts| {
                let whole =
                    parts.iter().rev().fold(0, |whole, &bits| whole << part.bits | u128::from(part.truncate(bits)));
                [whole as u64, (whole >> 64) as u64]
            })
        }
        _ => {
            let (to, from) = (&d.vector(1)?[0], &d.vector(1)?[0]);
            let (result, source) = (d.destination_of(to, ty)?, d.source_of(from, ty)?);
            if ty.bits == 128 {
                lanewise_many(halves(result), halves(source), |both| both)
            } else {
                lanewise(result, [source], |[a]| a)
            }
        }
    }
}

pub(super) fn cvta(d: &mut Decoder<'_, '_>) -> Decoded {
    let (leaves_generic, space, ty) = (d.flag("to"), d.one_of(&Space::MODIFIERS)?, d.ty("u64")?);
    let (result, source, window) = (d.destination(ty)?, d.sources([ty])?, space.window());
    if leaves_generic {
        lanewise(result, source, move |[address]| address.wrapping_sub(window))
    } else {
        lanewise(result, source, move |[address]| window.wrapping_add(space.truncate(address)))
    }
}

pub(super) fn isspacep(d: &mut Decoder<'_, '_>) -> Decoded {
    let space = d.one_of(&Space::MODIFIERS)?;
    let (result, source, rank) = (d.destination(Type::PRED)?, d.source(Type::B64)?, d.special(Special::Rank));
    lanewise(result, [source, rank], move |[address, rank]| match (Space::of_generic(address).0, space) {
        (Space::Cluster, Space::Shared) => (Space::rank_of(address) as u64 == rank).into(),
        (found, _) => (found == space).into(),
    })
}

/// `mapa` and `getctarank`.
pub(super) fn peer_address(d: &mut Decoder<'_, '_>) -> Decoded {
    let ty = if d.flag("shared::cluster") { d.ty("u32 u64")? } else { d.ty("u64")? };
    if d.opcode() == "getctarank" {
        return lanewise(d.destination(Type::B32)?, d.sources([ty])?, |[address]| Space::rank_of(address) as u64);
    }
    lanewise(d.destination(ty)?, d.sources([ty, Type::B32])?, |[address, rank]| {
        Space::in_block(address, rank as u32 as usize)
    })
}
