//! Peers, semaphores and the order of atomics.

use mgpu_dialect::{
    Element, Semantics,
    ir::{Op, Space, Value},
    ops::{Atomic, Await, Kind, Peer, Signal},
};
use mgpu_layout::{Arithmetic, Layout};

use super::LaneLowering;
use crate::{analysis::MergedView, ints::Int};

impl<'m> LaneLowering<'_, 'm> {
    /// The buffer's address in the shared memory of the whole cluster.
    pub(super) fn peer(&self, peer: Peer<'m>) -> Value<'m> {
        let own = self.address_bits(self.base(peer.buffer(), Space::Shared), Element::I32);
        let rank = self.checked_rank(peer.block());
        let remote = self.e.pure_asm("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", &[own, rank], own.ty());
        self.e.op("llvm.inttoptr").operand(remote).value(self.e.cx().pointer(Space::Shared))
    }

    /// Runs `then` with the semaphore's address, if it is inside.
    fn with_semaphore(&self, op: Op<'m>, condition: Int<'m>, then: impl FnOnce(Value<'m>)) {
        let view = MergedView::of(op.operand(0));
        let inside = self.check_view(&view, false);
        self.when(self.wide.and(inside, condition), || {
            then(self.address_bits(self.first_element(&view), Element::I64))
        });
    }

    pub(super) fn signal(&self, signal: Signal<'m>) {
        self.wait_for_warpgroup();
        self.with_semaphore(signal.0, self.owns(&self.everywhere(&[])), |address| {
            self.instruction("red.release.gpu.global.add.s32 [$0], $1;", &[address, self.scalar(signal.amount())]);
        });
    }

    /// Two updates are atomic towards each other only if the scope of each includes the other. So once blocks update
    /// their peers' memory, those of their own need the wider scope too.
    pub(super) fn has_cluster_scope(&self, atomic: Atomic<'m>) -> bool {
        self.sync.updates_peers.get() && MergedView::of(atomic.view()).space == Space::Shared
    }

    /// Surrounds the relaxed updates of `atomic` with the fences of its order, in the lanes that make them. Barriers
    /// extend that order to the other lanes of a warpgroup.
    pub(super) fn in_order<T>(&self, atomic: Atomic<'m>, layout: &Layout, update: impl FnOnce() -> T) -> T {
        let (kind, is_shared) = (Kind::Atomic(atomic), MergedView::of(atomic.view()).space == Space::Shared);
        let text = match is_shared {
            true if self.has_cluster_scope(atomic) => "fence.acq_rel.cluster;",
            true => "fence.acq_rel.cta;",
            false => "fence.acq_rel.gpu;",
        };
        let fence = || self.when(self.owns(layout), || self.instruction(text, &[]));
        let meet = || {
            if self.semantics.get() != Semantics::Lane {
                self.wait_for_warpgroup();
            }
        };
        if kind.publishes() {
            meet();
            fence();
        }
        let old = update();
        if kind.acquires() {
            fence();
            meet();
        }
        old
    }

    pub(super) fn await_semaphore(&self, wait: Await<'m>) {
        let text = ".reg .pred early; .reg .b32 seen; \
                    again: ld.acquire.gpu.global.b32 seen, [$0]; setp.lt.s32 early, seen, $1; @early bra again;";
        self.with_semaphore(wait.0, 1.into(), |address| self.instruction(text, &[address, self.scalar(wait.least())]));
    }
}
