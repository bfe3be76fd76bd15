//! What DLPack does not say of PyTorch's tensors, and what autograd must know of a call.
//!
//! Each question to a tensor costs a launch some 40 ns, so it is asked only where the answer can matter.

use mgpu::Element;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString, PyTuple};

use crate::array::{Array, Device, Refusal};
use crate::builtin::{self, Attribute, Method, is_true};
use crate::dtype;
use crate::producer::Producer;

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

struct Torch {
    is_neg: Method,
    storage_offset: Method,
    untyped_storage: Method,
    requires_grad: Attribute,
    is_grad_enabled: Py<PyAny>,
    is_deterministic: Py<PyAny>,
    /// Unlike its public wrapper, it runs no Python code.
    increment_version: Py<PyAny>,
    /// Since PyTorch 2.5 it takes a list, and skips inference tensors, which have no version.
    increments_many: bool,
    /// The globals of `torch.autograd.forward_ad`.
    forward_ad: Py<PyDict>,
    is_tracing: Py<PyAny>,
    has_function_mode: Py<PyAny>,
    disable_function_modes: Py<PyAny>,
    bytes: [Py<PyAny>; 2],
}

impl Torch {
    #[inline]
    fn of<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<&'py Self> {
        TORCH.get(tensor.py()).map_or_else(|| Self::look_up(tensor), Ok)
    }

    /// PyTorch has been imported, since there is a tensor.
    #[cold]
    fn look_up<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<&'py Self> {
        let py = tensor.py();
        TORCH.get_or_try_init(py, || {
            let item = |module, name| py.import(module)?.getattr(name).map(Bound::unbind);
            let increment_version = item("torch._C", "_increment_version")?;
            let base = item("torch", "Tensor")?.into_bound(py).getattr("__base__")?;
            Ok(Self {
                is_neg: Method::new(&base, "is_neg", tensor)?,
                storage_offset: Method::new(&base, "storage_offset", tensor)?,
                untyped_storage: Method::new(&base, "untyped_storage", tensor)?,
                requires_grad: Attribute::new(&base, "requires_grad")?,
                is_grad_enabled: item("torch", "is_grad_enabled")?,
                is_deterministic: item("torch._C", "_get_deterministic_algorithms")?,
                increments_many: increment_version.call1(py, (PyTuple::empty(py),)).is_ok(),
                increment_version,
                forward_ad: py.import("torch.autograd.forward_ad")?.dict().unbind(),
                is_tracing: item("torch._C", "_is_tracing")?,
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

/// PyTorch's function modes, as a call found them.
pub struct Modes<'py> {
    may_be_on: bool,
    _bypass: Option<Entered<'py>>,
}

/// Has questions to tensors bypass PyTorch's function modes, if there are any and a tensor has been seen. Each would
/// cost 0.6 us in the mode that `torch.set_default_device` installs.
#[inline]
pub fn bypass_function_modes(py: Python<'_>) -> PyResult<Modes<'_>> {
    match TORCH.get(py) {
        Some(torch) if is_true(torch.has_function_mode.bind(py).call0())? => {
            let bypass = Entered::new(torch.disable_function_modes.bind(py).call0()?)?;
            Ok(Modes { may_be_on: true, _bypass: Some(bypass) })
        }
        torch => Ok(Modes { may_be_on: torch.is_none(), _bypass: None }),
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
    let mut array = Array::new(dtype::read(&tensor.getattr(intern!(py, "dtype"))?)?, device, address, shape.len())?;
    let (extents, strides) = array.layout_mut();
    for (axis, (extent, stride)) in extents.iter_mut().zip(strides).enumerate() {
        (*extent, *stride) = (shape.get_item(axis)?.extract()?, steps.get_item(axis)?.extract()?);
    }
    Ok(array)
}

/// Refuses a tensor whose values are not those in the memory that `array` describes.
///
/// # Safety
/// It must be a `torch.Tensor`.
#[inline]
pub unsafe fn check_plain(tensor: &Bound<'_, PyAny>, array: &Array) -> Result<(), Refusal> {
    let (py, torch) = (tensor.py(), Torch::of(tensor)?);
    if array.element == Element::I8 {
        // DLPack calls `uint1` to `uint7` and their signed forms bytes.
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        if !torch.bytes.iter().any(|byte| dtype.is(byte)) {
            dtype::read(&dtype)?;
        }
    }
    // SAFETY: the caller's promise.
    if is_true(unsafe { torch.is_neg.call(tensor) })? {
        return Err(Refusal::Because("is a lazily negated view: pass its `resolve_neg()`".into()));
    }
    let Some((_, last)) = array.as_arg().reach() else { return Ok(()) };
    let size = u64::from(array.element.stored_bytes());
    // SAFETY: the caller's promise.
    let first = unsafe { torch.storage_offset.call(tensor) }?.extract::<u64>()?.saturating_mul(size);
    // A view of a storage that has no memory has its offset for an address.
    if array.address == 0 || array.address == first {
        return Err(Refusal::no_memory());
    }
    // SAFETY: the caller's promise.
    let held = unsafe { torch.untyped_storage.call(tensor) }?.len()? as u64;
    let needed = (last as u64 + 1).saturating_mul(size).saturating_add(first);
    if needed > held {
        return Err(Refusal::Because(format!("reaches to byte {needed} of a storage that has only {held}")));
    }
    Ok(())
}

/// Whether a call on `arrays` falls under `torch.use_deterministic_algorithms(True)`.
#[inline]
pub fn wants_determinism(py: Python<'_>, arrays: &[Array]) -> PyResult<bool> {
    match TORCH.get(py).filter(|_| arrays.iter().any(|array| array.is_tensor)) {
        Some(torch) => is_true(torch.is_deterministic.bind(py).call0()),
        None => Ok(false),
    }
}

/// The tensors of a call, as autograd is concerned with them.
pub struct Tensors<'a, 'py> {
    pub args: &'a Bound<'py, PyTuple>,
    /// Each array among them, whichever library made it.
    pub arrays: &'a [Array],
    pub modes: &'a Modes<'py>,
}

impl Tensors<'_, '_> {
    /// Refuses a call that a tracer would leave out of its graph.
    #[inline]
    pub fn check_tracing(&self, refuse: impl Fn(usize, Refusal) -> PyErr) -> PyResult<()> {
        let py = self.args.py();
        let Some((first, torch)) = self.arrays.iter().find(|array| array.is_tensor).zip(TORCH.get(py)) else {
            return Ok(());
        };
        let is_in_jit = is_true(torch.is_tracing.bind(py).call0())?;
        // `make_fx` installs a function mode, so other calls need not look for it.
        if is_in_jit && !is_in_function(py)? || self.modes.may_be_on && is_in_make_fx(py)? {
            let problem =
                "is being traced, and the graph would lack this call: make it an op with `mgpu.torch.custom_op`";
            return Err(refuse(first.position, Refusal::Because(problem.into())));
        }
        Ok(())
    }

    /// Why the call cannot take the value of `option`, if that is a tensor whose gradient would be lost.
    #[inline]
    pub fn objection_to(&self, option: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
        let is_plain = option.is_exact_instance_of::<PyFloat>()
            || option.is_exact_instance_of::<PyInt>()
            || option.is_exact_instance_of::<PyString>();
        let writes_floats = || self.arrays.iter().any(|array| array.written && array.element.is_float());
        if is_plain || !writes_floats() || !matches!(Producer::of(option)?, Some(Producer::Torch(_))) {
            return Ok(None);
        }
        gradient_objection(option)
    }

    /// Refuses a call whose results would lack a gradient, or keep a stale one. Only floats have one.
    #[inline]
    pub fn check_gradients(&self, refuse: impl Fn(usize, Refusal) -> PyErr) -> PyResult<()> {
        let floats = || self.arrays.iter().filter(|array| array.element.is_float());
        let torch = TORCH.get(self.args.py()).filter(|_| floats().any(|array| array.written));
        let Some(torch) = torch else { return Ok(()) };
        let autograd = Autograd::now(self.args.py(), torch)?;
        for &Array { position, .. } in floats().filter(|array| array.is_tensor) {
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
        for array in self.arrays.iter().filter(|array| array.is_tensor && array.written) {
            let tensor = self.args.get_borrowed_item(array.position)?;
            let torch = Torch::of(&tensor)?;
            if torch.increments_many {
                builtin::call_with(torch.increment_version.bind(py), PyTuple::new(py, [tensor])?.as_any())?;
            } else if !tensor.call_method0(intern!(py, "is_inference"))?.is_truthy()? {
                torch.increment_version.call1(py, (tensor,))?;
            }
        }
        Ok(())
    }
}

/// Whether the `forward` of a `torch.autograd.Function` is running, which `torch.jit.trace` records as a whole. Besides
/// inference mode, only that switches forward gradients off.
#[cold]
fn is_in_function(py: Python<'_>) -> PyResult<bool> {
    let holds = |question| py.import("torch._C")?.call_method0(question)?.is_truthy();
    Ok(!holds("_is_fwd_grad_enabled")? && !holds("is_inference_mode_enabled")?)
}

#[cold]
fn is_in_make_fx(py: Python<'_>) -> PyResult<bool> {
    static DEPTH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static EARLY_DEPTH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static MODE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // The last question is slow, and imports much.
    let has_modes = DEPTH.import(py, "torch._C", "_len_torch_dispatch_stack")?.call0()?.is_truthy()?
        || EARLY_DEPTH.import(py, "torch._ops", "_len_torch_dispatch_stack_pre_dispatch")?.call0()?.is_truthy()?;
    Ok(has_modes && !MODE.import(py, "torch.fx.experimental.proxy_tensor", "get_proxy_mode")?.call0()?.is_none())
}

/// Autograd, as it stands during one call.
struct Autograd<'py> {
    torch: &'py Torch,
    /// Whether the forward mode is recording.
    forward: bool,
}

impl<'py> Autograd<'py> {
    #[inline]
    fn now(py: Python<'py>, torch: &'py Torch) -> PyResult<Self> {
        let level: i64 = torch.forward_ad.bind(py).as_any().get_item(intern!(py, "_current_level"))?.extract()?;
        Ok(Self { torch, forward: level >= 0 })
    }

    #[inline(always)]
    fn objection(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
        let is_recording = || is_true(self.torch.is_grad_enabled.bind(tensor.py()).call0());
        Ok(if is_true(self.torch.requires_grad.get(tensor))? && is_recording()? {
            Some(
                "requires grad, and a kernel has no gradient: give it a `backward` with `mgpu.torch.custom_op`, call it \
                 from a `torch.autograd.Function` or under `torch.no_grad()`, or pass the tensor's `detach()`",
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
    Ok(!py.import("torch.autograd.forward_ad")?.call_method1("unpack_dual", (tensor,))?.get_item(1)?.is_none())
}

/// Why a kernel that writes floats cannot take `tensor` now, if it cannot. It goes on from the argument's name.
#[pyfunction]
pub fn gradient_objection(tensor: &Bound<'_, PyAny>) -> PyResult<Option<&'static str>> {
    Autograd::now(tensor.py(), Torch::of(tensor)?)?.objection(tensor)
}
