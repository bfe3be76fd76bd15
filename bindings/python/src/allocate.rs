//! New arrays in the library, on the device and in the stream's order of a call's own.

use mgpu::Element;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::array::{Array, Device, Refusal};
use crate::call::{Few, Site};
use crate::dlpack::LEGACY_STREAM;
use crate::dtype::{self, Dtype};
use crate::error::{self, ArgumentError};
use crate::producer::Producer;

/// Why a call without an [`Allocator`] cannot make an output. It goes on from the output's name.
pub const NO_LIBRARY: &str = "cannot be allocated, since no argument is an array of PyTorch, CuPy or NumPy";

pub struct Allocator {
    producer: Producer,
    device: Device,
    /// The call's stream, unless that is the library's current one.
    stream: Option<usize>,
}

impl Allocator {
    /// That of the first of `arrays` whose library has one. `site` is where they were gathered for.
    #[inline]
    pub fn of<'a, 'py: 'a>(
        py: Python<'py>,
        arrays: impl Iterator<Item = Borrowed<'a, 'py, PyAny>>,
        site: &Site,
    ) -> PyResult<Option<Self>> {
        for array in arrays {
            let Some(producer @ (Producer::Torch(_) | Producer::CuPy | Producer::NumPy)) = Producer::of(&array)? else {
                continue;
            };
            let (device, mut stream) = (site.device(), site.explicit_stream());
            if let (Device::Gpu(ordinal), Some(given)) = (device, stream) {
                let current = producer.current_stream(py, ordinal)?;
                stream = stream.filter(|_| current.is_none_or(|it| it.max(LEGACY_STREAM) != given.max(LEGACY_STREAM)));
            }
            return Ok(Some(Self { producer, device, stream }));
        }
        Ok(None)
    }

    /// A dense row-major array with any contents, for a kernel to write. Autograd need not hear of that.
    #[inline]
    pub fn empty<'py>(&self, py: Python<'py>, dtype: Dtype, extents: &[i64]) -> PyResult<(Bound<'py, PyAny>, Array)> {
        let Some(position) = dtype::position(dtype) else {
            return Err(ArgumentError::new_err(format!("no array library has elements of type {}", dtype.0)));
        };
        let object = match self.producer {
            Producer::Torch(_) if self.stream.is_none() && Torch::get(py)?.is_current(py, self.device)? => {
                Torch::get(py)?.empty(py, self.device, position, extents)?
            }
            _ => self.empty_by_python(py, dtype::ALL[position].0, extents)?,
        };
        let mut array = Array::UNREAD;
        // SAFETY: the object is an array of the producer's library.
        let read = unsafe { self.producer.read(&object, &mut array) };
        read.map_err(|refusal: Refusal| error::refuse(py, refusal, |problem| format!("a new array {problem}")))?;
        array.written = true;
        Ok((object, array))
    }

    #[inline(never)]
    fn empty_by_python<'py>(&self, py: Python<'py>, dtype: &str, extents: &[i64]) -> PyResult<Bound<'py, PyAny>> {
        static HELPERS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
        let helpers = HELPERS.get_or_try_init(py, || py.import("mgpu._arrays").map(Bound::unbind))?.bind(py);
        let shape = PyTuple::new(py, extents)?;
        let Device::Gpu(ordinal) = self.device else { return helpers.call_method1("numpy_empty", (shape, dtype)) };
        let is_cupy = matches!(self.producer, Producer::CuPy);
        let helper = if is_cupy { intern!(py, "cupy_empty") } else { intern!(py, "torch_empty") };
        helpers.call_method1(helper, (shape, dtype, ordinal, self.stream))
    }
}

/// Fills a new array with NaN, or with integers far from zero, so that a simulated kernel that reads it before writing
/// it gives a result that is plainly wrong. `mgpu/language/_under_jax.py` has the same bytes.
///
/// # Safety
/// It must be a dense, writable array on the host.
#[cold]
pub unsafe fn poison(array: &Array) {
    let byte = match array.element {
        Element::I1 => 1,
        element if element.is_float() => 0xff,
        _ => 0xa5,
    };
    let bytes = array.as_arg().extents.iter().product::<i64>() as usize * array.element.stored_bits() as usize / 8;
    // SAFETY: the caller vouches for these bytes.
    unsafe { std::ptr::with_exposed_provenance_mut::<u8>(array.address as usize).write_bytes(byte, bytes) }
}

/// The functions that Inductor's code allocates with. They skip the dispatcher, and so take half of `torch.empty`'s time.
struct Torch {
    on_host: Py<PyAny>,
    on_current_gpu: Py<PyAny>,
    internals: Py<PyModule>,
    /// As they stand in [`dtype::ALL`].
    dtypes: Vec<Py<PyAny>>,
}

impl Torch {
    #[inline]
    fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let (torch, internals) = (py.import("torch")?, py.import("torch._C")?);
            let guards = internals.getattr("_dynamo")?.getattr("guards")?;
            Ok(Self {
                on_host: guards.getattr("_empty_strided_cpu")?.unbind(),
                on_current_gpu: guards.getattr("_empty_strided_cuda")?.unbind(),
                internals: internals.unbind(),
                dtypes: dtype::ALL
                    .iter()
                    // An older PyTorch lacks the newest types, and refuses `None` if one is asked for.
                    .map(|(name, _)| Ok(torch.getattr_opt(name)?.map_or_else(|| py.None(), Bound::unbind)))
                    .collect::<PyResult<_>>()?,
            })
        })
    }

    #[inline]
    fn is_current(&self, py: Python<'_>, device: Device) -> PyResult<bool> {
        let Device::Gpu(ordinal) = device else { return Ok(true) };
        Ok(self.internals.bind(py).getattr(intern!(py, "_cuda_getDevice"))?.call0()?.extract::<u32>()? == ordinal)
    }

    #[inline]
    fn empty<'py>(
        &self,
        py: Python<'py>,
        device: Device,
        dtype: usize,
        extents: &[i64],
    ) -> PyResult<Bound<'py, PyAny>> {
        let allocate = if device == Device::Host { &self.on_host } else { &self.on_current_gpu };
        let (shape, strides) = (PyTuple::new(py, extents)?, PyTuple::new(py, dense_strides(extents))?);
        allocate.bind(py).call1((shape, strides, &self.dtypes[dtype]))
    }
}

#[inline]
pub fn dense_strides(extents: &[i64]) -> Few<i64> {
    let mut strides = Few::from_elem(1i64, extents.len());
    for axis in (1..extents.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(extents[axis].max(1));
    }
    strides
}
