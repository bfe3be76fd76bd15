//! What a trace has read besides its arguments. `mgpu/language/_captures.py` finds it, and each call checks it.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

/// An object, or the lack of one.
type Found = Option<Py<PyAny>>;

enum Guard {
    Item(Py<PyDict>, Py<PyString>, Found),
    Attribute(Py<PyAny>, Py<PyString>, Found),
    /// All keys and values, in turn.
    Dict(Py<PyDict>, Vec<Py<PyAny>>),
    List(Py<PyList>, Vec<Py<PyAny>>),
    Call(Py<PyAny>),
    Never,
}

/// Each records an object as it is now, and holds while that very object is there.
#[pyclass(module = "mgpu._native")]
#[derive(Default)]
pub struct Guards(Vec<Guard>);

#[pymethods]
impl Guards {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn item(&mut self, holder: Bound<'_, PyDict>, name: &str) -> PyResult<()> {
        let name = PyString::intern(holder.py(), name);
        let found = holder.get_item(&name)?.map(Bound::unbind);
        self.0.push(Guard::Item(holder.unbind(), name.unbind(), found));
        Ok(())
    }

    fn attribute(&mut self, holder: Bound<'_, PyAny>, name: &str) {
        let name = PyString::intern(holder.py(), name);
        let found = holder.getattr(&name).ok().map(Bound::unbind);
        self.0.push(Guard::Attribute(holder.unbind(), name.unbind(), found));
    }

    /// Of a dictionary or a list.
    fn contents(&mut self, holder: Bound<'_, PyAny>) -> PyResult<()> {
        self.0.push(match holder.cast::<PyDict>() {
            Ok(dict) => Guard::Dict(dict.clone().unbind(), keys_and_values(dict).map(Bound::unbind).collect()),
            Err(_) => {
                let list = holder.cast_into::<PyList>()?;
                Guard::List(list.clone().unbind(), list.iter().map(Bound::unbind).collect())
            }
        });
        Ok(())
    }

    fn call(&mut self, holds: Py<PyAny>) {
        self.0.push(Guard::Call(holds));
    }

    fn never(&mut self) {
        self.0 = vec![Guard::Never];
    }
}

fn keys_and_values<'py>(dict: &Bound<'py, PyDict>) -> impl Iterator<Item = Bound<'py, PyAny>> {
    dict.iter().flat_map(|(key, value)| [key, value])
}

impl Guards {
    #[inline]
    pub fn hold(&self, py: Python<'_>) -> bool {
        let is =
            |now: Option<Bound<'_, PyAny>>, then: &Found| now.map(|it| it.as_ptr()) == then.as_ref().map(Py::as_ptr);
        self.0.iter().all(|guard| match guard {
            Guard::Item(holder, name, found) => holder.bind(py).get_item(name).is_ok_and(|now| is(now, found)),
            Guard::Attribute(holder, name, found) => is(holder.bind(py).getattr(name).ok(), found),
            Guard::Dict(dict, all) => {
                keys_and_values(dict.bind(py)).map(|it| it.as_ptr()).eq(all.iter().map(Py::as_ptr))
            }
            Guard::List(list, all) => list.bind(py).iter().map(|it| it.as_ptr()).eq(all.iter().map(Py::as_ptr)),
            Guard::Call(holds) => holds.bind(py).call0().and_then(|answer| answer.is_truthy()).unwrap_or(false),
            Guard::Never => false,
        })
    }
}
