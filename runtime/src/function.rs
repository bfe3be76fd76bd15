use std::ffi::{CString, c_void};
use std::ptr::{self, null_mut};
use std::sync::PoisonError;

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUmodule, CUresult};
use mgpu_artifact::{Call, Grid, Signature, Variant};
use smallvec::SmallVec;

use crate::driver::{self, call};
use crate::faults::Record;
use crate::gpu::RelaxedCapture;
use crate::{Error, Gpu, Stream};

const LOG_BYTES: usize = 16 << 10;

/// A variant, loaded on a GPU.
///
/// It is never unloaded, since a running kernel or a captured graph may still refer to it and to its fault record.
pub struct Function {
    gpu: &'static Gpu,
    handle: CUfunction,
    variant: Variant,
    threads: u32,
    words: usize,
    record: Record,
}

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Function {}
// SAFETY: as above, and a launch changes nothing in the function.
unsafe impl Sync for Function {}

impl Gpu {
    /// Has the driver compile `variant`, unless an equal one is loaded. It may be called while a graph is captured.
    pub fn load(&'static self, signature: &Signature, variant: &Variant) -> Result<&'static Function, Error> {
        let (threads, words) = (signature.threads, signature.word_count());
        let functions = || self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let is_equal = |f: &&Function| (f.threads, f.words) == (threads, words) && f.variant == *variant;
        if let Some(function) = functions().iter().copied().find(is_equal) {
            return Ok(function);
        }

        let _span = tracing::info_span!("load", entry = ?variant.entry).entered();
        self.check_target(&variant.target)?;
        if variant.shared_bytes > self.shared_bytes {
            let (entry, needed) = (variant.entry.clone(), variant.shared_bytes);
            return Err(Error::SharedMemory { entry, needed, available: self.shared_bytes });
        }
        let _current = self.enter()?;
        let _relaxed = RelaxedCapture::begin()?;
        let module = Module::load(variant)?;
        let handle = module.entry(variant)?;
        let record = self.records.add(&variant.fault_sites)?;
        std::mem::forget(module);
        let function = Function { gpu: self, handle, variant: variant.clone(), threads, words, record };
        let function = &*Box::leak(Box::new(function));
        functions().push(function);
        Ok(function)
    }
}

impl Function {
    #[inline]
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Enqueues the kernel on `stream`, and does not wait. If an earlier launch is seen to have faulted, that is
    /// reported instead, and nothing is enqueued.
    ///
    /// # Safety
    /// The arrays of `call` must be memory of this GPU, and stay allocated until the stream has finished with them.
    /// The PTX must match the signature and keep within the arrays, as the compiler's does with bounds checks on.
    pub unsafe fn launch(&self, stream: Stream, grid: Grid, call: &Call<'_>) -> Result<(), Error> {
        if call.words().len() != self.words || !call.satisfies(&self.variant.facts) {
            return Err(Error::WrongVariant(self.variant.entry.clone()));
        }
        if self.record.is_set() || self.gpu.records.some_set() {
            self.gpu.check(stream)?;
        }
        let _current = self.gpu.enter()?;
        let (threads, shared) = (self.threads, self.variant.shared_bytes);
        for part in grid.parts(call.signature().cluster)? {
            let hidden = part.hidden_params(self.record.address);
            let mut params = SmallVec::<[*mut c_void; 64]>::new();
            params.extend(call.words().iter().chain(&hidden).map(|word| ptr::from_ref(word).cast_mut().cast()));
            let ([x, y, z], params) = (part.blocks, params.as_mut_ptr());
            // SAFETY: there is a pointer for each parameter, which the driver only reads, and before it returns. The
            // caller vouches for the arrays.
            unsafe {
                call!(cuLaunchKernel(self.handle, x, y, z, threads, 1, 1, shared, stream.0, params, null_mut()))
            }?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Function").field("entry", &self.variant.entry).field("gpu", self.gpu).finish_non_exhaustive()
    }
}

/// A module of the current context, which is unloaded if its function cannot be set up.
struct Module(CUmodule);

impl Module {
    fn load(variant: &Variant) -> Result<Self, Error> {
        use CUjit_option::*;
        let ptx = c_string(variant, &variant.ptx)?;
        let mut log = vec![0u8; LOG_BYTES];
        // The driver takes a number in the place of a pointer. Line tables let profilers show the kernel's source.
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_GENERATE_LINE_INFO];
        let mut values =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES), ptr::without_provenance_mut(1)];
        let (mut module, image, count) = (null_mut(), ptx.as_ptr().cast(), options.len() as u32);
        // SAFETY: the image is a C string, each option has a value, and the log has the size given.
        let loaded =
            unsafe { call!(cuModuleLoadDataEx(&mut module, image, count, options.as_mut_ptr(), values.as_mut_ptr())) };
        let log = driver::text(&log);
        match loaded {
            Ok(()) => Ok(Self(module)),
            Err(Error::Driver { code, cause, .. }) if code == CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as u32 => {
                Err(Error::OldDriver(format!("it cannot read this version of PTX: {cause} {log}")))
            }
            Err(Error::Driver { code, cause, .. }) if code != CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 => {
                Err(Error::RejectedPtx { entry: variant.entry.clone(), cause, log })
            }
            Err(error) => Err(error),
        }
    }

    fn entry(&self, variant: &Variant) -> Result<CUfunction, Error> {
        let name = c_string(variant, &variant.entry)?;
        let mut function = null_mut();
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, the name is a C string, and the pointer is to a local.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr()))?;
            call!(cuFuncSetAttribute(function, limit, variant.shared_bytes as i32))?;
        }
        Ok(function)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: nothing of the module has been launched.
        let _ = unsafe { call!(cuModuleUnload(self.0)) };
    }
}

fn c_string(variant: &Variant, text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| Error::RejectedPtx {
        entry: variant.entry.clone(),
        cause: error.to_string(),
        log: String::new(),
    })
}
