use std::ffi::c_void;
use std::num::NonZeroU8;
use std::ptr::{self, null_mut};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use cudarc::driver::sys::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUtensorMap,
};
use mgpu_artifact::{Call, Geometry, Grid, RangeBuffer, Signature, Variant};
use mgpu_layout::Target;
use smallvec::SmallVec;

use crate::context::{Current, RelaxedCapture};
use crate::driver::{self, call};
use crate::faults::Record;
use crate::module::{LOG_BYTES, Module};
use crate::tensor_map::Encoder;
use crate::{Error, Gpu, Stream};

/// The driver adds this much to each block's shared memory, and gives it out in these units.
const DRIVER_SHARED_BYTES: u32 = 1024;
const SHARED_UNIT: u32 = 128;
/// A launch with no more parameters than this allocates nothing.
const INLINE_PARAMS: usize = 48;

/// A variant, loaded on a GPU.
///
/// It is never unloaded, since a running kernel or a captured graph may still refer to it and to its fault record.
pub struct Function {
    gpu: &'static Gpu,
    handles: Handles,
    variant: Variant,
    geometry: Geometry,
    convention: Convention,
    residency: Residency,
    /// What a block is launched with.
    shared_bytes: u32,
    record: Record,
    tensor_maps: Vec<Encoder>,
}

/// A function's handle in each context that has loaded it.
#[derive(Default)]
struct Handles {
    /// Green contexts share it.
    primary: OnceLock<CUfunction>,
    /// By the context's id.
    separate: Mutex<Vec<(u64, CUfunction)>>,
}

impl Handles {
    #[inline]
    fn get(&self, current: &Current) -> Option<CUfunction> {
        let Some(id) = current.separate() else { return self.primary.get().copied() };
        let separate = self.separate.lock().unwrap_or_else(PoisonError::into_inner);
        separate.iter().find(|&&(context, _)| context == id).map(|&(_, handle)| handle)
    }

    #[cold]
    fn load(&self, gpu: &Gpu, current: &Current, variant: &Variant, cluster: [u32; 3]) -> Result<CUfunction, Error> {
        // A green context may be destroyed, and what it shares must not go with it.
        let _primary = current.separate().is_none().then(|| gpu.primary.enter()).transpose()?;
        let _relaxed = RelaxedCapture::begin()?;
        let module = Module::load(variant, &variant.ptx, None)?;
        let handle = module.entry(variant, cluster, gpu.shared_bytes_of(variant))?;
        std::mem::forget(module);
        match current.separate() {
            Some(id) => self.separate.lock().unwrap_or_else(PoisonError::into_inner).push((id, handle)),
            None => drop(self.primary.set(handle)),
        }
        Ok(handle)
    }
}

/// What a function keeps of its signature.
#[derive(Clone, Copy, PartialEq)]
struct Convention {
    words: usize,
    early_launch: bool,
}

/// How many of a function's clusters each share of the GPU holds, once the driver has been asked.
#[derive(Default)]
struct Residency {
    whole: OnceLock<u32>,
    /// By the id of the green context.
    green: Mutex<Vec<(u64, u32)>>,
}

impl Residency {
    #[inline]
    fn get(&self, current: &Current, ask: impl FnOnce() -> Result<u32, Error>) -> Result<u32, Error> {
        let Some(id) = current.green() else {
            return self
                .whole
                .get()
                .map_or_else(|| ask().inspect(|&count| _ = self.whole.set(count)), |&count| Ok(count));
        };
        let mut green = self.green.lock().unwrap_or_else(PoisonError::into_inner);
        let known = green.iter().find(|&&(context, _)| context == id).map(|&(_, count)| count);
        known.map_or_else(|| ask().inspect(|&count| green.push((id, count))), Ok)
    }
}

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Function {}
// SAFETY: as above, and a launch changes only what the function keeps under a lock.
unsafe impl Sync for Function {}

