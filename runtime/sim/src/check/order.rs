//! Happens-before, as barriers, fences and strong accesses build it.
//!
//! All synchronisation is a [`ClusterOrder::release`] into some [`Clock`], and later an acquire from that clock.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{Clock, GridClock};
use super::shadow::{Accessor, Record, Stamp, Touch, Unit};
use crate::isa::{Scope, Semantics};
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane, lanes_where};

/// What the clusters of a launch share.
#[derive(Default)]
pub(crate) struct DeviceOrder {
    /// What has been released through each global address.
    released: FxHashMap<u64, GridClock>,
    /// The clusters whose accesses may yet be ordered before others: those running, and those that have released.
    reachable: FxHashSet<u32>,
}

#[derive(Default)]
pub(crate) struct ClusterOrder {
    cluster: u32,
    /// For each warp. It stamps accesses, and grows at each release, so that later accesses are not released too.
    epochs: Vec<u32>,
    /// For each of the first slots.
    threads: Vec<Thread>,
    added_slots: usize,
    /// What this cluster has released through each generic address.
    released: FxHashMap<u64, Arc<Clock>>,
    has_exported: bool,
}

#[derive(Default)]
struct Thread {
    known: Option<Arc<Clock>>,
    fences: Option<Box<Fences>>,
}

/// A fence makes a release of a later relaxed write, and an acquire of an earlier relaxed read.
#[derive(Default)]
struct Fences {
    /// At the last fence of any scope, and at the last of device scope.
    cluster: Option<Moment>,
    device: Option<Moment>,
    /// What relaxed reads have met since.
    seen_in_cluster: Vec<Arc<Clock>>,
    seen_in_device: GridClock,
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

    /// Keeps `released` for the next fence to acquire.
    fn see(&mut self, released: &Arc<Clock>) {
        let seen = &mut self.fences.get_or_insert_default().seen_in_cluster;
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
        self.added_slots = 0;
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
        Accessor { record, known: known.or(thread.known.as_deref()), reachable: &device.reachable, is_global }
    }

    pub fn end_epoch(&mut self, warp: usize) -> u32 {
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

    /// An arrival at a barrier. A relaxed one releases only what precedes each lane's last fence.
    pub fn signal(&mut self, warp: usize, lanes: Lanes, releases: bool, clock: &mut Clock) {
        if releases {
            return self.release(warp, lanes, clock);
        }
        for slot in each_lane(lanes).map(|lane| warp * WARP_SIZE + lane) {
            if let Some(moment) = self.threads[slot].fences.as_ref().and_then(|fences| fences.cluster.as_ref()) {
                clock.join(&moment.clock(slot));
            }
        }
    }

    /// The end of a wait at a barrier. A relaxed one acquires only at each lane's next fence.
    pub fn receive(&mut self, warp: usize, lanes: Lanes, acquires: bool, clock: &Arc<Clock>) {
        if acquires {
            self.learn(warp, lanes, |known, _| known.join(clock));
        } else {
            each_lane(lanes).for_each(|lane| self.threads[warp * WARP_SIZE + lane].see(clock));
        }
    }

    /// The end of one lane's wait for its own copies.
    pub fn await_stamp(&mut self, warp: usize, lane: usize, Stamp { slot, epoch, .. }: Stamp) {
        let thread = &mut self.threads[warp * WARP_SIZE + lane];
        if thread.known.as_ref().is_none_or(|known| known.own(slot) < epoch) {
            thread.known_mut().raise(slot, epoch);
        }
    }

    /// The end of a warp's wait for a multiplication, which warps from `first_warp` on issued in these `epochs`.
    ///
    /// What they had read by then is past too: one thread may free a buffer that its warpgroup loaded a factor from.
    pub fn await_product(&mut self, warp: usize, stamp: Stamp, first_warp: usize, epochs: &[u32]) {
        self.learn(warp, Lanes::MAX, |known, _| {
            known.raise(stamp.slot, stamp.epoch);
            (first_warp..).zip(epochs).for_each(|(issuer, &epoch)| known.raise_reads(issuer, epoch));
        });
    }

    /// `fence.proxy.async`, on shared memory, on global memory, or on both.
    pub fn fence_proxy(&mut self, warp: usize, lanes: Lanes, spaces: [bool; 2]) {
        let epoch = self.end_epoch(warp);
        self.learn(warp, lanes, |known, lanes| {
            for is_global in [false, true].into_iter().filter(|&is_global| spaces[usize::from(is_global)]) {
                known.fence_proxy(is_global, each_lane(lanes).map(|lane| warp * WARP_SIZE + lane), epoch);
            }
        });
    }

    pub fn fence(&mut self, warp: usize, lanes: Lanes, semantics: Semantics) {
        let epoch = self.end_epoch(warp);
        for lane in each_lane(lanes) {
            let thread = &mut self.threads[warp * WARP_SIZE + lane];
            let mut fences = thread.fences.take().unwrap_or_default();
            let is_device = semantics.scope == Scope::Device;
            if semantics.acquires {
                fences.seen_in_cluster.drain(..).for_each(|seen| thread.known_mut().join(&seen));
                if is_device && !fences.seen_in_device.is_empty() {
                    thread.known_mut().import(self.cluster, &std::mem::take(&mut fences.seen_in_device));
                }
            }
            if semantics.releases {
                fences.cluster = Some(Moment { known: thread.known.clone(), epoch });
                if is_device {
                    fences.device.clone_from(&fences.cluster);
                }
            }
            thread.fences = Some(fences);
        }
    }

    /// A strong read of a generic address.
    pub fn observe(&mut self, device: &DeviceOrder, slot: usize, address: u64, semantics: Semantics) {
        let thread = &mut self.threads[slot];
        if let Some(released) = self.released.get(&address) {
            if semantics.acquires {
                thread.known_mut().join(released);
            } else {
                thread.see(released);
            }
        }
        if let Some(released) = device.released.get(&address).filter(|_| semantics.scope == Scope::Device) {
            if semantics.acquires {
                thread.known_mut().import(self.cluster, released);
            } else {
                let seen = &mut thread.fences.get_or_insert_default().seen_in_device;
                *seen = seen.join(released);
            }
        }
    }

    /// A strong write of a generic address. Other clusters can acquire from it only if it `is_global`.
    pub fn publish(
        &mut self,
        device: &mut DeviceOrder,
        slot: usize,
        address: u64,
        is_global: bool,
        semantics: Semantics,
    ) {
        let now = semantics
            .releases
            .then(|| Moment { known: self.threads[slot].known.clone(), epoch: self.end_epoch(slot / WARP_SIZE) });
        let fences = self.threads[slot].fences.as_deref();
        if let Some(moment) = now.as_ref().or(fences.and_then(|fences| fences.cluster.as_ref())) {
            Arc::make_mut(self.released.entry(address).or_default()).join(&moment.clock(slot));
        }
        if is_global
            && semantics.scope == Scope::Device
            && let Some(moment) = now.as_ref().or(fences.and_then(|fences| fences.device.as_ref()))
        {
            let released = device.released.entry(address).or_default();
            *released = released.join(&moment.clock(slot).export(self.cluster));
            self.has_exported = true;
        }
    }
}
