//! Descriptors for TMA: how a launch derives them, and the rules that they must keep.

use serde::{Deserialize, Serialize};

use crate::{BindError, Call, Element, Formula, Param, Signature};

const MAX_RANK: usize = 5;
const MAX_BOX_EXTENT: u32 = 256;
const MAX_EXTENT: i64 = 1 << 32;
const STRIDE_LIMIT: i64 = 1 << 40;
/// Of the address, the outer strides and the box's rows, in bytes.
const ALIGNMENT: u32 = 16;

/// How to build a tensor map from the arguments of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMapRecipe {
    /// The position in [`Signature::params`] of the array.
    pub param: usize,
    /// The size of what the offset, the extents and the strides count: 1, 2, 4 or 8.
    pub element_bytes: u32,
    /// The type in which a reducing store computes; integers are signed. If it does not have `element_bytes`, as `i8`
    /// mostly does not, elements are unsigned integers. The hardware adds 64-bit integers only as unsigned ones.
    pub element: Element,
    /// In elements, from the array's first.
    pub offset: Formula,
    /// Innermost first.
    pub dims: Vec<TensorMapDim>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMapDim {
    /// Where it is not positive, the kernel may use only coordinates other than 0 in this dimension.
    pub extent: Formula,
    /// In elements. That of the innermost dimension is ignored.
    pub stride: Formula,
    pub box_extent: u32,
}

/// A tensor map that the hardware accepts. Dimensions are innermost first, and those past the rank have extent 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    pub address: u64,
    pub rank: usize,
    pub extents: [u64; MAX_RANK],
    /// In bytes.
    pub strides: [u64; MAX_RANK],
    pub box_extents: [u32; MAX_RANK],
}

impl TensorMapRecipe {
    /// The map for `call`. That of an empty tensor has one element, at `spare`, which must be aligned to 16 bytes.
    pub fn evaluate(&self, call: &Call<'_>, spare: u64) -> Result<TensorMap, BindError> {
        let (signature, words) = (call.signature(), call.words());
        let refuse = |rule: String| signature.refuse(self.param, format_args!("does not suit TMA: its {rule}"));
        self.check_shape(signature).map_err(refuse)?;
        let value = |formula: &Formula| {
            formula.evaluate(words).ok_or_else(|| refuse("tensor map names a parameter that the kernel lacks".into()))
        };

        let (rank, size) = (self.dims.len(), i64::from(self.element_bytes));
        let mut strides = [ALIGNMENT.into(); MAX_RANK];
        strides[0] = size as u64;
        let mut map = TensorMap { address: spare, rank, extents: [1; MAX_RANK], strides, box_extents: [1; MAX_RANK] };
        let mut extents = [1; MAX_RANK];
        for (axis, dim) in self.dims.iter().enumerate() {
            (extents[axis], map.box_extents[axis]) = (value(&dim.extent)?, dim.box_extent);
        }
        if extents.iter().any(|&extent| extent < 1) {
            return Ok(map);
        }

        map.address =
            words[signature.first_word(self.param)].wrapping_add(value(&self.offset)?.wrapping_mul(size) as u64);
        if !map.address.is_multiple_of(ALIGNMENT.into()) {
            return Err(refuse(format!("tensor map starts at {:#x}, which is not aligned to 16 bytes", map.address)));
        }
        for (axis, (dim, extent)) in self.dims.iter().zip(extents).enumerate() {
            if extent > MAX_EXTENT {
                return Err(refuse(format!("tensor map has an extent of {extent}, above the limit of 2^32")));
            }
            map.extents[axis] = extent as u64;
            if axis > 0 && extent > 1 {
                let bytes = value(&dim.stride)?.saturating_mul(size);
                if !(0..STRIDE_LIMIT).contains(&bytes) || bytes % i64::from(ALIGNMENT) != 0 {
                    let rule = "which must be a multiple of 16, not negative, and below 2^40";
                    return Err(refuse(format!("tensor map has a stride of {bytes} bytes, {rule}")));
                }
                map.strides[axis] = bytes as u64;
            }
        }
        Ok(map)
    }

    /// The rules that hold or fail whatever the arguments are.
    fn check_shape(&self, signature: &Signature) -> Result<(), String> {
        let (rank, size, swizzle) = (self.dims.len(), self.element_bytes, self.swizzle_bytes);
        let broken = |rule: std::fmt::Arguments<'_>| Err(format!("tensor map {rule}"));
        if !matches!(signature.params.get(self.param), Some(Param::Array(_))) {
            return broken(format_args!("describes no array"));
        }
        if !(1..=MAX_RANK).contains(&rank) {
            return broken(format_args!("has rank {rank}; expected 1 to {MAX_RANK}"));
        }
        if !matches!(size, 1 | 2 | 4 | 8) {
            return broken(format_args!("has elements of {size} bytes; expected 1, 2, 4 or 8"));
        }
        if !matches!(swizzle, 0 | 32 | 64 | 128) {
            return broken(format_args!("has a swizzle of {swizzle} bytes; expected 0, 32, 64 or 128"));
        }
        if let Some(dim) = self.dims.iter().find(|dim| !(1..=MAX_BOX_EXTENT).contains(&dim.box_extent)) {
            return broken(format_args!("has a box extent of {}; expected 1 to {MAX_BOX_EXTENT}", dim.box_extent));
        }
        match self.dims[0].box_extent * size {
            row if row % ALIGNMENT != 0 => broken(format_args!("has box rows of {row} bytes, not a multiple of 16")),
            row if swizzle != 0 && row > swizzle => {
                broken(format_args!("has box rows of {row} bytes, wider than their swizzle of {swizzle}"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn describes(&self, signature: &Signature) -> bool {
        let mut formulas = self.dims.iter().flat_map(|dim| [&dim.extent, &dim.stride]).chain([&self.offset]);
        self.check_shape(signature).is_ok() && formulas.all(|f| f.fits(signature.word_count(), Formula::MAX_DEPTH))
    }
}
