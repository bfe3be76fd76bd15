//! The GPUs in use, their faults, and the arrays that their kernels still need.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use mgpu::{Event, Gpu, GpuError, Stream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::Raise;
use crate::xla;

static USED: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());
/// Most processes use one GPU, which their launches find here without a lock.
static FIRST: OnceLock<&Gpu> = OnceLock::new();
/// In the order of their launches.
static LOANS: Mutex<VecDeque<(Event, Vec<Py<PyCapsule>>)>> = Mutex::new(VecDeque::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
pub fn open(py: Python<'_>, ordinal: u32) -> PyResult<&'static Gpu> {
    FIRST.get().filter(|gpu| gpu.ordinal() == ordinal).map_or_else(|| open_another(py, ordinal), |&gpu| Ok(gpu))
}

#[inline(never)]
fn open_another(py: Python<'_>, ordinal: u32) -> PyResult<&'static Gpu> {
    let is_first = lock(&USED).is_empty();
    let gpu = open_detached(ordinal).map_err(|error| error.raise(py))?;
    if is_first {
        py.import("mgpu._workers")?.call_method0("report_faults_at_exit")?;
    }
    Ok(gpu)
}

/// For a thread without the GIL. Its caller must have arranged for a worker to report its faults.
pub fn open_detached(ordinal: u32) -> Result<&'static Gpu, GpuError> {
    let mut used = lock(&USED);
    if let Some(gpu) = used.iter().find(|gpu| gpu.ordinal() == ordinal) {
        return Ok(gpu);
    }
    let gpu = Gpu::open(ordinal)?;
    used.push(gpu);
    FIRST.get_or_init(|| gpu);
    Ok(gpu)
}

/// Prints the faults that nobody has asked for, and gives the exit status that they call for.
#[pyfunction]
pub fn print_faults(py: Python<'_>) -> u8 {
    if py.detach(|| mgpu::print_faults() | xla::failures::print()) { mgpu::FAULT_STATUS } else { 0 }
}

/// Keeps arrays allocated until the work now on `stream` has finished, and that has been noticed.
pub fn keep_until_finished(gpu: &'static Gpu, stream: Stream, capsules: Vec<Py<PyCapsule>>) -> Result<(), GpuError> {
    let event = gpu.record_lasting(stream)?;
    lock(&LOANS).push_back((event, capsules));
    release_finished();
    Ok(())
}

fn release_finished() {
    // The lock is not held while a capsule is dropped, which may run Python code.
    let next = || lock(&LOANS).pop_front_if(|(event, _)| event.is_reached() != Ok(false));
    while next().is_some() {}
}

fn wait_for(py: Python<'_>, is_wanted: fn(&Gpu) -> bool) -> PyResult<()> {
    let gpus: Vec<_> = lock(&USED).iter().copied().filter(|gpu| is_wanted(gpu)).collect();
    let waited = py.detach(|| gpus.into_iter().try_for_each(Gpu::wait_for_all));
    release_finished();
    waited.map_err(|error| error.raise(py))?;
    xla::check(py)
}

/// Waits for all work on each GPU that mgpu has used, and raises a `Fault` if a kernel recorded one.
#[pyfunction]
pub fn synchronize(py: Python<'_>) -> PyResult<()> {
    xla::wait(py)?;
    wait_for(py, |_| true)
}

/// Raises a `Fault` if a kernel has recorded one so far. It waits only then.
#[pyfunction]
pub fn check(py: Python<'_>) -> PyResult<()> {
    wait_for(py, Gpu::has_fault)
}
