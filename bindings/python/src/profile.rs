use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use mgpu::Profiler;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::Raise;
use crate::xla;

thread_local! {
    /// Those of this thread's `with` blocks, from the outermost.
    static ENTERED: RefCell<Vec<Arc<Profiler>>> = const { RefCell::new(Vec::new()) };
}

/// The profiler that this thread's calls go to.
#[inline]
pub fn current() -> Option<Arc<Profiler>> {
    ENTERED.with_borrow(|entered| entered.last().cloned())
}

/// Times the ranges of each kernel that this thread calls within its `with` block.
#[pyclass(frozen, module = "mgpu", name = "Profiler")]
pub struct Session {
    profiler: Arc<Profiler>,
    path: Option<PathBuf>,
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (path = None, *, blocks = Profiler::DEFAULT_BLOCKS, ranges = Profiler::DEFAULT_RANGES))]
    fn new(py: Python<'_>, path: Option<PathBuf>, blocks: u32, ranges: u32) -> PyResult<Self> {
        Ok(Self { profiler: Arc::new(Profiler::new(blocks, ranges).map_err(|error| error.raise(py))?), path })
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        xla::begin_profile(this.py(), &this.get().profiler)?;
        ENTERED.with_borrow_mut(|entered| entered.push(this.get().profiler.clone()));
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        ENTERED.with_borrow_mut(|entered| {
            entered.iter().rposition(|other| Arc::ptr_eq(other, &self.profiler)).map(|own| entered.remove(own))
        });
        xla::end_profile(py, &self.profiler)?;
        let save = |path| py.detach(|| self.profiler.save(path)).map_err(|error| error.raise(py));
        self.path.as_ref().map_or(Ok(()), save)
    }

    /// The beginnings and ends of ranges that found no room.
    #[getter]
    fn dropped_events(&self) -> u64 {
        self.profiler.dropped_events()
    }

    /// The trace so far, in Chrome's format.
    fn to_json(&self, py: Python<'_>) -> String {
        py.detach(|| self.profiler.to_json())
    }

    fn __str__(&self) -> String {
        self.profiler.to_string()
    }
}
