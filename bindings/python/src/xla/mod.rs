//! Runs kernels and entries as custom calls of XLA. `mgpu/_jax.py` emits them, with the help of these functions.

mod api;
mod call;
mod dtype;
pub mod failures;
mod handler;
mod subnormals;

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, PoisonError};

use mgpu::{Arg, Grid, Param, Profiler};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use self::api::{Buffer, Frame, Status};
use self::call::Call;
use crate::error::Raise;
use crate::kernel::{Kernel, read_grid};
use crate::{gpus, profile};

/// Its element, the strides that its type fixes, and whether it is read and written.
type ArrayParameter = (&'static str, Vec<Option<i64>>, bool, bool);

/// `mgpu/_native.pyi` documents these functions.
#[pyclass(frozen, module = "mgpu._native")]
pub struct Xla;

#[pymethods]
impl Xla {
    #[staticmethod]
    fn handlers(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyCapsule>>> {
        let capsule = |handler: extern "C" fn(&Frame) -> Status| {
            let pointer = NonNull::new(handler as *mut c_void).expect("a function has an address");
            // SAFETY: Python never unloads an extension module, and XLA reads only a capsule without a name.
            unsafe {
                let capsule = pyo3::ffi::PyCapsule_New(pointer.as_ptr(), std::ptr::null(), None);
                Ok(Bound::from_owned_ptr_or_err(py, capsule)?.cast_into()?)
            }
        };
        [handler::on_cpu, handler::on_gpu, handler::on_gpu_waiting].into_iter().map(capsule).collect()
    }

    #[staticmethod]
    fn identity(kernel: &Kernel) -> usize {
        std::ptr::from_ref(kernel.0.signature()).addr()
    }

    #[staticmethod]
    fn grid(grid: &Bound<'_, PyAny>) -> PyResult<(u32, u32, u32)> {
        Ok(read_grid(grid)?.extents().into())
    }

    #[staticmethod]
    fn parameters(kernel: &Kernel) -> Vec<Option<ArrayParameter>> {
        let describe = |param: &Param| {
            let Param::Array(array) = param else { return None };
            let strides = if array.row_major { vec![None; array.strides.len()] } else { array.strides.clone() };
            Some((array.element.name(), strides, array.read, array.written))
        };
        kernel.0.signature().params.iter().map(describe).collect()
    }

    #[staticmethod]
    fn refuse(py: Python<'_>, kernel: &Kernel, position: usize, problem: &str) -> PyErr {
        mgpu::Error::from(kernel.0.signature().refuse(position, problem)).raise(py)
    }

    #[staticmethod]
    fn check(
        py: Python<'_>,
        json: &[u8],
        kernel: Option<&Kernel>,
        types: Vec<(usize, String, Vec<i64>)>,
        ordinal: Option<u32>,
    ) -> PyResult<Option<(usize, &'static str, i64)>> {
        let gpu = ordinal.map(|ordinal| gpus::open(py, ordinal)).transpose()?;
        let check = || {
            let call = Call::parse(json, |digest| Ok(handler::share(digest, kernel.expect("it is named").0.clone())))?;
            let mut buffers = Vec::new();
            for ((position, name, extents), count) in types.iter().zip(1u64..) {
                let dtype = dtype::number(name).map_err(|refusal| call.refuse(*position, refusal))?;
                // Aligned and apart, as XLA's will be.
                buffers.push(Buffer { dtype, address: count << 44, extents });
            }
            let bind = |kernel: &mgpu::Kernel, grid: Grid, args: &[Arg<'_>]| {
                Ok(kernel.signature().with_call(grid, args, |_| ())?)
            };
            // A traced number stands as 0, which every type holds and every power of two divides.
            call.each_launch(gpu, &buffers, Some(1 << 60), &|_, _| Ok(()), &bind)
        };
        let scratch = py.detach(check).map_err(|error| error.raise(py))?;
        Ok(scratch.and_then(|it| Some((it.position, crate::dtype::name((it.element, false))?, it.length))))
    }

    #[staticmethod]
    fn is_profiling() -> bool {
        profile::current().is_some()
    }

    #[staticmethod]
    fn take_failure(py: Python<'_>, message: &str) -> Option<PyErr> {
        failures::take(|text| message.contains(text)).map(|error| error.raise(py))
    }
}

/// Raises the oldest error of a handler, if there is one.
pub fn check(py: Python<'_>) -> PyResult<()> {
    failures::take(|_| true).map_or(Ok(()), |error| Err(error.raise(py)))
}

fn imported<'py>(py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    let modules = py.import("sys")?.getattr("modules")?;
    Ok(modules.cast::<PyDict>()?.get_item(name)?.filter(|module| !module.is_none()))
}

/// Waits for the programs that JAX has started, if any may hold a kernel.
pub fn wait(py: Python<'_>) -> PyResult<()> {
    if imported(py, "mgpu._jax")?.is_some() {
        py.import("mgpu._jax")?.call_method0("wait")?;
        py.detach(|| drop(handler::SIMULATIONS.write()));
    }
    Ok(())
}

pub fn begin_profile(py: Python<'_>, profiler: &Arc<Profiler>) -> PyResult<()> {
    if imported(py, "mgpu._jax")?.is_some() {
        py.import("mgpu._jax")?.call_method0("begin_profile")?;
    }
    handler::PROFILERS.lock().unwrap_or_else(PoisonError::into_inner).push(profiler.clone());
    Ok(())
}

pub fn end_profile(py: Python<'_>, profiler: &Arc<Profiler>) -> PyResult<()> {
    let waited = wait(py);
    let mut open = handler::PROFILERS.lock().unwrap_or_else(PoisonError::into_inner);
    open.iter().rposition(|other| Arc::ptr_eq(other, profiler)).map(|own| open.remove(own));
    drop(open);
    if let Some(module) = imported(py, "mgpu._jax")? {
        module.call_method0("end_profile")?;
    }
    waited
}
