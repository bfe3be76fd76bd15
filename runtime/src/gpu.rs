use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUstream, CUstreamCaptureStatus};

use crate::context::{Current, Primary, RelaxedCapture};
use crate::driver::{self, call};
use crate::faults::Records;
use crate::{Error, Function};

static OPEN: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());

/// A CUDA stream, which its creator keeps and destroys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub(crate) CUstream);

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// The legacy default stream of the context that a call runs in.
    pub const DEFAULT: Self = Self(null_mut());

    /// A stream that another library made.
    ///
    /// # Safety
    /// `handle` must be a `CUstream` or `cudaStream_t` of the context that each call with it runs in (see [`Gpu`]), and
    /// stay so while it is used. The primary context and its green contexts count as one.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self(handle.cast())
    }
}

/// A GPU. A call runs in the thread's current CUDA context if that is on this GPU, and otherwise in its primary context:
/// the one that the CUDA runtime, and so PyTorch and JAX, use too.
///
/// It stays open, with all that was loaded on it, until the process ends.
pub struct Gpu {
    ordinal: u32,
    name: String,
    capability: (u32, u32),
    multiprocessors: u32,
    pub(crate) shared_bytes: u32,
    pub(crate) primary: Primary,
    pub(crate) functions: Mutex<Vec<&'static Function>>,
    pub(crate) records: Records,
}

impl Gpu {
    /// The GPU with this number, as CUDA counts them.
    pub fn open(ordinal: u32) -> Result<&'static Self, Error> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        driver::start()?;
        let gpu = &*Box::leak(Box::new(Self::retain(ordinal)?));
        tracing::debug!(ordinal, name = ?gpu.name, "opened a GPU");
        open.push(gpu);
        Ok(gpu)
    }

    pub(crate) fn opened() -> Vec<&'static Self> {
        OPEN.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn retain(ordinal: u32) -> Result<Self, Error> {
        use CUdevice_attribute::*;
        let (mut count, mut device, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: the driver has started, and each pointer is to a local of the size that the call writes.
        unsafe {
            call!(cuDeviceGetCount(&mut count))?;
            if i64::from(ordinal) >= count.into() {
                return Err(Error::NoDevice(format!("GPU {ordinal} was asked for, and the driver sees {count}")));
            }
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        }
        Ok(Self {
            ordinal,
            name: driver::text(&name),
            capability: capability(device)?,
            multiprocessors: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            primary: Primary::retain(device).map_err(|error| Error::NoDevice(error.to_string()))?,
            functions: Mutex::default(),
            records: Records::default(),
        })
    }

    /// Its number, as CUDA counts them.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// Its product name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The compute capability: `(9, 0)` for an H100.
    pub fn capability(&self) -> (u32, u32) {
        self.capability
    }

    /// 132 on an H100 SXM, or the share of the thread's green context. [`Function::resident_clusters`] says how much of
    /// a kernel they hold at once.
    pub fn multiprocessors(&self) -> u32 {
        // A context that cannot be asked fails the launch too.
        self.primary.green_multiprocessors().ok().flatten().unwrap_or(self.multiprocessors)
    }

    /// Checks that this GPU runs PTX for `target`. Code for `sm_80` runs on later GPUs too; code for `sm_90a` does not.
    pub fn check_target(&self, target: &str) -> Result<(), Error> {
        let runs = |number: &str| {
            let needed = number.trim_end_matches('a').parse::<u32>().map(|number| (number / 10, number % 10));
            needed.is_ok_and(|needed| self.capability == needed || self.capability > needed && !number.ends_with('a'))
        };
        if target.strip_prefix("sm_").is_some_and(runs) {
            return Ok(());
        }
        Err(Error::WrongTarget { gpu: self.name.clone(), capability: self.capability, target: target.to_owned() })
    }

    /// Waits until `stream` has finished its work, then reports any fault as [`Self::check`] does.
    pub fn wait(&self, stream: Stream) -> Result<(), Error> {
        let _current = self.enter()?;
        // SAFETY: a `Stream` is valid by construction.
        unsafe { call!(cuStreamSynchronize(stream.0)) }?;
        self.take_fault()
    }

    /// Like [`Self::wait`], for all streams of the thread's context, of the primary one and of green ones, and for what
    /// was launched through mgpu in any other.
    pub fn wait_for_all(&self) -> Result<(), Error> {
        self.finish()?;
        self.take_fault()
    }

    pub(crate) fn finish(&self) -> Result<(), Error> {
        // SAFETY: the call takes no pointers.
        let wait = |_current: Current| unsafe { call!(cuCtxSynchronize()) };
        wait(self.enter()?)?;
        wait(self.primary.enter()?)
    }

    /// Whether a kernel has recorded a fault that has not been reported. It makes no driver call.
    pub fn has_fault(&self) -> bool {
        self.records.any_set()
    }

    /// Whether work on `stream` now goes into a CUDA graph.
    pub fn is_capturing(&self, stream: Stream) -> Result<bool, Error> {
        let _current = self.enter()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: a `Stream` is valid by construction, and the pointer is to a local.
        unsafe { call!(cuStreamIsCapturing(stream.0, &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Reports a fault that any kernel on this GPU has recorded so far, and forgets it.
    ///
    /// Only if there is one does it wait for `stream`, so that the rest of that kernel does not record another.
    pub fn check(&self, stream: Stream) -> Result<(), Error> {
        if !self.has_fault() {
            return Ok(());
        }
        let _current = self.enter()?;
        if self.is_capturing(stream) == Ok(false) {
            let _relaxed = RelaxedCapture::begin()?;
            return self.wait(stream);
        }
        self.take_fault()
    }

    fn take_fault(&self) -> Result<(), Error> {
        self.records.take(1).pop().map_or(Ok(()), |fault| Err(Error::Fault(Box::new(fault))))
    }

    /// Makes the context that a call runs in current on this thread, until the guard is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Current, Error> {
        self.primary.enter_callers()
    }
}

/// The compute capability of each GPU. It starts the driver, but takes none of the memory and time that a context does.
pub fn capabilities() -> Result<Vec<(u32, u32)>, Error> {
    driver::start()?;
    let mut count = 0;
    // SAFETY: the driver has started, and the pointer is to a local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    let of = |ordinal| {
        let mut device = 0;
        // SAFETY: as above.
        unsafe { call!(cuDeviceGet(&mut device, ordinal)) }?;
        capability(device)
    };
    (0..count).map(of).collect()
}

fn capability(device: CUdevice) -> Result<(u32, u32), Error> {
    use CUdevice_attribute::*;
    Ok((
        attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}

fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32, Error> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gpu").field("ordinal", &self.ordinal).field("name", &self.name).finish_non_exhaustive()
    }
}
