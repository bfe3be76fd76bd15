//! Floating-point arithmetic.

use super::{Decoded, lanewise};
use crate::decode::Decoder;
use crate::real::{Format, Real, Rounding};
use crate::types::Type;

pub(super) const FLOATS: &str = "f16 f16x2 bf16 bf16x2 f32 f64";

/// Takes a floating-point type from among the `allowed` names.
pub(super) fn float_type(d: &mut Decoder<'_, '_>, allowed: &str) -> Result<(Type, Format), String> {
    let ty = d.ty(allowed)?;
    Ok((ty, ty.format().ok_or("expected a floating-point type")?))
}

/// How an instruction treats its operands and its result.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    pub ftz: bool,
    pub sat: bool,
    pub relu: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Self {
        Self { format, rounding: Rounding::NearestEven, ftz: false, sat: false, relu: false }
    }

    /// Applies `.ftz`, `.sat` and `.relu` to a rounded result.
    pub fn finish(self, bits: u64) -> u64 {
        let bits = self.format.flush(bits, self.ftz);
        match () {
            () if self.sat => self.format.saturate_unit(bits),
            () if self.relu => self.format.relu(bits),
            () => bits,
        }
    }

    /// Only f64 carries the payload of a NaN through arithmetic. The first operand's comes last.
    fn nan(self, operands: &[u64]) -> u64 {
        let mut candidates = operands[1..].iter().chain(&operands[..1]);
        let carried = candidates.find(|&&bits| self.format == Format::F64 && self.format.is_nan(bits));
        carried.map_or(self.format.canonical_nan(), |&bits| self.format.nan_from(self.format, bits))
    }

    pub fn apply<const N: usize>(self, operands: [u64; N], f: Exact<N>) -> u64 {
        self.finish(match f(operands.map(|bits| self.format.value(self.format.flush(bits, self.ftz))), self.rounding) {
            Real::Nan => self.nan(&operands),
            real if self.ftz => self.format.round_flushing(real, self.rounding),
            real => self.format.round(real, self.rounding),
        })
    }

    /// The smaller or larger of two numbers, where -0 is below +0. A NaN loses to a number, unless it `spreads`.
    pub fn extreme(self, [a, b]: [u64; 2], wants_max: bool, spreads: bool) -> u64 {
        let format = self.format;
        let (a, b) = (format.flush(a, self.ftz), format.flush(b, self.ftz));
        match (format.is_nan(a), format.is_nan(b)) {
            (false, false) if format.value(a).total_cmp(&format.value(b)).is_gt() == wants_max => a,
            (false, false) => b,
            (false, true) if !spreads => a,
            (true, false) if !spreads => b,
            _ => self.nan(&[a, b]),
        }
    }
}

/// An operation before rounding.
type Exact<const N: usize> = fn([f64; N], Rounding) -> Real;

pub(super) fn sum([a, b]: [f64; 2], rounding: Rounding) -> Real {
    Real::fused(a, 1.0, b, rounding)
}

fn difference([a, b]: [f64; 2], rounding: Rounding) -> Real {
    sum([a, -b], rounding)
}

fn fused([a, b, c]: [f64; 3], rounding: Rounding) -> Real {
    Real::fused(a, b, c, rounding)
}

/// As in `add.f32.f16`: the result and the last operand are f32, and the others have 16 bits.
fn mixed<const N: usize>(d: &mut Decoder<'_, '_>, mode: Mode, f: Exact<N>) -> Decoded {
    let (narrow, format) = float_type(d, "f16 bf16")?;
    let types = std::array::from_fn(|at| if at + 1 < N { narrow } else { Type::F32 });
    lanewise(d.destination(Type::F32)?, d.sources(types)?, move |mut operands: [u64; N]| {
        operands[..N - 1].iter_mut().for_each(|bits| *bits = (format.value(*bits) as f32).to_bits().into());
        mode.apply(operands, f)
    })
}

fn exactly<const N: usize>(d: &mut Decoder<'_, '_>, ty: Type, mode: Mode, f: Exact<N>) -> Decoded {
    lanewise(d.destination(ty)?, d.sources([ty; N])?, move |registers| ty.each(registers, |bits| mode.apply(bits, f)))
}

