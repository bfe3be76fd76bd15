//! Instructions that a whole warp or warpgroup runs as one: those on matrices, and `setmaxnreg`.

use super::copy::pending_groups;
use super::{Decoded, Op};
use crate::decode::{Address, Decoder};
use crate::real::Format;
use crate::registers::{Predicate, Reg};
use crate::space::Space;
use crate::types::{Class, Type};

/// The depth of a multiplication, in bytes of either operand.
pub(crate) const DEPTH_BYTES: usize = 32;

pub(crate) enum Aligned {
    Move(MatrixMove),
    Product(WarpProduct),
    Fence,
    Commit,
    Wait(usize),
    Multiply(Multiply),
    Registers { count: u32, grows: bool },
}

impl Aligned {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Move(MatrixMove { stores: false, .. }) => "ldmatrix",
            Self::Move(_) => "stmatrix",
            Self::Product(_) => "mma",
            Self::Fence => "wgmma.fence",
            Self::Commit => "wgmma.commit_group",
            Self::Wait(_) => "wgmma.wait_group",
            Self::Multiply(_) => "wgmma.mma_async",
            Self::Registers { .. } => "setmaxnreg",
        }
    }

    pub fn needs_warpgroup(&self) -> bool {
        !matches!(self, Self::Move(_) | Self::Product(_))
    }
}

/// `ldmatrix` or `stmatrix`.
pub(crate) struct MatrixMove {
    pub stores: bool,
    pub transposes: bool,
    pub address: Address,
    /// One for each 8x8 matrix.
    pub registers: Vec<Reg>,
}

/// `wgmma.mma_async`.
pub(crate) struct Multiply {
    pub columns: usize,
    pub accumulator: Vec<Reg>,
    pub sum: Type,
    pub saturates: bool,
    pub a: Factor,
    pub b: Factor,
    pub accumulates: Predicate,
}

/// `mma`: a multiplication of eight columns by one warp, into an accumulator that starts as `addend`.
pub(crate) struct WarpProduct {
    pub multiply: Multiply,
    pub addend: Vec<Reg>,
}

pub(crate) struct Factor {
    pub source: FactorSource,
    pub element: Type,
    pub negated: bool,
    /// M or N is the contiguous dimension, and not K.
    pub transposed: bool,
}

pub(crate) enum FactorSource {
    Descriptor(Reg),
    Registers(Vec<Reg>),
}

impl Factor {
    pub fn registers(&self) -> &[Reg] {
        if let FactorSource::Registers(registers) = &self.source { registers } else { &[] }
    }
}

fn aligned(d: &mut Decoder<'_, '_>, op: Aligned) -> Decoded {
    d.require("sync")?;
    d.require("aligned")?;
    Ok(Op::Aligned(Box::new(op)))
}

fn registers(d: &mut Decoder<'_, '_>, count: usize, written: bool) -> Result<Vec<Reg>, String> {
    let operands = d.vector(count)?.iter();
    operands
        .map(|part| if written { d.destination_of(part, Type::B32) } else { d.source_of(part, Type::B32) })
        .collect()
}

pub(super) fn matrix_move(d: &mut Decoder<'_, '_>) -> Decoded {
    d.require("m8n8")?;
    d.ty("b16")?;
    let (stores, transposes) = (d.opcode() == "stmatrix", d.flag("trans"));
    let (count, space) = (d.one_of(&[("x1", 1), ("x2", 2), ("x4", 4)])?, d.choice(&Space::SHARED_MODIFIERS[..2]));
    let (address, registers) = if stores {
        (d.address(space)?, registers(d, count, false)?)
    } else {
        let registers = registers(d, count, true)?;
        (d.address(space)?, registers)
    };
    aligned(d, Aligned::Move(MatrixMove { stores, transposes, address, registers }))
}

pub(super) fn setmaxnreg(d: &mut Decoder<'_, '_>) -> Decoded {
    d.ty("u32")?;
    let (grows, count) = (d.one_of(&[("inc", true), ("dec", false)])?, d.immediate()?);
    if !(24..=256).contains(&count) || count % 8 != 0 {
        return Err(format!("the count is a multiple of 8 from 24 to 256, not {count}"));
    }
    aligned(d, Aligned::Registers { count: count as u32, grows })
}

pub(super) fn wgmma(d: &mut Decoder<'_, '_>) -> Decoded {
    let op = match d.choice(&[("fence", true), ("commit_group", false)]) {
        Some(true) => Aligned::Fence,
        Some(false) => Aligned::Commit,
        None if d.flag("wait_group") => Aligned::Wait(pending_groups(d)?),
        None => Aligned::Multiply(multiply(d)?),
    };
    aligned(d, op)
}

const fn float(format: Format, bits: u32) -> Type {
    Type::scalar(Class::Float(format), bits)
}

