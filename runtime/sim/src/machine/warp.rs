//! A warp: its registers, and where each of its lanes stands.

use super::copy::Copies;
use super::fallback::Fallbacks;
use super::idle::LastSpin;
use super::late::LateProducts;
use super::products::Products;
use crate::isa::Op;
use crate::program::{Instruction, Program};
use crate::registers::{JUNK, Lanes, Registers, WARP_SIZE};

/// Lanes that stand at the same instruction.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub pc: u32,
    pub lanes: Lanes,
}

pub(super) struct Warp {
    /// The one that it has entered last, in a persistent kernel.
    pub logical_block: Option<[u32; 3]>,
    pub registers: Registers,
    /// The local memory of one lane after another.
    local: Vec<u8>,
    /// The lanes that the block has in this warp.
    pub present: Lanes,
    /// Those that have not exited.
    pub live: Lanes,
    /// The lanes that exited last, and where.
    pub exit: Path,
    ready: Vec<Path>,
    /// At a collective or a barrier.
    pub parked: Vec<Path>,
    /// The block's barrier at which the whole warp has arrived and waits.
    pub waits_at: Option<usize>,
    /// Lanes that spin, and run again only once the others have had their turn.
    yielded: Lanes,
    pub polls: Polls,
    pub last_spin: LastSpin,
    /// How many waits at mbarriers have failed since the warp last did something that others can see.
    pub failed_waits: u32,
    /// The lanes that have arrived in the present phase of the cluster's barrier.
    pub arrived_in_cluster: Lanes,
    /// Those whose phase has completed, and that have yet to wait for it.
    pub passes_in_cluster: Lanes,
    /// By kind of group, once there are any.
    pub copies: [Option<Box<Copies>>; 2],
    pub fallbacks: Option<Box<Fallbacks>>,
    pub products: Products,
    pub late: LateProducts,
    /// What `setmaxnreg` has left each thread.
    pub register_count: Option<u32>,
    /// Whether it has run `setmaxnreg` since it last met its warpgroup at a barrier.
    pub has_resized: bool,
}

fn merge(paths: &mut Vec<Path>, new: Path) {
    match paths.iter_mut().find(|path| path.pc == new.pc) {
        Some(path) => path.lanes |= new.lanes,
        None if new.lanes != 0 => paths.push(new),
        None => {}
    }
}

impl Warp {
    pub fn new(program: &Program, present: Lanes) -> Self {
        let mut registers = Registers::new(program.register_count);
        program.literals.iter().for_each(|&(reg, bits)| registers[reg] = [bits; WARP_SIZE]);
        Self {
            logical_block: None,
            registers,
            local: vec![JUNK as u8; program.storage.local_bytes as usize * WARP_SIZE],
            present,
            live: 0,
            exit: Path { pc: 0, lanes: 0 },
            ready: Vec::new(),
            parked: Vec::new(),
            waits_at: None,
            yielded: 0,
            polls: Polls::default(),
            last_spin: LastSpin::default(),
            failed_waits: 0,
            arrived_in_cluster: 0,
            passes_in_cluster: 0,
            copies: [None, None],
            fallbacks: None,
            products: Products::default(),
            late: LateProducts::default(),
            register_count: None,
            has_resized: false,
        }
    }

    /// Registers and local memory keep what the last block left, as on the hardware.
    pub fn start(&mut self, pc: u32) {
        (self.live, self.yielded, self.polls) = (self.present, 0, Polls::default());
        (self.failed_waits, self.arrived_in_cluster, self.passes_in_cluster) = (0, 0, 0);
        (self.copies, self.fallbacks, self.products, self.register_count) = Default::default();
        (self.logical_block, self.has_resized) = (None, false);
        self.resume(pc, self.present);
    }

    pub fn local(&mut self, lane: usize) -> &mut [u8] {
        let bytes = self.local.len() / WARP_SIZE;
        &mut self.local[lane * bytes..][..bytes]
    }

    pub fn can_run(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn resume(&mut self, pc: u32, lanes: Lanes) {
        merge(&mut self.ready, Path { pc, lanes });
    }

    pub fn park(&mut self, pc: u32, lanes: Lanes) {
        merge(&mut self.parked, Path { pc, lanes });
    }

    /// The lanes that are parked at an instruction of some kind.
    pub fn parked_at(&self, code: &[Instruction], is_kind: impl Fn(&Op) -> bool) -> Lanes {
        self.parked.iter().filter(|path| is_kind(&code[path.pc as usize].op)).fold(0, |lanes, path| lanes | path.lanes)
    }

    /// The instruction at which all 32 lanes are parked.
    pub fn whole_at(&self) -> Option<u32> {
        self.parked.first().filter(|path| path.lanes == Lanes::MAX).map(|path| path.pc)
    }

    /// Sends parked `lanes` on to their next instruction.
    pub fn unpark(&mut self, lanes: Lanes) {
        self.parked.retain_mut(|path| {
            merge(&mut self.ready, Path { pc: path.pc + 1, lanes: path.lanes & lanes });
            path.lanes &= !lanes;
            path.lanes != 0
        });
    }

    pub fn yield_to_others(&mut self, lanes: Lanes) {
        self.yielded |= lanes;
    }

    /// Takes the path to run next, with the rank at which it has caught up with another.
    pub fn take_path(&mut self, code: &[Instruction]) -> Option<(Path, u32)> {
        if self.ready.iter().all(|path| path.lanes & !self.yielded == 0) {
            self.yielded = 0;
        }
        let yielded = self.yielded;
        let rank = |path: &Path| if path.lanes & !yielded == 0 { u32::MAX } else { code[path.pc as usize].rank };
        let first = (0..self.ready.len()).min_by_key(|&at| rank(&self.ready[at]))?;
        let path = self.ready.swap_remove(first);
        Some((path, self.ready.iter().map(rank).min().unwrap_or(u32::MAX)))
    }
}

/// Tells a loop that waits for memory to change from one that merely reads volatile data.
#[derive(Default)]
pub(super) struct Polls {
    recent: [(u32, u64); 4],
    count: usize,
    suspicion: u32,
}

impl Polls {
    /// The instruction and the address of the last strong reads, if they were all alike.
    pub fn awaited(&self) -> Option<(u32, u64)> {
        Some(self.recent[0]).filter(|&first| self.count >= 4 && self.recent == [first; 4])
    }

    /// Notes a strong read that wrote nothing new, and says whether it is time to let others run.
    pub fn is_spinning(&mut self, pc: u32, address: u64) -> bool {
        self.suspicion += if self.recent.contains(&(pc, address)) { 256 } else { 1 };
        self.count += 1;
        self.recent[self.count % 4] = (pc, address);
        let spins = self.suspicion >= 1024;
        self.suspicion %= 1024;
        spins
    }
}
