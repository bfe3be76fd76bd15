//! Happens-before, as barriers, fences and strong accesses build it.
//!
//! All synchronisation is a [`ClusterOrder::release`] into some [`Clock`], and later an acquire from that clock.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{Clock, Export, Memory, Part};
use super::shadow::{Accessor, Record, Stamp, Touch, Unit};
use crate::isa::{Fallback, MbarrierAction, Op, ProxySpaces, Restriction, Scope, Semantics, Work};
use crate::program::Instruction;
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane, lanes_where};

/// What the clusters of a launch share.
pub(crate) struct DeviceOrder {
    /// What has been released through each global address.
    released: FxHashMap<u64, Export>,
    /// The clusters whose accesses may yet be ordered before others: those running, and those that have released.
    pub(super) reachable: FxHashSet<u32>,
    /// Of each instruction, the scope of its strong accesses, and the part that they belong to.
    instructions: Vec<(Scope, Option<Part>)>,
    block_warps: usize,
    /// A kernel that waits for the one before it is launched so that it may start before that has ended.
    pub(super) overlaps_previous_kernel: bool,
    /// See [`Options::independent_blocks`](crate::Options::independent_blocks).
    pub(super) independent_blocks: bool,
    /// Only such a kernel keeps track of [`Part::Execution`].
    pub has_multicast_fallbacks: bool,
}

impl DeviceOrder {
    pub fn new(code: &[Instruction], block_warps: usize, independent_blocks: bool) -> Self {
        let describe = |instruction: &Instruction| match &instruction.op {
            Op::Access(access) => (access.strong.map_or(Scope::Device, |strong| strong.scope), None),
            Op::Mbarrier(op) if op.action == MbarrierAction::Init => (Scope::Device, Some(Part::Initialisations)),
            Op::Mbarrier(op) if matches!(op.action, MbarrierAction::Arrive { .. }) => {
                (Scope::Device, Some(Part::Arrivals))
            }
            _ => (Scope::Device, None),
        };
        Self {
            released: FxHashMap::default(),
            reachable: FxHashSet::default(),
            instructions: code.iter().map(describe).collect(),
            block_warps,
            independent_blocks,
            overlaps_previous_kernel: code.iter().any(|instruction| matches!(instruction.op, Op::AwaitPreviousKernel)),
            has_multicast_fallbacks: code.iter().any(|instruction| {
                matches!(instruction.op, Op::Fallback(Fallback::Begin { work: Work::Load { multicast, .. }, .. }) if multicast.contains(&true))
            }),
        }
    }

    /// Of the block of a warp that is counted through its cluster.
    pub(super) fn rank(&self, warp: usize) -> usize {
        warp / self.block_warps
    }

    pub(super) fn scope(&self, record: &Record) -> Scope {
        self.instructions[record.pc as usize].0
    }

    /// A lane of an access of shared memory that need not have run before what is `known`. Scopes and proxy fences do
    /// not count, since the compiler writes those only for a multicast that does not fall back.
    pub fn not_yet_run(&self, known: Option<&Clock>, record: &Record) -> Option<Record> {
        let has_run = |known: &Clock, lane| {
            known.partial(Part::Execution, record.slot(lane)) >= record.epoch
                || self.is_past_in_shared_memory(known, record, lane)
        };
        let lane = each_lane(record.lanes).find(|&lane| !known.is_some_and(|known| has_run(known, lane)));
        lane.map(|lane| Record { lanes: 1 << lane, ..*record })
    }

    /// For an access of shared memory by one lane of `record`.
    pub fn is_past_in_shared_memory(&self, known: &Clock, record: &Record, lane: usize) -> bool {
        let slot = record.slot(lane);
        let parts = [Part::SharedMemory].into_iter().chain(self.instructions[record.pc as usize].1);
        parts.map(|part| known.partial(part, slot)).fold(known.own(slot), u32::max) >= record.epoch
    }
}

