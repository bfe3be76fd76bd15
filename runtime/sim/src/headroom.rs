//! Ends a launch before the host's memory runs out.
//!
//! A failed allocation aborts the process, and where the system overcommits, it kills the process instead. So whatever
//! grows with the launch claims its bytes here first, and a claim is refused while there is still a margin for the rest.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// The bytes that may be claimed between two probes.
const INTERVAL: usize = 32 << 20;
/// What a probe must find beyond its claim: one interval, and the small allocations that are only estimated.
const MARGIN: usize = 4 * INTERVAL;

#[derive(Default)]
pub(crate) struct Headroom {
    /// What may be claimed before the next probe.
    credit: AtomicUsize,
    is_exhausted: AtomicBool,
}

impl Headroom {
    /// Whether `bytes` more may be allocated. After one refusal, the launch must end with an error.
    pub fn claim(&self, bytes: usize) -> bool {
        if !self.is_exhausted() && self.credit.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_err() {
            match is_available(bytes.saturating_add(MARGIN)) {
                true => self.credit.store(INTERVAL, Relaxed),
                false => self.is_exhausted.store(true, Relaxed),
            }
        }
        !self.is_exhausted()
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Relaxed)
    }
}

/// The allocator knows the limits of the process, and the system those of the machine and the container.
fn is_available(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    let is_granted = probe.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(probe);
    let system = System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
    // Without `/proc` the system says nothing.
    let Some(system) = system.ok().filter(|system| system.total_memory() != 0) else { return is_granted };
    // A container's `free_memory` counts its file cache as used.
    let in_container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    is_granted && bytes as u64 <= system.available_memory().min(in_container) + system.free_swap()
}
