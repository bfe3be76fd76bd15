//! Hands plain calls of entries and traced functions to `mgpu.torch`, which records them as ops for PyTorch's tracers.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::producer::Producer;

/// `torch.compile` cannot follow native code. Where a class has the mark `__script_if_tracing_wrapper`, it traces the
/// attribute `__original_fn` in the place of a call, and this gives that.
pub fn stand_in<'py>(callee: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    // Whoever lists the attributes must not import PyTorch by that.
    if !callee.py().import("sys")?.getattr("modules")?.contains("torch")? {
        return Err(PyAttributeError::new_err("__original_fn"));
    }
    callee.py().import("mgpu.torch._custom_ops")?.call_method1("_stand_in", (callee,))
}

/// The results of a refused call, if its tensors are those of a tracer.
#[cold]
pub fn hand_over<'py>(
    callee: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
    refusal: PyErr,
) -> PyResult<Bound<'py, PyAny>> {
    let mut values = args.iter().chain(keywords.into_iter().flatten().map(|(_, value)| value));
    if !values.any(|value| matches!(Producer::of(&value), Ok(Some(Producer::Dispatching)))) {
        return Err(refusal);
    }
    let py = args.py();
    let traced = py.import("mgpu.torch._custom_ops")?.call_method1("_call_traced", (callee, args, keywords))?;
    if traced.is(py.NotImplemented()) { Err(refusal) } else { Ok(traced) }
}
