//! Finds the driver, and turns its status codes into errors.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevResource, CUdevResourceType, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUfunction_attribute, CUgreenCtx, CUjit_option, CUlaunchConfig, CUmodule, CUresult, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus, CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use libloading::Library;

use crate::Error;

/// As `cuDriverGetVersion` gives it: CUDA 12.4, the first with the PTX version that the compiler emits.
const OLDEST_VERSION: i32 = 12040;

/// Declares the functions that [`call!`] reaches.
///
/// cudarc would load them from `libcuda.so`, which may be the toolkit's stub, so it only checks their types.
macro_rules! entry_points {
    ($($name:ident($($param:ty),*);)*) => {
        #[expect(non_snake_case, reason = "the driver's names")]
        pub struct EntryPoints {
            // The status is a number, since the driver may be newer than the list of codes that we were built with.
            $(pub $name: unsafe extern "C" fn($($param),*) -> u32,)*
        }
        $(const _: unsafe fn($($param),*) -> CUresult = sys::$name;)*

        impl EntryPoints {
            fn find(library: &'static Library) -> Result<Self, Error> {
                let lacks = |name| Error::OldDriver(format!("it lacks {name}"));
                Ok(Self {
                    // SAFETY: each has the type that the driver's header gives it.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| lacks(stringify!($name)))?,)*
                })
            }
        }
    };
}

entry_points! {
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevResource(CUcontext, *mut CUdevResource, CUdevResourceType);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxSynchronize();
    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetAttribute(*mut i32, CUdevice_attribute, CUdevice);
    cuDeviceGetCount(*mut i32);
    cuDeviceGetName(*mut c_char, i32, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDriverGetVersion(*mut i32);
    cuEventCreate(*mut CUevent, u32);
    cuEventDestroy_v2(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventQuery(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, i32);
    cuGetErrorName(CUresult, *mut *const c_char);
    cuGetErrorString(CUresult, *mut *const c_char);
    cuInit(u32);
    cuLaunchKernelEx(*const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
    cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFreeAsync(CUdeviceptr, CUstream);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, u32);
    cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, u32);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize);
    cuMemcpyHtoD_v2(CUdeviceptr, *const c_void, usize);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, u32, *mut CUjit_option, *mut *mut c_void);
    cuModuleUnload(CUmodule);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut i32, CUfunction, i32, usize);
    cuOccupancyMaxActiveClusters(*mut i32, CUfunction, *const CUlaunchConfig);
    cuStreamCreate(*mut CUstream, u32);
    cuStreamGetGreenCtx(CUstream, *mut CUgreenCtx);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, u32);
    cuTensorMapEncodeTiled(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32,
        CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill
    );
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
}

static ENTRY_POINTS: OnceLock<EntryPoints> = OnceLock::new();

#[inline]
pub fn entry_points() -> &'static EntryPoints {
    ENTRY_POINTS.get().expect("the driver has started")
}

/// Calls the driver, within the caller's `unsafe` block, and gives a `Result<(), Error>`.
macro_rules! call {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($name), ($crate::driver::entry_points().$name)($($arg),*))
    };
}
pub(crate) use call;

#[inline]
pub fn check(call: &'static str, code: u32) -> Result<(), Error> {
    if code == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(failure(call, code)) }
}

#[cold]
fn failure(call: &'static str, code: u32) -> Error {
    use CUresult::*;
    let is_one_of = |codes: &[CUresult]| codes.iter().any(|&known| known as u32 == code);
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
    let cause = describe(code);
    if is_one_of(&crashes) {
        Error::Crash(cause)
    } else if is_one_of(&[CUDA_ERROR_JIT_COMPILER_NOT_FOUND, CUDA_ERROR_JIT_COMPILATION_DISABLED]) {
        Error::NoJit(cause)
    } else {
        Error::Driver { call, code, cause }
    }
}

/// In the driver's own words.
fn describe(code: u32) -> String {
    type Question<Code> = unsafe extern "C" fn(Code, *mut *const c_char) -> u32;
    let ask = |question: Question<CUresult>| {
        let mut text = std::ptr::null();
        // SAFETY: a `CUresult` is a `u32` to C. The driver leaves the pointer null, or sets it to a static C string.
        unsafe {
            std::mem::transmute::<Question<CUresult>, Question<u32>>(question)(code, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    match (ask(entry_points().cuGetErrorString), ask(entry_points().cuGetErrorName)) {
        (Some(meaning), Some(name)) => format!("{meaning} ({name})"),
        _ => format!("CUDA error {code}"),
    }
}

/// Loads and initialises the driver, once. No other call may precede its success.
pub fn start() -> Result<(), Error> {
    static STARTED: OnceLock<Result<(), Error>> = OnceLock::new();
    STARTED.get_or_init(load).clone()
}

fn load() -> Result<(), Error> {
    // SAFETY: loading the driver runs only its own initialisers.
    let library = ["libcuda.so.1", "libcuda.so"].into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
    let found = EntryPoints::find(Box::leak(Box::new(library.ok_or(Error::NoDriver)?)))?;
    ENTRY_POINTS.get_or_init(|| found);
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
