//! Decides when a launch must end early: the caller asks for that, or the host's memory is short.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::Device;
use crate::headroom::Headroom;
use crate::launch::{Options, Watch};
use crate::report::SimError;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How many steps of the budget a core takes before it asks whether to go on.
const STEPS_PER_CHECKPOINT: u64 = 1 << 13;
/// A generous mean of what the checks allocate for a step, in clocks and lists of records.
const BYTES_PER_STEP: usize = 256;

/// What all cores of a launch share.
pub(super) struct Supervisor<'r> {
    pub watch: Watch<'r>,
    pub headroom: Arc<Headroom>,
    caller: ThreadId,
    last_poll: Mutex<Instant>,
    is_stopped: AtomicBool,
}

impl<'r> Supervisor<'r> {
    pub fn new(watch: Watch<'r>) -> Self {
        let (caller, last_poll) = (thread::current().id(), Mutex::new(Instant::now()));
        Self { watch, headroom: Arc::default(), caller, last_poll, is_stopped: AtomicBool::new(false) }
    }

    /// Polls the caller, if this is its thread and it is time to.
    pub fn poll(&self) {
        if thread::current().id() != self.caller || self.must_end() {
            return;
        }
        let mut last_poll = self.last_poll.lock().unwrap_or_else(PoisonError::into_inner);
        if last_poll.elapsed() >= POLL_INTERVAL {
            self.is_stopped.store((self.watch.poll)().is_break(), Relaxed);
            *last_poll = Instant::now();
        }
    }

    pub fn must_end(&self) -> bool {
        self.is_stopped.load(Relaxed) || self.headroom.is_exhausted()
    }

    /// Why the launch must end, if it must.
    pub fn verdict(&self, options: &Options) -> Result<(), SimError> {
        match self.is_stopped.load(Relaxed) {
            true => Err(SimError::Stopped),
            false if self.headroom.is_exhausted() => Err(SimError::OutOfMemory { checks: options.checks }),
            false => Ok(()),
        }
    }
}

impl Device<'_> {
    /// Says whether the launch may go on. It changes no schedule.
    #[cold]
    pub(super) fn pass_checkpoint(&mut self) -> bool {
        self.checkpoint = self.steps + STEPS_PER_CHECKPOINT;
        if self.options.checks {
            self.supervisor.headroom.claim(STEPS_PER_CHECKPOINT as usize * BYTES_PER_STEP);
        }
        self.supervisor.poll();
        !self.supervisor.must_end()
    }

    /// Brings the next checkpoint nearer, for work that takes about as long as `steps` instructions.
    pub(super) fn hasten_checkpoint(&mut self, steps: u64) {
        self.checkpoint = self.checkpoint.saturating_sub(steps);
    }
}
