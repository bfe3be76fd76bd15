//! What XLA calls, on any of its threads and without the GIL.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null_mut, with_exposed_provenance};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};

use mgpu::{Arg, Grid, Kernel, Profiler, SimOptions, SimWatch, Stream};
use mgpu_kernels::Error;

use super::api::{Frame, Status};
use super::call::Call;
use super::failures;
use super::subnormals::Subnormals;
use crate::call::Few;
use crate::gpus;

/// By the attribute `call`, which is short.
static CALLS: LazyLock<RwLock<HashMap<Vec<u8>, Arc<Call>>>> = LazyLock::new(RwLock::default);
/// By digest. All calls of a kernel share its variants, with the `Kernel` that was traced too.
static KERNELS: LazyLock<Mutex<HashMap<String, Kernel>>> = LazyLock::new(Mutex::default);
/// Those whose `with` blocks are open, from the oldest.
pub static PROFILERS: Mutex<Vec<Arc<Profiler>>> = Mutex::new(Vec::new());
/// Each simulation reads it, so to write it is to wait for them.
pub static SIMULATIONS: RwLock<()> = RwLock::new(());

pub extern "C" fn on_cpu(frame: &Frame) -> Status {
    handle(frame, false, || {
        let _running = SIMULATIONS.read();
        // Without results, XLA has nothing to hang an error on but a token, which would raise it again and again.
        Ok(simulate(frame).err().map(|error| (error, frame.has_results())))
    })
}

pub extern "C" fn on_gpu(frame: &Frame) -> Status {
    handle(frame, true, || Ok(launch(frame, frame.gpu()?).err().map(|error| (error, true))))
}

/// For a call that waits for the stream, to read a number or a profile, and so cannot be part of a graph.
pub extern "C" fn on_gpu_waiting(frame: &Frame) -> Status {
    if frame.answer_metadata(false) { null_mut() } else { on_gpu(frame) }
}

/// `work` gives any error of mgpu, and whether XLA is to have it.
fn handle(
    frame: &Frame,
    can_be_captured: bool,
    work: impl FnOnce() -> Result<Option<(Error, bool)>, Status>,
) -> Status {
    if frame.answer_metadata(can_be_captured) {
        return null_mut();
    }
    let _subnormals = Subnormals::keep();
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(None)) => null_mut(),
        Ok(Ok(Some((error, is_for_xla)))) => {
            let status = if is_for_xla { frame.error(&error.to_string()) } else { null_mut() };
            failures::keep(error, is_for_xla);
            status
        }
        Ok(Err(status)) => status,
        Err(_) => frame.error("internal error of mgpu: its handler panicked"),
    }
}

/// The first kernel that was given for `digest`.
pub fn share(digest: &str, kernel: Kernel) -> Kernel {
    KERNELS.lock().unwrap_or_else(PoisonError::into_inner).entry(digest.into()).or_insert(kernel).clone()
}

fn find(frame: &Frame) -> Result<Arc<Call>, Error> {
    let json = frame.attribute("call");
    if let Some(known) = CALLS.read().unwrap_or_else(PoisonError::into_inner).get(json) {
        return Ok(known.clone());
    }
    let call = Arc::new(Call::parse(json, |digest| {
        let known = KERNELS.lock().unwrap_or_else(PoisonError::into_inner).get(digest).cloned();
        known.map_or_else(|| Ok(share(digest, Kernel::from_bytes(frame.attribute("kernel"))?)), Ok)
    })?);
    CALLS.write().unwrap_or_else(PoisonError::into_inner).insert(json.into(), call.clone());
    Ok(call)
}

fn profiler(call: &Call) -> Option<Arc<Profiler>> {
    call.profiled.then(|| PROFILERS.lock().unwrap_or_else(PoisonError::into_inner).last().cloned()).flatten()
}

fn simulate(frame: &Frame) -> Result<(), Error> {
    let (call, buffers) = (find(frame)?, frame.buffers().collect::<Few<_>>());
    let profiler = profiler(&call);
    let read = |address: u64, bytes: &mut [u8]| {
        // SAFETY: they are the bytes of an operand.
        unsafe { bytes.as_mut_ptr().copy_from(with_exposed_provenance(address as usize), bytes.len()) };
        Ok(())
    };
    // SAFETY: the arrays lie within XLA's buffers, and those that the kernel writes are results.
    let run = |kernel: &Kernel, grid: Grid, args: &[Arg<'_>]| unsafe {
        kernel.simulate_watched(grid, args, &SimOptions::default(), profiler.as_deref(), SimWatch::default())
    };
    call.each_launch(None, &buffers, None, &read, &run).map(drop)
}

fn launch(frame: &Frame, (ordinal, stream): (u32, Stream)) -> Result<(), Error> {
    let (call, buffers) = (find(frame)?, frame.buffers().collect::<Few<_>>());
    let (gpu, profiler) = (gpus::open_detached(ordinal).map_err(mgpu::Error::from)?, profiler(&call));
    // SAFETY: they are the bytes of an operand.
    let read = |address: u64, bytes: &mut [u8]| Ok(unsafe { gpu.download(stream, address, bytes) }?);
    // SAFETY: as in `simulate`, and XLA frees its buffers in the stream's order.
    let run = |kernel: &Kernel, grid: Grid, args: &[Arg<'_>]| unsafe {
        match &profiler {
            _ if !frame.executes() => kernel.load_for_grid(gpu, grid, args),
            Some(profiler) => profiler.launch(kernel, gpu, stream, grid, args),
            None => kernel.launch(gpu, stream, grid, args),
        }
    };
    if !frame.executes() {
        // A graph that is replayed skips the launch, which would have looked.
        gpu.check(stream).map_err(mgpu::Error::from)?;
    }
    call.each_launch(Some(gpu), &buffers, None, &read, &run).map(drop)
}
