//! Finds the bytes behind an address, and lets lanes read or change them under all checks.

use super::{Checked, Turn};
use crate::check::{Conflict, Record, Touch, Unit};
use crate::isa::Semantics;
use crate::launch::Bytes;
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane};
use crate::report::{Finding, FindingKind};
use crate::space::Space;

/// An access by one lane, of 1, 2, 4, 8 or 16 bytes.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub pc: u32,
    pub lane: usize,
    pub space: Space,
    pub address: u64,
    pub bytes: usize,
    pub touch: Touch,
    pub strong: Option<Semantics>,
}

impl Turn<'_, '_> {
    pub(super) fn load(&mut self, request: Request) -> Checked<u128> {
        let mut value = 0;
        self.update(
            1 << request.lane,
            |_| request,
            |_, old| {
                value = old;
                old
            },
        )?;
        Ok(value)
    }

    /// Makes the request of each lane in turn. They may differ only in where they point.
    ///
    /// `change` is given the value there, and its result takes that value's place if the request is one that writes.
    pub(super) fn update(
        &mut self,
        mut lanes: Lanes,
        request: impl Fn(usize) -> Request,
        mut change: impl FnMut(Request, u128) -> u128,
    ) -> Checked {
        if self.device.order.has_multicast_fallbacks {
            each_lane(lanes).try_for_each(|lane| self.check_multicast(request(lane)))?;
        }
        while lanes != 0 {
            lanes = match request(first_lane(lanes)).bytes {
                1 => self.update_run::<1>(lanes, &request, &mut change),
                2 => self.update_run::<2>(lanes, &request, &mut change),
                4 => self.update_run::<4>(lanes, &request, &mut change),
                8 => self.update_run::<8>(lanes, &request, &mut change),
                _ => self.update_run::<16>(lanes, &request, &mut change),
            }?;
        }
        Ok(())
    }

    /// Serves the first lanes, for as long as they point into one region, and gives back the others.
    fn update_run<const BYTES: usize>(
        &mut self,
        mut lanes: Lanes,
        request: &impl Fn(usize) -> Request,
        change: &mut impl FnMut(Request, u128) -> u128,
    ) -> Checked<Lanes> {
        let first = request(first_lane(lanes));
        let Request { pc, space, touch, strong, .. } = first;
        self.check_alignment(first)?;
        let (device, cluster) = (&mut *self.device, &mut *self.cluster);
        let mut lock = None;
        let (base, mut memory, mut shadow) = match space {
            Space::Global => device.memory.nearest(first.address).parts(first.address, &mut lock),
            Space::Shared | Space::Cluster => {
                let owner = cluster.owner(self.rank, space, first.address);
                cluster.blocks[owner].parts()
            }
            Space::Local => (0, Bytes::Writable(cluster.warps[self.warp].local(first.lane)), None),
            Space::Const => (0, Bytes::ReadOnly(&device.program.storage.constant), None),
            Space::Param => (0, Bytes::ReadOnly(&device.memory.params), None),
        };
        let (offered, mut changed) = (if shadow.is_some() { lanes } else { 0 }, 0);
        for lane in each_lane(if space == Space::Local { 1 << first.lane } else { lanes }) {
            let next @ Request { address, .. } = request(lane);
            let offset = address.wrapping_sub(base) as usize;
            let old = memory.get().get(offset..).and_then(|rest| rest.first_chunk::<BYTES>());
            let Some(old) = old.filter(|_| next.space == space && address.is_multiple_of(BYTES as u64)) else {
                if lane != first.lane {
                    break;
                }
                let size = memory.get().len();
                return Err(self.out_of_bounds(first, base, size));
            };
            let mut wide = [0; 16];
            wide[..BYTES].copy_from_slice(old);
            let new = &change(next, u128::from_le_bytes(wide)).to_le_bytes()[..BYTES];
            if let Some(shadow) = &mut shadow {
                changed |= Lanes::from(old != new) << lane;
                let (slot, generic) = (self.warp * WARP_SIZE + lane, space.window() + address);
                if let Some(semantics) = strong.filter(|_| touch != Touch::StrongWrite) {
                    cluster.order.observe(&device.order, slot, generic, semantics);
                }
                let record = cluster.order.record(self.warp, lane, pc, touch, None);
                let accessor = cluster.order.accessor(&device.order, record, None, space == Space::Global);
                if let Err((at, conflict)) = shadow.access(&accessor, address, old, new) {
                    return Err(self.conflict(next, Unit::Thread, at, conflict));
                }
                if let Some(semantics) = strong.filter(|_| touch.writes()) {
                    cluster.order.publish(&mut device.order, slot, generic, space == Space::Global, semantics);
                }
            }
            match &mut memory {
                _ if !touch.writes() => {}
                Bytes::Writable(memory) => memory[offset..][..BYTES].copy_from_slice(new),
                Bytes::ReadOnly(_) => {
                    return Err(self.fault(FindingKind::Stray, next, "is to memory that is read-only"));
                }
            }
            lanes &= !(1 << lane);
        }
        for lane in each_lane(if self.device.program.has_fallbacks { offered & !lanes } else { 0 }) {
            self.check_fallbacks(request(lane), Unit::Thread, None, changed >> lane & 1 == 1)?;
        }
        Ok(lanes)
    }

