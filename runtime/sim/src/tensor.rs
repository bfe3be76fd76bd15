//! Tensor maps, and where the pieces of a box lie.

use crate::real::Format;
use crate::space::Space;
use crate::types::{Class, Type};

/// What TMA moves at once, and what a swizzle permutes.
pub(crate) const PIECE_BYTES: usize = 16;

/// What `cuTensorMapEncodeTiled` is given, with no interleaving, element strides of 1 and a fill of zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element: TensorElement,
    /// Innermost first.
    pub dims: Vec<TensorDim>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorDim {
    pub extent: u64,
    /// That of the innermost dimension is ignored.
    pub stride_bytes: u64,
    pub box_extent: u32,
}

/// Beyond its size, it matters only to reducing stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorElement {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    BF16,
    F32,
    F64,
}

impl TensorElement {
    pub(crate) fn ptx(self) -> (&'static str, Type) {
        let (name, class, bits) = match self {
            Self::U8 => ("u8", Class::Unsigned, 8),
            Self::U16 => ("u16", Class::Unsigned, 16),
            Self::U32 => ("u32", Class::Unsigned, 32),
            Self::S32 => ("s32", Class::Signed, 32),
            Self::U64 => ("u64", Class::Unsigned, 64),
            Self::S64 => ("s64", Class::Signed, 64),
            Self::F16 => ("f16", Class::Float(Format::F16), 16),
            Self::BF16 => ("bf16", Class::Float(Format::BF16), 16),
            Self::F32 => ("f32", Class::Float(Format::F32), 32),
            Self::F64 => ("f64", Class::Float(Format::F64), 64),
        };
        (name, Type::scalar(class, bits))
    }
}

pub(crate) struct Piece {
    pub address: u64,
    /// How many of its bytes, from the first, are within the tensor.
    pub inside: usize,
}

impl TensorMap {
    fn element_bytes(&self) -> u64 {
        self.element.ptx().1.bytes() as u64
    }

    /// Fails with the rule that the map breaks.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        require((1..=5).contains(&self.dims.len()), "a rank of 1 to 5")?;
        require(self.address.is_multiple_of(16), "an address that is a multiple of 16")?;
        require(self.dims.iter().all(|dim| (1..=1 << 32).contains(&dim.extent)), "extents of 1 to 2^32")?;
        require(self.dims.iter().all(|dim| (1..=256).contains(&dim.box_extent)), "box extents of 1 to 256")?;
        let is_stride = |dim: &TensorDim| dim.stride_bytes.is_multiple_of(16) && dim.stride_bytes < 1 << 40;
        require(self.dims[1..].iter().all(is_stride), "strides that are multiples of 16 below 2^40")?;
        let row = u64::from(self.dims[0].box_extent) * self.element_bytes();
        let rows: u64 = self.dims[1..].iter().map(|dim| u64::from(dim.box_extent)).product();
        require(row.is_multiple_of(16), "box rows of a multiple of 16 bytes")?;
        require(row * rows <= Space::Shared.capacity(), "a box that fits in shared memory")?;
        require(matches!(self.swizzle_bytes, 0 | 32 | 64 | 128), "a swizzle of 0, 32, 64 or 128 bytes")?;
        // The manual does not say at what pitch narrower rows lie.
        let width = u64::from(self.swizzle_bytes);
        require(width == 0 || row == width || row < width && rows == 1, "box rows as wide as their swizzle")
    }

    /// The box at `start`, innermost dimension fastest. It must start at a whole piece.
    pub(crate) fn pieces(&self, start: &[i64]) -> Vec<Piece> {
        let size = self.element_bytes() as i64;
        let (first, end) = (start[0] * size, self.dims[0].extent as i64 * size);
        let row = (first..first + i64::from(self.dims[0].box_extent) * size).step_by(PIECE_BYTES).map(|at| Piece {
            address: self.address.wrapping_add_signed(at),
            inside: if at < 0 { 0 } else { (end - at).clamp(0, PIECE_BYTES as i64) as usize },
        });
        self.dims.iter().zip(start).skip(1).fold(row.collect(), |inner: Vec<Piece>, (dim, &first)| {
            let slice = |at: i64| {
                inner.iter().map(move |piece| Piece {
                    address: piece.address.wrapping_add(dim.stride_bytes.wrapping_mul(at as u64)),
                    inside: if (0..dim.extent as i64).contains(&at) { piece.inside } else { 0 },
                })
            };
            (first..first + i64::from(dim.box_extent)).flat_map(slice).collect()
        })
    }
}

/// Where a swizzle of `width` bytes puts a shared address, if its pattern starts `phase` lines of 128 bytes late.
///
/// With a width of 128, the piece at 0x480 goes to 0x490.
pub(crate) fn swizzle(address: u64, width: u64, phase: u64) -> u64 {
    address ^ ((address >> 7).wrapping_sub(phase) & (width >> 4).saturating_sub(1)) << 4
}
