//! Runs a kernel or an entry on memory that C owns. An [`Array`](mgpu::Array) owns its own, and cannot alias one of another type.

use std::ops::Range;
use std::{ptr, slice};

use mgpu::{Arg, ArrayArg, Buffer, Device, Error, Gpu, GpuError, Grid, Kernel, Param, SimOptions, Stream};

use crate::report::Failure;

/// That of a [`Buffer`].
const ALIGNMENT: u64 = 256;

/// The arrays must be as [`Kernel::simulate`] demands.
pub unsafe fn run_kernel(kernel: &Kernel, device: Device, grid: Grid, args: &[Arg<'_>]) -> Result<(), Failure> {
    kernel.signature().bind(args)?;
    kernel.signature().check_mappings(args)?;
    let is_written = |position| matches!(&kernel.signature().params[position], Param::Array(array) if array.written);
    let operands: Vec<_> = args.iter().copied().map(Some).collect();
    // SAFETY: the caller's promise, and that of `run`.
    unsafe {
        run(device, &operands, is_written, |gpu, operands| {
            let args: Vec<_> = operands.iter().flatten().copied().collect();
            Ok(match gpu {
                Some(gpu) => kernel.launch(gpu, Stream::DEFAULT, grid, &args),
                None => kernel.simulate(grid, &args, &SimOptions::default()),
            }?)
        })
    }
}

/// Gives `work` a GPU and copies of the arrays there, to launch on the default stream; or else the arrays, to simulate.
/// They must have been checked, and be as [`Kernel::simulate`] demands.
pub unsafe fn run(
    device: Device,
    operands: &[Option<Arg<'_>>],
    is_written: impl Fn(usize) -> bool,
    work: impl Fn(Option<&'static Gpu>, &[Option<Arg<'_>>]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if device != Device::Sim {
        // SAFETY: the caller's promise.
        match unsafe { run_on_gpu(operands, is_written, &work) } {
            Err(Failure::Mgpu(Error::Gpu(error))) if device == Device::Auto && error.is_unavailable() => {}
            // It may need what this GPU's target lacks. Any other mistake, the simulator's compilation finds too.
            Err(Failure::Mgpu(Error::Compile(_))) if device == Device::Auto => {}
            ended => return ended,
        }
    }
    work(None, operands)
}

/// The copy on a GPU of arrays that overlap. It is aligned as they are, so that the same variant runs.
struct Mirror {
    host: Range<u64>,
    buffer: Buffer,
}

impl Mirror {
    unsafe fn upload(gpu: &'static Gpu, host: Range<u64>) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(start(&host), length(&host)) };
        let padding = vec![0; (host.start % ALIGNMENT) as usize];
        Ok(Self { buffer: gpu.upload(&[&padding, bytes].concat())?, host })
    }

    fn offset(&self, address: u64) -> u64 {
        address - self.host.start + self.host.start % ALIGNMENT
    }

    /// Copies back those of the `written` ranges that lie in it.
    unsafe fn download(&self, written: &[Range<u64>]) -> Result<(), Error> {
        let mut ranges = written.iter().filter(|range| self.host.contains(&range.start)).peekable();
        if ranges.peek().is_some() {
            let mut bytes = vec![0; self.buffer.size()];
            self.buffer.read(&mut bytes)?;
            for range in ranges {
                let from = &bytes[self.offset(range.start) as usize..][..length(range)];
                // SAFETY: the caller's promise.
                unsafe { ptr::copy_nonoverlapping(from.as_ptr(), start(range), from.len()) };
            }
        }
        Ok(())
    }
}

fn start(range: &Range<u64>) -> *mut u8 {
    ptr::with_exposed_provenance_mut(range.start as usize)
}

fn length(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

unsafe fn run_on_gpu(
    operands: &[Option<Arg<'_>>],
    is_written: impl Fn(usize) -> bool,
    work: impl Fn(Option<&'static Gpu>, &[Option<Arg<'_>>]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let gpu = Gpu::open(0)?;
    let (mut all, mut written) = (Vec::new(), Vec::new());
    for (position, operand) in operands.iter().enumerate() {
        if let Some(Arg::Array(array)) = operand
            && let Some(range) = array.bytes().filter(|range| !range.is_empty())
        {
            written.extend(is_written(position).then(|| range.clone()));
            all.push(range);
        }
    }
    all.sort_by_key(|range| range.start);
    all.dedup_by(|next, last| {
        let overlaps = next.start < last.end;
        last.end = if overlaps { last.end.max(next.end) } else { last.end };
        overlaps
    });
    // SAFETY: the caller's promise.
    let mirrors = all.into_iter().map(|range| unsafe { Mirror::upload(gpu, range) }).collect::<Result<Vec<_>, _>>()?;

    let mut moved = operands.to_vec();
    for arg in moved.iter_mut().flatten() {
        if let Arg::Array(ArrayArg { address, .. }) = arg
            && let Some(mirror) = mirrors.iter().find(|mirror| mirror.host.contains(address))
        {
            *address = mirror.buffer.address() + mirror.offset(*address);
        }
    }
    // Each array that is not empty lies within its buffer, and freeing a buffer waits for the GPU.
    work(Some(gpu), &moved)?;
    let ended = gpu.wait(Stream::DEFAULT);
    if matches!(ended, Ok(()) | Err(GpuError::Fault(_))) {
        // SAFETY: the caller's promise.
        mirrors.iter().try_for_each(|mirror| unsafe { mirror.download(&written) })?;
    }
    Ok(ended?)
}
