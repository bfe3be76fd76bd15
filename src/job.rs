//! Runs a kernel on [`Array`]s, on either device.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use mgpu_artifact::{Arg, Call, Grid, Param, Scalar, Variant};
use mgpu_runtime::{Buffer, Function, Gpu, Stream};

use crate::array::Storage;
use crate::simulate::{self, Bytes};
use crate::tune::stopwatch;
use crate::{Array, Error, Kernel, LineCounts, Profiler, SimOptions, Specialization, Tuning};

/// In the simulator, each storage begins at a multiple of this: the same on every run, and far from its neighbours.
const SIMULATED_SPACING: u64 = 1 << 44;

/// Where a kernel runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A GPU if there is one that can run the kernel, and otherwise the simulator.
    #[default]
    Auto,
    /// The first GPU that can run the kernel.
    Gpu,
    /// The simulator.
    Sim,
}

impl FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu),
            "sim" => Ok(Self::Sim),
            _ => Err(format!("there is no device {name:?}; expected auto, gpu or sim")),
        }
    }
}

/// An argument in the host's memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// For a scalar parameter.
    Scalar(Scalar),
    /// For a `memref` parameter.
    Array(Array),
}

impl Value {
    /// As an argument, with an array at its address in the host's memory.
    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Self::Scalar(scalar) => Arg::Scalar(*scalar),
            Self::Array(array) => Arg::Array(array.as_arg()),
        }
    }
}

impl<T: Into<Scalar>> From<T> for Value {
    fn from(value: T) -> Self {
        Self::Scalar(value.into())
    }
}

impl From<&Array> for Value {
    fn from(array: &Array) -> Self {
        Self::Array(array.clone())
    }
}

/// A kernel with its arguments checked, its variant compiled and its device chosen.
pub struct Job<'a> {
    kernel: &'a Kernel,
    memory: HostMemory<'a>,
    specialization: Arc<Specialization>,
    gpu: Option<&'static Gpu>,
    why_no_gpu: Option<mgpu_runtime::Error>,
    sim_options: SimOptions,
    profiler: Option<&'a Profiler>,
}

impl Kernel {
    /// Runs the kernel to its end, and leaves its results in the arrays. They may alias one another.
    pub fn run(&self, device: Device, grid: &[u64], args: &[Value]) -> Result<(), Error> {
        let grid = Grid::new(grid)?;
        self.prepare_for_grid(device, grid, args)?.run(grid)
    }

    /// The first half of [`run`](Self::run), for a caller that wants to see the variant or the device. The
    /// variant is that of [`specialize_for`](Self::specialize_for).
    pub fn prepare<'a>(&'a self, device: Device, args: &'a [Value]) -> Result<Job<'a>, Error> {
        self.job(device, None, args)
    }

    /// As [`prepare`](Self::prepare), with the variant for `grid`.
    pub fn prepare_for_grid<'a>(&'a self, device: Device, grid: Grid, args: &'a [Value]) -> Result<Job<'a>, Error> {
        self.job(device, Some(grid), args)
    }

    fn job<'a>(&'a self, device: Device, grid: Option<Grid>, args: &'a [Value]) -> Result<Job<'a>, Error> {
        let memory = HostMemory::of(args);
        // A storage is aligned alike on both devices, so the simulator's addresses give the GPU's facts too.
        let call = self.signature().bind(&memory.args(simulated_address))?;
        let call = grid.into_iter().try_fold(call, Call::on_grid)?;
        let (specialization, gpu, why_no_gpu) = match (device != Device::Sim).then(|| self.load_on_any_gpu(&call)) {
            None => (self.select(&call, None)?, None, None),
            Some(Ok((specialization, gpu))) => (specialization, Some(gpu), None),
            Some(Err(error)) => {
                // What is wrong with the kernel matters more than a missing GPU.
                let simulated = self.select(&call, None)?;
                let reason = match &error {
                    _ if device == Device::Gpu => None,
                    Error::Gpu(error) if error.is_unavailable() => Some(error.clone()),
                    // The kernel needs what the GPU's target lacks.
                    Error::Compile(_) => Gpu::open(0)?.check_target(&simulated.variant().target).err(),
                    _ => None,
                };
                (simulated, None, Some(reason.ok_or(error)?))
            }
        };
        Ok(Job {
            kernel: self,
            memory,
            specialization,
            gpu,
            why_no_gpu,
            sim_options: SimOptions::default(),
            profiler: None,
        })
    }

