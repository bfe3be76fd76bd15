//! The arguments of a call.

use std::ffi::c_void;

use mgpu::artifact::MAX_RANK;
use mgpu::{Arg, ArrayArg, Element, Scalar};
use smallvec::SmallVec;

use crate::pointer;
use crate::report::Failure;

/// The type of a scalar, or of an array's elements: one of `MGPU_I1` to `MGPU_F8E8M0FNU`.
pub type MgpuElement = u32;
/// Takes a byte.
pub const MGPU_I1: MgpuElement = 1;
/// Two share a byte, the first in its low half.
pub const MGPU_I4: MgpuElement = 2;
pub const MGPU_I8: MgpuElement = 3;
pub const MGPU_I16: MgpuElement = 4;
pub const MGPU_I32: MgpuElement = 5;
pub const MGPU_I64: MgpuElement = 6;
/// An `int64_t`.
pub const MGPU_INDEX: MgpuElement = 7;
pub const MGPU_F8E4M3FN: MgpuElement = 8;
pub const MGPU_F8E5M2: MgpuElement = 9;
pub const MGPU_F16: MgpuElement = 10;
pub const MGPU_BF16: MgpuElement = 11;
pub const MGPU_F32: MgpuElement = 12;
pub const MGPU_F64: MgpuElement = 13;
/// Packed as `MGPU_I4` is.
pub const MGPU_F4E2M1FN: MgpuElement = 14;
pub const MGPU_F8E8M0FNU: MgpuElement = 15;

/// `MGPU_SCALAR`, `MGPU_ARRAY` or `MGPU_ABSENT`.
pub type MgpuKind = u32;
pub const MGPU_SCALAR: MgpuKind = 1;
pub const MGPU_ARRAY: MgpuKind = 2;
/// Stands for an optional array that a call of an entry leaves out.
pub const MGPU_ABSENT: MgpuKind = 3;

/// An argument of a call, which keeps none of these pointers but an array's `data`.
#[repr(C)]
pub struct MgpuArg {
    pub size: usize,
    pub kind: MgpuKind,
    pub element: MgpuElement,
    /// Of a scalar, its value in the host's memory. Of an array, element (0, ..., 0), or NULL if it is empty.
    pub data: *mut c_void,
    pub rank: usize,
    /// May be NULL at rank 0.
    pub extents: *const i64,
    /// In elements, and of any sign; or NULL for a dense row-major array.
    pub strides: *const i64,
}

const CODES: [(Element, MgpuElement); Element::ALL.len()] = [
    (Element::I1, MGPU_I1),
    (Element::I4, MGPU_I4),
    (Element::I8, MGPU_I8),
    (Element::I16, MGPU_I16),
    (Element::I32, MGPU_I32),
    (Element::I64, MGPU_I64),
    (Element::Index, MGPU_INDEX),
    (Element::F8E4M3, MGPU_F8E4M3FN),
    (Element::F8E5M2, MGPU_F8E5M2),
    (Element::F16, MGPU_F16),
    (Element::BF16, MGPU_BF16),
    (Element::F32, MGPU_F32),
    (Element::F64, MGPU_F64),
    (Element::F4E2M1, MGPU_F4E2M1FN),
    (Element::F8E8M0, MGPU_F8E8M0FNU),
];

pub fn code(element: Element) -> MgpuElement {
    CODES.iter().find(|pair| pair.0 == element).expect("each element has a code").1
}

impl MgpuArg {
    /// `dense` is room for the strides, where they are left out.
    unsafe fn read<'a>(&self, dense: &'a mut [i64; MAX_RANK]) -> Result<Arg<'a>, Failure> {
        let &Self { kind, data, rank, .. } = self;
        let element = CODES.iter().find(|pair| pair.1 == self.element).map(|pair| pair.0);
        let element = element.ok_or_else(|| Failure::Misuse(format!("{} is no MgpuElement", self.element)))?;
        match kind {
            MGPU_SCALAR => {
                // SAFETY: the header's rules.
                let bytes = unsafe { pointer::list(data.cast::<u8>(), element.stored_bytes() as usize, "data") }?;
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Ok(Scalar::from_bits(element, bits).into())
            }
            MGPU_ARRAY if rank > MAX_RANK => Err(Failure::Misuse(format!("`rank` is {rank}; the limit is {MAX_RANK}"))),
            MGPU_ARRAY => {
                // SAFETY: the header's rules.
                let extents = unsafe { pointer::list(self.extents, rank, "extents") }?;
                let strides = if self.strides.is_null() {
                    (0..rank).rev().fold(1i64, |stride, axis| {
                        dense[axis] = stride;
                        stride.saturating_mul(extents[axis].max(1))
                    });
                    &dense[..rank]
                } else {
                    // SAFETY: the header's rules.
                    unsafe { pointer::list(self.strides, rank, "strides") }?
                };
                let array = ArrayArg { element, address: data.expose_provenance() as u64, extents, strides };
                if data.is_null() && !array.is_empty() {
                    return Err(Failure::Misuse("`data` is NULL".into()));
                }
                Ok(array.into())
            }
            _ => Err(Failure::Misuse(format!("`kind` is {kind}; expected MGPU_SCALAR or MGPU_ARRAY"))),
        }
    }
}

/// Converts C's list of arguments, and lends it to `call`. The pointers must follow the header's rules.
pub unsafe fn with_args(
    first: *const MgpuArg,
    count: usize,
    call: impl FnOnce(&[Arg<'_>]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    unsafe {
        with_operands(first, count, |operands| match operands.iter().position(Option::is_none) {
            Some(position) => Err(Failure::Misuse(format!("argument {position}: only an entry takes MGPU_ABSENT"))),
            None => call(&operands.iter().flatten().copied().collect::<SmallVec<[_; 8]>>()),
        })
    }
}

/// As [`with_args`], with `None` for one that is absent.
pub unsafe fn with_operands(
    first: *const MgpuArg,
    count: usize,
    call: impl FnOnce(&[Option<Arg<'_>>]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    const MOST_ARGS: usize = 4096;
    if count > MOST_ARGS {
        return Err(Failure::Misuse(format!("`count` is {count}; the limit is {MOST_ARGS}")));
    }
    let mut dense = SmallVec::<[[i64; MAX_RANK]; 8]>::from_elem([0; MAX_RANK], count);
    let (mut args, mut next) = (SmallVec::<[_; 8]>::new(), first);
    for (position, dense) in dense.iter_mut().enumerate() {
        let name = |failure| match failure {
            Failure::Misuse(problem) => Failure::Misuse(format!("argument {position}: {problem}")),
            other => other,
        };
        // SAFETY: the caller's promise.
        let given = unsafe { pointer::sized(next, size_of::<MgpuArg>(), "args") }.map_err(name)?;
        // SAFETY: as above.
        args.push(if given.kind == MGPU_ABSENT { None } else { Some(unsafe { given.read(dense) }.map_err(name)?) });
        // The caller's header may be later than ours, and its structs larger.
        next = next.wrapping_byte_add(given.size);
    }
    call(&args)
}
