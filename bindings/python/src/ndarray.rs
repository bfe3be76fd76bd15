//! Reads NumPy's and CuPy's arrays by their attributes. Through DLPack, NumPy refuses the types of ml_dtypes, and
//! CuPy gives wrong values for negative strides.

use mgpu::Element;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use crate::array::{Array, Device, Refusal};

pub fn from_numpy(object: &Bound<'_, PyAny>) -> Result<Array, Refusal> {
    let py = object.py();
    let interface = object.getattr(intern!(py, "__array_interface__"))?;
    let (address, read_only) = interface.get_item(intern!(py, "data"))?.extract()?;
    let mut array = read(object, Device::Host, address)?;
    array.read_only = read_only;
    Ok(array)
}

pub fn from_cupy(object: &Bound<'_, PyAny>) -> Result<Array, Refusal> {
    let py = object.py();
    let ordinal = object.getattr(intern!(py, "device"))?.getattr(intern!(py, "id"))?.extract()?;
    let address = object.getattr(intern!(py, "data"))?.getattr(intern!(py, "ptr"))?.extract()?;
    read(object, Device::Gpu(ordinal), address)
}

fn read(object: &Bound<'_, PyAny>, device: Device, address: u64) -> Result<Array, Refusal> {
    let py = object.py();
    let tuple = |name| -> PyResult<Bound<'_, PyTuple>> { Ok(object.getattr(name)?.cast_into()?) };
    let (shape, byte_strides) = (tuple(intern!(py, "shape"))?, tuple(intern!(py, "strides"))?);
    let mut array = Array::new(element(&object.getattr(intern!(py, "dtype"))?)?, device, address, shape.len())?;
    let size = i64::from(array.element.stored_bytes());
    let (extents, strides) = array.layout_mut();
    for (axis, (extent, stride)) in extents.iter_mut().zip(strides).enumerate() {
        *extent = shape.get_item(axis)?.extract()?;
        let bytes: i64 = byte_strides.get_item(axis)?.extract()?;
        if *extent > 1 && bytes % size != 0 {
            let problem = format!("has a stride of {bytes} bytes, which is no multiple of its elements' {size}");
            return Err(Refusal::Because(problem + ": pass a copy"));
        }
        *stride = bytes / size;
    }
    Ok(array)
}

fn element(dtype: &Bound<'_, PyAny>) -> Result<(Element, bool), Refusal> {
    let py = dtype.py();
    if !dtype.getattr(intern!(py, "isnative"))?.is_truthy()? {
        return Err(Refusal::Because("has its bytes swapped: convert it to this machine's byte order".into()));
    }
    // `dtype.name` runs Python code, and takes as long as a launch.
    let name = dtype.getattr(intern!(py, "type"))?.cast_into::<PyType>().map_err(PyErr::from)?.name()?;
    element_named(name.to_str()?)
}

/// By the name that NumPy, CuPy and PyTorch give it. It also tells whether it is unsigned.
pub fn element_named(name: &str) -> Result<(Element, bool), Refusal> {
    let element = match name {
        "bool" | "bool_" => Element::I1,
        "int8" | "uint8" => Element::I8,
        "int16" | "uint16" => Element::I16,
        "int32" | "uint32" => Element::I32,
        "int64" | "uint64" | "longlong" | "ulonglong" => Element::I64,
        "float8_e4m3fn" => Element::F8E4M3,
        "float8_e5m2" => Element::F8E5M2,
        "bfloat16" => Element::BF16,
        "float16" => Element::F16,
        "float32" => Element::F32,
        "float64" => Element::F64,
        "int4" | "uint4" => return Err(Refusal::Because("has one i4 in each byte: pack two in each uint8".into())),
        _ => return Err(Refusal::element(name)),
    };
    Ok((element, name.starts_with('u')))
}
