//! Which library an array comes from, and so how to read it and which stream it works on.

use std::sync::{Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::array::{Array, Refusal};
use crate::dlpack::Exchange;
use crate::{ndarray, torch};

/// A program that makes types without end must not make the search for one slow.
const REMEMBERED_TYPES: usize = 32;

#[derive(Clone, Copy)]
pub enum Producer {
    NumPy,
    CuPy,
    /// Older versions lack the C functions.
    Torch(Option<Exchange>),
    Exchange(Exchange),
    /// Any other with `__dlpack__`, such as JAX. It tells no stream.
    Capsule,
    /// An array whose values are not just those in its memory, with the refusal.
    Refused(&'static str),
}

impl Producer {
    /// `None` for what is no array.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        static KNOWN: Mutex<Vec<(Py<PyType>, Option<Producer>)>> = Mutex::new(Vec::new());
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, producer)) = known().iter().find(|(class, _)| class.as_ptr() == object.get_type_ptr().cast()) {
            return Ok(producer);
        }
        let class = object.get_type();
        let producer = Self::of_class(&class)?;
        let mut known = known();
        if known.len() < REMEMBERED_TYPES {
            known.push((class.unbind(), producer));
        }
        Ok(producer)
    }

    #[cold]
    fn of_class(class: &Bound<'_, PyType>) -> PyResult<Option<Self>> {
        let imported = class.py().import("sys")?.getattr("modules")?;
        let derives_from = |module: &str, name: &str| {
            let base = imported.get_item(module).and_then(|module| module.getattr(name));
            base.and_then(|base| class.is_subclass(&base)).unwrap_or(false)
        };
        let dispatches = || -> PyResult<bool> {
            let [own, plain] = [class.as_any(), &imported.get_item("torch")?.getattr("Tensor")?]
                .map(|class| class.getattr("__torch_dispatch__").ok());
            Ok(own.as_ref().map(Bound::as_ptr) != plain.as_ref().map(Bound::as_ptr))
        };
        Ok(match Exchange::of(class) {
            _ if derives_from("numpy.ma", "MaskedArray") => {
                Some(Self::Refused("is a masked array, and a kernel knows no mask: pass its `filled(...)` or `data`"))
            }
            _ if derives_from("torch", "Tensor") && dispatches()? => Some(Self::Refused(
                "is a tensor with its own `__torch_dispatch__`, as fake and distributed ones are: pass the plain tensor \
                 that holds its values",
            )),
            _ if derives_from("numpy", "ndarray") => Some(Self::NumPy),
            _ if derives_from("numpy", "generic") => None,
            _ if derives_from("cupy", "ndarray") => Some(Self::CuPy),
            exchange if derives_from("torch", "Tensor") => Some(Self::Torch(exchange)),
            Some(exchange) => Some(Self::Exchange(exchange)),
            None => class.hasattr("__dlpack__")?.then_some(Self::Capsule),
        })
    }

    /// Reads an array, unless that takes a capsule, which can only be asked for once the stream is known.
    ///
    /// # Safety
    /// This must be the producer of `object`.
    #[inline]
    pub unsafe fn describe(self, object: &Bound<'_, PyAny>) -> Result<Option<Array>, Refusal> {
        match self {
            Self::NumPy => ndarray::from_numpy(object).map(Some),
            Self::CuPy => ndarray::from_cupy(object).map(Some),
            // SAFETY: the functions came from the object's type.
            Self::Exchange(exchange) => unsafe { exchange.describe(object) }.map(Some),
            Self::Torch(exchange) => {
                let mut array = match exchange {
                    // SAFETY: as above.
                    Some(exchange) => unsafe { exchange.describe(object) },
                    None => torch::read(object),
                }?;
                array.is_tensor = true;
                torch::check_plain(object, &array).map(|()| Some(array))
            }
            Self::Capsule => Ok(None),
            Self::Refused(problem) => Err(Refusal::Because(problem.into())),
        }
    }

    #[inline]
    pub fn current_stream(self, py: Python<'_>, ordinal: u32) -> PyResult<Option<usize>> {
        static CUPY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static TORCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (current, handle) = match self {
            Self::NumPy | Self::Capsule | Self::Refused(_) => return Ok(None),
            Self::Torch(Some(exchange)) | Self::Exchange(exchange) => {
                return exchange.current_stream(py, ordinal).map(Some);
            }
            Self::CuPy => (CUPY.import(py, "cupy.cuda", "get_current_stream")?, intern!(py, "ptr")),
            Self::Torch(None) => (TORCH.import(py, "torch.cuda", "current_stream")?, intern!(py, "cuda_stream")),
        };
        current.call1((ordinal,))?.getattr(handle)?.extract().map(Some)
    }
}
