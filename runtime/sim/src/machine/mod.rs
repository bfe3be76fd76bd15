//! Runs a launch. This file schedules blocks; `block` schedules a block's actors, and `warp` a warp's divergent lanes.

mod access;
mod barrier;
mod block;
mod collective;
mod deadlock;
mod memory;
mod print;
mod step;
mod warp;

use crate::check::DeviceOrder;
use crate::isa::MULTIPROCESSORS;
use crate::launch::{Launch, Memory, Options};
use crate::program::{Entry, Program};
use crate::registers::WARP_SIZE;
use crate::report::{Finding, FindingKind, Outcome, SimError, Site};
use crate::space::Space;

use block::{Block, Progress, Scheduler};
use memory::DeviceMemory;

/// A finding stops the launch.
type Checked<T = ()> = Result<T, Box<Finding>>;

/// What all blocks of a launch share.
struct Device<'r> {
    program: &'r Program,
    entry: &'r Entry,
    launch: Launch<'r>,
    options: Options,
    memory: DeviceMemory<'r>,
    order: DeviceOrder,
    scheduler: Scheduler,
    printed: Vec<u8>,
    /// The instructions that warps have run, which also serves as the time.
    steps: u64,
    /// The step by which some block must have ended.
    deadline: u64,
}

pub(crate) fn run(
    program: &Program,
    launch: &Launch<'_>,
    memory: &mut Memory<'_>,
    options: &Options,
) -> Result<Outcome, SimError> {
    let entry = find_entry(program, launch).map_err(SimError::Launch)?;
    let blocks = count_blocks(launch.grid).map_err(SimError::Launch)?;
    let mut global_variables = program.storage.global.clone();
    let mut device = Device {
        program,
        entry,
        launch: *launch,
        options: *options,
        memory: DeviceMemory::new(memory, &mut global_variables, entry, launch.params, options.checks)
            .map_err(SimError::Launch)?,
        order: DeviceOrder::default(),
        scheduler: Scheduler::new(options.seed),
        printed: Vec::new(),
        steps: 0,
        deadline: options.step_budget,
    };
    let finding = device.run(blocks).err().map(|finding| *finding);
    Ok(Outcome { finding, printed: String::from_utf8_lossy(&device.printed).into_owned() })
}

fn find_entry<'p>(program: &'p Program, launch: &Launch<'_>) -> Result<&'p Entry, String> {
    let Launch { entry: name, threads, .. } = *launch;
    let entry = program.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
        let names: Vec<_> = program.entries.iter().map(|entry| &entry.name).collect();
        format!("the PTX has no entry `{name}`; its entries are {names:?}")
    })?;
    let (most, params) = (entry.max_threads.unwrap_or(1024).min(1024), entry.params.len());
    let shared = program.storage.static_shared_bytes + u64::from(launch.shared_bytes);
    match entry.required_threads {
        Some(required) if required != u64::from(threads) => {
            Err(format!("`{name}` needs {required} threads, not {threads}"))
        }
        _ if !(1..=most).contains(&threads.into()) => Err(format!("`{name}` takes 1 to {most} threads, not {threads}")),
        _ if params != launch.params.len() => {
            Err(format!("`{name}` takes {params} parameters, not {}", launch.params.len()))
        }
        _ if entry.params.iter().any(|param| param.bytes > 8) => {
            Err(format!("`{name}` has a parameter of over 64 bits"))
        }
        _ if shared > Space::Shared.capacity() => {
            Err(format!("a block has {} bytes of shared memory, not {shared}", Space::Shared.capacity()))
        }
        _ => Ok(entry),
    }
}

fn count_blocks(grid: [u32; 3]) -> Result<u32, String> {
    const LIMITS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    if grid.iter().zip(LIMITS).any(|(&extent, limit)| extent > limit) {
        return Err(format!("a grid is at most {LIMITS:?}, not {grid:?}"));
    }
    let blocks: u64 = grid.map(u64::from).iter().product();
    blocks.try_into().map_err(|_| format!("a launch has fewer than 2^32 blocks, not {blocks}"))
}

impl Device<'_> {
    /// Runs blocks one at a time and in order. More become resident only while all that are poll global memory.
    fn run(&mut self, blocks: u32) -> Checked {
        let most_resident =
            MULTIPROCESSORS as usize * (64 / (self.launch.threads as usize).div_ceil(WARP_SIZE)).min(32);
        let mut waiting = 0..blocks;
        let (mut resident, mut spare) = (Vec::new(), Vec::new());
        let mut wanted = 1;
        loop {
            for number in waiting.by_ref().take(wanted - resident.len()) {
                let mut block = spare.pop().unwrap_or_else(|| Block::new(self));
                block.start(self, number);
                resident.push(block);
            }
            let before = resident.len();
            if before == 0 {
                return Ok(());
            }
            for mut block in std::mem::take(&mut resident) {
                match block.run(self)? {
                    Progress::Polling => resident.push(block),
                    Progress::Finished => {
                        self.deadline = self.steps.saturating_add(self.options.step_budget);
                        spare.push(block);
                    }
                }
            }
            wanted = if resident.len() == before { (2 * before).min(most_resident) } else { resident.len().max(1) };
        }
    }

    fn coordinates(&self, block: u32) -> [u32; 3] {
        let [x, y, _] = self.launch.grid;
        [block % x, block / x % y, block / x / y]
    }

    fn site(&self, block: u32, warp: usize, lane: usize, pc: u32) -> Site {
        let position = self.program.code[pc as usize].position;
        Site {
            location: self.program.files.locate(position),
            ptx_line: position.ptx_line,
            block: self.coordinates(block),
            warp: warp as u32,
            lane: lane as u32,
        }
    }
}

/// One warp in its turn, with all that it can reach.
struct Turn<'t, 'r> {
    device: &'t mut Device<'r>,
    block: &'t mut Block,
    warp: usize,
}

impl Turn<'_, '_> {
    #[cold]
    fn finding(&self, kind: FindingKind, pc: u32, lane: usize, message: String) -> Box<Finding> {
        Box::new(Finding {
            kind,
            message,
            site: self.device.site(self.block.number, self.warp, lane, pc),
            notes: Vec::new(),
        })
    }
}
