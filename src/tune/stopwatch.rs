//! Times launches on a GPU.

use std::ops::Range;
use std::time::{Duration, Instant};

use mgpu_artifact::{Arg, Grid, Param, Signature};
use mgpu_runtime::{Buffer, Gpu, Stream};

use crate::{Error, Kernel, simulate};

const WARM_UP: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_millis(1);
const MOST_IN_A_BURST: u32 = 200;
/// That of a [`Buffer`]. A copy keeps its original's place within this, and so its facts.
const ALIGNMENT: u64 = 256;

/// Runs `burst`, which gives the time of one of this many launches, until the GPU is warm. Gives the count for a sample.
pub(crate) fn warm_up(burst: impl Fn(u32) -> Result<Duration, Error>) -> Result<u32, Error> {
    // The first launch may have to load its variant.
    burst(1)?;
    let (began, mut launches) = (Instant::now(), 1);
    while began.elapsed() < WARM_UP {
        launches = (BURST.div_duration_f64(burst(launches)?) as u32).clamp(1, MOST_IN_A_BURST);
    }
    Ok(launches)
}

/// The time of one of `count` launches that follow one another.
pub(crate) fn burst(
    gpu: &'static Gpu,
    stream: Stream,
    count: u32,
    launch: impl Fn() -> Result<(), Error>,
) -> Result<Duration, Error> {
    // The GPU is busy with this launch while the first timed one is enqueued.
    launch()?;
    let start = gpu.record(stream)?;
    (0..count).try_for_each(|_| launch())?;
    let end = gpu.record(stream)?;
    gpu.wait(stream)?;
    Ok(end.since(&start)? / count)
}

/// Times one call under several plans. The kernel writes to copies, so the caller's arrays never change.
pub(super) struct Stopwatch<'a> {
    gpu: &'static Gpu,
    stream: Stream,
    grid: Grid,
    /// With the written arrays moved into the copies.
    args: Vec<Arg<'a>>,
    /// Each with the addresses of its original.
    copies: Vec<(Range<u64>, Buffer)>,
    /// Whether a launch reads memory that it writes, as of a semaphore, so that each needs fresh copies.
    has_state: bool,
    /// The launches of a sample, once the GPU is warm.
    count: Option<u32>,
}

#[expect(unsafe_code, reason = "driver calls")]
impl<'a> Stopwatch<'a> {
    /// # Safety
    /// `args` must fit `signature`, and their arrays must be memory of `gpu` for as long as it lives.
    pub unsafe fn new(
        signature: &Signature,
        gpu: &'static Gpu,
        stream: Stream,
        grid: Grid,
        args: &[Arg<'a>],
    ) -> Result<Self, Error> {
        if gpu.is_capturing(stream)? {
            return Err(Error::Tune("tuning waits for its launches, so a graph cannot capture it; tune before".into()));
        }
        let mut copies = Vec::new();
        for region in simulate::regions(signature, args).into_iter().filter(|region| region.written) {
            let Range { start, end } = region.addresses;
            copies.push((start..end, gpu.allocate((start % ALIGNMENT + end - start) as usize)?));
        }
        let (mut args, mut has_state) = (args.to_vec(), false);
        for pair in signature.params.iter().zip(&mut args) {
            if let (Param::Array(param), Arg::Array(array)) = pair
                && let Some((original, copy)) = copies.iter().find(|(original, _)| original.contains(&array.address))
            {
                array.address = copy.address() + original.start % ALIGNMENT + (array.address - original.start);
                has_state |= param.read;
            }
        }
        let stopwatch = Self { gpu, stream, grid, args, copies, has_state, count: None };
        stopwatch.fill_copies().map(|()| stopwatch)
    }

    fn fill_copies(&self) -> Result<(), Error> {
        for (original, copy) in &self.copies {
            // SAFETY: the copy ends in as many bytes as the original has, for which the caller of `new` vouches.
            unsafe { copy.fill_from((original.start % ALIGNMENT) as usize, original.start, self.stream) }?;
        }
        Ok(())
    }

    /// The time of one launch of `kernel`, which has the signature that this was made for.
    pub fn time(&mut self, kernel: &Kernel) -> Result<Duration, Error> {
        let count = self.count.map_or_else(|| warm_up(|count| self.sample(kernel, count)), Ok)?;
        self.count = Some(count);
        self.sample(kernel, count)
    }

    fn sample(&self, kernel: &Kernel, count: u32) -> Result<Duration, Error> {
        let Self { gpu, stream, grid, .. } = *self;
        // SAFETY: each array is in a copy, or one that the caller of `new` vouches for. A sample waits for its launches.
        let launch = || unsafe { kernel.launch(gpu, stream, grid, &self.args) };
        if !self.has_state {
            return burst(gpu, stream, count, launch);
        }
        let mut spans = Vec::new();
        for _ in 0..count {
            self.fill_copies()?;
            let start = gpu.record(stream)?;
            launch()?;
            spans.push((start, gpu.record(stream)?));
        }
        gpu.wait(stream)?;
        Ok(spans.iter().map(|(start, end)| end.since(start)).sum::<Result<Duration, _>>()? / count)
    }
}
