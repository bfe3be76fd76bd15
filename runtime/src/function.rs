use std::ffi::{CString, c_void};
use std::num::NonZeroU8;
use std::ptr::{self, null_mut};
use std::sync::PoisonError;
use std::time::SystemTime;

use cudarc::driver::sys::{
    CUfunction, CUfunction_attribute, CUjit_option, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue,
    CUlaunchConfig, CUmodule, CUresult, CUtensorMap,
};
use mgpu_artifact::{Call, Grid, RangeBuffer, Signature, Variant};
use smallvec::SmallVec;

use crate::driver::{self, call};
use crate::faults::Record;
use crate::gpu::RelaxedCapture;
use crate::tensor_map::Encoder;
use crate::{Error, Gpu, Stream};

const LOG_BYTES: usize = 16 << 10;
/// A kernel must opt in to larger clusters.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;
/// The driver adds this much to each block's shared memory, and gives it out in these units.
const DRIVER_SHARED_BYTES: u32 = 1024;
const SHARED_UNIT: u32 = 128;

/// A variant, loaded on a GPU.
///
/// It is never unloaded, since a running kernel or a captured graph may still refer to it and to its fault record.
pub struct Function {
    gpu: &'static Gpu,
    handle: CUfunction,
    variant: Variant,
    geometry: Geometry,
    /// What a block is launched with.
    shared_bytes: u32,
    record: Record,
    tensor_maps: Vec<Encoder>,
}

/// What a function keeps of its signature.
#[derive(Clone, Copy, PartialEq)]
struct Geometry {
    threads: u32,
    words: usize,
    cluster: [u32; 3],
    early_launch: bool,
}

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Function {}
// SAFETY: as above, and a launch changes only what the function keeps under a lock.
unsafe impl Sync for Function {}

impl Gpu {
    /// Has the driver compile `variant`, unless an equal one is loaded. It may be called while a graph is captured.
    pub fn load(&'static self, signature: &Signature, variant: &Variant) -> Result<&'static Function, Error> {
        let Signature { threads, cluster, early_launch, .. } = *signature;
        // Code for other targets does not wait for the kernel before it.
        let early_launch = early_launch && variant.target == "sm_90a";
        let geometry = Geometry { threads, words: signature.word_count(), cluster, early_launch };
        let functions = || self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let is_equal = |f: &&Function| f.geometry == geometry && f.variant == *variant;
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
        let module = Module::load(variant, &variant.ptx, None)?;
        let shared_bytes = self.shared_bytes_of(variant);
        let handle = module.entry(variant, cluster, shared_bytes)?;
        let record = self.records.add(&variant.fault_sites)?;
        std::mem::forget(module);
        let tensor_maps = variant.tensor_maps.iter().map(Encoder::new).collect();
        let function =
            Function { gpu: self, handle, variant: variant.clone(), geometry, shared_bytes, record, tensor_maps };
        let function = &*Box::leak(Box::new(function));
        functions().push(function);
        Ok(function)
    }

    /// The driver has no limit on resident blocks, so each takes enough shared memory to keep further ones out.
    fn shared_bytes_of(&self, variant: &Variant) -> u32 {
        let share = |blocks: NonZeroU8| (self.shared_bytes + DRIVER_SHARED_BYTES) / u32::from(blocks.get());
        let units = variant.resident_blocks.map_or(0, share).saturating_sub(DRIVER_SHARED_BYTES) / SHARED_UNIT;
        variant.shared_bytes.max(units * SHARED_UNIT)
    }

    /// What the driver's assembler says of `variant`, in the words of `ptxas --verbose`.
    #[doc(hidden)]
    pub fn assembler_log(&self, variant: &Variant) -> Result<String, Error> {
        // The driver says nothing of a text that it finds in its cache.
        let unseen = format!("{}\n// {:?} {}\n", variant.ptx, SystemTime::now(), std::process::id());
        let (_current, mut log) = (self.enter()?, [0; LOG_BYTES]);
        Module::load(variant, &unseen, Some(&mut log))?;
        Ok(driver::text(&log))
    }
}

impl Function {
    /// The GPU that it is loaded on.
    #[inline]
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// How many clusters the GPU can run at once, which is what a persistent kernel should be launched with. Without
    /// clusters, each block counts as one.
    pub fn resident_clusters(&self) -> Result<u32, Error> {
        let _current = self.gpu.enter()?;
        let (Geometry { threads, cluster, .. }, mut count) = (self.geometry, 0);
        if cluster == [1; 3] {
            let shared = self.shared_bytes as usize;
            // SAFETY: the function is loaded, and the pointer is to a local.
            unsafe {
                call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, self.handle, threads as i32, shared))
            }?;
            return Ok(count as u32 * self.gpu.multiprocessors());
        }
        let mut attributes = [cluster_attribute(cluster)];
        let config = self.config(Stream::DEFAULT, cluster, &mut attributes);
        // SAFETY: the function is loaded, and the pointers are to locals, as is that in the configuration.
        unsafe { call!(cuOccupancyMaxActiveClusters(&mut count, self.handle, &config)) }?;
        Ok(count as u32)
    }

    /// Enqueues the kernel on `stream`, and does not wait. If an earlier launch is seen to have faulted, that is
    /// reported instead, and nothing is enqueued.
    ///
    /// # Safety
    /// The arrays of `call` must be memory of this GPU, and stay allocated until the stream has finished with them.
    /// The PTX must match the signature and keep within the arrays, as the compiler's does with bounds checks on.
    pub unsafe fn launch(&self, stream: Stream, grid: Grid, call: &Call<'_>) -> Result<(), Error> {
        // SAFETY: the caller's promise, and an empty buffer is never written.
        unsafe { self.launch_recording(stream, grid, call, RangeBuffer::default()) }
    }

    /// As [`launch`](Self::launch). A variant that is compiled for profiling writes to `ranges`.
    ///
    /// # Safety
    /// `ranges` must describe memory of this GPU, under the same terms as the arrays.
    #[doc(hidden)]
    pub unsafe fn launch_recording(
        &self,
        stream: Stream,
        grid: Grid,
        call: &Call<'_>,
        ranges: RangeBuffer,
    ) -> Result<(), Error> {
        if call.words().len() != self.geometry.words || !call.satisfies(&self.variant.facts) {
            return Err(Error::WrongVariant(self.variant.entry.clone()));
        }
        if self.record.is_set() || self.gpu.records.some_set() {
            self.gpu.check(stream)?;
        }
        let _current = self.gpu.enter()?;
        let Geometry { cluster, early_launch, .. } = self.geometry;
        let mut maps = SmallVec::<[CUtensorMap; 8]>::new();
        for encoder in self.tensor_maps.iter().filter(|_| !grid.is_empty()) {
            maps.push(encoder.encode(call, self.record.address)?);
        }
        let mut attributes = SmallVec::<[CUlaunchAttribute; 2]>::new();
        attributes.extend((cluster != [1; 3]).then(|| cluster_attribute(cluster)));
        attributes.extend(early_launch.then(early_launch_attribute));
        let ranges = self.variant.ranges.as_ref().map(|_| ranges.params());
        for part in grid.parts(cluster)? {
            let hidden = part.hidden_params(self.record.address);
            let mut params = SmallVec::<[*mut c_void; 64]>::new();
            let words = call.words().iter().chain(&hidden).chain(ranges.iter().flatten());
            params.extend(words.map(|word| ptr::from_ref(word).cast_mut().cast()));
            params.extend(maps.iter_mut().map(|map| ptr::from_mut(map).cast()));
            let config = self.config(stream, part.blocks, &mut attributes);
            // SAFETY: there is a pointer for each parameter, which the driver only reads, and before it returns; so too
            // the attributes. The caller vouches for the arrays.
            unsafe { call!(cuLaunchKernelEx(&config, self.handle, params.as_mut_ptr(), null_mut())) }?;
        }
        Ok(())
    }

    #[inline]
    fn config(&self, stream: Stream, [x, y, z]: [u32; 3], attributes: &mut [CUlaunchAttribute]) -> CUlaunchConfig {
        CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: self.geometry.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: stream.0,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        }
    }
}

