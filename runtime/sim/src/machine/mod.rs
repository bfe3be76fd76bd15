//! Runs a launch. `grid` schedules clusters, `cluster` their warps, and `warp` a warp's divergent lanes.

mod access;
mod aligned;
mod barrier;
mod bulk;
mod cluster;
mod collective;
mod copy;
mod counts;
mod deadlock;
mod fallback;
mod grid;
mod idle;
mod late;
mod mbarrier;
mod memory;
mod multicast;
mod naming;
mod narrow;
mod peers;
mod print;
mod products;
mod region;
mod scheduler;
mod site;
mod span;
mod step;
mod supervisor;
mod transit;
mod warp;
mod wgmma;

use rustc_hash::FxHashMap;

use crate::check::{DeviceOrder, InFlight};
use crate::label::Label;
use crate::launch::{Launch, Memory, Options, Watch};
use crate::program::{EntryPoint, Program};
use crate::registers::WARP_SIZE;
use crate::report::{Finding, FindingKind, Outcome, SimError};
use crate::space::Space;
use crate::syntax::Variable;

use cluster::Cluster;
use counts::Counts;
use grid::Queue;
use region::{DeviceMemory, SharedMapping};
use scheduler::Scheduler;
use supervisor::Supervisor;

const MAX_CLUSTER_BLOCKS: u64 = 16;
const TENSOR_MAP_BYTES: u64 = 128;
const TENSOR_MAP_ALIGNMENT: u64 = 64;

/// A finding stops the launch.
type Checked<T = ()> = Result<T, Box<Finding>>;

/// What all blocks of a launch share. Each core that gives head starts has one of its own, over the same memory.
struct Device<'r> {
    program: &'r Program,
    entry: &'r EntryPoint,
    launch: Launch<'r>,
    options: Options,
    memory: DeviceMemory<'r>,
    labels: &'r [Label],
    order: DeviceOrder,
    /// In global memory.
    in_flight: InFlight,
    scheduler: Scheduler,
    printed: Vec<u8>,
    /// By cluster and rank, the logical block that a block has entered last. The checks name accesses of ended blocks.
    entered: FxHashMap<(u32, usize), [u32; 3]>,
    /// The instructions that warps have run, which also serves as the time.
    steps: u64,
    /// The step by which some block must have ended.
    deadline: u64,
    /// Whether clusters must stop before they do anything whose order others can see.
    gives_head_starts: bool,
    spins: idle::Spins,
    counts: Counts,
    supervisor: &'r Supervisor<'r>,
    /// The step at which to ask the supervisor whether to go on.
    checkpoint: u64,
}

pub(crate) fn run(
    program: &Program,
    launch: &Launch<'_>,
    memory: &mut Memory<'_>,
    options: &Options,
    watch: Watch<'_>,
) -> Result<Outcome, SimError> {
    let entry = find_entry(program, launch).map_err(SimError::Launch)?;
    let clusters = count_clusters(entry, launch).map_err(SimError::Launch)?;
    let supervisor = &Supervisor::new(watch);
    supervisor.headroom.claim(program.storage.global.len() + region::page_table_bytes(memory));
    supervisor.verdict(options)?;
    let mut global_variables = program.storage.global.clone();
    let Memory { regions, labels } = memory;
    let labels = &labels[..];
    let mappings = region::mappings(regions, &mut global_variables).map_err(SimError::Launch)?;
    let device = |regions, gives_head_starts| Device {
        program,
        entry,
        launch: *launch,
        options: *options,
        memory: DeviceMemory::new(regions, entry, launch.params),
        labels,
        order: DeviceOrder::new(
            &program.code,
            (launch.threads as usize).div_ceil(WARP_SIZE),
            options.independent_blocks,
        ),
        in_flight: InFlight::default(),
        scheduler: Scheduler::new(options.seed),
        printed: Vec::new(),
        entered: FxHashMap::default(),
        steps: 0,
        deadline: options.step_budget,
        gives_head_starts,
        spins: idle::Spins::default(),
        counts: vec![Default::default(); if options.counts { program.code.len() } else { 0 }],
        supervisor,
        checkpoint: 0,
    };
    let shared: Vec<_>;
    let (mut device, cores) = if options.checks {
        (
            device(mappings.into_iter().map(|mapping| mapping.into_region(&supervisor.headroom)).collect(), false),
            Vec::new(),
        )
    } else {
        shared = mappings.into_iter().map(SharedMapping::new).collect();
        let regions = || shared.iter().map(SharedMapping::region).collect();
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(clusters as usize);
        (device(regions(), false), (0..cores).map(|_| device(regions(), true)).collect())
    };
    let mut queue = Queue::new(clusters, cores);
    let finding = device.run(&mut queue).err().map(|finding| *finding);
    supervisor.verdict(options)?;
    let counts = counts::by_line(program, queue.cores.iter().chain([&device]).map(|core| &core.counts));
    let printed =
        String::from_utf8(device.printed).unwrap_or_else(|text| String::from_utf8_lossy(text.as_bytes()).into());
    Ok(Outcome { finding, printed, counts })
}

fn find_entry<'p>(program: &'p Program, launch: &Launch<'_>) -> Result<&'p EntryPoint, String> {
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

fn count_clusters(entry: &EntryPoint, &Launch { grid, cluster, .. }: &Launch<'_>) -> Result<u32, String> {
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
    /// Takes steps from the budget for work that is slow to simulate, and leaves the time as it is.
    fn spend(&mut self, steps: u32) {
        self.deadline = self.deadline.saturating_sub(steps.into());
        self.hasten_checkpoint(steps.into());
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
            site: self.device.site(self.cluster, self.warp, lane, pc),
            notes: Vec::new(),
        })
    }
}
