//! Ends a launch soon in which all that run only poll memory that no one changes.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Turn;

/// This many spins with no write between are more than all resident clusters make in one round.
const PATIENCE: u64 = 1 << 14;
/// What each further one takes from the budget, in a cluster that is idle.
const IDLE_STEPS: u32 = 1 << 15;

/// The spins of a launch.
#[derive(Default)]
pub(super) struct Spins {
    count: u64,
    /// What `count` was when memory last changed.
    at_change: u64,
}

impl Spins {
    #[inline]
    pub fn note_change(&mut self) {
        self.at_change = self.count;
    }
}

/// A warp's last spin.
#[derive(Default)]
pub(super) struct LastSpin {
    number: u64,
    state: u64,
    /// It had the registers of the one before, so the warp counts nothing, and has no time limit.
    repeats: bool,
}

impl Turn<'_, '_> {
    pub(super) fn note_spin(&mut self, pc: u32) {
        self.device.spins.count += 1;
        let Spins { count, at_change } = self.device.spins;
        if count - at_change < PATIENCE {
            return;
        }
        let warp = self.warp();
        let state = FxBuildHasher.hash_one((pc, &warp.registers));
        warp.last_spin = LastSpin { number: count, state, repeats: state == warp.last_spin.state };
        let is_idle = |spin: &LastSpin| spin.repeats && spin.number > at_change;
        let mut running = self.cluster.warps.iter().enumerate().filter(|&(at, warp)| at == self.warp || warp.can_run());
        if running.all(|(_, warp)| is_idle(&warp.last_spin)) {
            self.device.spend(IDLE_STEPS);
        }
    }
}
