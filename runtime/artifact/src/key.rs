//! The strongest facts of a call, in one byte for each value passed.
//!
//! A cache compares these bytes on every launch, and builds [`Facts`] from them only to compile.

use crate::{ArrayFacts, Element, Facts, GridFacts, IntFact, Param, ParamFacts, Signature};

// Smaller codes are the logarithm of a divisor.
const EQUALS_ZERO: u8 = 0x11;
const EQUALS_ONE: u8 = EQUALS_ZERO + 1;
/// Added to the code of an address: it is the end of the first element that is aligned.
const REVERSED: u8 = 0x20;

const DISJOINT: u8 = 1;
const SMALL: u8 = 2;
const FORWARD: u8 = 4;
const BOUNDED: u8 = 8;
const GRID: u8 = 0x10;
const EVEN: [u8; 2] = [0x20, 0x40];
const FEW: u8 = 0x80;

#[inline]
fn divisor(value: u64, most: u32) -> u8 {
    (value | u64::from(most)).trailing_zeros() as u8
}

#[inline]
pub fn scalar(element: Element, bits: u64) -> u8 {
    match (element, bits) {
        (Element::Index, 1) => EQUALS_ONE,
        (Element::Index, _) => divisor(bits, 16),
        _ => 0,
    }
}

#[inline]
pub fn address(element: Element, address: u64, reversed: bool) -> u8 {
    let start = divisor(address, 16);
    let end = divisor(address.wrapping_add(element.stored_bytes().into()), 16);
    if reversed && !element.is_packed() && end > start { REVERSED + end } else { start }
}

#[inline]
pub fn extent(element: Element, extent: i64) -> u8 {
    divisor(extent as u64, element.per_16_bytes())
}

#[inline]
pub fn stride(element: Element, stride: i64) -> u8 {
    match stride {
        -1..=1 => EQUALS_ZERO.wrapping_add_signed(stride as i8),
        _ => extent(element, stride),
    }
}

/// The last byte of a key.
#[inline]
pub fn flags(disjoint: bool, small: bool, forward: bool, bounded: bool) -> u8 {
    let size = if small { SMALL } else { u8::from(bounded) * BOUNDED };
    u8::from(disjoint) * DISJOINT + size + u8::from(forward) * FORWARD
}

/// The last byte of a key, with `grid` in place of what it says of the grid.
#[inline]
pub fn with_grid(flags: u8, grid: Option<GridFacts>) -> u8 {
    let bits = |GridFacts { even: [x, y], few }| u8::from(x) * EVEN[0] + u8::from(y) * EVEN[1] + u8::from(few) * FEW;
    flags % GRID + grid.map_or(0, |grid| GRID + bits(grid))
}

pub fn facts(signature: &Signature, key: &[u8]) -> Facts {
    let mut codes = key.iter().copied();
    let mut next = || codes.next().unwrap_or(0);
    let mut params = Vec::with_capacity(signature.params.len());
    for param in &signature.params {
        let first = next();
        let Param::Array(array) = param else {
            params.push(ParamFacts::Scalar(int_fact(first)));
            continue;
        };
        let alignment = 1 << (first % REVERSED);
        let phase = if first >= REVERSED { alignment - array.element.stored_bytes() } else { 0 };
        let mut of_open = |fixed: &Option<i64>| if fixed.is_some() { IntFact::ANY } else { int_fact(next()) };
        let extents = array.extents.iter().map(&mut of_open).collect();
        let strides = array.strides.iter().map(&mut of_open).collect();
        params.push(ParamFacts::Array(ArrayFacts { alignment, phase, extents, strides }));
    }
    let flags = next();
    let [disjoint, small, forward, bounded] = [DISJOINT, SMALL, FORWARD, BOUNDED].map(|flag| flags & flag != 0);
    let grid = (flags & GRID != 0).then(|| GridFacts::new(EVEN.map(|flag| flags & flag != 0), flags & FEW != 0));
    Facts { params, disjoint, small, forward, bounded, grid }.and(&signature.required)
}

fn int_fact(code: u8) -> IntFact {
    match i64::from(code) - i64::from(EQUALS_ZERO) {
        value @ -1..=1 => IntFact::Equals(value),
        _ => IntFact::MultipleOf(1 << code),
    }
}
