//! DLPack 1: its capsules, and its table of C functions, which needs no Python call and no allocation.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use mgpu::Element;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyType};

use crate::array::{Array, Device, Refusal};

const MAJOR_VERSION: u32 = 1;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// How DLPack spells the default stream, for which the driver also takes 0.
pub const LEGACY_STREAM: usize = 1;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    extents: *const i64,
    /// Null stands for row-major.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    _context_and_deleter: [*const c_void; 2],
    flags: u64,
    tensor: Tensor,
}

#[repr(C)]
struct TableHeader {
    version: [u32; 2],
    older: *const TableHeader,
}

type Describe = unsafe extern "C" fn(object: *mut c_void, out: *mut Tensor) -> c_int;
type CurrentStream = unsafe extern "C" fn(device_type: i32, device_id: i32, out: *mut *mut c_void) -> c_int;

#[repr(C)]
struct Table {
    _header: TableHeader,
    _owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
    current_stream: Option<CurrentStream>,
}

/// The functions of a type's `__dlpack_c_exchange_api__`.
#[derive(Clone, Copy)]
pub struct Exchange {
    describe: Describe,
    current_stream: CurrentStream,
}

impl Exchange {
    pub fn of(class: &Bound<'_, PyType>) -> Option<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let newest = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        let mut header = newest.cast::<TableHeader>().as_ptr().cast_const();
        // SAFETY: a capsule of this name holds a static chain of tables, each with the layout of its major version.
        let table = unsafe {
            while header.as_ref()?.version[0] != MAJOR_VERSION {
                header = (*header).older;
            }
            &*header.cast::<Table>()
        };
        Some(Self { describe: table.describe?, current_stream: table.current_stream? })
    }

    /// # Safety
    /// `object` must be of the type that this came from.
    #[inline]
    pub unsafe fn describe(self, object: &Bound<'_, PyAny>, array: &mut Array) -> Result<(), Refusal> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: on success the tensor is filled in, and its pointers hold until Python code runs again.
        unsafe {
            match (self.describe)(object.as_ptr().cast(), tensor.as_mut_ptr()) {
                0 => tensor.assume_init_ref().read(array),
                _ => Err(PyErr::fetch(object.py()).into()),
            }
        }
    }

    #[inline]
    pub fn current_stream(self, py: Python<'_>, ordinal: u32) -> PyResult<usize> {
        let mut stream = null_mut();
        // SAFETY: the thread is attached to Python, and the pointer is to a local.
        match unsafe { (self.current_stream)(CUDA, ordinal as i32, &mut stream) } {
            0 => Ok(stream.expose_provenance()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

pub fn device_of(object: &Bound<'_, PyAny>) -> Result<Device, Refusal> {
    let (kind, ordinal) = object.call_method0(intern!(object.py(), "__dlpack_device__"))?.extract()?;
    device(kind, ordinal)
}

/// Has the object's library make `stream` wait for the array. Its memory stays allocated while the capsule lives.
pub fn borrow(object: &Bound<'_, PyAny>, stream: Option<usize>) -> Result<(Array, Py<PyCapsule>), Refusal> {
    let py = object.py();
    let (method, max_version) = (intern!(py, "__dlpack__"), intern!(py, "max_version"));
    let options = PyDict::new(py);
    options.set_item(intern!(py, "stream"), stream.map(|stream| stream.max(LEGACY_STREAM)))?;
    options.set_item(max_version, (MAJOR_VERSION, 1))?;
    let capsule = match object.call_method(method, (), Some(&options)) {
        // As the protocol prescribes, for libraries from before its versions.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item(max_version)?;
            object.call_method(method, (), Some(&options))
        }
        other => other,
    };
    // It is not marked as used, so its own destructor gives the memory back.
    let capsule = capsule?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    let mut array = Array::UNREAD;
    if capsule.is_valid_checked(Some(c"dltensor")) {
        // SAFETY: a capsule of this name holds a struct that begins with a tensor.
        unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref().read(&mut array) }?;
    } else {
        let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version begins with its number.
        let major = unsafe { pointer.cast::<u32>().read() };
        if major != MAJOR_VERSION {
            return Err(Refusal::Because(format!("speaks DLPack {major}, and mgpu speaks {MAJOR_VERSION}")));
        }
        // SAFETY: this is the layout of that version, and the capsule keeps it alive.
        let VersionedTensor { flags, tensor, .. } = unsafe { pointer.cast().as_ref() };
        // SAFETY: as above.
        unsafe { tensor.read(&mut array) }?;
        // What is written to a copy would be lost.
        array.read_only = flags & (READ_ONLY | IS_COPIED) != 0;
    }
    Ok((array, capsule.unbind()))
}

#[inline]
fn device(kind: i32, ordinal: i32) -> Result<Device, Refusal> {
    match (kind, u32::try_from(ordinal)) {
        (CPU | CUDA_HOST, _) => Ok(Device::Host),
        (CUDA | CUDA_MANAGED, Ok(ordinal)) => Ok(Device::Gpu(ordinal)),
        _ => Err(Refusal::Because(format!("is on DLPack device ({kind}, {ordinal}): move it to the CPU or to CUDA"))),
    }
}

impl Tensor {
    /// # Safety
    /// The pointers to extents and strides must be valid.
    #[inline]
    unsafe fn read(&self, array: &mut Array) -> Result<(), Refusal> {
        let address = (self.data.expose_provenance() as u64).wrapping_add(self.byte_offset);
        let device = device(self.device_type, self.device_id)?;
        array.set(self.element()?, device, address, self.rank as usize)?;
        let (extents, strides) = array.layout_mut();
        let mut dense = 1i64;
        for axis in (0..extents.len()).rev() {
            // SAFETY: each list has a value for each axis.
            unsafe {
                extents[axis] = *self.extents.add(axis);
                strides[axis] = if self.strides.is_null() { dense } else { *self.strides.add(axis) };
            }
            dense = dense.saturating_mul(extents[axis]);
        }
        Ok(())
    }

    #[inline]
    fn element(&self) -> Result<(Element, bool), Refusal> {
        const INT: u8 = 0;
        const UINT: u8 = 1;
        const FLOAT: u8 = 2;
        const BFLOAT: u8 = 4;
        const COMPLEX: u8 = 5;
        const BOOL: u8 = 6;
        const FLOAT8_E4M3FN: u8 = 10;
        const FLOAT8_E5M2: u8 = 12;
        const FLOAT8_E8M0FNU: u8 = 14;
        let element = match (self.code, self.bits, self.lanes) {
            (BOOL, 8, 1) => Element::I1,
            (INT | UINT, 8, 1) => Element::I8,
            (INT | UINT, 16, 1) => Element::I16,
            (INT | UINT, 32, 1) => Element::I32,
            (INT | UINT, 64, 1) => Element::I64,
            (FLOAT8_E4M3FN, 8, 1) => Element::F8E4M3,
            (FLOAT8_E5M2, 8, 1) => Element::F8E5M2,
            (FLOAT8_E8M0FNU, 8, 1) => Element::F8E8M0,
            (BFLOAT, 16, 1) => Element::BF16,
            (FLOAT, 16, 1) => Element::F16,
            (FLOAT, 32, 1) => Element::F32,
            (FLOAT, 64, 1) => Element::F64,
            (COMPLEX, bits, 1) => return Err(Refusal::element(format_args!("complex{bits}"))),
            (code, bits, lanes) => {
                return Err(Refusal::element(format_args!("(DLPack code {code}, {bits} bits, {lanes} lanes)")));
            }
        };
        Ok((element, self.code == UINT))
    }
}
