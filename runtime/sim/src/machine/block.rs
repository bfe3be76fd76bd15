//! A block: its state, and the turns that its actors take.

use super::barrier::Barriers;
use super::warp::Warp;
use super::{Checked, Device, Turn, deadlock};
use crate::check::{BlockOrder, Shadow};
use crate::isa::Thread;
use crate::registers::{JUNK, Lanes, WARP_SIZE};
use crate::space::Space;

pub(super) struct Block {
    /// Counted with x fastest.
    pub number: u32,
    pub warps: Vec<Warp>,
    /// From the first address of shared memory.
    pub shared: Vec<u8>,
    /// None if checks are off.
    pub shadow: Option<Shadow>,
    pub order: BlockOrder,
    pub barriers: Barriers,
    /// Set by a warp that keeps finding global memory unchanged, and so may be waiting for another block.
    pub polls_global: bool,
    /// The actor whose turn it is, if it can run.
    next: usize,
}

pub(super) enum Progress {
    Finished,
    Polling,
}

impl Block {
    /// The storage for a block, which one block after another can [`start`](Self::start) in.
    pub fn new(device: &Device<'_>) -> Self {
        let (storage, threads) = (&device.program.storage, device.launch.threads as usize);
        let first = Space::Shared.first_address();
        let bytes = match device.launch.shared_bytes {
            0 => storage.static_shared_bytes,
            dynamic => storage.dynamic_shared_address() - first + u64::from(dynamic),
        } as usize;
        let lanes = |first: usize| Lanes::MAX >> (first + WARP_SIZE).saturating_sub(threads);
        Self {
            number: 0,
            warps: (0..threads).step_by(WARP_SIZE).map(|first| Warp::new(device.program, lanes(first))).collect(),
            shared: vec![JUNK as u8; bytes],
            shadow: device.options.checks.then(|| Shadow::new(first, bytes, false)),
            order: BlockOrder::default(),
            barriers: Barriers::default(),
            polls_global: false,
            next: 0,
        }
    }

    pub fn start(&mut self, device: &mut Device<'_>, number: u32) {
        (self.number, self.next, self.barriers) = (number, 0, Barriers::default());
        let common = Thread {
            thread: 0,
            threads: device.launch.threads,
            block: device.coordinates(number),
            grid: device.launch.grid,
            dynamic_shared: device.launch.shared_bytes,
            static_shared: device.program.storage.static_shared_bytes as u32,
        };
        for (first, warp) in (0..).step_by(WARP_SIZE).zip(&mut self.warps) {
            warp.start(device.entry.start);
            for &(reg, special) in &device.program.specials {
                warp.registers[reg] =
                    std::array::from_fn(|lane| special.value(&Thread { thread: first + lane as u32, ..common }).into());
            }
        }
        if let Some(shadow) = &mut self.shadow {
            shadow.clear();
            self.order.start(&mut device.order, number, self.warps.len());
        }
    }

    pub fn run(&mut self, device: &mut Device<'_>) -> Checked<Progress> {
        let actors = self.warps.len();
        while !std::mem::take(&mut self.polls_global) {
            let (skipped, steps) = device.scheduler.next_turn(actors);
            let mut candidates = (0..actors).map(|later| (self.next + skipped + later) % actors);
            let Some(warp) = candidates.find(|&warp| self.warps[warp].can_run()) else {
                return match deadlock::describe(device, self) {
                    Some(finding) => Err(Box::new(finding)),
                    None => {
                        self.order.finish(&mut device.order);
                        Ok(Progress::Finished)
                    }
                };
            };
            self.next = warp + 1;
            Turn { device, block: self, warp }.run(steps)?;
        }
        Ok(Progress::Polling)
    }
}

/// Decides who runs next, and for how long. Seed 0 takes actors in order and gives long turns.
pub(super) struct Scheduler {
    state: Option<u64>,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self { state: (seed != 0).then_some(seed) }
    }

    /// How many actors to pass over, and how many steps the next one may take.
    fn next_turn(&mut self, actors: usize) -> (usize, u64) {
        let Some(state) = &mut self.state else { return (0, 1 << 14) };
        // A linear congruential generator, of which only the high bits are used. A seed must mean the same for ever.
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((*state >> 48) as usize % actors, 1 + (*state >> 38 & 0x3ff >> (*state >> 35 & 7)))
    }
}
