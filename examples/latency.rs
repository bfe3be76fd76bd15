//! Times a launch beside a bare `cuLaunchKernel`, and how soon a cached kernel is ready. It needs a GPU.
//!
//! `cargo run --release --example latency`

#![expect(unsafe_code, reason = "it calls the driver, as the baseline")]

use std::ffi::CString;
use std::process::{Command, ExitCode, Stdio};
use std::ptr::null_mut;
use std::time::Instant;
use std::{env, mem};

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use mgpu::{Arg, ArrayArg, Buffer, Element, Gpu, Grid, Kernel, Module, Options, Source, Stream};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const WORKS: [&str; 2] = ["every_other", "matmul"];
/// Few enough for the driver's queue, so that no launch waits for the GPU.
const LAUNCHES: usize = 200;
const ROUNDS: usize = 301;
const PROCESSES: usize = 5;
const SIDE: i64 = 256;

fn buffers(gpu: &'static Gpu) -> Outcome<[Buffer; 3]> {
    let zeros = vec![0; (2 * SIDE * SIDE) as usize];
    Ok([gpu.upload(&zeros)?, gpu.upload(&zeros)?, gpu.upload(&zeros)?])
}

/// Gives `then` the source, grid and arguments of `work`.
fn with_call<T>(
    gpu: &'static Gpu,
    buffers: &[Buffer; 3],
    work: &str,
    then: impl FnOnce(&Source, Grid, &[Arg<'_>]) -> Outcome<T>,
) -> Outcome<T> {
    let array = |buffer: &Buffer, element, extents: &'static [i64], strides: &'static [i64]| ArrayArg {
        element,
        address: buffer.address(),
        extents,
        strides,
    };
    if work == "matmul" {
        let arrays = buffers.each_ref().map(|buffer| array(buffer, Element::BF16, &[SIDE, SIDE], &[SIDE, 1]));
        let plan = mgpu_kernels::entry("matmul")?.plan(Some(gpu), &arrays, &[])?;
        let [launch] = plan.launches() else { return Err("the matmul is not one launch".into()) };
        return then(launch.source(), launch.grid(), &launch.args());
    }
    let args = [array(&buffers[0], Element::F32, &[2048], &[1]), array(&buffers[1], Element::F32, &[1024], &[1])];
    let source = Source::new("every_other.mlir", include_bytes!("every_other.mlir").to_vec());
    then(&source, Grid::new(&[1])?, &args.map(Arg::from))
}

fn load(name: &str, text: &[u8]) -> Outcome<Kernel> {
    Ok(Module::load(name, text, &Options::default())?.only_kernel()?)
}

fn milliseconds<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<(f64, T)> {
    let start = Instant::now();
    let value = work()?;
    Ok((start.elapsed().as_secs_f64() * 1e3, value))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// In a new process: the time from text to a loaded function, or that of the `bare` load of its PTX, or that which the
/// library takes to `build` the text.
fn time_readiness(work: &str, how: &str) -> Outcome<f64> {
    let gpu = Gpu::open(0)?;
    let buffers = buffers(gpu)?;
    let start = Instant::now();
    with_call(gpu, &buffers, work, |source, _, args| {
        if how == "build" {
            return Ok(start.elapsed().as_secs_f64() * 1e3);
        }
        if how == "bare" {
            let variant = load(source.name(), source.bytes())?.specialize_for(Some(gpu), args)?;
            let ptx = CString::new(variant.variant().ptx.clone())?;
            // SAFETY: the image is a C string, and the pointer is to a temporary that outlives the call.
            let load = || Ok(unsafe { sys::cuModuleLoadData(&mut null_mut(), ptx.as_ptr().cast()) }.result()?);
            return Ok(milliseconds(load)?.0);
        }
        // Asking for the occupancy loads the function, and launches nothing.
        Ok(milliseconds(|| Ok(load(source.name(), source.bytes())?.resident_clusters(gpu, args)?))?.0)
    })
}

fn report_readiness(work: &str) -> Outcome<()> {
    let folder = tempfile::tempdir()?;
    let time = |how: &str| -> Outcome<f64> {
        let mut child = Command::new(env::current_exe()?);
        child.args([work, how]).env("MGPU_CACHE", "on").env("MGPU_CACHE_DIR", folder.path().join("mgpu"));
        let output = child.env("CUDA_CACHE_PATH", folder.path().join("driver")).stderr(Stdio::inherit()).output()?;
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    };
    // These fill the caches.
    time("mgpu")?;
    time("bare")?;
    let [ours, bare] = ["mgpu", "bare"].map(|how| (0..PROCESSES).map(|_| time(how)).collect::<Outcome<Vec<_>>>());
    let (ours, bare) = (ours?, median(bare?));
    let slowest = ours.iter().copied().fold(0.0, f64::max);
    println!(
        "{work}: ready in {:.2} ms when cached (slowest {slowest:.2}); bare cuModuleLoadData {bare:.2} ms",
        median(ours)
    );
    if work == "matmul" {
        println!("{work}: before that, the library builds its text in {:.2} ms", time("build")?);
    }
    Ok(())
}

fn report_launch(gpu: &'static Gpu, work: &str, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Outcome<()> {
    let (mut raw, mut graph, mut node) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the context is current since the uploads, and the stream is never destroyed.
    let stream = unsafe {
        sys::cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32).result()?;
        Stream::from_raw(raw.cast())
    };
    // SAFETY: the arrays lie in buffers that outlive the last wait.
    let ours = || -> Outcome<()> { Ok(unsafe { kernel.launch(gpu, stream, grid, args) }?) };
    ours()?;

    // A captured launch tells the very function and parameters that the bare call must pass.
    // SAFETY: the pointers are to locals, zeros are valid parameters, and the graph is never destroyed.
    let p = unsafe {
        let mut params: sys::CUDA_KERNEL_NODE_PARAMS = mem::zeroed();
        sys::cuStreamBeginCapture_v2(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).result()?;
        ours()?;
        sys::cuStreamEndCapture(raw, &mut graph).result()?;
        sys::cuGraphGetNodes(graph, &mut node, &mut 1).result()?;
        sys::cuGraphKernelNodeGetParams_v2(node, &mut params).result()?;
        params
    };
    let bare = || -> Outcome<()> {
        let ([x, y, z], threads, shared) = ([p.gridDimX, p.gridDimY, p.gridDimZ], p.blockDimX, p.sharedMemBytes);
        // SAFETY: it repeats the launch above.
        let status =
            unsafe { sys::cuLaunchKernel(p.func, x, y, z, threads, 1, 1, shared, raw, p.kernelParams, null_mut()) };
        Ok(status.result()?)
    };

    let microseconds = |launch: &dyn Fn() -> Outcome<()>| -> Outcome<f64> {
        let (time, ()) = milliseconds(|| (0..LAUNCHES).try_for_each(|_| launch()))?;
        gpu.wait(stream)?;
        Ok(time * 1e3 / LAUNCHES as f64)
    };
    // They alternate, so that both meet the same clocks.
    let rounds = (0..ROUNDS).map(|_| Ok((microseconds(&ours)?, microseconds(&bare)?)));
    let (ours, bare) = rounds.collect::<Outcome<(Vec<_>, Vec<_>)>>()?;
    let (ours, bare) = (median(ours), median(bare));
    println!("{work}: a launch takes {ours:.3} µs, a bare cuLaunchKernel {bare:.3} µs: {:.2}x", ours / bare);
    Ok(())
}

fn latency() -> Outcome<()> {
    if let [work, how] = &env::args().skip(1).collect::<Vec<_>>()[..] {
        println!("{}", time_readiness(work, how)?);
        return Ok(());
    }
    let gpu = Gpu::open(0)?;
    println!("{}", gpu.name());
    for work in WORKS {
        with_call(gpu, &buffers(gpu)?, work, |source, grid, args| {
            report_launch(gpu, work, &load(source.name(), source.bytes())?, grid, args)
        })?;
    }
    WORKS.into_iter().try_for_each(report_readiness)
}

fn main() -> ExitCode {
    latency().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
