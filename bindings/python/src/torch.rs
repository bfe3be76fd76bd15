//! What DLPack does not say of PyTorch's tensors, and what autograd must know of a call.
//!
//! Each question to a tensor costs a launch some 40 ns, so it is asked only where the answer can matter.

use mgpu::Element;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::array::{Array, Device, Refusal};
use crate::call::Few;
use crate::ndarray;

/// A view of a storage that has no memory has its offset for an address, which stays below this.
const LARGEST_OFFSET: u64 = 1 << 40;

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

struct Torch {
    is_grad_enabled: Py<PyAny>,
    /// Unlike its public wrapper, it runs no Python code.
    increment_version: Py<PyAny>,
    /// Since PyTorch 2.5 it takes a list, and skips inference tensors, which have no version.
    increments_many: bool,
    forward_ad: Py<PyAny>,
    has_function_mode: Py<PyAny>,
    disable_function_modes: Py<PyAny>,
    bytes: [Py<PyAny>; 2],
}

impl Torch {
    /// PyTorch has been imported, since there is a tensor.
    #[inline]
    fn get(py: Python<'_>) -> PyResult<&Self> {
        TORCH.get_or_try_init(py, || {
            let item = |module, name| py.import(module)?.getattr(name).map(Bound::unbind);
            let increment_version = item("torch._C", "_increment_version")?;
            Ok(Self {
                is_grad_enabled: item("torch", "is_grad_enabled")?,
                increments_many: increment_version.call1(py, (PyTuple::empty(py),)).is_ok(),
                increment_version,
                forward_ad: item("torch.autograd", "forward_ad")?,
                has_function_mode: item("torch._C", "_is_torch_function_mode_enabled")?,
                disable_function_modes: item("torch._C", "DisableTorchFunction")?,
                bytes: [item("torch", "int8")?, item("torch", "uint8")?],
            })
        })
    }
}

/// A context manager that has been entered, and is left when this is dropped.
pub struct Entered<'py>(Bound<'py, PyAny>);

impl<'py> Entered<'py> {
    fn new(manager: Bound<'py, PyAny>) -> PyResult<Self> {
        manager.call_method0(intern!(manager.py(), "__enter__"))?;
        Ok(Self(manager))
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let py = self.0.py();
        if let Err(error) = self.0.call_method1(intern!(py, "__exit__"), (py.None(), py.None(), py.None())) {
            error.write_unraisable(py, None);
        }
    }
}

/// Has questions to tensors bypass PyTorch's function modes, if there are any and a tensor has been seen. Each would
/// cost 0.6 us in the mode that `torch.set_default_device` installs.
#[inline]
pub fn bypass_function_modes(py: Python<'_>) -> PyResult<Option<Entered<'_>>> {
    match TORCH.get(py) {
        Some(torch) if torch.has_function_mode.bind(py).call0()?.is_truthy()? => {
            Entered::new(torch.disable_function_modes.bind(py).call0()?).map(Some)
        }
        _ => Ok(None),
    }
}

/// Reads a tensor of a PyTorch before 2.10, whose `__dlpack__` refuses parameters.
pub fn read(tensor: &Bound<'_, PyAny>) -> Result<Array, Refusal> {
    let py = tensor.py();
    let place = tensor.getattr(intern!(py, "device"))?;
    let device = match &*place.getattr(intern!(py, "type"))?.extract::<String>()? {
        "cpu" => Device::Host,
        "cuda" => Device::Gpu(place.getattr(intern!(py, "index"))?.extract()?),
        other => return Err(Refusal::Because(format!("is on the device `{other}`: move it to the CPU or to CUDA"))),
    };
    let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    let shape = tensor.getattr(intern!(py, "shape"))?.cast_into::<PyTuple>().map_err(PyErr::from)?;
    let steps = tensor.call_method0(intern!(py, "stride"))?;
    let mut array = Array::new(element(&tensor.getattr(intern!(py, "dtype"))?)?, device, address, shape.len())?;
    let (extents, strides) = array.layout_mut();
    for (axis, (extent, stride)) in extents.iter_mut().zip(strides).enumerate() {
        (*extent, *stride) = (shape.get_item(axis)?.extract()?, steps.get_item(axis)?.extract()?);
    }
    Ok(array)
}

fn element(dtype: &Bound<'_, PyAny>) -> Result<(Element, bool), Refusal> {
    ndarray::element_named(dtype.str()?.to_str()?.trim_start_matches("torch."))
}

/// Refuses a tensor whose values are not those in the memory that `array` describes.
#[inline]
pub fn check_plain(tensor: &Bound<'_, PyAny>, array: &Array) -> Result<(), Refusal> {
    let py = tensor.py();
    if array.element == Element::I8 {
        // DLPack calls `uint1` to `uint7` and their signed forms bytes.
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        if !Torch::get(py)?.bytes.iter().any(|byte| dtype.is(byte)) {
            element(&dtype)?;
        }
    }
    if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(Refusal::Because("is a lazily negated view: pass its `resolve_neg()`".into()));
    }
    if array.device == Device::Host || array.address < LARGEST_OFFSET { check_storage(tensor, array) } else { Ok(()) }
}

