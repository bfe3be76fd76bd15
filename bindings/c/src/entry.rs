//! Runs and launches the entries of the kernel library.

use std::ffi::{c_char, c_void};

use mgpu::{Arg, Gpu, Stream};
use mgpu_kernels::{Entry, Error, Setting};

use crate::arg::{MgpuArg, with_operands};
use crate::call::{MgpuDevice, read_device};
use crate::report::{Failure, MgpuReport, MgpuStatus, answer};
use crate::{host, pointer};

fn failure(error: Error) -> Failure {
    match error {
        Error::Kernel(error) => error.into(),
        refusal => Failure::Unfit(refusal.to_string()),
    }
}

/// Converts a call, and lends it to `work`. The pointers must follow the header's rules.
unsafe fn with_call(
    name: *const c_char,
    args: *const MgpuArg,
    count: usize,
    options: *const c_char,
    work: impl FnOnce(&Entry, &[Option<Arg<'_>>], &[(&str, Setting<'_>)]) -> Result<(), Failure>,
) -> Result<Option<MgpuReport>, Failure> {
    // SAFETY: the caller's promise.
    let (name, options) = unsafe {
        (
            pointer::text(name, "name")?,
            if options.is_null() { String::new() } else { pointer::text(options, "options")? },
        )
    };
    let entry = mgpu_kernels::entry(&name).map_err(failure)?;
    let settings = options.split(',').map(str::trim).filter(|item| !item.is_empty()).map(|item| {
        let no_pair = || Failure::Misuse(format!("`options` has {item:?}; expected NAME=VALUE"));
        item.split_once('=').map(|(name, value)| (name.trim(), Setting::parse(value.trim()))).ok_or_else(no_pair)
    });
    let settings = settings.collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the caller's promise.
    unsafe { with_operands(args, count, |operands| work(entry, operands, &settings)) }.map(|()| None)
}

/// As `mgpu_kernel_run`, for the entry of the kernel library with this name. `args` are its arrays in order, outputs
/// included; optional ones at the end may be left off. `options` is NULL, or a list such as "op=sum, axis=0".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_entry_run(
    name: *const c_char,
    device: MgpuDevice,
    args: *const MgpuArg,
    count: usize,
    options: *const c_char,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules, and the promise of a run.
    unsafe {
        answer(report, || {
            let device = read_device(device)?;
            with_call(name, args, count, options, |entry, operands, settings| {
                // No array is read before it is known to fit.
                entry.prepare(None, operands, settings).map_err(failure)?;
                let is_written = |position: usize| entry.arrays()[position].written;
                host::run(device, operands, is_written, |gpu, operands| {
                    match gpu {
                        Some(gpu) => entry.launch(gpu, Stream::DEFAULT, operands, settings),
                        None => entry.simulate(operands, settings),
                    }
                    .map_err(failure)
                })
            })
        })
    }
}

/// As `mgpu_kernel_launch`, for an entry with the arguments of `mgpu_entry_run`. Where `args` have no workspace, scratch
/// space comes from the driver's stream-ordered pool. The call can be captured in a CUDA graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_entry_launch(
    name: *const c_char,
    gpu: u32,
    stream: *mut c_void,
    args: *const MgpuArg,
    count: usize,
    options: *const c_char,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules, and the promise of a launch.
    unsafe {
        answer(report, || {
            with_call(name, args, count, options, |entry, operands, settings| {
                entry.launch(Gpu::open(gpu)?, Stream::from_raw(stream), operands, settings).map_err(failure)
            })
        })
    }
}
