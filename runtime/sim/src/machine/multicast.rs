//! Checks a multicast that fell back against the blocks that it would have written.
//!
//! Each block fills only its own buffer. Had the copy been a multicast, any block might have written any of these
//! bytes in all of them. So whatever a block did to its bytes before its own fill must be past for every peer's fill.
//! Either block may get there first, so each leaves a note for the others.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::{Clock, Conflict, Record, Stamp, Touch, Unit};
use crate::space::Space;

/// One lane's part in such a load.
#[derive(Clone, Copy)]
pub(super) struct Multicast {
    /// Whether it runs along each axis of the cluster.
    pub axes: [bool; 3],
    /// The address of its mbarrier, and the stamp of the last phase that it has completed.
    pub barrier: u64,
    pub previous: Option<Stamp>,
}

/// What a block's fill of some bytes has found.
struct Fill {
    request: Request,
    warp: usize,
    known: Option<Arc<Clock>>,
    earlier: Vec<Record>,
}

#[derive(Default)]
pub(super) struct Multicasts {
    /// By the address of the bytes and of the mbarrier in the first block along the axes, and by the phase.
    fills: FxHashMap<(u64, u64, u32), Vec<Fill>>,
    /// The instructions that fill. The previous phase of the mbarrier stands for their earlier writes.
    writers: FxHashSet<u32>,
}

impl Turn<'_, '_> {
    /// Called before any access.
    #[inline]
    pub(super) fn check_multicast(&mut self, request: Request) -> Checked {
        match self.open_multicast(request.lane) {
            Some(multicast) if request.space == Space::Shared && request.touch == Touch::Write => {
                self.meet_peers(request, multicast)
            }
            _ => Ok(()),
        }
    }

    fn meet_peers(&mut self, request: Request, Multicast { axes, barrier, previous }: Multicast) -> Checked {
        let Request { pc, lane, address, bytes, touch, .. } = request;
        let (cluster, shape) = (&mut *self.cluster, self.device.launch.cluster.map(|blocks| blocks as usize));
        let Some(shadow) = &cluster.blocks[self.rank].shadow else { return Ok(()) };
        let Multicasts { fills, writers } = &mut cluster.multicasts;
        writers.insert(pc);
        let mut earlier: Vec<_> = shadow.history(address, bytes).filter(|old| !writers.contains(&old.pc)).collect();
        earlier.dedup();
        earlier.extend(previous.map(|stamp| cluster.order.record(self.warp, lane, pc, touch, Some(stamp))));
        let own = Fill { request, warp: self.warp, known: cluster.order.known(self.warp, lane), earlier };

        let (mut first, mut peers) = (self.rank, 1);
        for axis in (0..3).filter(|&axis| axes[axis]) {
            let stride: usize = shape[..axis].iter().product();
            first -= self.rank / stride % shape[axis] * stride;
            peers *= shape[axis];
        }
        let key =
            (Space::in_block(address, first), Space::in_block(barrier, first), previous.map_or(0, |stamp| stamp.epoch));
        let mut all = fills.remove(&key).unwrap_or_default();
        if all.iter().all(|other| other.request.address != address) {
            all.iter()
                .try_for_each(|other| self.check_fill(&own, other).and_then(|()| self.check_fill(other, &own)))?;
            all.push(own);
        }
        if all.len() < peers {
            self.cluster.multicasts.fills.insert(key, all);
        }
        Ok(())
    }

    /// Checks `fill` as if it had written the bytes of `peer`.
    fn check_fill(&mut self, fill: &Fill, peer: &Fill) -> Checked {
        let known = fill.known.as_deref();
        let Some(other) = peer.earlier.iter().find_map(|old| self.device.order.not_yet_run(known, old)) else {
            return Ok(());
        };
        let request @ Request { address, .. } = Request { address: peer.request.address, ..fill.request };
        let turn = Turn::new(self.device, self.cluster, fill.warp);
        let mut finding = turn.conflict(request, Unit::Bulk, address, Conflict::Race(other));
        finding.message += "; this multicast fell back to a copy in each block here, but need not with other arrays";
        Err(finding)
    }
}