fn check_storage(tensor: &Bound<'_, PyAny>, array: &Array) -> Result<(), Refusal> {
    let py = tensor.py();
    let Some((_, last)) = array.as_arg().reach() else { return Ok(()) };
    let size = u64::from(array.element.stored_bytes());
    let first = tensor.call_method0(intern!(py, "storage_offset"))?.extract::<u64>()?.saturating_mul(size);
    if array.address == 0 || array.address == first {
        return Err(Refusal::no_memory());
    }
    let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
    let held: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
    let needed = (last as u64 + 1).saturating_mul(size).saturating_add(first);
    if needed > held {
        return Err(Refusal::Because(format!("reaches to byte {needed} of a storage that has only {held}")));
    }
    Ok(())
}

/// The tensors of a call, as autograd is concerned with them.
pub struct Tensors<'a, 'py> {
    args: &'a Bound<'py, PyTuple>,
    /// The positions of those with float elements, which alone have gradients.
    floats: Few<usize>,
    written: Few<usize>,
    /// Whether the kernel writes floats into an array of any library.
    writes_floats: bool,
}

impl<'a, 'py> Tensors<'a, 'py> {
    #[inline]
    pub fn among(args: &'a Bound<'py, PyTuple>) -> Self {
        Self { args, floats: Few::new(), written: Few::new(), writes_floats: false }
    }

    /// Takes each array of the call, whichever library made it.
    #[inline]
    pub fn add(&mut self, position: usize, array: &Array, written: bool) {
        let is_float = array.element.is_float();
        self.writes_floats |= written && is_float;
        if array.is_tensor && is_float {
            self.floats.push(position);
        }
        if array.is_tensor && written {
            self.written.push(position);
        }
    }

    /// Refuses a call whose results would lack a gradient, or keep a stale one.
    #[inline]
    pub fn check_gradients(&self, refuse: impl Fn(usize, Refusal) -> PyErr) -> PyResult<()> {
        if !self.writes_floats || self.floats.is_empty() {
            return Ok(());
        }
        let autograd = Autograd::now(self.args.py())?;
        for &position in &self.floats {
            if let Some(problem) = autograd.objection(&*self.args.get_borrowed_item(position)?)? {
                return Err(refuse(position, Refusal::Because(problem.into())));
            }
        }
        Ok(())
    }

    /// Tells autograd of the writes, so that a backward pass refuses a saved tensor that has changed.
    #[inline]
    pub fn mark_written(&self) -> PyResult<()> {
        let py = self.args.py();
        for &position in &self.written {
            let tensor = self.args.get_borrowed_item(position)?;
            let torch = Torch::get(py)?;
            if torch.increments_many {
                torch.increment_version.call1(py, ((tensor,),))?;
            } else if !tensor.call_method0(intern!(py, "is_inference"))?.is_truthy()? {
                torch.increment_version.call1(py, (tensor,))?;
            }
        }
        Ok(())
    }
}

/// Which of autograd's two modes are recording.
struct Autograd {
    backward: bool,
    forward: bool,
}

impl Autograd {
    #[inline]
    fn now(py: Python<'_>) -> PyResult<Self> {
        let torch = Torch::get(py)?;
        let level: i64 = torch.forward_ad.getattr(py, intern!(py, "_current_level"))?.extract(py)?;
        Ok(Self { backward: torch.is_grad_enabled.bind(py).call0()?.is_truthy()?, forward: level >= 0 })
    }

    #[inline]
    fn objection(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
        let py = tensor.py();
        Ok(if self.backward && tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
            Some(
                "requires grad, and a kernel has no gradient: call it from a `torch.autograd.Function` or under \
                 `torch.no_grad()`, or pass the tensor's `detach()`",
            )
        } else if self.forward && has_tangent(tensor)? {
            Some(
                "has a tangent, and a kernel gives none: call it from a `torch.autograd.Function` with a `jvp`, or \
                 pass the tensor's `detach()`",
            )
        } else {
            None
        })
    }
}

#[cold]
fn has_tangent(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = tensor.py();
    // Unpacking makes a view, and fails where views are switched off, as within a custom op.
    let internals = py.import("torch._C")?;
    let views = internals.getattr("DispatchKey")?.getattr("ADInplaceOrView")?;
    let _views = Entered::new(internals.call_method1("_SetExcludeDispatchKeyGuard", (views, false))?)?;
    Ok(!Torch::get(py)?.forward_ad.bind(py).call_method1("unpack_dual", (tensor,))?.get_item(1)?.is_none())
}

/// Why a kernel that writes floats cannot take `tensor` now, if it cannot. It goes on from the argument's name.
#[pyfunction]
pub fn gradient_objection(tensor: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
    Autograd::now(tensor.py())?.objection(tensor)
}
