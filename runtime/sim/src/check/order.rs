//! Happens-before, as barriers, fences and strong accesses build it.
//!
//! All synchronisation is a [`BlockOrder::release`] into some [`Clock`], and later an acquire from that clock.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{Clock, GridClock};
use super::shadow::{Accessor, Record, Touch};
use crate::isa::{Scope, Semantics};
use crate::registers::{Lanes, WARP_SIZE, each_lane};

/// What the blocks of a launch share.
#[derive(Default)]
pub(crate) struct DeviceOrder {
    /// What has been released through each global address.
    released: FxHashMap<u64, GridClock>,
    /// The blocks whose accesses may yet be ordered before others: those running, and those that have released.
    reachable: FxHashSet<u32>,
}

#[derive(Default)]
pub(crate) struct BlockOrder {
    block: u32,
    /// For each actor. It stamps accesses, and grows at each release, so that later accesses are not released too.
    epochs: Vec<u32>,
    /// For each slot.
    threads: Vec<Thread>,
    /// What this block has released through each generic address.
    released: FxHashMap<u64, Rc<Clock>>,
    has_exported: bool,
}

#[derive(Default)]
struct Thread {
    known: Option<Rc<Clock>>,
    fences: Option<Box<Fences>>,
}

/// A fence makes a release of a later relaxed write, and an acquire of an earlier relaxed read.
#[derive(Default)]
struct Fences {
    /// At the last fence of any scope, and at the last of device scope.
    block: Option<Moment>,
    device: Option<Moment>,
    /// What relaxed reads have met since.
    seen_in_block: Vec<Rc<Clock>>,
    seen_in_device: GridClock,
}

/// What a thread knew at the end of one of its epochs.
#[derive(Clone)]
struct Moment {
    known: Option<Rc<Clock>>,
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
        Rc::make_mut(self.known.get_or_insert_default())
    }
}

impl BlockOrder {
    pub fn start(&mut self, device: &mut DeviceOrder, block: u32, actors: usize) {
        (self.block, self.has_exported) = (block, false);
        self.epochs.clear();
        self.epochs.resize(actors, 1);
        self.threads.clear();
        self.threads.resize_with(actors * WARP_SIZE, Thread::default);
        self.released.clear();
        device.reachable.insert(block);
    }

    pub fn finish(&self, device: &mut DeviceOrder) {
        if !self.has_exported {
            device.reachable.remove(&self.block);
        }
    }

    #[inline]
    pub fn accessor<'o>(
        &'o self,
        device: &'o DeviceOrder,
        actor: usize,
        lane: usize,
        pc: u32,
        touch: Touch,
    ) -> Accessor<'o> {
        Accessor {
            record: Record {
                block: self.block,
                actor: actor as u8,
                lanes: 1 << lane,
                epoch: self.epochs[actor],
                pc,
                touch,
            },
            known: self.threads[actor * WARP_SIZE + lane].known.as_deref(),
            reachable: &device.reachable,
        }
    }

    fn end_epoch(&mut self, actor: usize) -> u32 {
        let epoch = self.epochs[actor];
        self.epochs[actor] = epoch.saturating_add(1);
        epoch
    }

    /// Adds to `clock` all that `lanes` have done and know.
    pub fn release(&mut self, actor: usize, lanes: Lanes, clock: &mut Clock) {
        let epoch = self.end_epoch(actor);
        let mut joined = None;
        for slot in each_lane(lanes).map(|lane| actor * WARP_SIZE + lane) {
            if let Some(known) = &self.threads[slot].known
                && joined.replace(Rc::as_ptr(known)) != Some(Rc::as_ptr(known))
            {
                clock.join(known);
            }
            clock.raise(slot, epoch);
        }
    }

    /// Lets `lanes` know what `clock` does. They have released into it and done nothing since, so it replaces theirs.
    pub fn adopt(&mut self, actor: usize, lanes: Lanes, clock: &Rc<Clock>) {
        each_lane(lanes).for_each(|lane| self.threads[actor * WARP_SIZE + lane].known = Some(Rc::clone(clock)));
    }

    pub fn fence(&mut self, actor: usize, lanes: Lanes, semantics: Semantics) {
        let epoch = self.end_epoch(actor);
        for lane in each_lane(lanes) {
            let thread = &mut self.threads[actor * WARP_SIZE + lane];
            let mut fences = thread.fences.take().unwrap_or_default();
            let is_device = semantics.scope == Scope::Device;
            if semantics.acquires {
                fences.seen_in_block.drain(..).for_each(|seen| thread.known_mut().join(&seen));
                if is_device && !fences.seen_in_device.is_empty() {
                    thread.known_mut().import(self.block, &std::mem::take(&mut fences.seen_in_device));
                }
            }
            if semantics.releases {
                fences.block = Some(Moment { known: thread.known.clone(), epoch });
                if is_device {
                    fences.device.clone_from(&fences.block);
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
                let seen = &mut thread.fences.get_or_insert_default().seen_in_block;
                match seen.as_mut_slice() {
                    [.., last] if Rc::ptr_eq(last, released) => {}
                    [_, _, _, last] => Rc::make_mut(last).join(released),
                    _ => seen.push(Rc::clone(released)),
                }
            }
        }
        if let Some(released) = device.released.get(&address).filter(|_| semantics.scope == Scope::Device) {
            if semantics.acquires {
                thread.known_mut().import(self.block, released);
            } else {
                let seen = &mut thread.fences.get_or_insert_default().seen_in_device;
                *seen = seen.join(released);
            }
        }
    }

    /// A strong write of a generic address. Other blocks can acquire from it only if it `is_global`.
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
        if let Some(moment) = now.as_ref().or(fences.and_then(|fences| fences.block.as_ref())) {
            Rc::make_mut(self.released.entry(address).or_default()).join(&moment.clock(slot));
        }
        if is_global
            && semantics.scope == Scope::Device
            && let Some(moment) = now.as_ref().or(fences.and_then(|fences| fences.device.as_ref()))
        {
            let released = device.released.entry(address).or_default();
            *released = released.join(&moment.clock(slot).export(self.block));
            self.has_exported = true;
        }
    }
}
