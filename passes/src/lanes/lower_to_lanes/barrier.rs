//! Barriers in shared memory, and what else a kernel must set up at its start and see to at its end.
//!
//! The hardware counts lanes, and each warp arrives for its own. So an arrival needs no barrier of the warpgroup first,
//! and the four warps of a producer stay within one phase of each other.

use std::cell::{Cell, RefCell};

use mgpu_dialect::{
    Element, Function, Semantics, WARP_LANES, WARPGROUP_LANES,
    attributes::{FaultName, read},
    ir::{Op, RefType, Space, Value},
    ops::{Address, Alloc, Arrive, Atomic, Barriers, Kind, ProxyFence, SetRegisters, TestPhase, Wait},
};
use mgpu_layout::Arithmetic;
use rustc_hash::FxHashMap;

use super::{LaneLowering, assembly::ELECT};
use crate::{
    analysis::{BARRIER_BYTES, MergedView, is_loop, name_of},
    ints::Int,
};

const WARPS: usize = (WARPGROUP_LANES / WARP_LANES) as usize;
const CLUSTER_SCOPE: &str = ".acquire.cluster";
pub const CLUSTER_BARRIER: &str = "barrier.cluster.arrive; barrier.cluster.wait;";

#[derive(Default)]
pub struct Synchronisation<'m> {
    /// For each array of barriers, an `i32` whose bits are the parities to wait for next.
    pub phases: RefCell<FxHashMap<Value<'m>, Value<'m>>>,
    /// The number of this warp within its warpgroup, in a kernel that uses TMA or gives its warps roles.
    pub warp: Cell<Option<Value<'m>>>,
    /// Another kernel may still be writing.
    pub overlaps_kernels: Cell<bool>,
    pub has_peers: Cell<bool>,
    pub updates_peers: Cell<bool>,
    /// Whether TMA stores anything.
    pub stores: Cell<bool>,
    pub has_single_warps: Cell<bool>,
    reaches_peers: Cell<bool>,
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn prologue(&self) {
        let (a, sync, mut arrays) = (&self.narrow, &self.sync, Vec::new());
        let mut copies = false;
        for op in self.kernel.0.descendants() {
            let kind = Kind::of(op);
            copies |= matches!(kind, Kind::TmaLoad(_) | Kind::TmaStore(_) | Kind::TmaPrefetch(_));
            sync.stores.set(sync.stores.get() || matches!(kind, Kind::TmaStore(_)));
            if Atomic::of(op).is_some_and(|atomic| MergedView::of(atomic.view()).is_of_peer()) {
                sync.updates_peers.set(true);
            }
            match kind {
                Kind::Barriers(barriers) => arrays.push((barriers, self.place_barriers(barriers))),
                Kind::AwaitPreviousKernel(_) | Kind::Await(_) => sync.overlaps_kernels.set(true),
                Kind::Atomic(_) if kind.acquires() => sync.overlaps_kernels.set(true),
                Kind::EachWarp(_) => sync.has_single_warps.set(true),
                Kind::Peer(_) => sync.has_peers.set(true),
                Kind::Arrive(arrive) if arrive.block().is_some() => sync.reaches_peers.set(true),
                Kind::TmaLoad(load) if load.multicast().is_some() => sync.reaches_peers.set(true),
                _ => {}
            }
        }
        if copies || sync.has_single_warps.get() {
            // The shuffle shows ptxas that the branch is uniform, which TMA's instructions need.
            let warp =
                self.shuffle(a.value(a.and(a.div(self.thread.get(), WARP_LANES), WARPS as i64 - 1)), "idx", 0.into());
            sync.warp.set(Some(warp));
        }
        let in_cluster = (sync.reaches_peers.get() || sync.has_peers.get()) && self.kernel.cluster_size() > 1;
        sync.reaches_peers.set(in_cluster);
        if !arrays.is_empty() {
            self.when(a.equal(self.thread.get(), 0), || {
                for &(barriers, address) in &arrays {
                    let arrivals =
                        WARP_LANES as usize * (WARPS * barriers.arrivals() + barriers.warp_arrivals().unwrap_or(0));
                    let init = |i| format!("mbarrier.init.shared::cta.b64 [$0+{}], {arrivals};", i * BARRIER_BYTES);
                    self.instruction(&(0..count(barriers.0.result(0))).map(init).collect::<String>(), &[address]);
                }
                // TMA reaches a barrier through the generic proxy, so it needs no proxy fence.
                if in_cluster {
                    self.instruction("fence.mbarrier_init.release.cluster;", &[]);
                }
            });
        }
        if in_cluster {
            // Only the barriers have been written, and they have their own fence. A release would add one for all memory.
            self.instruction("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", &[]);
        } else if !arrays.is_empty() {
            self.e.op("gpu.barrier").build();
        }
    }

    fn place_barriers(&self, barriers: Barriers<'m>) -> Value<'m> {
        let (e, old) = (self.e, barriers.0.result(0));
        let ty = RefType::dense(Element::I64, Space::Shared, vec![Some(count(old))]);
        let buffer = Alloc::emit(e, None, false, None, barriers.offset(), None, None).value(e.cx().memref(&ty));
        let address = self.address_bits(Address::emit(e, buffer).value(e.cx().pointer(Space::Shared)), Element::I32);
        self.bind(old, address);
        // A wait for parity 1 passes on a fresh barrier, as if for the phase before the first.
        self.sync.phases.borrow_mut().insert(old, e.i32(-i64::from(barriers.primed())));
        address
    }

    /// Shared memory must outlast the stores that read it, and the peers that reach into it.
    pub(super) fn epilogue(&self) {
        self.wait_for_stores(0, true);
        if self.sync.reaches_peers.get() {
            self.instruction(CLUSTER_BARRIER, &[]);
        }
    }

    /// Runs `then` in the first warp of the warpgroup, where `condition` holds. It is for PTX that starts with `ELECT`.
    pub(super) fn in_leading_warp(&self, condition: Int<'m>, then: impl FnOnce()) {
        self.in_warp(0, condition, then);
    }

    pub(super) fn in_warp(&self, warp: i64, condition: Int<'m>, then: impl FnOnce()) {
        if self.is_single_warp.get() {
            return self.when(condition, then);
        }
        let is_own = self.sync.warp.get().map_or(0.into(), |own| self.narrow.equal(Int::Value(own), warp));
        self.when(self.narrow.and(is_own, condition), then);
    }

    /// A number below `limit`, as an `i32`. Any other is a fault that names `subject`, and counts as zero.
    fn checked_below(&self, old: Value<'m>, limit: i64, subject: impl FnOnce() -> String) -> Int<'m> {
        let (a, number) = (&self.wide, self.int(Int::Value(old)));
        let inside = if self.kernel.checks_bounds() { a.less_unsigned(number, limit) } else { 1.into() };
        self.when(a.not(inside), || {
            self.fault_in(subject(), 0.into(), FaultName::Element, [number, limit.into(), 0.into()])
        });
        self.narrow.adopt(a.select(inside, number, 0))
    }

    /// The rank of a block of the cluster, as an `i32`.
    pub(super) fn checked_rank(&self, block: Value<'m>) -> Value<'m> {
        self.narrow.value(self.checked_below(block, self.kernel.cluster_size(), || "the blocks of the cluster".into()))
    }

    /// The position of a barrier in its array, and its address.
    pub(super) fn barrier(&self, barriers: Value<'m>, index: Value<'m>) -> (Int<'m>, Value<'m>) {
        let (a, index) = (&self.narrow, self.checked_below(index, count(barriers), || name_of(barriers)));
        (index, a.value(a.add(Int::Value(self.scalar(barriers)), a.mul(index, BARRIER_BYTES))))
    }

    pub(super) fn arrive(&self, arrive: Arrive<'m>) {
        let (_, address) = self.barrier(arrive.barriers(), arrive.index());
        let rank = arrive.block().map(|block| self.checked_rank(block));
        let warps = if self.acts_for_warpgroup() { WARPS } else { 1 };
        if !self.kernel.target().limits().sm90_instructions {
            return self.instruction(&"mbarrier.arrive.shared.b64 _, [$0];".repeat(warps), &[address]);
        }
        let (before, lanes) = match arrive.each_lane() {
            true => (String::new(), 1),
            false if arrive.converged() => (format!("{ELECT} @elected"), WARP_LANES),
            false => (format!("bar.warp.sync -1; {ELECT} @elected"), WARP_LANES),
        };
        let count = warps as i64 * lanes;
        match rank.filter(|_| self.kernel.cluster_size() > 1) {
            Some(rank) => {
                let find = ".reg .b32 remote; mapa.shared::cluster.u32 remote, $0, $1;";
                let scope = if arrive.cluster_scope() { ".release.cluster" } else { "" };
                self.instruction(
                    &format!("{find} {before} mbarrier.arrive{scope}.shared::cluster.b64 _, [remote], {count};"),
                    &[address, rank],
                );
            }
            None => {
                self.instruction(&format!("{before} mbarrier.arrive.shared::cta.b64 _, [$0], {count};"), &[address])
            }
        }
    }

    /// `look` gets the address of a barrier and the parity of its next phase. It gives 1 if it has seen that complete,
    /// and otherwise 0.
    fn pass_phase(
        &self,
        barriers: Value<'m>,
        index: Value<'m>,
        look: impl FnOnce([Value<'m>; 2]) -> Int<'m>,
    ) -> Int<'m> {
        let (a, (index, address)) = (&self.narrow, self.barrier(barriers, index));
        let phases = Int::Value(self.sync.phases.borrow()[&barriers]);
        let passed = look([address, a.value(a.and(a.shr(phases, index), 1))]);
        self.sync.phases.borrow_mut().insert(barriers, a.value(a.xor(phases, a.shl(passed, index))));
        passed
    }

    pub(super) fn wait(&self, wait: Wait<'m>) {
        let wait_once = if self.kernel.target().limits().sm90_instructions { "try_wait" } else { "test_wait" };
        let scope = if wait.cluster_scope() { CLUSTER_SCOPE } else { "" };
        let text = format!(
            ".reg .pred done; again: mbarrier.{wait_once}.parity{scope}.shared::cta.b64 done, [$0], $1; @!done bra again;"
        );
        self.pass_phase(wait.barriers(), wait.index(), |operands| {
            self.instruction(&text, &operands);
            1.into()
        });
    }

    /// The lanes meet first, so that their own arrivals count. They look at different times, so they vote afterwards.
    pub(super) fn test_phase(&self, test: TestPhase<'m>) -> Value<'m> {
        let (a, is_warp) = (&self.narrow, self.semantics.get() == Semantics::Lane || self.is_single_warp.get());
        let (meet, vote) = match is_warp {
            true => ("bar.warp.sync -1;".into(), "vote.sync.all.pred done, done, -1;".into()),
            false => (
                format!("bar.sync $3, {WARPGROUP_LANES};"),
                format!("bar.red.and.pred done, $3, {WARPGROUP_LANES}, done;"),
            ),
        };
        let scope = if test.cluster_scope() { CLUSTER_SCOPE } else { "" };
        let text = format!(
            ".reg .pred done; {meet} mbarrier.test_wait.parity{scope}.shared::cta.b64 done, [$1], $2; {vote} \
             selp.u32 $0, 1, 0, done;"
        );
        let name = (!is_warp).then(|| self.named_barrier());
        let passed = self.pass_phase(test.barriers(), test.index(), |operands| {
            Int::Value(self.ptx(&text, &[Element::I32], &[&operands[..], name.as_slice()].concat(), &[])[0])
        });
        a.condition(a.equal(passed, 1))
    }

    /// The number that `mgpu.warpgroup_barrier` has in a block of several warpgroups.
    pub(super) fn named_barrier(&self) -> Value<'m> {
        self.narrow.value(self.narrow.add(self.warpgroup(), 1))
    }

    /// Each space has its own instruction, since the one for all spaces waits for the whole GPU.
    pub(super) fn proxy_fence(&self, fence: ProxyFence<'m>) {
        let shared = if self.sync.has_peers.get() { "cluster" } else { "cta" };
        let global = if fence.global() { " fence.proxy.async.global;" } else { "" };
        self.instruction(&format!("fence.proxy.async.shared::{shared};{global}"), &[]);
    }

    pub(super) fn set_registers(&self, set: SetRegisters<'m>) {
        let initial =
            read::<usize>(self.kernel.0, Function::REGISTERS).expect("`check-kernels` has checked the budgets");
        let change = if set.count() < initial { "dec" } else { "inc" };
        // PTX allows a count that the warps have already, if they have met since they set it.
        if self.may_repeat(set) {
            self.wait_for_warpgroup();
        }
        self.instruction(&format!("setmaxnreg.{change}.sync.aligned.u32 {};", set.count()), &[]);
    }

    /// Whether a warpgroup may come from a setting of the same count: in an earlier trip, or earlier in a block around.
    fn may_repeat(&self, set: SetRegisters<'m>) -> bool {
        let is_same = |op| SetRegisters::of(op).is_some_and(|other| other.count() == set.count());
        [set.0].into_iter().chain(set.0.ancestors().take_while(|&outer| outer != self.kernel.0)).any(|op| {
            let mut earlier = op.block().into_iter().flat_map(|block| block.ops()).take_while(|&other| other != op);
            is_loop(op) || earlier.any(|other| is_same(other) || other.descendants().into_iter().any(is_same))
        })
    }

    /// The arrays whose phases an op with regions may change, and so must carry.
    pub(super) fn awaited_within(&self, op: Op<'m>) -> Vec<Value<'m>> {
        let mut arrays = Vec::new();
        if !self.sync.phases.borrow().is_empty() {
            for barriers in op.descendants().into_iter().filter_map(|inner| Kind::of(inner).awaited_barriers()) {
                if !arrays.contains(&barriers) {
                    arrays.push(barriers);
                }
            }
        }
        arrays
    }
}

fn count(barriers: Value<'_>) -> i64 {
    barriers.ty().as_barriers().expect("verified barriers")
}
