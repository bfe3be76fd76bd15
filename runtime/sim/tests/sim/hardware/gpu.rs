//! Runs probes through NVIDIA's driver.

#![expect(unsafe_code, reason = "it calls the driver")]

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, DriverError, result, sys};
use mgpu_sim::{TensorElement, TensorMap};

use super::probe::{Probe, SHARED_BYTES};

pub struct Gpu(Arc<CudaContext>);

impl Gpu {
    pub fn open() -> Result<Self, DriverError> {
        CudaContext::new(0).map(Self)
    }

    pub fn describe(&self) -> Result<String, DriverError> {
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
        Ok(format!("{}, with a driver for CUDA {}.{}", self.0.name()?, version / 1000, version % 1000 / 10))
    }

    pub fn run(&self, probe: &Probe) -> Result<Vec<u8>, DriverError> {
        self.0.bind_to_thread()?;
        let (ptx, mut output) = (CString::new(probe.ptx()).unwrap(), vec![0; probe.observed]);
        // SAFETY: the parameters are those of the entry, and the simulator shows that a probe stays within its buffer.
        unsafe {
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            let function = result::module::get_function(module, c"probe".into())?;
            let mut buffer = result::malloc_sync(probe.buffer.len())?;
            result::memcpy_htod_sync(buffer, &probe.buffer)?;
            let mut map = probe.map_at(buffer).as_ref().map(encode).transpose()?;
            let mut params = vec![(&raw mut buffer).cast::<c_void>()];
            params.extend(map.as_mut().map(|map| ptr::from_mut(map).cast()));
            let (grid, block) = ((probe.blocks, 1, 1), (probe.threads, 1, 1));
            result::launch_kernel(function, grid, block, SHARED_BYTES, ptr::null_mut(), &mut params)?;
            result::memcpy_dtoh_sync(&mut output, buffer)?;
            result::free_sync(buffer)?;
            result::module::unload(module)?;
        }
        Ok(output)
    }
}

fn encode(map: &TensorMap) -> Result<sys::CUtensorMap, DriverError> {
    use sys::CUtensorMapDataType::*;
    use sys::CUtensorMapSwizzle::*;
    let element = match map.element {
        TensorElement::U8 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        TensorElement::U16 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        TensorElement::U32 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        TensorElement::S32 => CU_TENSOR_MAP_DATA_TYPE_INT32,
        TensorElement::U64 => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        TensorElement::S64 => CU_TENSOR_MAP_DATA_TYPE_INT64,
        TensorElement::F16 => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        TensorElement::BF16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        TensorElement::F32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        TensorElement::F64 => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        other => panic!("no probe has elements of type {other:?}"),
    };
    let swizzles =
        [CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B];
    let (mut extents, mut strides, mut boxes) = ([0; 5], [0; 5], [0; 5]);
    for (at, dim) in map.dims.iter().enumerate() {
        (extents[at], strides[at], boxes[at]) = (dim.extent, dim.stride_bytes, dim.box_extent);
    }
    let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
    // SAFETY: each array is as long as the highest rank needs, and the address is only recorded.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            map.dims.len() as u32,
            ptr::without_provenance_mut(map.address as usize),
            extents.as_ptr(),
            strides[1..].as_ptr(),
            boxes.as_ptr(),
            [1; 5].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzles[(map.swizzle_bytes.max(16) / 16).ilog2() as usize],
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status.result().map(|()| encoded)
}
