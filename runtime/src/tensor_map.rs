//! Encodes the tensor maps of a launch.
//!
//! They travel by value among the kernel's parameters, so there is nothing to allocate or to keep alive for a graph.

use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};
use mgpu_artifact::{Call, Element, TensorMap, TensorMapRecipe};

use crate::Error;
use crate::driver::call;

/// Blackwell's drivers set a bit in the map of a tensor with gaps that is wrong below this size, and TMA then reads
/// past the allocation now and then. NVIDIA's release notes say to clear it.
const SMALL_TENSOR_BYTES: u64 = 128 << 10;
const LARGE_TENSOR_BIT: usize = 85;

/// A recipe, with the last map that it gave.
pub struct Encoder {
    recipe: TensorMapRecipe,
    mends_small_tensors: bool,
    last: Mutex<Option<Encoded>>,
}

struct Encoded {
    /// The last call's, which decide the map: a call that repeats them evaluates no formula.
    words: Vec<u64>,
    map: TensorMap,
    opaque: CUtensorMap,
}

impl Encoder {
    pub fn new(recipe: &TensorMapRecipe, (major, _): (u32, u32)) -> Self {
        // The layout of a map is not documented, so the bit may mean something else on later GPUs.
        Self { recipe: recipe.clone(), mends_small_tensors: (10..=12).contains(&major), last: Mutex::new(None) }
    }

    /// The GPU's context must be current. The map of an empty tensor points at `spare`, which never changes.
    pub fn encode(&self, call: &Call<'_>, spare: u64) -> Result<CUtensorMap, Error> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(last) = last.as_ref().filter(|last| last.words == call.words()) {
            return Ok(last.opaque);
        }
        let map = self.recipe.evaluate(call, spare).map_err(|error| Error::Arguments(Box::new(error)))?;
        let opaque = match &*last {
            Some(last) if last.map == map => last.opaque,
            _ => self.ask_driver(&map)?,
        };
        let mut words = last.take().map(|last| last.words).unwrap_or_default();
        call.words().clone_into(&mut words);
        *last = Some(Encoded { words, map, opaque });
        Ok(opaque)
    }

    fn ask_driver(&self, map: &TensorMap) -> Result<CUtensorMap, Error> {
        use CUtensorMapDataType::*;
        use CUtensorMapSwizzle::*;
        let element = match (self.recipe.element, self.recipe.element_bytes) {
            (Element::F16, 2) => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            (Element::BF16, 2) => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            (Element::F32, 4) => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            (Element::F64, 8) => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
            (Element::I32, 4) => CU_TENSOR_MAP_DATA_TYPE_INT32,
            (Element::I64 | Element::Index, 8) => CU_TENSOR_MAP_DATA_TYPE_INT64,
            (_, 1) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            (_, 2) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            (_, 4) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        };
        let swizzle = match self.recipe.swizzle_bytes {
            32 => CU_TENSOR_MAP_SWIZZLE_32B,
            64 => CU_TENSOR_MAP_SWIZZLE_64B,
            128 => CU_TENSOR_MAP_SWIZZLE_128B,
            _ => CU_TENSOR_MAP_SWIZZLE_NONE,
        };
        let (mut encoded, steps) = (CUtensorMap { opaque: [0; 16] }, map.box_extents.map(|_| 1));
        // SAFETY: each array holds at least as many values as the rank asks for, and the address is only recorded.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                &mut encoded,
                element,
                map.rank as u32,
                ptr::without_provenance_mut(map.address as usize),
                map.extents.as_ptr(),
                map.strides[1..].as_ptr(),
                map.box_extents.as_ptr(),
                steps.as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))
        }?;
        if self.mends_small_tensors && is_small(map) {
            encoded.opaque[LARGE_TENSOR_BIT / 64] &= !(1 << (LARGE_TENSOR_BIT % 64));
        }
        Ok(encoded)
    }
}

/// By the bytes from its first element to the end of its last, since its allocation may have no more.
fn is_small(map: &TensorMap) -> bool {
    let reaches = map.extents.iter().zip(map.strides).map(|(extent, stride)| (extent - 1).saturating_mul(stride));
    reaches.fold(map.strides[0], u64::saturating_add) < SMALL_TENSOR_BYTES
}
