//! What the blocks of a cluster do together: their barrier, and the rule that shared memory outlives its visitors.

use std::sync::Arc;

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::{Clock, Record, Stamp};
use crate::isa::{ClusterBarrier, Op, Scope};
use crate::registers::{Lanes, first_lane};
use crate::report::FindingKind;

/// The state of `barrier.cluster` that is not in the warps.
#[derive(Default)]
pub(super) struct Meeting {
    has_arrivals: bool,
    clock: Clock,
    /// None until the barrier first completes.
    completed: Option<Arc<Clock>>,
}

impl Turn<'_, '_> {
    pub(super) fn cluster_barrier(&mut self, barrier: ClusterBarrier, pc: u32, lanes: Lanes) -> Checked {
        let warp = &mut self.cluster.warps[self.warp];
        if let ClusterBarrier::Arrive { releases } = barrier {
            if let again @ 1.. = lanes & (warp.arrived_in_cluster | warp.passes_in_cluster) {
                let message = "this thread arrives at the cluster's barrier twice, with no wait between";
                return Err(self.finding(FindingKind::Collective, pc, first_lane(again), message.into()));
            }
            warp.arrived_in_cluster |= lanes;
            warp.resume(pc + 1, lanes);
            self.cluster.meeting.has_arrivals = true;
            if self.device.options.checks {
                self.cluster.order.signal(self.warp, lanes, releases, Scope::Cluster, &mut self.cluster.meeting.clock);
            }
            self.complete_cluster_barrier();
        } else {
            warp.park(pc, lanes);
            self.pass_cluster_barrier(self.warp);
        }
        Ok(())
    }

    pub(super) fn complete_cluster_barrier(&mut self) {
        let cluster = &mut *self.cluster;
        if !cluster.meeting.has_arrivals || cluster.warps.iter().any(|warp| warp.live & !warp.arrived_in_cluster != 0) {
            return;
        }
        for (number, warp) in cluster.warps.iter_mut().enumerate() {
            warp.passes_in_cluster = std::mem::take(&mut warp.arrived_in_cluster);
            if self.device.options.checks && warp.live != warp.present {
                cluster.order.release(number, warp.present & !warp.live, &mut cluster.meeting.clock);
            }
        }
        cluster.meeting.has_arrivals = false;
        cluster.meeting.completed = Some(Arc::new(cluster.meeting.clock.clone()));
        (0..cluster.warps.len()).for_each(|warp| self.pass_cluster_barrier(warp));
    }

    /// Frees the lanes that wait for a phase which has completed.
    fn pass_cluster_barrier(&mut self, number: usize) {
        let warp = &mut self.cluster.warps[number];
        let waiting = warp.parked_at(&self.device.program.code, |op| matches!(op, Op::ClusterBarrier(_)));
        let lanes = waiting & warp.passes_in_cluster;
        warp.passes_in_cluster &= !lanes;
        warp.unpark(lanes);
        if let Some(clock) = self.cluster.meeting.completed.as_ref().filter(|_| self.device.options.checks) {
            self.cluster.order.acquire(number, lanes, clock);
        }
    }

    /// Checks that the shared memory which `request` points into is there to be used, and gives its block's rank.
    pub(super) fn check_present(&self, request: Request) -> Checked<usize> {
        let owner = self.cluster.owner(self.rank, request.space, request.address);
        let problem = if owner == self.rank || !self.device.options.checks {
            return Ok(owner);
        } else if self.has_exited(owner) {
            "has exited; end the kernel with a cluster barrier"
        } else if self.cluster.meeting.completed.is_none() {
            "may not have started; pass a cluster barrier first"
        } else {
            return Ok(owner);
        };
        Err(self.fault(
            FindingKind::Race,
            request,
            &format!("is in a race with the life of block {owner} of the cluster, which {problem}"),
        ))
    }

    /// Notes an access to shared memory, which must end before that memory's block does.
    pub(super) fn visit(&mut self, request: Request, stamp: Option<Stamp>) -> Checked {
        let owner = self.check_present(request)?;
        if self.device.options.checks && (owner != self.rank || stamp.is_some()) {
            let record = self.cluster.order.record(self.warp, request.lane, request.pc, request.touch, stamp);
            self.cluster.blocks[owner].visits.insert(record.slot(request.lane), record);
        }
        Ok(())
    }

    fn has_exited(&self, rank: usize) -> bool {
        self.cluster.warps[self.cluster.blocks[rank].warps.clone()].iter().all(|warp| warp.live == 0)
    }

    /// Called when a warp has exited. If it was the last of its block, some thread must have seen each visit end.
    pub(super) fn check_departure(&mut self, pc: u32, lane: usize) -> Checked {
        let block = &self.cluster.blocks[self.rank];
        if block.visits.is_empty() || !self.has_exited(self.rank) {
            return Ok(());
        }
        let mut known = Clock::default();
        for warp in block.warps.clone() {
            self.cluster.order.release(warp, self.cluster.warps[warp].present, &mut known);
        }
        let has_ended =
            |visit: &Record| self.device.order.is_past_in_shared_memory(&known, visit, first_lane(visit.lanes));
        let unfinished = block.visits.iter().filter(|(_, visit)| !has_ended(visit));
        let Some((_, visit)) = unfinished.min_by_key(|&(slot, _)| slot) else { return Ok(()) };
        let message = format!(
            "the block's exit is in a race with {} of its shared memory; wait for that first",
            self.describe(visit)
        );
        Err(self.with_access(self.finding(FindingKind::Race, pc, lane, message), visit))
    }
}
