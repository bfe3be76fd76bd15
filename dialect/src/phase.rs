//! Where a process's compile time goes.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

/// A part of the way from a kernel's description to code on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// From the builder's calls to verified text.
    Builder,
    /// Reading and verifying a source.
    Parsing,
    /// Our passes.
    Passes,
    /// From the `llvm` and `nvvm` dialects to PTX.
    Llvm,
    /// From PTX to a loaded function.
    Driver,
}

static NANOSECONDS: [AtomicU64; Phase::ALL.len()] = [const { AtomicU64::new(0) }; _];

impl Phase {
    /// In the order in which a kernel goes through them.
    pub const ALL: [Self; 5] = [Self::Builder, Self::Parsing, Self::Passes, Self::Llvm, Self::Driver];

    pub fn name(self) -> &'static str {
        match self {
            Self::Builder => "builder",
            Self::Parsing => "parsing",
            Self::Passes => "passes",
            Self::Llvm => "LLVM",
            Self::Driver => "driver",
        }
    }

    /// Counts the time of `work`, which must not itself be timed in part.
    pub fn time<R>(self, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        NANOSECONDS[self as usize].fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        result
    }

    /// By all threads together, since the process began.
    pub fn spent(self) -> Duration {
        Duration::from_nanos(NANOSECONDS[self as usize].load(Ordering::Relaxed))
    }
}
