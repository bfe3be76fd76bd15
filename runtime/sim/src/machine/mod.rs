//! Runs a launch. This file schedules clusters; `cluster` schedules their warps, and `warp` a warp's divergent lanes.

mod access;
mod aligned;
mod barrier;
mod bulk;
mod cluster;
mod collective;
mod copy;
mod deadlock;
mod mbarrier;
mod memory;
mod peers;
mod print;
mod products;
mod scheduler;
mod span;
mod step;
mod warp;
mod wgmma;

use crate::check::DeviceOrder;
use crate::isa::MULTIPROCESSORS;
use crate::launch::{Launch, Memory, Options};
use crate::program::{Entry, Program};
use crate::registers::WARP_SIZE;
use crate::report::{Finding, FindingKind, Outcome, SimError, Site};
use crate::space::Space;
use crate::syntax::Variable;

use cluster::{Cluster, Progress};
use memory::DeviceMemory;
use scheduler::Scheduler;

const MAX_CLUSTER_BLOCKS: u64 = 16;
const TENSOR_MAP_BYTES: u64 = 128;
const TENSOR_MAP_ALIGNMENT: u64 = 64;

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
    let clusters = count_clusters(entry, launch).map_err(SimError::Launch)?;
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
    let finding = device.run(clusters).err().map(|finding| *finding);
    Ok(Outcome { finding, printed: String::from_utf8_lossy(&device.printed).into_owned() })
}

fn find_entry<'p>(program: &'p Program, launch: &Launch<'_>) -> Result<&'p Entry, String> {
    let Launch { entry: name, threads, .. } = *launch;
    let entry = program.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
        let names: Vec<_> = program.entries.iter().map(|entry| &entry.name).collect();
        format!("the PTX has no entry `{name}`; its entries are {names:?}")
    })?;
    let (most, params) = (entry.bounds.max_threads.unwrap_or(1024).min(1024), entry.params.len());
    let (words, given) = (launch.params.len(), launch.params.len() + launch.tensor_maps.len());
    for (number, map) in launch.tensor_maps.iter().enumerate() {
        map.check().map_err(|rule| format!("tensor map {number} needs {rule}, and is {map:?}"))?;
    }
    let is_map =
        |param: &Variable| param.bytes == TENSOR_MAP_BYTES && param.address.is_multiple_of(TENSOR_MAP_ALIGNMENT);
    let shared = program.storage.static_shared_bytes + u64::from(launch.shared_bytes);
    match entry.bounds.required_threads {
        Some(required) if required != u64::from(threads) => {
            Err(format!("`{name}` needs {required} threads, not {threads}"))
        }
        _ if !(1..=most).contains(&threads.into()) => Err(format!("`{name}` takes 1 to {most} threads, not {threads}")),
        _ if params != given => Err(format!("`{name}` takes {params} parameters, not {given}")),
        _ if entry.params[..words].iter().any(|param| param.bytes > 8) => {
            Err(format!("`{name}` has a parameter of over 64 bits"))
        }
        _ if !entry.params[words..].iter().all(is_map) => {
            Err(format!("`{name}` must declare each tensor map as `.param .align 64 .b8 name[128]`"))
        }
        _ if shared > Space::Shared.capacity() => {
            Err(format!("a block has {} bytes of shared memory, not {shared}", Space::Shared.capacity()))
        }
        _ => Ok(entry),
    }
}