fn cluster_attribute([x, y, z]: [u32; 3]) -> CUlaunchAttribute {
    let mut value = CUlaunchAttributeValue { pad: [0; 64] };
    (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
    CUlaunchAttribute { id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, pad: [0; 4], value }
}

fn early_launch_attribute() -> CUlaunchAttribute {
    let mut value = CUlaunchAttributeValue { pad: [0; 64] };
    value.programmaticStreamSerializationAllowed = 1;
    CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        pad: [0; 4],
        value,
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
    fn load(variant: &Variant, ptx: &str, report: Option<&mut [u8; LOG_BYTES]>) -> Result<Self, Error> {
        use CUjit_option::*;
        let ptx = c_string(variant, ptx)?;
        let mut log = vec![0u8; LOG_BYTES];
        // The driver takes a number in the place of a pointer. Line tables let profilers show the kernel's source.
        let mut options = vec![CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_GENERATE_LINE_INFO];
        let mut values =
            vec![log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES), ptr::without_provenance_mut(1)];
        if let Some(report) = report {
            options.extend([CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, CU_JIT_LOG_VERBOSE]);
            values.extend([
                report.as_mut_ptr().cast(),
                ptr::without_provenance_mut(LOG_BYTES),
                ptr::without_provenance_mut(1),
            ]);
        }
        let (mut module, image, count) = (null_mut(), ptx.as_ptr().cast(), options.len() as u32);
        // SAFETY: the image is a C string, each option has a value, and each log has the size given.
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

    fn entry(&self, variant: &Variant, cluster: [u32; 3], shared_bytes: u32) -> Result<CUfunction, Error> {
        let name = c_string(variant, &variant.entry)?;
        let mut function = null_mut();
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, the name is a C string, and the pointer is to a local.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.0, name.as_ptr()))?;
            call!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            if cluster.into_iter().fold(1, u32::saturating_mul) > PORTABLE_CLUSTER_BLOCKS {
                call!(cuFuncSetAttribute(
                    function,
                    CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                    1
                ))?;
            }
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
