//! Times the named ranges of kernels, as `docs/profiling.md` describes it.

mod clock;
mod perfetto;
mod records;
mod summary;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mgpu_artifact::{Arg, Call, Grid, Variant};
use mgpu_runtime::{Function, Gpu, Stream};

use crate::files::Output;
use crate::formats::Format;
use crate::{Device, Error, Kernel, SimOptions, Value};
use records::Recording;
pub(crate) use records::Records;

/// With these two limits, a word of the buffer has a number of 32 bits.
const MOST_BLOCKS: u32 = 1 << 18;
const MOST_RANGES: u32 = 1 << 26;

/// Runs kernels with their [ranges](crate::builder::Builder::range) timed, and collects one trace of them all.
///
/// It compiles a kernel again with the code that reads the clocks, so a kernel from an artefact is
/// refused. Printed, it is a table of the cycles that each warpgroup spent in each range.
///
/// ```
/// use mgpu::builder::{Builder, Element, Semantics};
/// use mgpu::{Array, Device, Module, Options, Profiler};
///
/// let b = Builder::new("square", Semantics::Warpgroup);
/// let x = b.array(Element::F32, &[512]);
/// let v = b.range("load", || x.load());
/// b.range("store", || x.store(v * v));
/// let kernel = Module::new(b.finish()?, &Options::default())?.only_kernel()?;
///
/// let profiler = Profiler::default();
/// profiler.run(&kernel, Device::Auto, &[1], &[(&Array::zeros(Element::F32, &[512])?).into()])?;
/// assert!(profiler.to_json().contains("store"));
/// # Ok::<(), mgpu::Error>(())
/// ```
pub struct Profiler {
    blocks: u32,
    ranges: u32,
    recordings: Mutex<Vec<Recording>>,
}

impl Default for Profiler {
    fn default() -> Self {
        Self { blocks: Self::DEFAULT_BLOCKS, ranges: Self::DEFAULT_RANGES, recordings: Mutex::default() }
    }
}

impl Profiler {
    /// See [`new`](Self::new).
    pub const DEFAULT_BLOCKS: u32 = 1024;
    /// See [`new`](Self::new).
    pub const DEFAULT_RANGES: u32 = 1 << 20;

    /// Of each launch it records the first `blocks` blocks, up to 2¹⁸. Their warpgroups have equal shares of room for
    /// `ranges` ranges, up to 2²⁶, of 16 bytes each. A warpgroup whose share is full drops its later events.
    pub fn new(blocks: u32, ranges: u32) -> Result<Self, Error> {
        for (what, count, most) in [("blocks", blocks, MOST_BLOCKS), ("ranges", ranges, MOST_RANGES)] {
            if count > most {
                return Err(Error::Profile(format!("the profiler cannot record {count} {what}; the limit is {most}")));
            }
        }
        Ok(Self { blocks, ranges, ..Self::default() })
    }

    /// As [`Kernel::run`].
    pub fn run(&self, kernel: &Kernel, device: Device, grid: &[u64], args: &[Value]) -> Result<(), Error> {
        let grid = Grid::new(grid)?;
        kernel.profiled()?.prepare_for_grid(device, grid, args)?.with_profiler(self).run(grid)
    }

    /// As [`Kernel::launch`], but it waits for `stream`, and so cannot be captured in a graph.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        gpu: &'static Gpu,
        stream: Stream,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<(), Error> {
        if gpu.is_capturing(stream)? {
            let problem = "a profiled launch waits for its kernel, so a graph cannot capture it; profile it outside";
            return Err(Error::Profile(problem.into()));
        }
        let kernel = kernel.profiled()?;
        let call = kernel.signature().bind(args)?.on_grid(grid)?;
        let specialization = kernel.select(&call, Some(gpu))?;
        let function = kernel.function(&call, gpu)?;
        // SAFETY: the variant was compiled for this signature; the caller vouches for the arrays.
        unsafe { self.record_on_gpu(function, specialization.variant(), stream, grid, &call) }
    }

    /// As [`Kernel::simulate`].
    ///
    /// # Safety
    /// As for [`Kernel::simulate`].
    #[expect(unsafe_code, reason = "bindings hold their arrays as raw pointers")]
    pub unsafe fn simulate(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &[Arg<'_>],
        options: &SimOptions,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { kernel.simulate_watched(grid, args, options, Some(self), crate::SimWatch::default()) }
    }

    /// The beginnings and ends of ranges that found no room, in all launches so far.
    pub fn dropped_events(&self) -> u64 {
        self.recordings().iter().map(Recording::dropped_events).sum()
    }

    /// The trace so far, in Chrome's format, which <https://ui.perfetto.dev> opens.
    pub fn to_json(&self) -> String {
        perfetto::trace(&self.recordings())
    }

    /// Writes [`to_json`](Self::to_json) to a file, which is replaced whole or not at all. It refuses a file of another
    /// format, and one that is write-protected.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Ok(Output::new(path.as_ref(), Format::Trace)?.write(self.to_json().as_bytes())?)
    }

    /// Runs `variant`, which `function` holds, to its end.
    ///
    /// # Safety
    /// As for [`Function::launch`].
    #[expect(unsafe_code, reason = "a driver call")]
    pub(crate) unsafe fn record_on_gpu(
        &self,
        function: &Function,
        variant: &Variant,
        stream: Stream,
        grid: Grid,
        call: &Call<'_>,
    ) -> Result<(), Error> {
        let (gpu, mut records) = (function.gpu(), self.records(variant, call, grid, function.hardware_blocks(grid)?)?);
        let buffer = gpu.upload(records.bytes())?;
        // SAFETY: the buffer has the size that its description needs, and freeing it waits for the GPU.
        unsafe { function.launch_recording(stream, grid, call, records.at(buffer.address())) }?;
        gpu.wait(stream)?;
        buffer.read(records.bytes())?;
        self.keep(&records, Some(gpu));
        Ok(())
    }

    /// For a launch in which `blocks` blocks of the hardware run `grid`.
    pub(crate) fn records<'a>(
        &self,
        variant: &'a Variant,
        call: &Call<'a>,
        grid: Grid,
        blocks: u64,
    ) -> Result<Records<'a>, Error> {
        Records::new(call.signature(), variant, grid, blocks.min(self.blocks.into()), self.ranges)
    }

    pub(crate) fn keep(&self, records: &Records<'_>, gpu: Option<&Gpu>) {
        let recording = records.read(gpu.map(Gpu::ordinal));
        self.recordings().push(recording);
    }

    fn recordings(&self) -> MutexGuard<'_, Vec<Recording>> {
        self.recordings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Profiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profiler").field("blocks", &self.blocks).field("ranges", &self.ranges).finish_non_exhaustive()
    }
}