    /// Where no GPU can run the call, the error is that of the first.
    fn load_on_any_gpu(&self, call: &Call<'_>) -> Result<(Arc<Specialization>, &'static Gpu), Error> {
        let select = |gpu: &'static Gpu| -> Result<_, Error> {
            let specialization = self.select(call, Some(gpu))?;
            gpu.check_target(&specialization.variant().target)?;
            Ok((specialization, gpu))
        };
        let mut others = (1..).map_while(|ordinal| Gpu::open(ordinal).ok());
        let (specialization, gpu) =
            select(Gpu::open(0)?).or_else(|error| others.find_map(|gpu| select(gpu).ok()).ok_or(error))?;
        self.function(call, gpu).map(|_| (specialization, gpu))
    }
}

fn simulated_address(storage: usize) -> u64 {
    (storage as u64 + 1) * SIMULATED_SPACING
}

impl<'a> Job<'a> {
    /// The variant that runs, unless the facts of the grid then call for another.
    pub fn specialization(&self) -> &Specialization {
        &self.specialization
    }

    /// The GPU that it runs on, or `None` for the simulator.
    pub fn gpu(&self) -> Option<&'static Gpu> {
        self.gpu
    }

    /// Why [`Device::Auto`] chose the simulator.
    pub fn why_no_gpu(&self) -> Option<&mgpu_runtime::Error> {
        self.why_no_gpu.as_ref()
    }

    /// Sets how the simulator runs it.
    pub fn with_sim_options(self, sim_options: SimOptions) -> Self {
        Self { sim_options, ..self }
    }

    /// Sets who gets the ranges of a kernel that is compiled with [`Options::profile`](crate::Options::profile).
    #[doc(hidden)]
    pub fn with_profiler(self, profiler: &'a Profiler) -> Self {
        Self { profiler: Some(profiler), ..self }
    }

    /// Runs the kernel to its end. After a fault too, the arrays hold what it wrote.
    pub fn run(&self, grid: Grid) -> Result<(), Error> {
        let Some(gpu) = self.gpu else { return self.simulate(grid, &|_| {}).map(drop) };
        let uploaded = self.upload(gpu, grid)?;
        let ended = match self.profiler {
            Some(profiler) => uploaded.record(grid, self.kernel.select(&uploaded.call, self.gpu)?.variant(), profiler),
            None => uploaded.launch(grid).map(|()| Ok(gpu.wait(Stream::DEFAULT)?))?,
        };
        if matches!(ended, Ok(()) | Err(Error::Fault(_))) {
            for (storage, buffer) in self.memory.storages.iter().zip(&uploaded.buffers) {
                if self.writes(storage) {
                    buffer.read(&mut storage.lock())?;
                }
            }
        }
        ended
    }

    /// Times the kernel on the GPU, after a warm-up, and gives the time of one launch in each of `samples` bursts, in
    /// ascending order. It runs on copies of the arrays, the same for every launch.
    pub fn time(&self, grid: Grid, samples: usize) -> Result<Vec<Duration>, Error> {
        let gpu = self.gpu_for_timing()?;
        let uploaded = self.upload(gpu, grid)?;
        let burst = |count| stopwatch::burst(gpu, Stream::DEFAULT, count, || uploaded.launch(grid));
        let count = stopwatch::warm_up(burst)?;
        let mut times = (0..samples).map(|_| burst(count)).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        Ok(times)
    }

    /// As [`Kernel::tune`], on copies of the arrays. Later runs of this job take the winner too.
    #[expect(unsafe_code, reason = "a driver call")]
    pub fn tune(&self, grid: Grid) -> Result<Tuning, Error> {
        let gpu = self.gpu_for_timing()?;
        let Uploaded { buffers, .. } = self.upload(gpu, grid)?;
        // SAFETY: each array lies within its buffer.
        unsafe { self.kernel.tune(gpu, Stream::DEFAULT, grid, &self.memory.args(|storage| buffers[storage].address())) }
    }

    fn gpu_for_timing(&self) -> Result<&'static Gpu, Error> {
        let no_gpu = || mgpu_runtime::Error::NoDevice("the simulator was chosen, and it cannot time a kernel".into());
        Ok(self.gpu.ok_or_else(|| self.why_no_gpu.clone().unwrap_or_else(no_gpu))?)
    }

    fn writes(&self, storage: &Storage) -> bool {
        self.kernel.signature().params.iter().zip(self.memory.values).any(|pair| match pair {
            (Param::Array(param), Value::Array(array)) => param.written && std::ptr::eq(array.storage(), storage),
            _ => false,
        })
    }

    fn upload(&self, gpu: &'static Gpu, grid: Grid) -> Result<Uploaded<'_>, Error> {
        let buffers = self.memory.storages.iter().map(|storage| gpu.upload(&storage.lock()));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let call =
            self.kernel.signature().bind(&self.memory.args(|storage| buffers[storage].address()))?.on_grid(grid)?;
        Ok(Uploaded { function: self.kernel.function(&call, gpu)?, buffers, call })
    }

    /// As [`run`](Self::run), but always in the simulator. Whenever some blocks end, `progress` is told how many, on
    /// any thread. Gives the cost of each line's accesses, if [`SimOptions::counts`] asks for it.
    pub fn simulate(&self, grid: Grid, progress: &(dyn Fn(u64) + Sync)) -> Result<Vec<LineCounts>, Error> {
        let args = self.memory.args(simulated_address);
        let call = self.kernel.signature().bind(&args)?.on_grid(grid)?;
        let specialization = self.kernel.select(&call, self.gpu)?;
        let mut locked = self.memory.lock();
        let mut regions = simulate::regions(self.kernel.signature(), &args).into_iter().peekable();
        let mut mapped = Vec::new();
        for (storage, bytes) in locked.iter_mut().enumerate() {
            let (mut rest, mut address) = (&mut bytes[..], simulated_address(storage));
            while let Some(region) = regions.next_if(|region| region.addresses.start < simulated_address(storage + 1)) {
                let (start, end) = (region.addresses.start, region.addresses.end);
                let (bytes, after) = rest[(start - address) as usize..].split_at_mut((end - start) as usize);
                mapped.push((start, if region.written { Bytes::Written(bytes) } else { Bytes::Read(bytes) }));
                (rest, address) = (after, end);
            }
        }
        simulate::run(&specialization, grid, &call, mapped, &self.sim_options, self.profiler, progress)
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("kernel", self.kernel).field("gpu", &self.gpu()).finish_non_exhaustive()
    }
}

