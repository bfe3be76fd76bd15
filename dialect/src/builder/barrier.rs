//! Barriers in shared memory, and the registers of each warpgroup.

use super::{
    Builder, Operand, Value,
    site::{Built, Site},
    types::{Data, Type},
};
use crate::{Element, ops};

/// What completes a phase of a barrier. A plain number counts warpgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrivals {
    warpgroups: usize,
    warps: usize,
    primed: bool,
}

impl Arrivals {
    /// This many arrivals of warpgroups. An asynchronous load counts as one.
    pub fn warpgroups(count: usize) -> Self {
        Self { warpgroups: count, warps: 0, primed: false }
    }

    /// Also this many arrivals of single warps, from lane code.
    #[must_use]
    pub fn and_warps(self, count: usize) -> Self {
        Self { warps: count, ..self }
    }

    /// The first wait on each barrier passes at once, as suits one that says that a buffer is free.
    #[must_use]
    pub fn primed(self) -> Self {
        Self { primed: true, ..self }
    }
}

impl From<usize> for Arrivals {
    fn from(count: usize) -> Self {
        Self::warpgroups(count)
    }
}

/// An array of barriers, from [`Builder::barriers`]. Regions capture it; they cannot carry it.
#[derive(Clone, Copy, Debug)]
pub struct Barriers<'b>(Value<'b>);

/// One barrier of an array.
#[derive(Clone, Copy, Debug)]
pub struct Barrier<'b> {
    pub(super) array: Value<'b>,
    pub(super) position: Operand<'b>,
}

impl Builder {
    /// Up to 32 barriers in shared memory, which are set up once, when the kernel starts.
    #[track_caller]
    pub fn barriers(&self, count: usize, arrivals: impl Into<Arrivals>) -> Barriers<'_> {
        let Arrivals { warpgroups, warps, primed } = arrivals.into();
        let site = self.site();
        let op = site.op(ops::Barriers::NAME, []).syntax("arrivals", warpgroups).flag("primed", primed);
        let op = op.optional("warp_arrivals", Some(warps).filter(|&warps| warps > 0));
        Barriers(op.value(Type::Hidden(format!("!mgpu.barriers<{count}>"))))
    }

    /// Lets each lane of this warpgroup use `count` registers from here on: 24 to 256, in steps of 8. Each warpgroup
    /// has one count, which it may set again, as in each trip of a loop.
    #[track_caller]
    pub fn set_registers(&self, count: usize) {
        self.site().op(ops::SetRegisters::NAME, []).syntax("count", count).effect();
    }
}

impl<'b> Barriers<'b> {
    /// The barrier at `position`.
    pub fn at(self, position: impl Into<Operand<'b>>) -> Barrier<'b> {
        Barrier { array: self.0, position: position.into() }
    }
}

impl<'b> Barrier<'b> {
    pub(super) fn operands(self, site: &Site<'b>) -> Built<[Value<'b>; 2]> {
        site.check(self.array)?;
        Ok([self.array, site.index(self.position)?])
    }

    /// One arrival: of the warpgroup, or in lane code of the warp. Whoever waits for this phase sees all that it did.
    #[track_caller]
    pub fn arrive(self) {
        self.array.builder.act(|site| self.operands(site).map(|barrier| site.op(ops::Arrive::NAME, barrier).effect()));
    }

    /// One arrival on this barrier in the block of the cluster with the given [rank](Builder::cluster_rank). Whoever
    /// waits there sees all that this warpgroup did.
    #[track_caller]
    pub fn arrive_at_peer(self, rank: impl Into<Operand<'b>>) {
        self.arrive_remotely(rank.into(), false);
    }

    /// As [`Self::arrive_at_peer`], but it orders only accesses to shared memory. That is enough to free a buffer, and
    /// faster in a kernel that stores to global memory.
    #[track_caller]
    pub fn release_to_peer(self, rank: impl Into<Operand<'b>>) {
        self.arrive_remotely(rank.into(), true);
    }

    #[track_caller]
    fn arrive_remotely(self, rank: Operand<'b>, shared_only: bool) {
        self.array.builder.act(|site| {
            let operands = self.operands(site)?.into_iter().chain([site.index(rank)?]);
            site.op(ops::Arrive::NAME, operands).flag("shared_only", shared_only).effect();
            Ok(())
        });
    }

    /// Waits for the first phase that this warpgroup has not yet waited for. The barrier must not run more than one
    /// phase ahead of it.
    #[track_caller]
    pub fn wait(self) {
        self.array.builder.act(|site| self.operands(site).map(|barrier| site.op(ops::Wait::NAME, barrier).effect()));
    }

    /// Whether the phase that [`Self::wait`] would wait for is complete, as an `i1` that is the same for the whole
    /// warpgroup, or in lane code for the warp. If it is, this counts as that wait.
    #[track_caller]
    #[must_use]
    pub fn test(self) -> Value<'b> {
        let ty = Data::scalar(Element::I1);
        self.array.builder.make(ty.clone(), |site| Ok(site.op(ops::TestPhase::NAME, self.operands(site)?).value(ty)))
    }
}