#[derive(Default)]
pub(crate) struct ClusterOrder {
    cluster: u32,
    /// For each warp. It stamps accesses, and grows at each release, so that later accesses are not released too.
    epochs: Vec<u32>,
    /// For each of the first slots.
    threads: Vec<Thread>,
    added_slots: usize,
    /// What this cluster has released through each generic address: to all its blocks, and then to each alone.
    released: FxHashMap<u64, Vec<Option<Arc<Clock>>>>,
    has_exported: bool,
    tracks_execution: bool,
}

/// What the arrivals at an mbarrier have released.
#[derive(Clone, Default)]
pub(crate) struct Arrivals {
    /// To any wait.
    pub near: Arc<Clock>,
    /// By other blocks, to a wait with the scope of the cluster.
    far: Option<Arc<Clock>>,
}

#[derive(Default)]
struct Thread {
    known: Option<Arc<Clock>>,
    fences: Option<Box<Fences>>,
}

/// A fence makes a release of a later relaxed write, and an acquire of an earlier relaxed read.
#[derive(Default)]
struct Fences {
    /// By scope, at the last fence of that scope or a wider one.
    moments: [Option<Moment>; 3],
    /// At the last fences that were restricted to shared memory, and to the initialisation of mbarriers.
    shared: Option<Moment>,
    initialisations: Option<u32>,
    /// The last releasing write, which later strong writes of the same address continue.
    last_release: Option<(u64, Scope, Moment)>,
    /// What relaxed reads have met since, from the block and from the cluster.
    seen: [Vec<Arc<Clock>>; 2],
    seen_in_device: Export,
}

impl Fences {
    /// What a relaxed write releases to those in `scope`.
    fn released(&self, slot: usize, scope: Scope) -> Option<Clock> {
        let mut clock = self.moments[scope as usize].as_ref().map(|moment| moment.clock(slot));
        if scope != Scope::Device {
            self.shared.iter().for_each(|moment| clock.get_or_insert_default().join_shared(&moment.clock(slot)));
            if let Some(epoch) = self.initialisations {
                clock.get_or_insert_default().raise_partial(Part::Initialisations, slot, epoch);
            }
        }
        clock
    }
}

/// What a thread knew at the end of one of its epochs.
#[derive(Clone)]
struct Moment {
    known: Option<Arc<Clock>>,
    epoch: u32,
}

impl Moment {
    fn clock(&self, slot: usize) -> Clock {
        let mut clock = self.known.as_deref().cloned().unwrap_or_default();
        clock.raise(slot, self.epoch);
        clock
    }
}

impl Thread {
    fn known_mut(&mut self) -> &mut Clock {
        Arc::make_mut(self.known.get_or_insert_default())
    }

    /// Keeps what comes from within `scope`, the block or the cluster, for the next such fence to acquire.
    fn see(&mut self, released: &Arc<Clock>, scope: Scope) {
        let seen = &mut self.fences.get_or_insert_default().seen[scope as usize];
        match seen.as_mut_slice() {
            [.., last] if Arc::ptr_eq(last, released) => {}
            [_, _, _, last] => Arc::make_mut(last).join(released),
            _ => seen.push(Arc::clone(released)),
        }
    }
}

impl ClusterOrder {
    pub fn start(&mut self, device: &mut DeviceOrder, cluster: u32, warps: usize) {
        (self.cluster, self.has_exported) = (cluster, false);
        self.epochs.clear();
        self.epochs.resize(warps, 1);
        self.threads.clear();
        self.threads.resize_with(warps * WARP_SIZE, Thread::default);
        (self.added_slots, self.tracks_execution) = (0, device.has_multicast_fallbacks);
        self.released.clear();
        device.reachable.insert(cluster);
    }

    pub fn finish(&self, device: &mut DeviceOrder) {
        if !self.has_exported {
            device.reachable.remove(&self.cluster);
        }
    }

