use serde::{Deserialize, Serialize};

/// The type of a scalar, or of the elements of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Element {
    /// `i1`, a boolean.
    I1,
    /// `i4`. Like all integer types, it is signless.
    I4,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `index`, of 64 bits.
    Index,
    /// `f8E4M3FN`, which has no infinity.
    F8E4M3,
    /// `f8E5M2`.
    F8E5M2,
    /// `f16`.
    F16,
    /// `bf16`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `f4E2M1FN`, the elements of MXFP4: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with either sign. It has no infinity and no NaN.
    F4E2M1,
    /// `f8E8M0FNU`, the scales of the MX formats: a power of two from 2^-127 to 2^127, or NaN. It has no sign and no zero.
    F8E8M0,
}

impl Element {
    /// No interface, since its length is part of its type.
    #[doc(hidden)]
    pub const ALL: [Self; 15] = {
        use Element::*;
        [I1, I4, I8, I16, I32, I64, Index, F8E4M3, F8E5M2, F16, BF16, F32, F64, F4E2M1, F8E8M0]
    };

    /// The spelling in MLIR.
    pub fn name(self) -> &'static str {
        match self {
            Self::I1 => "i1",
            Self::I4 => "i4",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Index => "index",
            Self::F8E4M3 => "f8E4M3FN",
            Self::F8E5M2 => "f8E5M2",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F4E2M1 => "f4E2M1FN",
            Self::F8E8M0 => "f8E8M0FNU",
        }
    }

    /// The width of a value.
    pub fn bits(self) -> u32 {
        match self {
            Self::I1 => 1,
            Self::I4 | Self::F4E2M1 => 4,
            Self::I8 | Self::F8E4M3 | Self::F8E5M2 | Self::F8E8M0 => 8,
            Self::I16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::Index | Self::F64 => 64,
        }
    }

    /// The width in memory: an `i1` takes a byte, and two of four bits share one, the first in its low half.
    pub fn stored_bits(self) -> u32 {
        if self == Self::I1 { 8 } else { self.bits() }
    }

    /// Whether two share a byte.
    #[inline]
    pub fn is_packed(self) -> bool {
        matches!(self, Self::I4 | Self::F4E2M1)
    }

    /// The bytes that an element takes, rounded up; an array's address is a multiple of this.
    #[inline]
    pub fn stored_bytes(self) -> u32 {
        self.stored_bits().div_ceil(8)
    }

    /// How many elements the widest access holds.
    #[inline]
    #[doc(hidden)]
    pub fn per_16_bytes(self) -> u32 {
        128 >> self.stored_bits().trailing_zeros()
    }

    /// Whether an argument of type `given` fits a parameter of this type. Array libraries have no `index`, so it and
    /// `i64` stand for each other.
    #[inline]
    pub fn accepts(self, given: Self) -> bool {
        self == given || matches!((self, given), (Self::Index, Self::I64) | (Self::I64, Self::Index))
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        self.is_microscaling()
            || matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is one of the two types of MXFP4. They lack the identities of reductions and the padding of sorts.
    pub fn is_microscaling(self) -> bool {
        matches!(self, Self::F4E2M1 | Self::F8E8M0)
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