/// The common case, in which the host's own f32 arithmetic gives the same bits.
fn natively<const N: usize>(d: &mut Decoder<'_, '_>, f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static) -> Decoded {
    lanewise(d.destination(Type::F32)?, d.sources([Type::F32; N])?, move |registers| {
        let mut values = [0.0; N];
        values.iter_mut().zip(&registers).for_each(|(value, &bits)| *value = f32::from_bits(bits as u32));
        let result = f(values);
        if result.is_nan() { Format::F32.canonical_nan() } else { result.to_bits().into() }
    })
}

pub(super) fn arithmetic(d: &mut Decoder<'_, '_>) -> Decoded {
    let opcode = d.opcode();
    let allowed = if matches!(opcode, "div" | "mad") { "f32 f64" } else { "f16 f16x2 bf16 bf16x2 f32 f32x2 f64" };
    let (ty, format) = float_type(d, allowed)?;
    let roundings = if ty.bits == 16 { &Rounding::MODIFIERS[..1] } else { &Rounding::MODIFIERS };
    let is_approximate = opcode == "div" && ty == Type::F32 && d.flag("approx");
    let rounding = match opcode {
        "add" | "sub" | "mul" => d.choice(roundings).unwrap_or(Rounding::NearestEven),
        "div" if is_approximate || ty == Type::F32 && d.flag("full") => Rounding::NearestEven,
        _ => d.one_of(roundings)?,
    };
    let has_ftz = matches!(format, Format::F16 | Format::F32);
    let (ftz, sat) = (has_ftz && d.flag("ftz"), has_ftz && opcode != "div" && d.flag("sat"));
    let mode = Mode { format, rounding, ftz, sat, relu: opcode == "fma" && ty.bits == 16 && d.flag("relu") };
    if ty == Type::F32 && matches!(opcode, "add" | "sub" | "fma") && d.has_float_type() {
        return match opcode {
            "add" => mixed(d, mode, sum),
            "sub" => mixed(d, mode, difference),
            _ => mixed(d, mode, fused),
        };
    }
    match (opcode, mode == Mode::plain(Format::F32) && !ty.packed) {
        // The hardware multiplies by a reciprocal, which it flushes to zero.
        ("div", _) if is_approximate => exactly(d, ty, mode, |[a, b], _| {
            if b.abs() > 2_f64.powi(126) { Real::product(a, 0_f64.copysign(b)) } else { Real::quotient(a, b) }
        }),
        ("add", true) => natively(d, |[a, b]| a + b),
        ("sub", true) => natively(d, |[a, b]| a - b),
        ("mul", true) => natively(d, |[a, b]| a * b),
        ("div", true) => natively(d, |[a, b]| a / b),
        (_, true) => natively(d, |[a, b, c]| a.mul_add(b, c)),
        ("add", _) => exactly(d, ty, mode, sum),
        ("sub", _) => exactly(d, ty, mode, difference),
        ("mul", _) => exactly(d, ty, mode, |[a, b], _| Real::product(a, b)),
        // Here the first operand's NaN wins.
        ("div", _) => lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |[a, b]| {
            mode.apply([b, a], |[b, a], _| Real::quotient(a, b))
        }),
        _ => exactly(d, ty, mode, fused),
    }
}

