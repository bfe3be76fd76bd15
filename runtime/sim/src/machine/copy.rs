//! `cp.async`, and the groups in which a thread waits for copies of either kind.

use std::collections::VecDeque;

use super::memory::Request;
use super::transit::Transfer;
use super::{Checked, Turn};
use crate::check::{Stamp, Touch, Unit};
use crate::isa::{GroupKind, Grouping, MAX_PENDING_GROUPS, SmallCopy};
use crate::registers::{Lanes, WARP_SIZE, each_lane, lanes_where};
use crate::report::FindingKind;

/// The copies of one kind that the lanes of a warp have issued.
pub(super) struct Copies {
    /// Each lane has a slot for its reads, and after all those, one for its writes.
    first_slot: usize,
    /// The epoch of each lane's next copy.
    epochs: [u32; WARP_SIZE],
    /// For each lane, the last epochs of its most recent groups.
    groups: [VecDeque<u32>; WARP_SIZE],
}

impl Turn<'_, '_> {
    fn copies(&mut self, kind: GroupKind) -> &mut Copies {
        let order = &mut self.cluster.order;
        self.cluster.warps[self.warp].copies[kind as usize].get_or_insert_with(|| {
            let first_slot = order.add_slots(if kind == GroupKind::Bulk { 2 * WARP_SIZE } else { WARP_SIZE });
            Box::new(Copies { first_slot, epochs: [1; WARP_SIZE], groups: Default::default() })
        })
    }

    /// For an access by a copy that `lane` issues now. Only bulk copies can have their reads awaited alone.
    pub(super) fn copy_stamp(&mut self, kind: GroupKind, lane: usize, writes: bool) -> Stamp {
        let copies = self.copies(kind);
        let (slot, epoch) = (copies.first_slot + lane, copies.epochs[lane]);
        match kind {
            GroupKind::Small => Stamp { unit: Unit::Copy, slot, epoch },
            GroupKind::Bulk => Stamp { unit: Unit::Bulk, slot: slot + usize::from(writes) * WARP_SIZE, epoch },
        }
    }

    /// Gives the stamp of the copies that `lane` has issued, which later ones will not share.
    pub(super) fn seal_copies(&mut self, kind: GroupKind, lane: usize) -> Stamp {
        let stamp = self.copy_stamp(kind, lane, false);
        self.copies(kind).epochs[lane] = stamp.epoch.saturating_add(1);
        stamp
    }

    pub(super) fn group_copies(
        &mut self,
        Grouping { kind, commits, waits, reads_only }: Grouping,
        lanes: Lanes,
    ) -> Checked {
        for lane in each_lane(lanes) {
            if commits {
                let epoch = self.seal_copies(kind, lane).epoch;
                let groups = &mut self.copies(kind).groups[lane];
                groups.truncate(MAX_PENDING_GROUPS);
                groups.push_front(epoch);
            }
            if let Some(&epoch) = waits.and_then(|pending| self.copies(kind).groups[lane].get(pending)) {
                for writes in [false, !reads_only] {
                    let stamp = Stamp { epoch, ..self.copy_stamp(kind, lane, writes) };
                    if self.device.options.checks {
                        self.cluster.order.await_stamp(self.warp, lane, stamp);
                    } else {
                        self.end_transfers(stamp.slot, epoch)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn small_copy(&mut self, copy: &SmallCopy, pc: u32, lanes: Lanes) -> Checked {
        let ignored = copy.reads_nothing.map_or(0, |predicate| predicate.lanes(&self.warp().registers));
        let [from, to] = [(copy.from, Touch::Read), (copy.to, Touch::Write)].map(|(address, touch)| {
            let bases = self.warp().registers[address.base];
            move |lane: usize| {
                let (space, address) = address.resolve(bases[lane]);
                Request { pc, lane, space, address, bytes: copy.bytes, touch, strong: None }
            }
        });
        let sizes = self.warp().registers[copy.read_bytes];
        let reading = lanes_where(lanes & !ignored, |lane| sizes[lane] as u32 != 0);
        self.count(reading, from, false);
        self.count(lanes, to, false);
        for lane in each_lane(lanes) {
            let read = if reading >> lane & 1 == 0 { 0 } else { sizes[lane] as u32 as usize };
            if read > copy.bytes {
                let message = format!("a `cp.async` of {} bytes cannot read {read}", copy.bytes);
                return Err(self.finding(FindingKind::Asynchronous, pc, lane, message));
            }
            if read != 0 {
                self.check_alignment(from(lane))?;
            }
            self.check_alignment(to(lane))?;
            let stamp = self.copy_stamp(GroupKind::Small, lane, true);
            self.transfer(Transfer::new((Request { bytes: read, ..from(lane) }, stamp), (to(lane), stamp), None))?;
        }
        Ok(())
    }
}
