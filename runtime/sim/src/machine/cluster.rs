//! A cluster: the state of its blocks, and the turns that their warps take.
//!
//! A launch without clusters has clusters of one block.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::barrier::Barriers;
use super::mbarrier::Mbarriers;
use super::multicast::Multicasts;
use super::peers::Meeting;
use super::transit::Transit;
use super::warp::Warp;
use super::{Checked, Device, Turn, deadlock};
use crate::check::{ClusterOrder, InFlight, Record, Shadow};
use crate::isa::Thread;
use crate::launch::Bytes;
use crate::registers::{Lanes, WARP_SIZE};
use crate::space::Space;

/// What shared memory holds before it is written: a NaN in every format, so that multiplying it shows.
const UNWRITTEN: u8 = 0xff;

pub(super) struct Cluster {
    /// Counted with x fastest.
    pub number: u32,
    /// By rank.
    pub blocks: Vec<Block>,
    /// Those of one block after another.
    pub warps: Vec<Warp>,
    pub order: ClusterOrder,
    /// In shared memory.
    pub in_flight: InFlight,
    pub multicasts: Multicasts,
    pub mbarriers: Mbarriers,
    pub meeting: Meeting,
    pub transit: Transit,
    /// Set by a warp that may be waiting for another cluster, since it keeps finding global memory unchanged, and by
    /// one that is at the end of its head start, or of a launch that must end early.
    pub gives_way: bool,
    /// The warp whose turn it is, if it can run.
    next: usize,
}

pub(super) struct Block {
    /// Its part of [`Cluster::warps`].
    pub warps: Range<usize>,
    /// The shared address of the first byte of `shared`.
    pub base: u64,
    pub shared: Vec<u8>,
    /// None if checks are off.
    pub shadow: Option<Shadow>,
    pub barriers: Barriers,
    /// By slot, the latest access to `shared` by a peer or TMA. The block must outlive each.
    pub visits: FxHashMap<usize, Record>,
    /// What warpgroups have given up with `setmaxnreg`, for each of their threads.
    pub spare_registers: u32,
}

pub(super) enum Progress {
    Finished,
    GaveWay,
    /// It could go on, but has had its turns.
    Preempted,
}

impl Block {
    /// Its shared memory, with the address of the first byte.
    #[inline]
    pub fn parts(&mut self) -> (u64, Bytes<'_>, Option<&mut Shadow>) {
        (self.base, Bytes::Writable(&mut self.shared), self.shadow.as_mut())
    }
}

impl Cluster {
    /// The storage for a cluster, which one cluster after another can [`start`](Self::start) in. None if the host has no
    /// memory for it.
    pub fn new(device: &Device<'_>) -> Option<Self> {
        let (storage, threads) = (&device.program.storage, device.launch.threads as usize);
        let bytes = match device.launch.shared_bytes {
            0 => storage.static_shared_bytes,
            dynamic => storage.dynamic_shared_address() - Space::Shared.first_address() + u64::from(dynamic),
        } as usize;
        let thread_bytes = device.program.register_count as usize * size_of::<u64>() + storage.local_bytes as usize;
        let block_bytes = bytes + device.block_warps() * WARP_SIZE * thread_bytes;
        let headroom = &device.supervisor.headroom;
        headroom.claim(device.cluster_size() * block_bytes).then_some(())?;
        let (mut blocks, mut warps) = (Vec::new(), Vec::new());
        for rank in 0..device.cluster_size() {
            let (first_warp, base) = (warps.len(), Space::in_block(Space::Shared.first_address(), rank));
            let lanes = |first: usize| Lanes::MAX >> (first + WARP_SIZE).saturating_sub(threads);
            warps.extend((0..threads).step_by(WARP_SIZE).map(|first| Warp::new(device.program, lanes(first))));
            blocks.push(Block {
                warps: first_warp..warps.len(),
                base,
                shared: vec![UNWRITTEN; bytes],
                shadow: device.options.checks.then(|| Shadow::new(base, bytes, false, headroom)),
                barriers: Barriers::default(),
                visits: FxHashMap::default(),
                spare_registers: 0,
            });
        }
        let (order, in_flight, multicasts, mbarriers, meeting, transit) = Default::default();
        Some(Self {
            number: 0,
            blocks,
            warps,
            order,
            in_flight,
            multicasts,
            mbarriers,
            meeting,
            transit,
            gives_way: false,
            next: 0,
        })
    }

    pub fn start(&mut self, device: &mut Device<'_>, number: u32) {
        (self.number, self.next) = (number, 0);
        (self.multicasts, self.mbarriers, self.meeting) = Default::default();
        self.in_flight.clear();
        for (rank, block) in self.blocks.iter_mut().enumerate() {
            let common = Thread {
                thread: 0,
                threads: device.launch.threads,
                block: device.coordinates(number, rank),
                grid: device.launch.grid,
                cluster: device.launch.cluster,
                rank: rank as u32,
                has_clusters: device.cluster_size() > 1 || device.entry.bounds.cluster.is_some(),
                dynamic_shared: device.launch.shared_bytes,
                static_shared: device.program.storage.static_shared_bytes as u32,
            };
            for (first, warp) in (0..).step_by(WARP_SIZE).zip(&mut self.warps[block.warps.clone()]) {
                warp.start(device.entry.start);
                for &(reg, special) in &device.program.specials {
                    let value = |lane| special.value(&Thread { thread: first + lane as u32, ..common }).into();
                    warp.registers[reg] = std::array::from_fn(value);
                }
            }
            device.hasten_checkpoint(block.shared.len() as u64 / 256);
            (block.barriers, block.visits, block.spare_registers) = Default::default();
            block.shadow.iter_mut().for_each(Shadow::clear);
            // With checks off a read may see it, and which block had this storage last depends on the host's threads.
            if device.program.multiplies || !device.options.checks {
                block.shared.fill(UNWRITTEN);
            }
        }
        if device.options.checks {
            self.order.start(&mut device.order, number, self.warps.len());
        }
    }

    /// Gives its warps up to `turns` turns.
    pub fn run(&mut self, device: &mut Device<'_>, turns: u64) -> Checked<Progress> {
        let warps = self.warps.len();
        for _ in 0..turns {
            self.deliver_signals(device)?;
            let (skipped, steps) = device.scheduler.next_turn(warps);
            let mut candidates = (0..warps).map(|later| (self.next + skipped + later) % warps);
            if let Some(warp) = candidates.find(|&warp| self.warps[warp].can_run()) {
                self.next = warp + 1;
                let is_busy = !self.transit.is_empty() || !self.warps[warp].late.is_empty();
                let mut turn = Turn::new(device, self, warp);
                if is_busy && turn.device.scheduler.ends_early() {
                    turn.end_all_work()?;
                }
                turn.run(steps)?;
            } else if !self.time_out_waits(&device.program.code) {
                Turn::new(device, self, 0).end_all_work()?;
                if let Some(finding) = deadlock::describe(device, self) {
                    return Err(Box::new(finding));
                }
                self.order.finish(&mut device.order);
                (device.supervisor.watch.progress)(self.blocks.len() as u64);
                return Ok(Progress::Finished);
            }
            if std::mem::take(&mut self.gives_way) {
                return Ok(Progress::GaveWay);
            }
        }
        Ok(Progress::Preempted)
    }

    /// The rank of the block in which an address of `space` lies, or should, for a thread of block `own`.
    #[inline]
    pub fn owner(&self, own: usize, space: Space, address: u64) -> usize {
        if space == Space::Cluster { Space::rank_of(address).min(self.blocks.len() - 1) } else { own }
    }
}
