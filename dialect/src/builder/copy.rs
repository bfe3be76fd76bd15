//! Asynchronous copies, and shared buffers with a say in how they are stored.

use super::{Atomic, Axis, Barrier, Builder, Destination, Origin, Ref, types::known};
use crate::{
    Element,
    attributes::ClusterAxes,
    ir::{RefType, Space},
    ops,
};

/// How a shared buffer is stored. A swizzled one lies in panels that hold this many bytes of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tiling {
    /// In row-major order.
    RowMajor = 0,
    /// Panels of 16 bytes, which need no swizzle.
    Panels16 = 16,
    /// Panels of 32 bytes.
    Swizzle32 = 32,
    /// Panels of 64 bytes.
    Swizzle64 = 64,
    /// Panels of 128 bytes.
    Swizzle128 = 128,
}

/// What [`Builder::alloc_with`] takes out of the compiler's hands. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement<'b> {
    tiling: Option<Tiling>,
    over: Option<Ref<'b>>,
    at: usize,
}

impl<'b> Placement<'b> {
    /// Pins the tiling, which is otherwise inferred from the uses.
    #[must_use]
    pub fn tiled(self, tiling: Tiling) -> Self {
        Self { tiling: Some(tiling), ..self }
    }

    /// Starts at the address of another buffer. If both are [`Tiling::RowMajor`], each reads the bytes that the other
    /// wrote. Otherwise a write to either leaves the other undefined.
    #[must_use]
    pub fn over(self, buffer: Ref<'b>) -> Self {
        Self { over: Some(buffer), ..self }
    }

    /// Starts this many bytes into the buffer that it is laid [over](Self::over): a multiple of 128.
    #[must_use]
    pub fn at(self, bytes: usize) -> Self {
        Self { at: bytes, ..self }
    }
}

impl Builder {
    /// As [`Self::alloc`], with a pinned tiling or on top of another buffer.
    #[track_caller]
    pub fn alloc_with<'b>(&'b self, element: Element, shape: &[i64], placement: Placement<'b>) -> Ref<'b> {
        let ty = RefType::dense(element, Space::Shared, known(shape));
        Ref(self.make(ty.clone(), |site| {
            site.check_shape(shape)?;
            placement.over.map(|buffer| site.ref_type(buffer)).transpose()?;
            let op = site.op(ops::Alloc::NAME, placement.over.map(|buffer| buffer.0));
            let op = op.optional("at", Some(placement.at).filter(|&bytes| bytes > 0));
            Ok(op.optional("tiling", placement.tiling.map(|tiling| tiling as usize)).value(ty))
        }))
    }

    /// Closes the open group of stores, even if it is empty.
    #[track_caller]
    pub fn commit_stores(&self) {
        self.site().op(ops::CommitStores::NAME, []).effect();
    }

    /// Waits until all but the latest `pending` closed groups of this warpgroup's asynchronous stores are complete.
    #[track_caller]
    pub fn wait_stores(&self, pending: usize) {
        self.site().op(ops::WaitStores::NAME, []).syntax("pending", pending).effect();
    }

    /// As [`Self::wait_stores`], but only until their shared memory may be written again.
    #[track_caller]
    pub fn wait_store_sources(&self, pending: usize) {
        self.site().op(ops::WaitStores::NAME, []).syntax("pending", pending).flag("sources", true).effect();
    }
}

impl<'b> Ref<'b> {
    /// Starts a copy from global to shared memory, whose end is one arrival on `barrier`. Neither view may be touched
    /// until a wait has seen it. What TMA cannot copy goes by ordinary accesses, with a remark.
    #[track_caller]
    pub fn load_async(self, to: Self, barrier: Barrier<'b>) {
        Origin::from(self).load_async(to, barrier);
    }

    /// As [`Self::load_async`], where all blocks of the cluster along `axis` make the same copy. Each fetches a part for
    /// all of them, so `to` must be free in all of them.
    #[track_caller]
    pub fn load_multicast(self, to: Self, barrier: Barrier<'b>, axis: Axis) {
        Origin::from(self).load_multicast(to, barrier, axis);
    }

    /// As [`Self::load_multicast`], for all blocks that differ only along `axes`. With none, it is a plain load.
    #[track_caller]
    pub fn load_multicast_along(self, to: Self, barrier: Barrier<'b>, axes: &[Axis]) {
        Origin::from(self).load_multicast_along(to, barrier, axes);
    }

    /// Starts a copy from shared to global memory, which joins the open group of stores and closes it.
    /// [`Builder::wait_stores`] waits for it, and so does the kernel's end.
    #[track_caller]
    pub fn store_async(self, to: impl Into<Destination<'b>>) {
        self.start_store(to.into(), None, false);
    }

    /// As [`Self::store_async`], but combines each element into `to` atomically, in any way that needs no old value.
    #[track_caller]
    pub fn reduce_async(self, how: Atomic<'b>, to: impl Into<Destination<'b>>) {
        self.start_store(to.into(), Some(how), false);
    }

    /// As [`Self::store_async`], or with `how` as [`Self::reduce_async`], but the group stays open until a later store
    /// or [`Builder::commit_stores`] closes it.
    #[track_caller]
    pub fn store_uncommitted(self, to: impl Into<Destination<'b>>, how: Option<Atomic<'b>>) {
        self.start_store(to.into(), how, true);
    }

    #[track_caller]
    fn start_store(self, to: Destination<'b>, how: Option<Atomic<'b>>, open: bool) {
        self.builder().act(|site| {
            let element = site.ref_type(self).and(site.ref_type(to.view))?.element;
            let op = site.op(ops::AsyncStore::NAME, [self.0, to.view.0]).flag("clip", to.clip).flag("open", open);
            op.optional("reduce", how.map(|how| how.kind(element).0)).effect();
            Ok(())
        });
    }

    /// A hint to bring this view of global memory into the L2 cache. It never faults.
    #[track_caller]
    pub fn prefetch(self) {
        self.builder().act(|site| site.ref_type(self).map(|_| site.op(ops::Prefetch::NAME, [self.0]).effect()));
    }
}

impl<'b> Origin<'b> {
    /// As [`Ref::load_async`].
    #[track_caller]
    pub fn load_async(self, to: Ref<'b>, barrier: Barrier<'b>) {
        self.load_multicast_along(to, barrier, &[]);
    }

    /// As [`Ref::load_multicast`].
    #[track_caller]
    pub fn load_multicast(self, to: Ref<'b>, barrier: Barrier<'b>, axis: Axis) {
        self.load_multicast_along(to, barrier, &[axis]);
    }

    /// As [`Ref::load_multicast_along`].
    #[track_caller]
    pub fn load_multicast_along(self, to: Ref<'b>, barrier: Barrier<'b>, axes: &[Axis]) {
        let multicast = ClusterAxes::new(axes.iter().map(|&axis| axis as usize));
        self.view.builder().act(|site| {
            site.ref_type(self.view).and(site.ref_type(to))?;
            let operands = [self.view.0, to.0].into_iter().chain(barrier.operands(site)?).chain(self.fill(site)?);
            site.op(ops::AsyncLoad::NAME, operands).optional("multicast", multicast).effect();
            Ok(())
        });
    }
}