impl Gpu {
    /// Has the driver compile `variant`, unless an equal one is loaded. It may be called while a graph is captured.
    ///
    /// The driver waits for all streams of the context before it loads anything.
    pub fn load(&'static self, signature: &Signature, variant: &Variant) -> Result<&'static Function, Error> {
        // Code without `griddepcontrol` does not wait for the kernel before it.
        let can_wait = || variant.target.parse().is_ok_and(|target: Target| target.limits().sm90_instructions);
        let early_launch = variant.starts_early(signature) && can_wait();
        let convention = Convention { words: signature.word_count(), early_launch };
        let geometry = variant.geometry(signature);
        let functions = || self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let is_equal = |f: &&Function| (f.geometry, f.convention) == (geometry, convention) && f.variant == *variant;
        let equal = functions().iter().copied().find(is_equal);
        if let Some(function) = equal {
            return function.load().map(|()| function);
        }

        let _span = tracing::info_span!("load", entry = ?variant.entry).entered();
        self.check_target(&variant.target)?;
        if variant.shared_bytes > self.shared_bytes {
            let (entry, needed) = (variant.entry.clone(), variant.shared_bytes);
            return Err(Error::SharedMemory { entry, needed, available: self.shared_bytes });
        }
        let (handles, shared_bytes) = (Handles::default(), self.shared_bytes_of(variant));
        handles.load(self, &self.enter()?, variant, geometry.cluster)?;
        let (_primary, _relaxed) = (self.primary.enter()?, RelaxedCapture::begin()?);
        let record = self.records.add(&variant.fault_sites)?;
        let tensor_maps = variant.tensor_maps.iter().map(|recipe| Encoder::new(recipe, self.capability())).collect();
        let (variant, residency) = (variant.clone(), Residency::default());
        let function = Function {
            gpu: self,
            handles,
            variant,
            geometry,
            convention,
            residency,
            shared_bytes,
            record,
            tensor_maps,
        };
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

    /// Loads it in the thread's context too, as its first launch there would.
    pub fn load(&self) -> Result<(), Error> {
        self.handle(&self.gpu.enter()?).map(drop)
    }

    #[inline]
    fn handle(&self, current: &Current) -> Result<CUfunction, Error> {
        let load = || self.handles.load(self.gpu, current, &self.variant, self.geometry.cluster);
        self.handles.get(current).map_or_else(load, Ok)
    }

    /// How many clusters the GPU can run at once, which is the most that a launch of a [persistent](Geometry::persistent)
    /// variant has. Without clusters, each block counts as one.
    pub fn resident_clusters(&self) -> Result<u32, Error> {
        let current = self.gpu.enter()?;
        let handle = self.handle(&current)?;
        self.residency.get(&current, || self.count_resident(handle))
    }

    /// The blocks of the hardware that a launch on `grid` has.
    #[doc(hidden)]
    pub fn hardware_blocks(&self, grid: Grid) -> Result<u64, Error> {
        Ok(self.geometry.hardware_grid(grid, self.resident_clusters()?).blocks())
    }

    #[cold]
    fn count_resident(&self, handle: CUfunction) -> Result<u32, Error> {
        let _relaxed = RelaxedCapture::begin()?;
        let (Geometry { threads, cluster, .. }, mut count) = (self.geometry, 0);
        if cluster == [1; 3] {
            let shared = self.shared_bytes as usize;
            // SAFETY: the function is loaded, and the pointer is to a local.
            unsafe { call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, handle, threads as i32, shared)) }?;
            return Ok(count as u32 * self.gpu.multiprocessors());
        }
        let mut attributes = [cluster_attribute(cluster)];
        let config = self.config(Stream::DEFAULT, cluster, &mut attributes);
        // SAFETY: the function is loaded, and the pointers are to locals, as is that in the configuration.
        unsafe { call!(cuOccupancyMaxActiveClusters(&mut count, handle, &config)) }?;
        Ok(count as u32)
    }

