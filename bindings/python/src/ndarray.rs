//! Reads NumPy's and CuPy's arrays by their attributes. Through DLPack, NumPy refuses the types of ml_dtypes, and
//! CuPy gives wrong values for negative strides.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use crate::array::{Array, Device, Refusal};
use crate::dtype::{self, Dtype};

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

fn element(dtype: &Bound<'_, PyAny>) -> Result<Dtype, Refusal> {
    let py = dtype.py();
    if !dtype.getattr(intern!(py, "isnative"))?.is_truthy()? {
        return Err(Refusal::Because("has its bytes swapped: convert it to this machine's byte order".into()));
    }
    // `dtype.name` runs Python code, and takes as long as a launch.
    let name = dtype.getattr(intern!(py, "type"))?.cast_into::<PyType>().map_err(PyErr::from)?.name()?;
    dtype::named(name.to_str()?)
}