/// An approximate instruction gives the f64 result, rounded: it is within the hardware's error, but not its bits.
pub(super) fn function(d: &mut Decoder<'_, '_>) -> Decoded {
    let opcode = d.opcode();
    let (allowed, f): (_, Exact<1>) = match opcode {
        "rcp" => ("f32 f64", |[a], _| Real::quotient(1.0, a)),
        "sqrt" => ("f32 f64", |[a], _| Real::square_root(a)),
        "rsqrt" => ("f32 f64", |[a], _| a.sqrt().recip().into()),
        "ex2" => ("f16 f16x2 bf16 bf16x2 f32", |[a], _| a.exp2().into()),
        "tanh" => ("f16 f16x2 bf16 bf16x2 f32", |[a], _| a.tanh().into()),
        "lg2" => ("f32", |[a], _| a.log2().into()),
        "sin" => ("f32", |[a], _| a.sin().into()),
        _ => ("f32", |[a], _| a.cos().into()),
    };
    let (ty, format) = float_type(d, allowed)?;
    let exact = if matches!(opcode, "rcp" | "sqrt") { d.choice(&Rounding::MODIFIERS) } else { None };
    if exact.is_none() {
        d.require("approx")?;
    }
    let ftz = opcode != "tanh" && (format != Format::F64 || exact.is_none()) && d.flag("ftz");
    let mode = Mode { rounding: exact.unwrap_or(Rounding::NearestEven), ftz, ..Mode::plain(format) };
    if format != Format::F64 || !ftz {
        return exactly(d, ty, mode, f);
    }
    // `.approx.ftz.f64` works on the upper words alone.
    const UPPER: u64 = u64::MAX << 32;
    lanewise(d.destination(ty)?, d.sources([ty])?, move |[a]| {
        let result = mode.apply([a & UPPER], f);
        UPPER & if format.is_nan(result) { u64::MAX >> 1 } else { result }
    })
}

/// PTX leaves open which NaN comes of a NaN. The hardware treats these as arithmetic.
pub(super) fn sign(d: &mut Decoder<'_, '_>) -> Decoded {
    let negates = d.opcode() == "neg";
    let (ty, format) = float_type(d, FLOATS)?;
    let mode = Mode { ftz: matches!(format, Format::F16 | Format::F32) && d.flag("ftz"), ..Mode::plain(format) };
    lanewise(d.destination(ty)?, d.sources([ty])?, move |registers| {
        ty.each(registers, |[a]| match () {
            () if format.is_nan(a) => mode.nan(&[a]),
            () if negates => mode.finish(a ^ format.sign()),
            () => mode.finish(format.magnitude(a)),
        })
    })
}

pub(super) fn min_max(d: &mut Decoder<'_, '_>) -> Decoded {
    let wants_max = d.opcode() == "max";
    let (ty, format) = float_type(d, FLOATS)?;
    let mode = Mode { ftz: matches!(format, Format::F16 | Format::F32) && d.flag("ftz"), ..Mode::plain(format) };
    let spreads = format != Format::F64 && d.flag("NaN");
    if format == Format::F32 && d.remaining().len() == 4 {
        let kept = if d.flag("abs") { !format.sign() } else { u64::MAX };
        return lanewise(d.destination(ty)?, d.sources([ty; 3])?, move |registers| {
            let extreme = |a, b| mode.extreme([a & kept, b & kept], wants_max, spreads);
            ty.each(registers, |[a, b, c]| extreme(extreme(a, b), c))
        });
    }
    let xor_sign = format != Format::F64 && d.flag("xorsign");
    if xor_sign {
        d.require("abs")?;
    }
    let sign = if xor_sign { format.sign() } else { 0 };
    lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |registers| {
        ty.each(registers, |[a, b]| {
            let result = mode.extreme([a & !sign, b & !sign], wants_max, spreads);
            if format.is_nan(result) { result } else { result | (a ^ b) & sign }
        })
    })
}

pub(super) fn copysign(d: &mut Decoder<'_, '_>) -> Decoded {
    let (ty, format) = float_type(d, "f32 f64")?;
    lanewise(d.destination(ty)?, d.sources([ty; 2])?, move |[a, b]| a & format.sign() | format.magnitude(b))
}

pub(super) fn testp(d: &mut Decoder<'_, '_>) -> Decoded {
    // Zero counts as normal.
    let [normal, subnormal, infinite, nan] = [1_u8, 2, 4, 8];
    let wanted = d.one_of(&[
        ("finite", normal | subnormal),
        ("infinite", infinite),
        ("number", !nan),
        ("notanumber", nan),
        ("normal", normal),
        ("subnormal", subnormal),
    ])?;
    let (ty, format) = float_type(d, "f32 f64")?;
    lanewise(d.destination(Type::PRED)?, d.sources([ty])?, move |[a]| {
        let class = match format.value(a) {
            x if x.is_nan() => nan,
            x if x.is_infinite() => infinite,
            _ if format.is_subnormal(a) => subnormal,
            _ => normal,
        };
        (class & wanted != 0).into()
    })
}