/// Arguments, and the distinct storages of their arrays.
struct HostMemory<'a> {
    values: &'a [Value],
    storages: Vec<&'a Storage>,
    /// For each value, the position of its storage; anything for a scalar.
    homes: Vec<usize>,
}

impl<'a> HostMemory<'a> {
    fn of(values: &'a [Value]) -> Self {
        let mut storages = Vec::<&Storage>::new();
        let home = |value: &'a Value| {
            let Value::Array(array) = value else { return 0 };
            storages.iter().position(|&known| std::ptr::eq(known, array.storage())).unwrap_or_else(|| {
                storages.push(array.storage());
                storages.len() - 1
            })
        };
        let homes = values.iter().map(home).collect();
        Self { values, storages, homes }
    }

    /// The arguments as a device sees them that holds each storage at `address_of` its position.
    fn args(&self, address_of: impl Fn(usize) -> u64) -> Vec<Arg<'a>> {
        let arg = |(value, &home): (&'a Value, &usize)| match value {
            Value::Scalar(scalar) => Arg::Scalar(*scalar),
            Value::Array(array) => Arg::Array(array.at(address_of(home))),
        };
        self.values.iter().zip(&self.homes).map(arg).collect()
    }

    /// Locks in order of address, so that two threads that share arrays cannot deadlock.
    fn lock(&self) -> Vec<std::sync::MutexGuard<'a, Vec<u8>>> {
        let mut order: Vec<_> = self.storages.iter().copied().enumerate().collect();
        order.sort_by_key(|&(_, storage)| std::ptr::from_ref(storage));
        let mut locked: Vec<_> = order.into_iter().map(|(position, storage)| (position, storage.lock())).collect();
        locked.sort_by_key(|&(position, _)| position);
        locked.into_iter().map(|(_, guard)| guard).collect()
    }
}

/// A call on copies of the arrays in a GPU's memory.
struct Uploaded<'a> {
    function: &'static Function,
    buffers: Vec<Buffer>,
    call: Call<'a>,
}

impl Uploaded<'_> {
    #[expect(unsafe_code, reason = "a driver call")]
    fn launch(&self, grid: Grid) -> Result<(), Error> {
        // SAFETY: each array lies within its buffer, and freeing a buffer waits for the GPU.
        Ok(unsafe { self.function.launch(Stream::DEFAULT, grid, &self.call) }?)
    }

    #[expect(unsafe_code, reason = "a driver call")]
    fn record(&self, grid: Grid, variant: &Variant, profiler: &Profiler) -> Result<(), Error> {
        // SAFETY: as for a launch.
        unsafe { profiler.record_on_gpu(self.function, variant, Stream::DEFAULT, grid, &self.call) }
    }
}
