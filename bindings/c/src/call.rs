//! Runs and launches kernels.

use std::ffi::c_void;

use mgpu::{Device, Gpu, Grid, Stream};

use crate::arg::{MgpuArg, with_args};
use crate::bytes::MgpuBytes;
use crate::kernel::MgpuKernel;
use crate::report::{Failure, MgpuReport, MgpuStatus, answer};
use crate::{host, pointer};

/// `MGPU_DEVICE_AUTO`, `MGPU_DEVICE_GPU` or `MGPU_DEVICE_SIM`.
pub type MgpuDevice = u32;
/// GPU 0 if it is there and can run the kernel, and otherwise the simulator.
pub const MGPU_DEVICE_AUTO: MgpuDevice = 0;
/// GPU 0.
pub const MGPU_DEVICE_GPU: MgpuDevice = 1;
/// The simulator.
pub const MGPU_DEVICE_SIM: MgpuDevice = 2;

pub fn read_device(device: MgpuDevice) -> Result<Device, Failure> {
    match device {
        MGPU_DEVICE_AUTO => Ok(Device::Auto),
        MGPU_DEVICE_GPU => Ok(Device::Gpu),
        MGPU_DEVICE_SIM => Ok(Device::Sim),
        _ => Err(Failure::Misuse(format!("{device} is no MgpuDevice"))),
    }
}

/// How many blocks run along each axis. Where one is 0, none does.
#[repr(C)]
pub struct MgpuGrid {
    pub x: u64,
    pub y: u64,
    pub z: u64,
}

impl MgpuGrid {
    pub(crate) fn read(&self) -> Result<Grid, Failure> {
        Ok(Grid::new(&[self.x, self.y, self.z])?)
    }
}

/// Runs a kernel to its end on host arrays, which may alias. After a fault too, they hold what it wrote.
///
/// Each array, from its lowest to its highest element, must lie in one allocation, which is writable if the kernel
/// writes that array or one that overlaps it. Meanwhile, other threads may only read it, and only if it is not written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_run(
    kernel: *const MgpuKernel,
    device: MgpuDevice,
    grid: MgpuGrid,
    args: *const MgpuArg,
    count: usize,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules, and the promise above.
    unsafe {
        answer(report, || {
            let device = read_device(device)?;
            let (kernel, grid) = (&pointer::required(kernel, "kernel")?.kernel, grid.read()?);
            with_args(args, count, |args| host::run_kernel(kernel, device, grid, args))?;
            Ok(None)
        })
    }
}

/// Enqueues a kernel on arrays in the memory of the GPU with the number `gpu`, and does not wait. They must stay
/// allocated until it has ended. `stream` is a `CUstream` or `cudaStream_t` of the thread's current context if that is on
/// this GPU, and otherwise of the GPU's primary context; or NULL.
///
/// A fault is reported by `mgpu_wait`, by a later launch, which then enqueues nothing, or else at exit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_launch(
    kernel: *const MgpuKernel,
    gpu: u32,
    stream: *mut c_void,
    grid: MgpuGrid,
    args: *const MgpuArg,
    count: usize,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules, and the promise above.
    unsafe {
        answer(report, || {
            let (kernel, grid) = (&pointer::required(kernel, "kernel")?.kernel, grid.read()?);
            with_args(args, count, |args| Ok(kernel.launch(Gpu::open(gpu)?, Stream::from_raw(stream), grid, args)?))?;
            Ok(None)
        })
    }
}

/// Compiles the variant that a launch with these arguments runs, and loads it on the GPU with the number `gpu`. It
/// touches no array. The driver waits for every stream before it loads anything, so this keeps that wait out of the
/// first launch. For a block kernel with a matrix product it loads up to eight, one for each kind of grid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_load(
    kernel: *const MgpuKernel,
    gpu: u32,
    args: *const MgpuArg,
    count: usize,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let kernel = &pointer::required(kernel, "kernel")?.kernel;
            with_args(args, count, |args| Ok(kernel.load(Gpu::open(gpu)?, args)?))?;
            Ok(None)
        })
    }
}

/// As `mgpu_kernel_load`, but only the variant for a launch on `grid`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_load_for_grid(
    kernel: *const MgpuKernel,
    gpu: u32,
    grid: MgpuGrid,
    args: *const MgpuArg,
    count: usize,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            let (kernel, grid) = (&pointer::required(kernel, "kernel")?.kernel, grid.read()?);
            with_args(args, count, |args| Ok(kernel.load_for_grid(Gpu::open(gpu)?, grid, args)?))?;
            Ok(None)
        })
    }
}

/// Finds the fastest plan for this launch, by timing plans on `stream`, and gives it as `mgpu_kernel_plan` does. Later
/// launches with the same grid and such arrays run it. The arrays do not change: the kernel writes to copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_kernel_tune(
    kernel: *const MgpuKernel,
    gpu: u32,
    stream: *mut c_void,
    grid: MgpuGrid,
    args: *const MgpuArg,
    count: usize,
    plan: *mut *mut MgpuBytes,
    report: *mut *mut MgpuReport,
) -> MgpuStatus {
    // SAFETY: the header's rules, and the promise of a launch.
    unsafe {
        answer(report, || {
            let result = pointer::result(plan, "plan")?;
            let (kernel, grid) = (&pointer::required(kernel, "kernel")?.kernel, grid.read()?);
            with_args(args, count, |args| {
                let tuning = kernel.tune(Gpu::open(gpu)?, Stream::from_raw(stream), grid, args)?;
                *result = pointer::handle(MgpuBytes::new(tuning.plan.to_string().as_bytes()));
                Ok(())
            })?;
            Ok(None)
        })
    }
}

/// Waits until `stream` has finished its work, then reports a fault of any kernel on that GPU, once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_wait(gpu: u32, stream: *mut c_void, report: *mut *mut MgpuReport) -> MgpuStatus {
    // SAFETY: the header's rules.
    unsafe {
        answer(report, || {
            Gpu::open(gpu)?.wait(Stream::from_raw(stream))?;
            Ok(None)
        })
    }
}