fn count_clusters(entry: &Entry, &Launch { grid, cluster, .. }: &Launch<'_>) -> Result<u32, String> {
    const LIMITS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    if grid.iter().zip(LIMITS).any(|(&extent, limit)| extent > limit) {
        return Err(format!("a grid is at most {LIMITS:?}, not {grid:?}"));
    }
    let blocks: u64 = grid.map(u64::from).iter().product();
    let blocks = u32::try_from(blocks).map_err(|_| format!("a launch has fewer than 2^32 blocks, not {blocks}"))?;
    let most = entry.bounds.max_cluster_blocks.unwrap_or(u64::MAX).min(MAX_CLUSTER_BLOCKS);
    let size = cluster.into_iter().fold(1, u32::saturating_mul);
    match entry.bounds.cluster {
        Some(required) if required != cluster => {
            Err(format!("`{}` needs clusters of {required:?}, not {cluster:?}", entry.name))
        }
        _ if !(1..=most).contains(&size.into()) => Err(format!("a cluster has 1 to {most} blocks, not {cluster:?}")),
        _ if (0..3).any(|axis| !grid[axis].is_multiple_of(cluster[axis])) => {
            Err(format!("the grid {grid:?} is no multiple of the cluster {cluster:?}"))
        }
        _ => Ok(blocks / size),
    }
}

impl Device<'_> {
    /// Runs clusters one at a time and in order. More become resident only while all that are poll global memory.
    fn run(&mut self, clusters: u32) -> Checked {
        let most_resident = MULTIPROCESSORS as usize * (64 / self.block_warps()).min(32) / self.cluster_size();
        let mut waiting = 0..clusters;
        let (mut resident, mut spare) = (Vec::new(), Vec::new());
        let mut wanted = 1;
        loop {
            for number in waiting.by_ref().take(wanted - resident.len()) {
                let mut cluster = spare.pop().unwrap_or_else(|| Cluster::new(self));
                cluster.start(self, number);
                resident.push(cluster);
            }
            let before = resident.len();
            if before == 0 {
                return Ok(());
            }
            for mut cluster in std::mem::take(&mut resident) {
                match cluster.run(self)? {
                    Progress::Polling => resident.push(cluster),
                    Progress::Finished => {
                        self.deadline = self.steps.saturating_add(self.options.step_budget);
                        spare.push(cluster);
                    }
                }
            }
            wanted = if resident.len() == before { (2 * before).min(most_resident) } else { resident.len().max(1) };
        }
    }

    fn block_warps(&self) -> usize {
        (self.launch.threads as usize).div_ceil(WARP_SIZE)
    }

    fn cluster_size(&self) -> usize {
        self.launch.cluster.iter().product::<u32>() as usize
    }

    /// The place in the grid of a cluster's block. Both clusters and ranks count with x fastest.
    fn coordinates(&self, cluster: u32, rank: usize) -> [u32; 3] {
        let Launch { grid, cluster: shape, .. } = self.launch;
        let split = |number: u32, x: u32, y: u32| [number % x, number / x % y, number / x / y];
        let outer = split(cluster, grid[0] / shape[0], grid[1] / shape[1]);
        let inner = split(rank as u32, shape[0], shape[1]);
        std::array::from_fn(|axis| outer[axis] * shape[axis] + inner[axis])
    }

    fn site(&self, cluster: u32, warp: usize, lane: usize, pc: u32) -> Site {
        let position = self.program.code[pc as usize].position;
        Site {
            location: self.program.files.locate(position),
            ptx_line: position.ptx_line,
            block: self.coordinates(cluster, warp / self.block_warps()),
            warp: (warp % self.block_warps()) as u32,
            lane: lane as u32,
        }
    }
}

/// One warp in its turn, with all that it can reach.
struct Turn<'t, 'r> {
    device: &'t mut Device<'r>,
    cluster: &'t mut Cluster,
    /// Counted through the cluster.
    warp: usize,
    /// Of its block.
    rank: usize,
}

impl<'t, 'r> Turn<'t, 'r> {
    fn new(device: &'t mut Device<'r>, cluster: &'t mut Cluster, warp: usize) -> Self {
        Self { rank: warp / device.block_warps(), device, cluster, warp }
    }

    #[cold]
    fn finding(&self, kind: FindingKind, pc: u32, lane: usize, message: String) -> Box<Finding> {
        Box::new(Finding {
            kind,
            message,
            site: self.device.site(self.cluster.number, self.warp, lane, pc),
            notes: Vec::new(),
        })
    }
}
