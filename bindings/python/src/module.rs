use std::path::PathBuf;

use mgpu::{Options, Phase, Target};
use pyo3::exceptions::{PyKeyError, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyMapping, PyString, PyTuple, PyType};

use crate::error::{self, Raise};
use crate::kernel::Kernel;
use crate::plan;

/// The kernels of one source or artefact.
#[pyclass(frozen, mapping, module = "mgpu")]
pub struct Module(mgpu::Module);

#[pymethods]
impl Module {
    /// The kernel of a module that has just one.
    #[getter]
    fn kernel(&self) -> PyResult<Kernel> {
        self.0.only_kernel().map(Kernel).map_err(|error| error::Error::new_err(error.to_string()))
    }

    #[getter]
    fn kernels<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.kernels().iter().cloned().map(Kernel))
    }

    fn __getitem__(&self, name: &str) -> PyResult<Kernel> {
        self.0.kernel(name).map(Kernel).map_err(|error| PyKeyError::new_err(error.to_string()))
    }

    /// Writes an artefact, with a typical and a general variant of each kernel.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(|error| error.raise(py))
    }

    #[classmethod]
    fn _from_bytes(class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        class.py().detach(|| mgpu::Module::from_bytes(bytes)).map(Self).map_err(|error| error.raise(class.py()))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyBytes>,))> {
        Ok((this.get_type().getattr("_from_bytes")?, (PyBytes::new(this.py(), &this.get().0.to_bytes()),)))
    }

    /// It is immutable, so a copy shares its compiled variants.
    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }
}

/// Verifies MLIR text or bytecode, or reads an artefact. Each kernel is compiled when it is first called.
#[pyfunction]
#[pyo3(signature = (source, *, name = "<string>", bounds_checks = true, allow_conversions = true, allow_copy_fallback = true, plan = None, block = None, target = None))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn compile(
    source: &Bound<'_, PyAny>,
    name: &str,
    bounds_checks: bool,
    allow_conversions: bool,
    allow_copy_fallback: bool,
    plan: Option<&Bound<'_, PyMapping>>,
    block: Option<&Bound<'_, PyAny>>,
    target: Option<&str>,
) -> PyResult<Module> {
    let py = source.py();
    let bytes = match (source.cast::<PyString>(), source.cast::<PyBytes>()) {
        (Ok(text), _) => text.to_str()?.as_bytes(),
        (_, Ok(bytes)) => bytes.as_bytes(),
        _ => {
            let found = source.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "the source is a `{found}`; expected str or bytes, or use `load`"
            )));
        }
    };
    let options = options([bounds_checks, allow_conversions, allow_copy_fallback], plan, block, target)?;
    warned(py, py.detach(|| mgpu::Module::load(name, bytes, &options)).map_err(|error| error.raise(py))?)
}

fn options(
    [bounds_checks, allow_conversions, allow_copy_fallback]: [bool; 3],
    plan: Option<&Bound<'_, PyMapping>>,
    block: Option<&Bound<'_, PyAny>>,
    target: Option<&str>,
) -> PyResult<Options> {
    Ok(Options::default()
        .with_bounds_checks(bounds_checks)
        .with_conversions(allow_conversions)
        .with_copy_fallback(allow_copy_fallback)
        .with_plan(plan::read(plan)?)
        .with_block(block.map(read_block).transpose()?)
        .with_target(target.map(str::parse::<Target>).transpose().map_err(PyValueError::new_err)?))
}

fn read_block(block: &Bound<'_, PyAny>) -> PyResult<[u32; 3]> {
    let extents = block.extract().map(|x| vec![x]).or_else(|_| block.extract::<Vec<u32>>()).ok();
    let extents = extents.filter(|extents| (1..=3).contains(&extents.len()));
    let extents =
        extents.ok_or_else(|| PyTypeError::new_err(format!("`block` is {block}; expected one to three counts")))?;
    Ok(std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)))
}

fn warned(py: Python<'_>, module: mgpu::Module) -> PyResult<Module> {
    module.warnings().iter().try_for_each(|warning| error::warn(py, warning))?;
    Ok(Module(module))
}

/// Like `compile`, from a file.
#[pyfunction]
#[pyo3(signature = (path, *, bounds_checks = true, allow_conversions = true, allow_copy_fallback = true, plan = None, block = None, target = None))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn load(
    py: Python<'_>,
    path: PathBuf,
    bounds_checks: bool,
    allow_conversions: bool,
    allow_copy_fallback: bool,
    plan: Option<&Bound<'_, PyMapping>>,
    block: Option<&Bound<'_, PyAny>>,
    target: Option<&str>,
) -> PyResult<Module> {
    let options = options([bounds_checks, allow_conversions, allow_copy_fallback], plan, block, target)?;
    match py.detach(|| mgpu::Module::open(path, &options)) {
        Ok(module) => warned(py, module),
        // With `errno` and `filename`, as Python's own `open` raises it.
        Err(mgpu::Error::File { path, cause }) if let Some(number) = cause.raw_os_error() => {
            let words = py.import("os")?.call_method1("strerror", (number,))?.unbind();
            Err(PyOSError::new_err((number, words, path.into_os_string())))
        }
        Err(error) => Err(error.raise(py)),
    }
}

/// The seconds that this process has spent in each phase of compiling.
#[pyfunction]
pub fn compile_times(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    Phase::ALL.map(|phase| (phase.name(), phase.spent().as_secs_f64())).into_py_dict(py)
}
