//! `cvt`. An integer result is extended to 64 bits, because its register may be wider than its type.

use super::float::Mode;
use super::{Decoded, lanewise};
use crate::decode::Decoder;
use crate::real::{Format, Real, Rounding};
use crate::types::{Class, Type};

const TYPES: &str = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64 tf32 f16x2 bf16x2 e4m3x2 e5m2x2";

const TO_INTEGER: [(&str, Rounding); 4] =
    [("rni", Rounding::NearestEven), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];

pub(super) fn cvt(d: &mut Decoder<'_, '_>) -> Decoded {
    if d.flag("pack") {
        return pack(d);
    }
    let (to, from) = (d.ty(TYPES)?, d.ty(TYPES)?);
    let is_defined = match (to.packed, from.packed) {
        _ if from.format() == Some(Format::TF32) => false,
        (true, true) => matches!(
            [to, from].map(|ty| (ty.bits, ty.format())),
            [(8, _), (_, Some(Format::F16))] | [(_, Some(Format::F16)), (8, _)]
        ),
        (true, false) => from == Type::F32,
        (false, true) => false,
        (false, false) => to.format() != Some(Format::TF32) || from == Type::F32,
    };
    if !is_defined {
        return Err("there is no conversion between these types".into());
    }
    let result = d.destination(to)?;
    let ftz = (to == Type::F32 || from == Type::F32) && d.flag("ftz");
    let flushes_input = ftz && from == Type::F32;
    match (to.format(), from.format()) {
        (None, None) if d.flag("sat") => lanewise(result, d.sources([from])?, move |[a]| to.saturate(from.value(a))),
        (None, None) => lanewise(result, d.sources([from])?, move |[a]| to.extend(from.extend(a))),
        (None, Some(format)) => {
            let rounding = d.one_of(&TO_INTEGER)?;
            // It saturates in any case.
            d.flag("sat");
            let nan = if from.bits == 64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
            lanewise(result, d.sources([from])?, move |[a]| match format.value(format.flush(a, flushes_input)) {
                x if x.is_nan() => nan,
                x => to.saturate(rounding.to_integer(x) as i128),
            })
        }
        (Some(format), None) => {
            let mode = Mode { rounding: d.one_of(&Rounding::MODIFIERS)?, sat: d.flag("sat"), ..Mode::plain(format) };
            lanewise(result, d.sources([from])?, move |[a]| {
                mode.finish(format.round(Real::integer(from.value(a)), mode.rounding))
            })
        }
        (Some(format), Some(source)) => {
            let conversion = BetweenFloats::decode(d, format, source, ftz)?;
            if to.packed && !from.packed {
                lanewise(result, d.sources([from; 2])?, move |[high, low]| {
                    conversion.apply(high) << to.bits | conversion.apply(low)
                })
            } else if to.packed {
                lanewise(result, d.sources([from])?, move |[a]| {
                    conversion.apply(a >> from.bits) << to.bits | conversion.apply(a)
                })
            } else if conversion.mode.rounding == Rounding::NearestAway {
                // The hardware only cuts a NaN short, which can make it infinite. `.satfinite` then steps down.
                lanewise(result, d.sources([from])?, move |[a]| match source.is_nan(a) {
                    true => ((a >> 13) - u64::from(conversion.stays_finite)) << 13,
                    false => conversion.apply(a) << 13,
                })
            } else if format == Format::TF32 {
                lanewise(result, d.sources([from])?, move |[a]| conversion.apply(a) << 13)
            } else if (format, source) == (Format::F32, Format::BF16) && conversion.mode == Mode::plain(format) {
                // The hardware shifts, so even a NaN keeps its bits.
                lanewise(result, d.sources([from])?, |[a]| (a & 0xffff) << 16)
            } else {
                lanewise(result, d.sources([from])?, move |[a]| conversion.apply(a))
            }
        }
    }
}

#[derive(Clone, Copy)]
struct BetweenFloats {
    mode: Mode,
    from: Format,
    flushes_input: bool,
    to_integer: Option<Rounding>,
    stays_finite: bool,
}

impl BetweenFloats {
    fn decode(d: &mut Decoder<'_, '_>, to: Format, from: Format, ftz: bool) -> Result<Self, String> {
        let is_fp8 = matches!(to, Format::E4M3 | Format::E5M2);
        let rounding = match to {
            Format::TF32 => {
                d.one_of(&[("rna", Rounding::NearestAway), ("rn", Rounding::NearestEven), ("rz", Rounding::Zero)])?
            }
            _ if is_fp8 => d.one_of(&Rounding::MODIFIERS[..1])?,
            _ if to.sign() < from.sign() => d.one_of(&Rounding::MODIFIERS)?,
            _ => d.choice(&Rounding::MODIFIERS).unwrap_or(Rounding::NearestEven),
        };
        let is_narrow = !matches!(to, Format::F32 | Format::F64);
        let stays_finite = is_narrow && d.flag("satfinite");
        if is_fp8 && !stays_finite {
            return Err("expected `.satfinite`".into());
        }
        let (sat, relu) = (d.flag("sat"), is_narrow && d.flag("relu"));
        Ok(Self {
            mode: Mode { format: to, rounding, ftz: ftz && to == Format::F32, sat, relu },
            from,
            // On the way to f16 the hardware ignores `.ftz`.
            flushes_input: ftz && from == Format::F32 && to != Format::F16,
            to_integer: if to == from { d.choice(&TO_INTEGER) } else { None },
            stays_finite,
        })
    }

    fn apply(self, bits: u64) -> u64 {
        let to = self.mode.format;
        // The hardware flushes by arithmetic, which loses the payload of a NaN.
        let bits = if self.flushes_input && self.from.is_nan(bits) { self.from.canonical_nan() } else { bits };
        self.mode.finish(match self.from.value(self.from.flush(bits, self.flushes_input)) {
            x if x.is_nan() && [to, self.from].contains(&Format::F64) => to.nan_from(self.from, bits),
            x if x.is_nan() => to.canonical_nan(),
            x => {
                let rounded = to.round(self.to_integer.map_or(x, |way| way.to_integer(x)).into(), self.mode.rounding);
                if self.stays_finite { to.saturate_finite(rounded) } else { rounded }
            }
        })
    }
}

fn pack(d: &mut Decoder<'_, '_>) -> Decoded {
    d.require("sat")?;
    let (unsigned, signed) = (|bits| Type::scalar(Class::Unsigned, bits), |bits| Type::scalar(Class::Signed, bits));
    let to = match d.choice(&[("u2", unsigned(2)), ("s2", signed(2)), ("u4", unsigned(4)), ("s4", signed(4))]) {
        Some(to) => to,
        None => d.ty("u8 s8 u16 s16")?,
    };
    let from = d.ty("s32")?;
    let (result, [high, low]) = (d.destination(Type::B32)?, d.sources([from; 2])?);
    let rest = if to.bits == 16 { d.literal(0) } else { d.ty("b32").and_then(|ty| d.source(ty))? };
    lanewise(result, [high, low, rest], move |[high, low, rest]| {
        let narrow = |value| to.truncate(to.saturate(from.value(value)));
        (rest << to.bits | narrow(high)) << to.bits | narrow(low)
    })
}
