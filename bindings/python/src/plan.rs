//! Plans as dictionaries, and what the tuner found.

use mgpu::{Plan, PlanError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyMapping};

use crate::error::ArgumentError;

pub fn read(pins: Option<&Bound<'_, PyMapping>>) -> PyResult<Plan> {
    let mut plan = Plan::default();
    for item in pins.map(PyMappingMethods::items).transpose()?.into_iter().flatten() {
        let (name, value): (String, Bound<'_, PyAny>) = item.extract()?;
        let pinned = name.parse().and_then(|choice| match value.extract::<i64>() {
            Ok(number) => plan.with(choice, number),
            Err(_) => Err(PlanError::Value { choice, value: format!("{value:?}") }),
        });
        plan = pinned.map_err(|error| ArgumentError::new_err(error.to_string()))?;
    }
    Ok(plan)
}

pub fn write<'py>(py: Python<'py>, plan: &Plan) -> PyResult<Bound<'py, PyDict>> {
    plan.iter().map(|(choice, value)| (choice.name(), value)).into_py_dict(py)
}

/// What `Kernel.tune` found.
#[pyclass(frozen, module = "mgpu")]
pub struct Tuning(pub mgpu::Tuning);

#[pymethods]
impl Tuning {
    /// The fastest plan, with all its choices.
    #[getter]
    fn plan<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        write(py, &self.0.plan)
    }

    /// The pins that lead the compiler to it. Empty if the default plan won.
    #[getter]
    fn pins<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        write(py, &self.0.pins)
    }

    /// The seconds of one launch under that plan.
    #[getter]
    fn time(&self) -> f64 {
        self.0.time.as_secs_f64()
    }

    /// The seconds of one launch under the default plan.
    #[getter]
    fn default_time(&self) -> f64 {
        self.0.default_time.as_secs_f64()
    }

    /// How many plans were timed, the default included.
    #[getter]
    fn timed(&self) -> usize {
        self.0.timed
    }

    fn __repr__(&self) -> String {
        format!("<mgpu.Tuning: {}>", self.0)
    }
}
