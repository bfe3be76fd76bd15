//! What the caller hands to a run.

use std::fmt;
use std::ops::ControlFlow;

use crate::{Label, TensorMap};

/// One launch of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// The name of the `.entry`.
    pub entry: &'a str,
    pub grid: [u32; 3],
    /// The blocks of a cluster, of which the grid must be a multiple.
    pub cluster: [u32; 3],
    /// The threads of a block, all along x.
    pub threads: u32,
    /// The size of the `.extern .shared` array.
    pub shared_bytes: u32,
    /// One value for each parameter of the entry, but for the last ones.
    pub params: &'a [u64],
    /// One for each of those, which have 128 bytes.
    pub tensor_maps: &'a [TensorMap],
}

/// One block of one thread.
impl Default for Launch<'_> {
    fn default() -> Self {
        Self { entry: "", grid: [1; 3], cluster: [1; 3], threads: 1, shared_bytes: 0, params: &[], tensor_maps: &[] }
    }
}

/// How to run a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Whether to look for races, uninitialised reads, misuse of `ld.global.nc` and threads that exit instead of
    /// reaching a collective. The other checks are always on. Without these, a launch uses all cores.
    pub checks: bool,
    /// Picks the order in which warps and blocks run. The same seed gives the same run.
    pub seed: u64,
    /// How many steps may pass without any block ending. A warp's instruction is one, and each lane that accesses
    /// memory or synchronises adds another, so that the budget bounds the time.
    pub step_budget: u64,
    /// Whether to count bank conflicts and uncoalesced sectors.
    pub counts: bool,
    /// The kernel's author knows of no clusters, so what orders the blocks of one orders none of their accesses to global
    /// memory.
    #[doc(hidden)]
    pub independent_blocks: bool,
    /// For whoever launches a persistent kernel: the most clusters to give it. With fewer than its grid fills, logical
    /// blocks share a block, which hides their races but tests the kernel's loop over them.
    #[doc(hidden)]
    pub resident_clusters: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            checks: true,
            seed: 0,
            step_budget: 1 << 28,
            counts: false,
            independent_blocks: false,
            resident_clusters: u32::MAX,
        }
    }
}

impl Options {
    /// Sets [`Self::checks`].
    #[must_use]
    pub fn with_checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Sets [`Self::seed`].
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets [`Self::step_budget`].
    #[must_use]
    pub fn with_step_budget(self, step_budget: u64) -> Self {
        Self { step_budget, ..self }
    }

    /// Sets [`Self::counts`].
    #[must_use]
    pub fn with_counts(self, counts: bool) -> Self {
        Self { counts, ..self }
    }
}

/// How the caller follows a run, and stops it.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub(crate) progress: &'a (dyn Fn(u64) + Sync),
    pub(crate) poll: &'a (dyn Fn() -> ControlFlow<()> + Sync),
}

impl Default for Watch<'_> {
    fn default() -> Self {
        Self { progress: &|_| {}, poll: &|| ControlFlow::Continue(()) }
    }
}

/// Whenever some blocks end, `progress` is told how many, on the thread that ran them.
impl<'a> From<&'a (dyn Fn(u64) + Sync)> for Watch<'a> {
    fn from(progress: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { progress, ..Self::default() }
    }
}

impl<'a> Watch<'a> {
    /// `poll` is called about every 20 ms, on the thread that started the run. If it breaks, the run ends with
    /// [`SimError::Stopped`](crate::SimError::Stopped), and memory holds what has been written so far.
    #[must_use]
    pub fn with_poll(self, poll: &'a (dyn Fn() -> ControlFlow<()> + Sync)) -> Self {
        Self { poll, ..self }
    }
}

impl fmt::Debug for Watch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

/// The global memory of a launch: the caller's buffers, at addresses that the caller chooses.
///
/// Regions must not overlap, and must end at or below [`Memory::ADDRESS_LIMIT`].
#[derive(Debug, Default)]
pub struct Memory<'a> {
    pub(crate) regions: Vec<Mapping<'a>>,
    pub(crate) labels: Vec<Label>,
}

#[derive(Debug)]
pub(crate) struct Mapping<'a> {
    pub address: u64,
    pub bytes: Bytes<'a>,
    pub checked: bool,
}

#[derive(Debug)]
pub(crate) enum Bytes<'a> {
    Writable(&'a mut [u8]),
    ReadOnly(&'a [u8]),
}

impl<'a> Memory<'a> {
    /// Addresses from here on are the simulator's own: module variables, and the generic windows of other spaces.
    pub const ADDRESS_LIMIT: u64 = 1 << 60;

    pub fn new() -> Self {
        Self::default()
    }

    /// Gives findings a name for some global or shared memory.
    pub fn label(&mut self, label: Label) {
        self.labels.push(label);
    }

    /// Makes `bytes` readable and writable at `address`.
    pub fn map(&mut self, address: u64, bytes: &'a mut [u8]) {
        self.regions.push(Mapping { address, bytes: Bytes::Writable(bytes), checked: true });
    }

    /// Makes `bytes` readable at `address`. A write there is a finding.
    pub fn map_read_only(&mut self, address: u64, bytes: &'a [u8]) {
        self.regions.push(Mapping { address, bytes: Bytes::ReadOnly(bytes), checked: false });
    }

    /// As [`map`](Self::map), but races there are not findings, and atomics there order nothing.
    pub fn map_unchecked(&mut self, address: u64, bytes: &'a mut [u8]) {
        self.regions.push(Mapping { address, bytes: Bytes::Writable(bytes), checked: false });
    }
}