    #[inline]
    pub(super) fn check_alignment(&self, request: Request) -> Checked {
        if request.address & (request.bytes as u64 - 1) == 0 {
            return Ok(());
        }
        Err(self.fault(
            FindingKind::Misaligned,
            request,
            &format!("is misaligned; it needs a multiple of {}", request.bytes),
        ))
    }

    #[cold]
    pub(super) fn fault(&self, kind: FindingKind, request: Request, problem: &str) -> Box<Finding> {
        let Request { pc, lane, space, address, bytes, touch, .. } = request;
        let owner = self.cluster.owner(self.rank, space, address);
        let place = match self.device.name_near(space, address, pc) {
            None => format!("{space} address {address:#x}"),
            Some(name) if owner == self.rank => name,
            Some(name) => format!("{name}, in block {owner} of the cluster,"),
        };
        self.finding(kind, pc, lane, format!("the {bytes}-byte {} at {place} {problem}", touch.name()))
    }

    #[cold]
    pub(super) fn out_of_bounds(&self, request: Request, base: u64, size: usize) -> Box<Finding> {
        if self.device.name_near(request.space, request.address, request.pc).is_some() {
            return self.fault(FindingKind::Stray, request, "is out of bounds");
        }
        let is_global = request.space == Space::Global;
        let (base, size) = if is_global { self.device.memory.nearest_bounds(request.address) } else { (base, size) };
        let problem =
            format!("is out of bounds; the nearest {} memory is the {size} bytes at {base:#x}", request.space);
        self.fault(FindingKind::Stray, request, &problem)
    }

    #[cold]
    pub(super) fn conflict(&self, request: Request, unit: Unit, at: u64, conflict: Conflict) -> Box<Finding> {
        let by = unit_name(unit).map(|name| format!("by {name} ")).unwrap_or_default();
        let name = self.device.name_at(request.space, at, request.pc);
        let request = if name.is_some() { Request { address: at, ..request } } else { request };
        // Another op may know the same bytes as another buffer.
        let bytes_for = |pc: u32| match self.device.name_at(request.space, at, pc) {
            None => format!("byte {at:#x}"),
            theirs if theirs == name => "it".into(),
            Some(theirs) => theirs,
        };
        let (kind, other, whose, reason) = match conflict {
            Conflict::Uninitialised => {
                let problem =
                    format!("{by}finds uninitialised memory: no store to {} comes first", bytes_for(request.pc));
                return self.fault(FindingKind::Uninitialised, request, &problem);
            }
            // No wait of one cluster can order the copies of another.
            Conflict::Race(other) if other.unit == Unit::Thread || other.cluster != self.cluster.number => {
                (FindingKind::Race, other, self.describe(&other), "nothing orders the two")
            }
            Conflict::Race(other) => {
                (FindingKind::Race, other, self.describe(&other), "no wait for that comes before it")
            }
            Conflict::Unfenced(other) => (
                FindingKind::Race,
                other,
                format!("an ordinary {}", other.touch.name()),
                "no `fence.proxy.async` comes between the two",
            ),
            Conflict::NotAtomic(other) => {
                let reason =
                    "the two are atomic towards each other only in one proxy, and with scopes that include both";
                (FindingKind::Race, other, self.describe(&other), reason)
            }
            Conflict::Early => {
                let problem =
                    format!("{by}is in a race with the previous kernel: no `griddepcontrol.wait` comes before it");
                return self.fault(FindingKind::Race, request, &problem);
            }
            Conflict::NonCoherent(other) => {
                let rule = "`ld.global.nc` is only for memory that the launch never writes";
                (FindingKind::NonCoherent, other, format!("an earlier {}", other.touch.name()), rule)
            }
        };
        let problem = format!("{by}is in a race with {whose} of {}: {reason}", bytes_for(other.pc));
        self.with_access(self.fault(kind, request, &problem), &other)
    }

    /// As in "another thread's read".
    pub(super) fn describe(&self, other: &Record) -> String {
        let is_near =
            other.cluster == self.cluster.number && usize::from(other.warp) / self.device.block_warps() == self.rank;
        let whose = unit_name(other.unit).unwrap_or(if is_near { "another thread" } else { "another block" });
        format!("{whose}'s {}", other.touch.name())
    }

    pub(super) fn with_access(&self, mut finding: Box<Finding>, other: &Record) -> Box<Finding> {
        let site = self.device.site_of(other);
        finding.notes.push((site, format!("that {} is here", other.touch.name())));
        finding
    }
}

fn unit_name(unit: Unit) -> Option<&'static str> {
    match unit {
        Unit::Thread => None,
        Unit::Copy | Unit::Bulk => Some("an asynchronous copy"),
        Unit::Matrix => Some("a `wgmma`"),
    }
}
