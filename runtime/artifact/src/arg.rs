use std::ops::Range;

use crate::{Element, Scalar, overlap};

/// The highest rank of an array.
pub const MAX_RANK: usize = 8;

/// An argument of a launch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// For a scalar parameter.
    Scalar(Scalar),
    /// For a `memref` parameter.
    Array(ArrayArg<'a>),
}

/// An array in the memory of the device that runs the kernel.
#[derive(Clone, Copy, Debug)]
pub struct ArrayArg<'a> {
    /// The type of its elements.
    pub element: Element,
    /// Of element `(0, ..., 0)`, which is not the lowest where a stride is negative.
    pub address: u64,
    /// Its shape.
    pub extents: &'a [i64],
    /// In elements.
    pub strides: &'a [i64],
}

impl<T: Into<Scalar>> From<T> for Arg<'_> {
    fn from(value: T) -> Self {
        Self::Scalar(value.into())
    }
}

impl<'a> From<ArrayArg<'a>> for Arg<'a> {
    fn from(array: ArrayArg<'a>) -> Self {
        Self::Array(array)
    }
}

impl ArrayArg<'_> {
    /// Whether an extent is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.extents.contains(&0)
    }

    /// The offsets, in elements from the first, of the lowest and the highest element. `None` where the array is
    /// empty or they overflow.
    #[inline]
    pub fn reach(&self) -> Option<(i64, i64)> {
        let (mut low, mut high) = (0i64, 0i64);
        for (&extent, &stride) in self.extents.iter().zip(self.strides) {
            if extent < 1 {
                return None;
            }
            let span = (extent - 1).checked_mul(stride)?;
            let end = if span < 0 { &mut low } else { &mut high };
            *end = end.checked_add(span)?;
        }
        Some((low, high))
    }

    /// The smallest range of addresses that holds every element, or `None` where it leaves the address space.
    #[inline]
    pub fn bytes(&self) -> Option<Range<u64>> {
        if self.is_empty() { Some(0..0) } else { self.bytes_of(self.reach()?) }
    }

    #[inline]
    pub(crate) fn bytes_of(&self, (low, high): (i64, i64)) -> Option<Range<u64>> {
        let bits = i64::from(self.element.stored_bits());
        let start = low.checked_mul(bits)? >> 3;
        let end = high.checked_mul(bits)?.checked_add(bits + 7)? >> 3;
        Some(self.address.checked_add_signed(start)?..self.address.checked_add_signed(end)?)
    }

    /// Whether two positions name one element. `None` where the strides are too tangled to tell in reasonable time.
    pub fn overlaps_itself(&self) -> Option<bool> {
        if self.is_empty() {
            return Some(false);
        }
        self.bytes_of(self.reach()?)?;
        overlap::within(self)
    }

    /// Whether an element shares memory with one of `other`. `None` where the strides are too tangled to tell in
    /// reasonable time, or either array leaves the address space.
    #[inline]
    pub fn overlaps(&self, other: &ArrayArg<'_>) -> Option<bool> {
        let (own, theirs) = (self.bytes()?, other.bytes()?);
        if own.end <= theirs.start || theirs.end <= own.start {
            return Some(false);
        }
        overlap::search_between([self, other], overlap::THOROUGH)
    }
}
