//! Accesses by the units that work asynchronously.
//!
//! An operation's accesses carry a stamp that only the right wait releases, so the checks find whatever touches the
//! same bytes before that.

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::{Clock, Stamp};
use crate::isa::Atomic;
use crate::launch::Bytes;
use crate::report::FindingKind;
use crate::space::Space;
use crate::types::Type;

pub(super) struct Agent<'c> {
    pub stamp: Stamp,
    /// What is past for it, if that is not just what the issuing lane knows.
    pub known: Option<&'c Clock>,
    /// How a write combines with what is there.
    pub reduction: Option<(Atomic, Type)>,
}

impl Agent<'_> {
    pub fn new(stamp: Stamp) -> Self {
        Self { stamp, known: None, reduction: None }
    }
}

impl Turn<'_, '_> {
    /// Reads into `data`, or writes it, in global or shared memory. The request's own size is ignored.
    pub(super) fn span(&mut self, request: Request, agent: &Agent<'_>, data: &mut [u8]) -> Checked {
        let request @ Request { pc, lane, space, address, touch, .. } = Request { bytes: data.len(), ..request };
        if self.device.order.has_multicast_fallbacks {
            self.check_multicast(request)?;
        }
        let (device, cluster) = (&mut *self.device, &mut *self.cluster);
        device.spend(1);
        let mut lock = None;
        let (base, mut memory, shadow) = if space == Space::Global {
            device.memory.nearest(address).parts(address, &mut lock)
        } else {
            let owner = cluster.owner(self.rank, space, address);
            cluster.blocks[owner].parts()
        };
        let offset = address.wrapping_sub(base) as usize;
        let Some(old) = memory.get().get(offset..).and_then(|rest| rest.get(..data.len())) else {
            let size = memory.get().len();
            return Err(self.out_of_bounds(request, base, size));
        };
        match agent.reduction {
            _ if !touch.writes() => data.copy_from_slice(old),
            Some((op, ty)) => reduce(op, ty, space, old, data),
            None => {}
        }
        let changes = shadow.is_some().then(|| touch.writes() && old != data);
        if let Some(shadow) = shadow {
            let record = cluster.order.record(self.warp, lane, pc, touch, Some(agent.stamp));
            let accessor = cluster.order.accessor(&device.order, record, agent.known, space == Space::Global);
            if let Err((at, conflict)) = shadow.access_run(&accessor.at(address), address, old, data) {
                return Err(self.conflict(request, agent.stamp.unit, at, conflict));
            }
        }
        match &mut memory {
            _ if !touch.writes() => {}
            Bytes::Writable(memory) => memory[offset..][..data.len()].copy_from_slice(data),
            Bytes::ReadOnly(_) => {
                return Err(self.fault(FindingKind::Stray, request, "is to memory that is read-only"));
            }
        }
        changes.map_or(Ok(()), |changes| self.check_fallbacks(request, agent.stamp.unit, agent.known, changes))
    }
}

fn reduce(op: Atomic, ty: Type, space: Space, old: &[u8], data: &mut [u8]) {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    for (old, new) in old.chunks(ty.bytes()).zip(data.chunks_mut(ty.bytes())) {
        let result = op.apply_in_bulk(ty, space, bits(old), bits(new));
        new.copy_from_slice(&result.to_le_bytes()[..old.len()]);
    }
}
