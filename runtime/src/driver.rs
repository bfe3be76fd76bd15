//! Finds the driver, and turns its status codes into errors.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};

use crate::Error;

/// As `cuDriverGetVersion` gives it: CUDA 12.4, the first with the PTX version that the compiler emits.
const OLDEST_VERSION: i32 = 12040;

/// cudarc panics on a symbol that the library lacks, so [`call!`] reaches only those that [`start`] has looked for.
macro_rules! entry_points {
    ($($name:ident),* $(,)?) => {
        pub(crate) use sys::{$($name),*};
        const ENTRY_POINTS: &[&str] = &[$(stringify!($name)),*];
    };
}

entry_points! {
    cuCtxGetCurrent, cuCtxPopCurrent_v2, cuCtxPushCurrent_v2, cuCtxSetCurrent, cuCtxSynchronize,
    cuDeviceGet, cuDeviceGetAttribute, cuDeviceGetCount, cuDeviceGetName, cuDevicePrimaryCtxRetain,
    cuDriverGetVersion,
    cuEventCreate, cuEventDestroy_v2, cuEventElapsedTime, cuEventQuery, cuEventRecord, cuEventSynchronize,
    cuFuncSetAttribute,
    cuGetErrorName, cuGetErrorString,
    cuInit,
    cuLaunchKernelEx,
    cuMemAlloc_v2, cuMemFree_v2, cuMemHostAlloc, cuMemHostGetDevicePointer_v2, cuMemcpyDtoH_v2, cuMemcpyHtoD_v2,
    cuModuleGetFunction, cuModuleLoadDataEx, cuModuleUnload,
    cuOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveClusters,
    cuStreamIsCapturing, cuStreamSynchronize,
    cuTensorMapEncodeTiled,
    cuThreadExchangeStreamCaptureMode,
}

/// Calls the driver, within the caller's `unsafe` block, and gives a `Result<(), Error>`.
macro_rules! call {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($name), $crate::driver::$name($($arg),*))
    };
}
pub(crate) use call;

#[inline]
pub fn check(call: &'static str, status: CUresult) -> Result<(), Error> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, status: CUresult) -> Error {
    use CUresult::*;
    let crashes = [
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_MISALIGNED_ADDRESS,
    ];
    let cause = describe(status);
    if crashes.contains(&status) { Error::Crash(cause) } else { Error::Driver { call, code: status as u32, cause } }
}

/// In the driver's own words, since it may be newer than the list of codes that we were built with.
fn describe(status: CUresult) -> String {
    let ask = |question: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver leaves the pointer null, or sets it to a static C string.
        unsafe {
            question(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    match (ask(cuGetErrorString), ask(cuGetErrorName)) {
        (Some(meaning), Some(name)) => format!("{meaning} ({name})"),
        _ => format!("CUDA error {}", status as u32),
    }
}

/// Loads and initialises the driver, once. No other call may precede its success.
pub fn start() -> Result<(), Error> {
    static STARTED: OnceLock<Result<(), Error>> = OnceLock::new();
    STARTED.get_or_init(load).clone()
}

fn load() -> Result<(), Error> {
    // SAFETY: loading the driver runs only its own initialisers.
    let library = unsafe { sys::is_culib_present().then(|| sys::culib()) }.ok_or(Error::NoDriver)?;
    // SAFETY: the symbols are looked up and not used.
    if let Some(name) = ENTRY_POINTS.iter().find(|name| unsafe { library.get::<*const ()>(name.as_bytes()) }.is_err()) {
        return Err(Error::OldDriver(format!("it lacks {name}")));
    }
    let unusable = |error: Error| Error::NoDevice(error.to_string());
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(unusable)?;
    if version < OLDEST_VERSION {
        let [found, needed] = [version, OLDEST_VERSION].map(|v| format!("{}.{}", v / 1000, v % 1000 / 10));
        return Err(Error::OldDriver(format!("it supports CUDA {found}, and mgpu needs {needed}")));
    }
    // SAFETY: the call takes no pointers.
    unsafe { call!(cuInit(0)) }.map_err(unusable)
}

/// The text in a buffer that the driver filled.
pub fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim_end().to_owned()
}
