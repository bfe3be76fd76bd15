//! Which CUDA context a call runs in.
//!
//! It is the thread's current one if that is on the GPU, and otherwise the GPU's primary context.
//!
//! | context | modules and events | a wait for the primary context |
//! |---|---|---|
//! | green | those of the primary context | covers it |
//! | separate, from `cuCtxCreate` | its own | does not |
//!
//! Its owner may destroy a context between two calls, and the driver does not survive a stale handle. So only that of
//! the primary context is kept.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUcontext, CUdevResourceType, CUdevice, CUstream_flags, CUstreamCaptureMode};

use crate::driver::call;
use crate::{Error, Stream};

/// A GPU's primary context, which is never released.
pub struct Primary {
    device: CUdevice,
    handle: CUcontext,
    /// See [`Gpu::follow`](crate::Gpu::follow).
    follower: OnceLock<Stream>,
}

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Primary {}
// SAFETY: as above, and the driver locks what it shares.
unsafe impl Sync for Primary {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Primary,
    /// This and the next have the context's id, which the driver never gives to another.
    Green(u64),
    Separate(u64),
}

/// While it lives, a context of one GPU is current on this thread.
pub struct Current {
    kind: Kind,
    pushed: bool,
}

impl Primary {
    pub fn retain(device: CUdevice) -> Result<Self, Error> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { device, handle, follower: OnceLock::new() })
    }

    /// Enters the context that the caller's work on this GPU runs in.
    #[inline]
    pub fn enter_callers(&self) -> Result<Current, Error> {
        let current = current()?;
        if current == self.handle {
            Ok(Current { kind: Kind::Primary, pushed: false })
        } else {
            self.enter_from(current)
        }
    }

    fn enter_from(&self, current: CUcontext) -> Result<Current, Error> {
        let kind = match self.kind_of(current)? {
            Some(kind) => kind,
            // The CUDA runtime would choose the same, so it can stay, and later launches save two calls.
            None if current.is_null() && self.device == 0 => {
                // SAFETY: the context is never released.
                unsafe { call!(cuCtxSetCurrent(self.handle)) }?;
                Kind::Primary
            }
            None => return self.enter(),
        };
        Ok(Current { kind, pushed: false })
    }

    /// Enters this one, whichever the caller has.
    pub fn enter(&self) -> Result<Current, Error> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Current { kind: Kind::Primary, pushed: true })
    }

    /// The kind of the current context, unless it is on no GPU or on another.
    #[inline]
    fn kind_of(&self, current: CUcontext) -> Result<Option<Kind>, Error> {
        if current == self.handle {
            return Ok(Some(Kind::Primary));
        }
        if current.is_null() {
            return Ok(None);
        }
        let (mut device, mut green, mut id) = (0, null_mut(), 0);
        // SAFETY: the context is current, and the pointers are to locals.
        unsafe {
            call!(cuCtxGetDevice(&mut device))?;
            if device != self.device {
                return Ok(None);
            }
            call!(cuStreamGetGreenCtx(Stream::DEFAULT.0, &mut green))?;
            call!(cuCtxGetId(current, &mut id))?;
        }
        Ok(Some(if green.is_null() { Kind::Separate(id) } else { Kind::Green(id) }))
    }

    /// How many multiprocessors the current context has, if it is a green one of this GPU.
    pub fn green_multiprocessors(&self) -> Result<Option<u32>, Error> {
        let current = current()?;
        if !matches!(self.kind_of(current)?, Some(Kind::Green(_))) {
            return Ok(None);
        }
        let mut resource = MaybeUninit::zeroed();
        // SAFETY: the context is current, and the driver fills in a resource of the type asked for.
        unsafe {
            call!(cuCtxGetDevResource(current, resource.as_mut_ptr(), CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM))?;
            Ok(Some(resource.assume_init().__bindgen_anon_1.sm.smCount))
        }
    }

    /// A stream of this context, which must be current, that no other stream waits for.
    pub fn follower(&self) -> Result<Stream, Error> {
        if let Some(&stream) = self.follower.get() {
            return Ok(stream);
        }
        let mut stream = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(*self.follower.get_or_init(|| Stream(stream)))
    }
}

#[inline]
fn current() -> Result<CUcontext, Error> {
    let mut current = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuCtxGetCurrent(&mut current)) }.map(|()| current)
}

impl Current {
    /// The id of the context, if it is a green one.
    #[inline]
    pub fn green(&self) -> Option<u64> {
        if let Kind::Green(id) = self.kind { Some(id) } else { None }
    }

    /// The id of the context, if it is a separate one.
    #[inline]
    pub fn separate(&self) -> Option<u64> {
        if let Kind::Separate(id) = self.kind { Some(id) } else { None }
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this thread pushed a context, and the pointer is to a temporary that outlives the call.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
        }
    }
}

/// While it lives, this thread may allocate without invalidating a graph that is being captured.
pub struct RelaxedCapture(CUstreamCaptureMode);

impl RelaxedCapture {
    pub fn begin() -> Result<Self, Error> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self(mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a field, which holds the mode that the driver gave.
        let _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}