    /// Gives the first of `count` new slots, for asynchronous work. It is never that of a thread of the first warp.
    pub fn add_slots(&mut self, count: usize) -> usize {
        self.added_slots += count;
        self.threads.len().max(WARP_SIZE) + self.added_slots - count
    }

    /// Of an access by a lane, or by the asynchronous work with this stamp that the lane issues.
    #[inline]
    pub fn record(&self, warp: usize, lane: usize, pc: u32, touch: Touch, stamp: Option<Stamp>) -> Record {
        let own = || Stamp { unit: Unit::Thread, slot: warp * WARP_SIZE + lane, epoch: self.epochs[warp] };
        let Stamp { unit, slot, epoch } = stamp.unwrap_or_else(own);
        let first_slot = (slot - lane) as u32;
        Record { cluster: self.cluster, warp: warp as u16, unit, touch, first_slot, lanes: 1 << lane, epoch, pc }
    }

    /// Unless it is given what is `known`, it knows what the record's lane does.
    #[inline]
    pub fn accessor<'o>(
        &'o self,
        device: &'o DeviceOrder,
        record: Record,
        known: Option<&'o Clock>,
        is_global: bool,
    ) -> Accessor<'o> {
        let thread = &self.threads[usize::from(record.warp) * WARP_SIZE + first_lane(record.lanes)];
        let memory = if is_global { Memory::Global } else { Memory::Shared(0) };
        Accessor { record, known: known.or(thread.known.as_deref()), device, memory }
    }

    pub fn known(&self, warp: usize, lane: usize) -> Option<Arc<Clock>> {
        self.threads[warp * WARP_SIZE + lane].known.clone()
    }

    fn end_epoch(&mut self, warp: usize) -> u32 {
        let epoch = self.epochs[warp];
        self.epochs[warp] = epoch.saturating_add(1);
        epoch
    }

    /// Adds to `clock` all that `lanes` have done and know.
    pub fn release(&mut self, warp: usize, lanes: Lanes, clock: &mut Clock) {
        let epoch = self.end_epoch(warp);
        let mut joined = None;
        for slot in each_lane(lanes).map(|lane| warp * WARP_SIZE + lane) {
            if let Some(known) = &self.threads[slot].known
                && joined.replace(Arc::as_ptr(known)) != Some(Arc::as_ptr(known))
            {
                clock.join(known);
            }
            clock.raise(slot, epoch);
        }
    }

    /// Lets `lanes` know what `clock` does. They have released into it and done nothing since, so it replaces theirs.
    pub fn adopt(&mut self, warp: usize, lanes: Lanes, clock: &Arc<Clock>) {
        each_lane(lanes).for_each(|lane| self.threads[warp * WARP_SIZE + lane].known = Some(Arc::clone(clock)));
    }

    /// Changes what `lanes` know. Those that shared a clock still do, and `change` is told which they are.
    fn learn(&mut self, warp: usize, mut lanes: Lanes, change: impl Fn(&mut Clock, Lanes)) {
        while lanes != 0 {
            let threads = &self.threads[warp * WARP_SIZE..];
            let (known, place) =
                (&threads[first_lane(lanes)].known, |known: &Option<_>| known.as_ref().map(Arc::as_ptr));
            let alike = lanes_where(lanes, |lane| place(&threads[lane].known) == place(known));
            let mut clock = known.as_deref().cloned().unwrap_or_default();
            change(&mut clock, alike);
            self.adopt(warp, alike, &Arc::new(clock));
            lanes &= !alike;
        }
    }

    /// Adds to `clock` what an arrival releases to those in `scope`. A relaxed one releases only what precedes each
    /// lane's last fence.
    pub fn signal(&mut self, warp: usize, lanes: Lanes, releases: bool, scope: Scope, clock: &mut Clock) {
        if releases {
            return self.release(warp, lanes, clock);
        }
        for slot in each_lane(lanes).map(|lane| warp * WARP_SIZE + lane) {
            if let Some(released) = self.threads[slot].fences.as_ref().and_then(|fences| fences.released(slot, scope)) {
                clock.join(&released);
            }
        }
    }

    pub fn arrive(&mut self, warp: usize, lanes: Lanes, how: Semantics, is_remote: bool, arrivals: &mut Arrivals) {
        let near = Arc::make_mut(&mut arrivals.near);
        if !is_remote {
            return self.signal(warp, lanes, how.releases, Scope::Block, near);
        }
        // Whatever the scopes, a wait sees the arrival itself. And asynchronous work on shared memory whose end the
        // lanes have seen is over for good.
        let (first_added, epoch) = (self.threads.len().max(WARP_SIZE), self.end_epoch(warp));
        for slot in each_lane(lanes).map(|lane| warp * WARP_SIZE + lane) {
            near.raise_partial(Part::Arrivals, slot, epoch);
            self.threads[slot].known.iter().for_each(|known| near.join_shared_from(known, first_added));
            if self.tracks_execution {
                near.raise_partial(Part::Execution, slot, epoch);
                self.threads[slot].known.iter().for_each(|known| near.join_execution(known));
            }
        }
        if how.scope >= Scope::Cluster {
            self.signal(warp, lanes, how.releases, Scope::Cluster, Arc::make_mut(arrivals.far.get_or_insert_default()));
        }
    }

    pub fn acquire(&mut self, warp: usize, lanes: Lanes, clock: &Clock) {
        self.learn(warp, lanes, |known, _| known.join(clock));
    }

    /// The end of a wait at an mbarrier. A relaxed one acquires only at each lane's next fence.
    pub fn receive(&mut self, warp: usize, lanes: Lanes, how: Semantics, arrivals: &Arrivals) {
        let far = arrivals.far.iter().filter(|_| how.scope >= Scope::Cluster).map(|far| (far, Scope::Cluster));
        for (clock, scope) in far.chain([(&arrivals.near, Scope::Block)]) {
            if how.acquires {
                self.acquire(warp, lanes, clock);
            } else {
                each_lane(lanes).for_each(|lane| self.threads[warp * WARP_SIZE + lane].see(clock, scope));
            }
        }
    }

    /// The end of one lane's wait for its own copies.
    pub fn await_stamp(&mut self, warp: usize, lane: usize, Stamp { slot, epoch, .. }: Stamp) {
        let thread = &mut self.threads[warp * WARP_SIZE + lane];
        if thread.known.as_ref().is_none_or(|known| known.own(slot) < epoch) {
            thread.known_mut().raise(slot, epoch);
        }
    }

    /// The end of a warp's wait for a multiplication.
    pub fn await_product(&mut self, warp: usize, stamp: Stamp) {
        self.learn(warp, Lanes::MAX, |known, _| known.raise(stamp.slot, stamp.epoch));
    }

    pub fn await_previous_kernel(&mut self, warp: usize, lanes: Lanes) {
        self.learn(warp, lanes, |known, _| known.follows_previous_kernel = true);
    }

    /// `fence.proxy.async`.
    pub fn fence_proxy(&mut self, device: &DeviceOrder, warp: usize, lanes: Lanes, spaces: ProxySpaces) {
        let (epoch, rank) = (self.end_epoch(warp), device.rank(warp));
        let blocks = match spaces {
            ProxySpaces::Global => 0..0,
            ProxySpaces::OwnShared => rank..rank + 1,
            ProxySpaces::AllShared | ProxySpaces::All => 0..device.rank(self.epochs.len()),
        };
        let global = matches!(spaces, ProxySpaces::Global | ProxySpaces::All).then_some(Memory::Global);
        self.learn(warp, lanes, |known, lanes| {
            for memory in blocks.clone().map(Memory::Shared).chain(global) {
                known.fence_proxy(memory, each_lane(lanes).map(|lane| warp * WARP_SIZE + lane), epoch);
            }
        });
    }

    pub fn fence(&mut self, warp: usize, lanes: Lanes, how: Semantics, restriction: Option<Restriction>) {
        let (epoch, scopes) = (self.end_epoch(warp), how.scope as usize + 1);
        for lane in each_lane(lanes) {
            let thread = &mut self.threads[warp * WARP_SIZE + lane];
            let mut fences = thread.fences.take().unwrap_or_default();
            for seen in fences.seen.iter_mut().take(scopes).filter(|_| how.acquires) {
                match restriction {
                    None => seen.drain(..).for_each(|seen| thread.known_mut().join(&seen)),
                    Some(_) => seen.iter().for_each(|seen| thread.known_mut().join_shared(seen)),
                }
            }
            if how.acquires && how.scope == Scope::Device && !fences.seen_in_device.is_empty() {
                thread.known_mut().import(self.cluster, &std::mem::take(&mut fences.seen_in_device));
            }
            let now = Some(Moment { known: thread.known.clone(), epoch });
            match restriction {
                _ if !how.releases => {}
                None => fences.moments[..scopes].fill(now),
                Some(Restriction::SharedMemory) => fences.shared = now,
                Some(Restriction::Initialisations) => fences.initialisations = Some(epoch),
            }
            thread.fences = Some(fences);
        }
    }

    /// A strong read of a generic address.
    pub fn observe(&mut self, device: &DeviceOrder, slot: usize, address: u64, how: Semantics) {
        let thread = &mut self.threads[slot];
        let released = self.released.get(&address).map_or(&[][..], Vec::as_slice);
        for (at, scope) in [(1 + device.rank(slot / WARP_SIZE), Scope::Block), (0, Scope::Cluster)] {
            match released.get(at).and_then(Option::as_ref).filter(|_| how.observes && how.scope >= scope) {
                Some(released) if how.acquires => thread.known_mut().join(released),
                Some(released) => thread.see(released, scope),
                None => {}
            }
        }
        match device.released.get(&address).filter(|_| how.observes && how.scope == Scope::Device) {
            Some(released) if how.acquires => thread.known_mut().import(self.cluster, released),
            Some(released) => thread.fences.get_or_insert_default().seen_in_device.join(released),
            None => {}
        }
    }

    /// A strong write of a generic address. Other clusters can acquire from it only if it `is_global`.
    pub fn publish(&mut self, device: &mut DeviceOrder, slot: usize, address: u64, is_global: bool, how: Semantics) {
        if !how.updates {
            // Only atomic updates pass on what earlier writes have released.
            self.released.remove(&address);
            device.released.remove(&address);
        }
        if how.releases {
            let now = Moment { known: self.threads[slot].known.clone(), epoch: self.end_epoch(slot / WARP_SIZE) };
            self.threads[slot].fences.get_or_insert_default().last_release = Some((address, how.scope, now));
        }
        let Some(fences) = self.threads[slot].fences.as_deref() else { return };
        let released = |scope: Scope| {
            let mut clock = fences.released(slot, scope);
            if let Some((_, _, moment)) = fences.last_release.as_ref().filter(|it| it.0 == address && it.1 >= scope) {
                clock.get_or_insert_default().join(&moment.clock(slot));
            }
            clock.filter(|_| how.scope >= scope)
        };
        for (at, scope) in [(1 + device.rank(slot / WARP_SIZE), Scope::Block), (0, Scope::Cluster)] {
            if let Some(clock) = released(scope) {
                let all = self.released.entry(address).or_default();
                all.resize(all.len().max(at + 1), None);
                Arc::make_mut(all[at].get_or_insert_default()).join(&clock);
            }
        }
        if let Some(clock) = is_global.then(|| released(Scope::Device)).flatten() {
            device.released.entry(address).or_default().join(&clock.export(self.cluster));
            self.has_exported = true;
        }
    }
}
