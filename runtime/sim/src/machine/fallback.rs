//! Checks ordinary accesses that stand in for asynchronous work against the waits which that work needs.

use super::aligned::WARPGROUP_WARPS;
use super::memory::Request;
use super::multicast::Multicast;
use super::{Checked, Turn};
use crate::check::{Clock, Conflict, Stamp, Touch, Unit, WorkId};
use crate::isa::{Fallback, Stream, Work};
use crate::registers::{Lanes, WARP_SIZE, each_lane};
use crate::space::Space;

/// A warpgroup has a slot for the reads of its stores, one for their writes, and one for each warp's products.
const SLOTS: usize = 2 + WARPGROUP_WARPS;

/// A warp's part.
#[derive(Default)]
pub(super) struct Fallbacks {
    /// Only the first warp of a warpgroup has it.
    first_slot: Option<usize>,
    /// The first of two, for the stores that this warp makes alone.
    own_slot: Option<usize>,
    lanes: [LaneState; WARP_SIZE],
}

/// The counts are the same in all lanes that share a piece of work.
#[derive(Clone, Copy, Default)]
struct LaneState {
    /// With the warpgroup, and with the warp alone.
    begun: [u32; 2],
    /// By stream.
    commits: [u32; 2],
    open: Option<Open>,
}

/// The work that a lane is in the middle of.
#[derive(Clone, Copy)]
struct Open {
    work: WorkId,
    /// Of its reads, and of its writes.
    stamps: [Stamp; 2],
    writes_shared: bool,
    multicast: Option<Multicast>,
}

impl Turn<'_, '_> {
    fn fallback_state(&mut self, lane: usize) -> &mut LaneState {
        &mut self.warp().fallbacks.get_or_insert_default().lanes[lane]
    }

    pub(super) fn open_multicast(&mut self, lane: usize) -> Option<Multicast> {
        self.warp().fallbacks.as_ref()?.lanes[lane].open?.multicast
    }

    fn group_stamps(&mut self, stream: Stream, epoch: u32) -> [Stamp; 2] {
        let first_warp = self.warpgroup().start;
        let (order, fallbacks) =
            (&mut self.cluster.order, self.cluster.warps[first_warp].fallbacks.get_or_insert_default());
        let first = *fallbacks.first_slot.get_or_insert_with(|| order.add_slots(SLOTS));
        match stream {
            Stream::Stores => [first, first + 1].map(|slot| Stamp { unit: Unit::Copy, slot, epoch }),
            Stream::Products => [Stamp { unit: Unit::Matrix, slot: first + 2 + self.warp - first_warp, epoch }; 2],
        }
    }

    fn own_store_stamps(&mut self, epoch: u32) -> [Stamp; 2] {
        let (order, fallbacks) =
            (&mut self.cluster.order, self.cluster.warps[self.warp].fallbacks.get_or_insert_default());
        let first = *fallbacks.own_slot.get_or_insert_with(|| order.add_slots(2));
        [first, first + 1].map(|slot| Stamp { unit: Unit::Copy, slot, epoch })
    }

    pub(super) fn fallback(&mut self, op: Fallback, pc: u32, lanes: Lanes) -> Checked {
        for lane in each_lane(lanes) {
            let commits = self.fallback_state(lane).commits;
            match op {
                Fallback::Begin { work, by_warp } => {
                    let (stamps, multicast) = match work {
                        Work::Grouped(stream @ Stream::Stores) if by_warp => {
                            (self.own_store_stamps(commits[stream as usize] + 1), None)
                        }
                        Work::Grouped(stream) => (self.group_stamps(stream, commits[stream as usize] + 1), None),
                        Work::Load { barrier, multicast } => {
                            let barrier = self.locate_barrier(barrier, pc, lane);
                            let stamp = Stamp { unit: Unit::Copy, ..self.phase_stamp(barrier)? };
                            let previous = self.previous_phase_stamp(barrier)?;
                            self.visit(Request { touch: Touch::Write, ..barrier }, Some(stamp))?;
                            let shared = Multicast { axes: multicast, barrier: barrier.address, previous };
                            ([stamp; 2], multicast.contains(&true).then_some(shared))
                        }
                    };
                    let first_warp = if by_warp { self.warp } else { self.warpgroup().start };
                    let (state, writes_shared) = (self.fallback_state(lane), matches!(work, Work::Load { .. }));
                    state.begun[usize::from(by_warp)] += 1;
                    let work = (first_warp, 2 * state.begun[usize::from(by_warp)] + u32::from(by_warp));
                    state.open = Some(Open { work, stamps, writes_shared, multicast });
                }
                Fallback::End => self.fallback_state(lane).open = None,
                Fallback::Commit(stream) => self.fallback_state(lane).commits[stream as usize] += 1,
                Fallback::Wait { stream, pending, reads_only } => {
                    let epoch = commits[stream as usize].saturating_sub(pending as u32);
                    let has_own = self.warp().fallbacks.as_ref().is_some_and(|it| it.own_slot.is_some());
                    let own = (has_own && stream == Stream::Stores).then(|| self.own_store_stamps(epoch));
                    for stamps in [self.group_stamps(stream, epoch)].into_iter().chain(own) {
                        for &stamp in &stamps[..if reads_only { 1 } else { 2 }] {
                            self.cluster.order.await_stamp(self.warp, lane, stamp);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// For an access by `unit` that has passed the other checks. `changes` says whether it changed its bytes.
    #[inline]
    pub(super) fn check_fallbacks(
        &mut self,
        request: Request,
        unit: Unit,
        known: Option<&Clock>,
        changes: bool,
    ) -> Checked {
        if self.device.program.has_fallbacks { self.meet_fallbacks(request, unit, known, changes) } else { Ok(()) }
    }

    fn meet_fallbacks(&mut self, request: Request, unit: Unit, known: Option<&Clock>, changes: bool) -> Checked {
        let Request { pc, lane, space, address, bytes, touch, .. } = request;
        let is_global = space == Space::Global;
        let state = self.warp().fallbacks.as_ref().map(|fallbacks| fallbacks.lanes[lane]).unwrap_or_default();
        let work = state.open.map(|open| open.work);
        let is_part = |open: &Open| (touch.writes() == open.writes_shared) != is_global;
        let stamp = state.open.filter(is_part).map(|open| open.stamps[usize::from(touch.writes())]);
        let (device, cluster) = (&mut *self.device, &mut *self.cluster);
        let in_flight = if is_global { &mut device.in_flight } else { &mut cluster.in_flight };
        let record = cluster.order.record(self.warp, lane, pc, touch, stamp);
        let accessor = cluster.order.accessor(&device.order, record, known, is_global);
        // As ever, a store of the value that is there is no race.
        let repeats = touch.writes() && touch != Touch::Atomic && !changes;
        if !repeats && let Some((at, other)) = in_flight.obstacle(&accessor, work, address, bytes) {
            let mut finding = self.conflict(request, stamp.map_or(unit, |stamp| stamp.unit), at, Conflict::Race(other));
            finding.message +=
                "; it fell back to ordinary accesses here, but need not with other arrays or on another GPU";
            return Err(finding);
        }
        if let Some((_, work)) = stamp.zip(work) {
            in_flight.claim(&accessor, work, address, bytes, &device.supervisor.headroom);
        }
        Ok(())
    }
}
