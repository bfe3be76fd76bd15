//! Which library an array comes from, and so how to read it and which stream it works on.

use std::sync::OnceLock;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::array::{Array, Refusal};
use crate::dlpack::Exchange;
use crate::{ndarray, torch};

/// A program that makes types without end must not make the search for one slow.
const REMEMBERED_TYPES: usize = 32;

static KNOWN: [OnceLock<(Py<PyType>, Option<Producer>)>; REMEMBERED_TYPES] = [const { OnceLock::new() }; _];

#[derive(Clone, Copy)]
pub enum Producer {
    NumPy,
    CuPy,
    /// Older versions lack the C functions.
    Torch(Option<Exchange>),
    Exchange(Exchange),
    /// Any other with `__dlpack__`. It tells no stream.
    Capsule,
    /// An array is read as a `Capsule`. Tracers and `ShapeDtypeStruct`s are abstract.
    Jax {
        is_abstract: bool,
    },
    /// A tensor with its own `__torch_dispatch__`.
    Dispatching,
    /// An array whose values are not just those in its memory, with the refusal.
    Refused(&'static str),
}

impl Producer {
    /// `None` for what is no array.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        Self::known(object).map_or_else(|| Self::remember(object.get_type()), |&producer| Ok(producer))
    }

    /// As [`of`](Self::of), if the object's type has been seen.
    #[inline]
    pub fn known(object: &Bound<'_, PyAny>) -> Option<&'static Option<Self>> {
        let mut known = KNOWN.iter().map_while(OnceLock::get);
        known.find(|(class, _)| class.as_ptr() == object.get_type_ptr().cast()).map(|(_, producer)| producer)
    }

    #[cold]
    fn remember(class: Bound<'_, PyType>) -> PyResult<Option<Self>> {
        let producer = Self::of_class(&class)?;
        if let Some(free) = KNOWN.iter().find(|slot| slot.get().is_none()) {
            free.get_or_init(|| (class.unbind(), producer));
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
            _ if derives_from("torch", "Tensor") && dispatches()? => Some(Self::Dispatching),
            _ if derives_from("jax.core", "Tracer") || derives_from("jax", "ShapeDtypeStruct") => {
                Some(Self::Jax { is_abstract: true })
            }
            _ if derives_from("jax", "Array") => Some(Self::Jax { is_abstract: false }),
            _ if derives_from("numpy", "ndarray") => Some(Self::NumPy),
            _ if derives_from("numpy", "generic") => None,
            _ if derives_from("cupy", "ndarray") => Some(Self::CuPy),
            exchange if derives_from("torch", "Tensor") => Some(Self::Torch(exchange)),
            Some(exchange) => Some(Self::Exchange(exchange)),
            None => class.hasattr("__dlpack__")?.then_some(Self::Capsule),
        })
    }

    /// Reads an array into `array`, and says whether it has. A capsule can only be asked for once the stream is known.
    ///
    /// # Safety
    /// This must be the producer of `object`.
    #[inline(always)]
    pub unsafe fn describe(&self, object: &Bound<'_, PyAny>, array: &mut Array) -> Result<bool, Refusal> {
        // SAFETY: the caller's promise.
        let is_read = unsafe { self.read(object, array) }?;
        if let Self::Torch(_) = self {
            array.is_tensor = true;
            // SAFETY: its type derives from `torch.Tensor`.
            unsafe { torch::check_plain(object, array) }?;
        }
        Ok(is_read)
    }

    /// As [`describe`](Self::describe), for an array that is known to be plain.
    ///
    /// # Safety
    /// `object` must be an array of this producer's library.
    #[inline(always)]
    pub unsafe fn read(&self, object: &Bound<'_, PyAny>, array: &mut Array) -> Result<bool, Refusal> {
        match *self {
            Self::NumPy => *array = ndarray::from_numpy(object)?,
            Self::CuPy => *array = ndarray::from_cupy(object)?,
            // SAFETY: the functions came from the object's type.
            Self::Torch(Some(exchange)) | Self::Exchange(exchange) => unsafe { exchange.describe(object, array) }?,
            Self::Torch(None) => *array = torch::read(object)?,
            Self::Capsule | Self::Jax { is_abstract: false } => return Ok(false),
            Self::Jax { is_abstract: true } => {
                let problem = "is traced by JAX, and has no memory: only a call that returns its results takes it";
                return Err(Refusal::Because(problem.into()));
            }
            Self::Dispatching => {
                let problem = "is a tensor with its own `__torch_dispatch__`, as fake and distributed ones are: pass the \
                               plain tensor that holds its values";
                return Err(Refusal::Because(problem.into()));
            }
            Self::Refused(problem) => return Err(Refusal::Because(problem.into())),
        }
        Ok(true)
    }

    #[inline]
    pub fn current_stream(&self, py: Python<'_>, ordinal: u32) -> PyResult<Option<usize>> {
        static CUPY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static TORCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let (current, handle) = match *self {
            Self::NumPy | Self::Capsule | Self::Jax { .. } | Self::Dispatching | Self::Refused(_) => return Ok(None),
            Self::Torch(Some(exchange)) | Self::Exchange(exchange) => {
                return exchange.current_stream(py, ordinal).map(Some);
            }
            Self::CuPy => (CUPY.import(py, "cupy.cuda", "get_current_stream")?, intern!(py, "ptr")),
            Self::Torch(None) => (TORCH.import(py, "torch.cuda", "current_stream")?, intern!(py, "cuda_stream")),
        };
        current.call1((ordinal,))?.getattr(handle)?.extract().map(Some)
    }
}
