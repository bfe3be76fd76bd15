//! The data of asynchronous copies, on its way.
//!
//! With checks on it moves at once, since whatever could tell is a finding. With checks off it moves when its copy
//! ends, so that a missing wait gives a wrong result.

use std::collections::{BTreeMap, VecDeque};

use super::memory::Request;
use super::span::Agent;
use super::{Checked, Turn};
use crate::check::Stamp;
use crate::isa::Atomic;
use crate::tensor::PIECE_BYTES;
use crate::types::Type;

/// More pieces than these do not wait in one slot.
const MAX_PIECES: usize = 1 << 16;

/// By the slot of their next access, oldest first.
pub(super) type Transit = BTreeMap<usize, VecDeque<(usize, Transfer)>>;

/// One piece of a copy. Each access has the stamp that marks its end.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// None once `data` is complete. It may be shorter than the write, and leaves the rest as it is.
    pub read: Option<(Request, Stamp)>,
    pub data: [u8; PIECE_BYTES],
    pub write: (Request, Stamp),
    pub reduction: Option<(Atomic, Type)>,
}

impl Transfer {
    /// Zeros make up for what it does not read.
    pub fn new(read: (Request, Stamp), write: (Request, Stamp), reduction: Option<(Atomic, Type)>) -> Self {
        Self { read: (read.0.bytes != 0).then_some(read), data: [0; PIECE_BYTES], write, reduction }
    }

    fn next_stamp(&self) -> Stamp {
        self.read.unwrap_or(self.write).1
    }
}

impl Turn<'_, '_> {
    pub(super) fn transfer(&mut self, mut transfer: Transfer) -> Checked {
        if self.device.options.checks {
            self.read_source(&mut transfer)?;
            return self.write_target(transfer);
        }
        let stamp = transfer.next_stamp();
        let pieces = self.cluster.transit.entry(stamp.slot).or_default();
        pieces.push_back((self.warp, transfer));
        if pieces.len() > MAX_PIECES { self.end_transfers(stamp.slot, u32::MAX) } else { Ok(()) }
    }

    pub(super) fn read_source(&mut self, transfer: &mut Transfer) -> Checked {
        let Some((request, stamp)) = transfer.read.take() else { return Ok(()) };
        self.span(request, &Agent::new(stamp), &mut transfer.data[..request.bytes])
    }

    fn write_target(&mut self, Transfer { mut data, write: (request, stamp), reduction, .. }: Transfer) -> Checked {
        self.span(request, &Agent { reduction, ..Agent::new(stamp) }, &mut data[..request.bytes])
    }

    /// Makes the accesses of a slot, up to those of `epoch`.
    pub(super) fn end_transfers(&mut self, slot: usize, epoch: u32) -> Checked {
        let Some(mut pieces) = self.cluster.transit.remove(&slot) else { return Ok(()) };
        while let Some((warp, mut transfer)) = pieces.pop_front_if(|(_, next)| next.next_stamp().epoch <= epoch) {
            let mut turn = Turn::new(self.device, self.cluster, warp);
            turn.read_source(&mut transfer)?;
            if transfer.next_stamp().slot == slot { turn.write_target(transfer) } else { turn.transfer(transfer) }?;
        }
        if !pieces.is_empty() {
            self.cluster.transit.insert(slot, pieces);
        }
        Ok(())
    }

    /// Ends all asynchronous work of the cluster, but for the signals to mbarriers.
    pub(super) fn end_all_work(&mut self) -> Checked {
        while let Some(&slot) = self.cluster.transit.keys().next() {
            self.end_transfers(slot, u32::MAX)?;
        }
        (0..self.cluster.warps.len())
            .try_for_each(|warp| Turn::new(self.device, self.cluster, warp).end_products(u32::MAX))
    }
}