const ELEMENTS: [(&str, Type); 7] = [
    ("f16", float(Format::F16, 16)),
    ("bf16", float(Format::BF16, 16)),
    ("tf32", float(Format::TF32, 32)),
    ("e4m3", float(Format::E4M3, 8)),
    ("e5m2", float(Format::E5M2, 8)),
    ("s8", Type::scalar(Class::Signed, 8)),
    ("u8", Type::scalar(Class::Unsigned, 8)),
];

/// Of the sum, A and B.
fn product_types(d: &mut Decoder<'_, '_>) -> Result<(Type, Type, Type), String> {
    let (sum, a, b) = (d.ty("f32 f16 s32")?, d.one_of(&ELEMENTS)?, d.one_of(&ELEMENTS)?);
    let is_float = a.format().is_some();
    let factors_match = a == b || (a.bits, b.bits) == (8, 8) && is_float == b.format().is_some();
    let sum_matches = is_float == sum.format().is_some() && (sum.bits == 32 || a.bits == 8 || a == sum);
    if !factors_match || !sum_matches {
        return Err("the tensor cores do not combine these types".into());
    }
    Ok((sum, a, b))
}

fn factor(source: FactorSource, element: Type) -> Factor {
    Factor { source, element, negated: false, transposed: false }
}

pub(super) fn mma(d: &mut Decoder<'_, '_>) -> Decoded {
    let depth = d.one_of(&[("m16n8k8", 8), ("m16n8k16", 16), ("m16n8k32", 32)])?;
    if !(d.one_of(&[("row", true), ("col", false)])? && d.flag("col")) {
        return Err("expected `.row.col`".into());
    }
    let (sum, a, b) = product_types(d)?;
    if d.ty("f32 f16 s32")? != sum {
        return Err("C and D must have one type".into());
    }
    let bytes = depth * a.bytes();
    if bytes != DEPTH_BYTES && bytes != DEPTH_BYTES / 2 {
        return Err(format!("K cannot be {depth} for this type"));
    }
    let accumulator = registers(d, sum.bytes(), true)?;
    let a = factor(FactorSource::Registers(registers(d, bytes / 8, false)?), a);
    let b = factor(FactorSource::Registers(registers(d, bytes / 16, false)?), b);
    let (addend, saturates) = (d.vector(sum.bytes())?.iter(), sum.is_signed() && d.flag("satfinite"));
    let word = if sum.bits == 32 { sum } else { Type::B32 };
    let addend = addend.map(|part| d.source_of(part, word)).collect::<Result<_, _>>()?;
    let accumulates = Predicate { reg: d.literal(1), negated: false };
    let multiply = Multiply { columns: 8, accumulator, sum, saturates, a, b, accumulates };
    aligned(d, Aligned::Product(WarpProduct { multiply, addend }))
}

fn multiply(d: &mut Decoder<'_, '_>) -> Result<Multiply, String> {
    d.require("mma_async")?;
    let shape = |word: &str| {
        let (columns, depth) = word.strip_prefix("m64n")?.split_once('k')?;
        columns.parse::<usize>().ok().zip(depth.parse::<usize>().ok())
    };
    let (columns, depth) = d.modifier(shape).ok_or("expected a shape such as `.m64n8k16`")?;
    let (sum, a, b) = product_types(d)?;
    let is_float = a.format().is_some();
    if depth != DEPTH_BYTES / a.bytes() {
        return Err(format!("K is {} for this type, not {depth}", DEPTH_BYTES / a.bytes()));
    }
    let step = if is_float || columns <= 32 { 8 } else { 16 };
    if !(8..=256).contains(&columns) || !columns.is_multiple_of(step) {
        return Err(format!("N is a multiple of {step} up to 256, not {columns}"));
    }

    let accumulator = registers(d, columns * sum.bytes() / 8, true)?;
    let mut a = match d.is_vector_next() {
        true => factor(FactorSource::Registers(registers(d, 4, false)?), a),
        false => factor(FactorSource::Descriptor(d.source(Type::B64)?), a),
    };
    let mut b = factor(FactorSource::Descriptor(d.source(Type::B64)?), b);
    let accumulates = d.predicate()?;
    if is_float {
        (a.negated, b.negated) = (either(d, [1, -1])?, either(d, [1, -1])?);
    }
    for factor in [&mut a, &mut b].into_iter().filter(|f| f.element.bits == 16 && f.registers().is_empty()) {
        factor.transposed = either(d, [0, 1])?;
    }
    Ok(Multiply { columns, accumulator, sum, saturates: !is_float && d.flag("satfinite"), a, b, accumulates })
}

/// Takes a literal, and says whether it is the second of the two allowed.
fn either(d: &mut Decoder<'_, '_>, [no, yes]: [i64; 2]) -> Result<bool, String> {
    let found = d.immediate()?;
    if found == no || found == yes { Ok(found == yes) } else { Err(format!("expected {no} or {yes}, found {found}")) }
}
