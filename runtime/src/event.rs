use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUresult};

use crate::context::RelaxedCapture;
use crate::driver::call;
use crate::{Error, Gpu, Stream};

/// A point in a stream's work, which the GPU stamps with the time when it gets there.
///
/// It belongs to the context that it was recorded in, and must be dropped before that is destroyed.
#[derive(Debug)]
pub struct Event {
    gpu: &'static Gpu,
    handle: CUevent,
}

// SAFETY: the driver's handles are valid on every thread.
unsafe impl Send for Event {}
// SAFETY: as above, and the driver locks what it shares.
unsafe impl Sync for Event {}

impl Gpu {
    /// Marks the end of the work now on `stream`.
    pub fn record(&'static self, stream: Stream) -> Result<Event, Error> {
        let _current = self.enter()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuEventCreate(&mut handle, 0)) }?;
        let event = Event { gpu: self, handle };
        // SAFETY: the event was just made, and a `Stream` is valid by construction.
        unsafe { call!(cuEventRecord(handle, stream.0)) }?;
        Ok(event)
    }

    /// As [`record`](Self::record), but the event may outlive the thread's context, and its time may be later.
    #[doc(hidden)]
    pub fn record_lasting(&'static self, stream: Stream) -> Result<Event, Error> {
        if self.enter()?.separate().is_none() {
            return self.record(stream);
        }
        let follower = self.follow(stream)?;
        let _primary = self.primary.enter()?;
        self.record(follower)
    }

    /// Gives a stream of the primary context that waits for the work now on `stream`, which is of a separate context.
    /// That work can then be waited for whether or not its context is current, or exists.
    pub(crate) fn follow(&'static self, stream: Stream) -> Result<Stream, Error> {
        let _relaxed = RelaxedCapture::begin()?;
        let event = self.record(stream)?;
        let _primary = self.primary.enter()?;
        let follower = self.primary.follower()?;
        // SAFETY: both are alive, and a stream may wait for an event of another context.
        unsafe { call!(cuStreamWaitEvent(follower.0, event.handle, 0)) }?;
        Ok(follower)
    }
}

impl Event {
    /// Whether the GPU has got there. It does not wait.
    pub fn is_reached(&self) -> Result<bool, Error> {
        let _current = self.gpu.enter()?;
        let _relaxed = RelaxedCapture::begin()?;
        // SAFETY: the event is alive.
        match unsafe { call!(cuEventQuery(self.handle)) } {
            Err(Error::Driver { code, .. }) if code == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Waits for both events, and gives the GPU's time from `start` to this one; zero if `start` came later.
    pub fn since(&self, start: &Self) -> Result<Duration, Error> {
        let _current = self.gpu.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the pointer is to a local.
        unsafe {
            call!(cuEventSynchronize(start.handle))?;
            call!(cuEventSynchronize(self.handle))?;
            call!(cuEventElapsedTime(&mut milliseconds, start.handle, self.handle))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: the event is ours; the driver keeps it until a stream that holds it has passed it.
            let _ = unsafe { call!(cuEventDestroy_v2(self.handle)) };
        }
    }
}