    /// Enqueues the kernel on `stream`, and does not wait. If an earlier launch is seen to have faulted, that is
    /// reported instead, and nothing is enqueued.
    ///
    /// # Safety
    /// The arrays of `call` must be memory of this GPU, and stay allocated until the stream has finished with them.
    /// The PTX must match the signature and keep within the arrays, as the compiler's does with bounds checks on.
    #[inline]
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
        if !self.fits(grid, call) {
            return Err(Error::WrongVariant(self.variant.entry.clone()));
        }
        // SAFETY: the caller's promise, and the call fits.
        unsafe { self.enqueue(stream, grid, call, ranges) }
    }

    /// As [`launch`](Self::launch), for a caller that has just selected the variant by the facts of `call`.
    ///
    /// # Safety
    /// `call` must also be of this variant's signature and on `grid`, and satisfy its facts.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn launch_selected(&self, stream: Stream, grid: Grid, call: &Call<'_>) -> Result<(), Error> {
        debug_assert!(self.fits(grid, call));
        // SAFETY: the caller's promise, and an empty buffer is never written.
        unsafe { self.enqueue(stream, grid, call, RangeBuffer::default()) }
    }

    /// `call` may have been bound with no grid, or with another.
    fn fits(&self, grid: Grid, call: &Call<'_>) -> bool {
        call.words().len() == self.convention.words
            && call.clone().on_grid(grid).is_ok_and(|call| call.satisfies(&self.variant.facts))
    }

    /// # Safety
    /// As for [`launch_recording`](Self::launch_recording), and `call` must fit.
    unsafe fn enqueue(&self, stream: Stream, grid: Grid, call: &Call<'_>, ranges: RangeBuffer) -> Result<(), Error> {
        if self.record.is_set() || self.gpu.records.some_set() {
            self.gpu.check(stream)?;
        }
        let current = self.gpu.enter()?;
        let handle = self.handle(&current)?;
        let (Geometry { cluster, persistent, .. }, early_launch) = (self.geometry, self.convention.early_launch);
        let resident = if persistent { self.residency.get(&current, || self.count_resident(handle))? } else { 0 };
        let mut maps = SmallVec::<[CUtensorMap; 8]>::new();
        for encoder in self.tensor_maps.iter().filter(|_| !grid.is_empty()) {
            maps.push(encoder.encode(call, self.record.address)?);
        }
        let mut attributes = [cluster_attribute(cluster), early_launch_attribute()];
        let attributes = &mut attributes[usize::from(cluster == [1; 3])..1 + usize::from(early_launch)];
        let ranges = self.variant.ranges.as_ref().map(|_| ranges.params());
        for part in self.geometry.parts(grid, resident)? {
            let hidden = part.hidden_params(self.record.address);
            let lists = [call.words(), &hidden, ranges.as_ref().map_or(&[], |ranges| ranges)];
            let count = lists.iter().map(|words| words.len()).sum::<usize>() + maps.len();
            let (mut few, mut many) = ([null_mut::<c_void>(); INLINE_PARAMS], Vec::new());
            let params = if count <= INLINE_PARAMS {
                &mut few[..]
            } else {
                many.resize(count, null_mut());
                &mut many[..]
            };
            let mut slots = params.iter_mut();
            for words in lists {
                words.iter().zip(&mut slots).for_each(|(word, slot)| *slot = ptr::from_ref(word).cast_mut().cast());
            }
            maps.iter_mut().zip(slots).for_each(|(map, slot)| *slot = ptr::from_mut(map).cast());
            let config = self.config(stream, part.blocks, attributes);
            // SAFETY: there is a pointer for each parameter, which the driver only reads, and before it returns; so too
            // the attributes. The caller vouches for the arrays.
            unsafe { call!(cuLaunchKernelEx(&config, handle, params.as_mut_ptr(), null_mut())) }?;
        }
        if current.separate().is_some() && !self.gpu.is_capturing(stream)? {
            self.gpu.follow(stream)?;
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
