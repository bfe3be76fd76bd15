//! The bytes that asynchronous work would still hold, had it not fallen back to ordinary accesses.
//!
//! The shadow sees those accesses as what they are. This second history has the stamps that the work would have had, so
//! that a missing wait is found with the arrays and the target at hand, and not only with others.

use rustc_hash::FxHashMap;

use super::shadow::{Accessor, Record, Touch};
use crate::headroom::Headroom;
use crate::registers::first_lane;

const PIECE_BYTES: u64 = 16;
/// How many claims of other clusters a piece keeps. Forgetting one can hide a race, but never invents one.
const FOREIGN_CLAIMS: usize = 4;

/// One op of one warpgroup or warp: its first warp, and a number that counts the fallbacks which it has begun.
pub(crate) type WorkId = (usize, u32);

#[derive(Clone, Copy)]
struct Claim {
    record: Record,
    work: WorkId,
    /// The set of the bytes of its piece.
    bytes: u16,
}

/// By address, in pieces.
#[derive(Default)]
pub(crate) struct InFlight(FxHashMap<u64, Vec<Claim>>);

/// Each piece that some bytes touch, with the set of those in it.
fn pieces(address: u64, bytes: usize) -> impl Iterator<Item = (u64, u16)> {
    let end = address + bytes as u64;
    (address / PIECE_BYTES..end.div_ceil(PIECE_BYTES)).map(move |piece| {
        let below = |bound: u64| (1_u32 << bound.saturating_sub(piece * PIECE_BYTES).min(PIECE_BYTES)) - 1;
        (piece, (below(end) & !below(address)) as u16)
    })
}

fn is_plain(touch: Touch) -> bool {
    matches!(touch, Touch::Read | Touch::NonCoherentRead | Touch::Write)
}

impl Claim {
    fn slot(&self) -> usize {
        self.record.slot(first_lane(self.record.lanes))
    }

    fn is_of(&self, cluster: u32, work: Option<WorkId>) -> bool {
        (self.record.cluster, Some(self.work)) == (cluster, work)
    }

    fn has_ended_for(&self, accessor: &Accessor<'_>) -> bool {
        accessor.is_past(&self.record, first_lane(self.record.lanes))
    }
}

impl InFlight {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Other work than `own` that still holds some of these bytes, with the address of the first.
    pub fn obstacle(
        &self,
        accessor: &Accessor<'_>,
        own: Option<WorkId>,
        address: u64,
        bytes: usize,
    ) -> Option<(u64, Record)> {
        let Record { cluster, touch, .. } = accessor.record;
        pieces(address, bytes).find_map(|(piece, mut bytes)| {
            let claims = self.0.get(&piece)?;
            if !touch.writes() {
                // Plain writes that hold a byte together store the same value, so it is enough to wait for one.
                let ended =
                    claims.iter().filter(|claim| claim.record.touch == Touch::Write && claim.has_ended_for(accessor));
                bytes = ended.fold(bytes, |bytes, claim| bytes & !claim.bytes);
            }
            let claim = claims.iter().find(|claim| {
                claim.bytes & bytes != 0
                    && (touch.writes() || claim.record.touch.writes())
                    && (is_plain(touch) || is_plain(claim.record.touch))
                    && !claim.is_of(cluster, own)
                    && !claim.has_ended_for(accessor)
            })?;
            Some((piece * PIECE_BYTES + u64::from((claim.bytes & bytes).trailing_zeros()), claim.record))
        })
    }

    /// Lets `work` hold these bytes. The accessor's record has its stamp.
    pub fn claim(&mut self, accessor: &Accessor<'_>, work: WorkId, address: u64, bytes: usize, headroom: &Headroom) {
        let record = accessor.record;
        for (piece, bytes) in pieces(address, bytes) {
            // The table doubles its room when it grows.
            let grows = self.0.len() == self.0.capacity() && !self.0.contains_key(&piece);
            if grows && !headroom.claim(3 * self.0.len() * size_of::<(u64, Vec<Claim>)>()) {
                return;
            }
            let claims = self.0.entry(piece).or_insert_with(|| Vec::with_capacity(1));
            let (new, mut foreign) = (Claim { record, work, bytes }, 0);
            claims.retain_mut(|old| {
                // The later of two in one slot ends later.
                let is_continued =
                    (old.record.cluster, old.slot(), old.record.touch) == (record.cluster, new.slot(), record.touch);
                if is_continued || (record.touch.writes() || !old.record.touch.writes()) && old.has_ended_for(accessor)
                {
                    old.bytes &= !bytes;
                }
                foreign += usize::from(old.record.cluster != record.cluster);
                old.bytes != 0 && (old.record.cluster == record.cluster || foreign <= FOREIGN_CLAIMS)
            });
            match claims.iter_mut().find(|old| {
                old.is_of(record.cluster, Some(work)) && (old.slot(), old.record.touch) == (new.slot(), record.touch)
            }) {
                Some(old) => old.bytes |= bytes,
                None => claims.push(new),
            }
        }
    }
}
