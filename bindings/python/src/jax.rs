//! Tells the calls that go to `mgpu._jax`, which returns their results, since JAX's arrays are immutable.

use pyo3::prelude::*;

use crate::error::ArgumentError;
use crate::producer::Producer;

pub const IMMUTABLE: &str = "is JAX's, whose arrays are immutable: leave it out, and the call returns its result";

/// Whether it is a JAX array, a tracer or a `ShapeDtypeStruct`.
#[inline]
pub fn is_jax(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(matches!(Producer::of(object)?, Some(Producer::Jax { .. })))
}

/// Whether it is JAX's, and a direct launch cannot take it: it is `written`, or has no memory.
#[inline]
pub fn is_beyond_launch(object: &Bound<'_, PyAny>, written: bool) -> PyResult<bool> {
    Ok(matches!(Producer::of(object)?, Some(Producer::Jax { is_abstract }) if written || is_abstract))
}

/// The module that takes a call over.
#[cold]
pub fn module<'py>(py: Python<'py>, stream: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyModule>> {
    if stream.is_some() {
        return Err(ArgumentError::new_err("JAX runs a call on a stream of its own: leave `stream` out"));
    }
    py.import("mgpu._jax")
}
