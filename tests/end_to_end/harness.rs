//! Lists tests, picks the device, and makes kernels and arrays. Whatever goes wrong here fails the calling test.

use std::{cell::RefCell, hash::BuildHasher, process::ExitCode, sync::LazyLock};

use libtest_mimic::{Arguments, Trial};
use mgpu::builder::{Builder, Semantics};
use mgpu::{
    Array, Device, Element, Error, Fault, Gpu, Grid, Kernel, Module, Native, Options, SimOptions, Target, Value,
};

pub struct Test {
    pub path: &'static str,
    pub body: fn(),
    pub needs_gpu: bool,
    pub suits_target: fn() -> bool,
}

/// Declares a module's `TESTS`: `tests![a, b]`, or `tests![a, b; gpu: c]` where `c` cannot run in the simulator.
/// Before `; gpu:` may come `; hopper:`, for tests that need TMA, clusters or `setmaxnreg`, and then `; if FEATURE:`, for
/// those that need a field of the target's limits, such as `wgmma`.
macro_rules! tests {
    (
        $($test:ident),* $(,)?
        $(; hopper: $($hopper_test:ident),* $(,)?)?
        $(; if $feature:ident: $($feature_test:ident),* $(,)?)?
        $(; gpu: $($gpu_test:ident),* $(,)?)?
    ) => {
        pub const TESTS: &[$crate::harness::Test] = &[
            $(tests!(@one $test false || true),)*
            $($(tests!(@one $hopper_test false $crate::harness::is_like_hopper),)*)?
            $($(tests!(@one $feature_test false || $crate::harness::TARGET.limits().$feature),)*)?
            $($(tests!(@one $gpu_test true || true),)*)?
        ];
    };
    (@one $test:ident $needs_gpu:literal $suits_target:expr) => {
        $crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($test)),
            body: $test,
            needs_gpu: $needs_gpu,
            suits_target: $suits_target,
        }
    };
}

/// A kernel's arguments: `args![&x, &y, 2.5f32, Scalar::index(7)]`.
macro_rules! args {
    ($($argument:expr),* $(,)?) => {
        &[$(mgpu::Value::from($argument)),*]
    };
}

pub static DEVICE: LazyLock<Device> = LazyLock::new(|| match std::env::var("MGPU_TEST_DEVICE").as_deref() {
    Err(std::env::VarError::NotPresent) | Ok("sim") => Device::Sim,
    Ok("gpu") => Device::Gpu,
    other => panic!("MGPU_TEST_DEVICE is {other:?}; expected sim or gpu"),
});

pub static TARGET: LazyLock<Target> =
    LazyLock::new(|| std::env::var("MGPU_TEST_TARGET").map_or(Target::Sm90a, |name| ok(name.parse())));

/// The default options, for the target under test.
pub fn options() -> Options {
    Options::default().with_target(*TARGET)
}

/// Whether the target has TMA, clusters and `setmaxnreg`. Its products may be by `mma.sync`.
pub fn is_like_hopper() -> bool {
    let limits = TARGET.limits();
    limits.tma && limits.cluster_size > 1 && limits.moves_registers
}

/// A GPU that is there but fails is no reason to skip.
fn gpu_is_missing() -> bool {
    let able = |gpu: &Gpu| gpu.check_target(TARGET.limits().architecture);
    if (0..).map_while(|ordinal| Gpu::open(ordinal).ok()).any(|gpu| able(gpu).is_ok()) {
        return false;
    }
    let reason = Gpu::open(0).and_then(able).err().filter(|error| error.is_unavailable());
    reason.inspect(|reason| eprintln!("skipping every test, because {reason}")).is_some()
}

pub fn main(modules: &[&'static [Test]]) -> ExitCode {
    let (mut arguments, on_gpu) = (Arguments::from_args(), *DEVICE == Device::Gpu);
    if on_gpu {
        // A GPU has one fault record, so a test could be handed its neighbour's fault.
        arguments.test_threads = Some(1);
    }
    let skip_all = on_gpu && gpu_is_missing();
    let trial = |test: &'static Test| {
        let run = || {
            CHANCE.set(fastrand::Rng::with_seed(rustc_hash::FxBuildHasher.hash_one(test.path)));
            (test.body)();
            Ok(())
        };
        Trial::test(test.path.trim_start_matches("end_to_end::"), run)
            .with_ignored_flag(skip_all || test.needs_gpu && !on_gpu || !(test.suits_target)())
    };
    libtest_mimic::run(&arguments, modules.iter().copied().flatten().map(trial).collect()).exit_code()
}

/// As `unwrap`, but shows the message that a user would see.
#[track_caller]
pub fn ok<T>(result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// The only kernel of some MLIR text, which messages call `test.mlir`.
#[track_caller]
pub fn compile(text: &str) -> Kernel {
    ok(ok(Module::load("test.mlir", text, &options())).only_kernel())
}

/// The kernel that `write` builds.
#[track_caller]
pub fn build(semantics: Semantics, write: impl FnOnce(&Builder)) -> Kernel {
    let b = Builder::new("test", semantics);
    write(&b);
    finish(b)
}

#[track_caller]
pub fn finish(b: Builder) -> Kernel {
    ok(ok(Module::new(ok(b.finish()), &options())).only_kernel())
}

thread_local! {
    /// Each test seeds it with its own name, so that it runs the same alone as among the others.
    static CHANCE: RefCell<fastrand::Rng> = const { RefCell::new(fastrand::Rng::with_seed(0)) };
}

/// For half of the runs, a persistent variant gets only a few clusters, so that each runs several logical blocks.
pub fn sim_options() -> SimOptions {
    let mut options = SimOptions::default();
    if let Some(few) = CHANCE.with_borrow_mut(|chance| chance.bool().then(|| chance.u32(1..=3))) {
        options.resident_clusters = few;
    }
    options
}

/// As `Kernel::run` on the device under test, with [`sim_options`].
pub fn try_run(kernel: &Kernel, grid: &[u64], args: &[Value]) -> Result<(), Error> {
    let grid = Grid::new(grid)?;
    kernel.prepare_for_grid(*DEVICE, grid, args)?.with_sim_options(sim_options()).run(grid)
}

/// Runs a kernel that must end well. Its results are in the arrays.
#[track_caller]
pub fn run(kernel: &Kernel, grid: &[u64], args: &[Value]) {
    ok(try_run(kernel, grid, args));
}

/// Runs a kernel that must fault. The arrays hold what it wrote all the same.
#[track_caller]
pub fn fault(kernel: &Kernel, grid: &[u64], args: &[Value]) -> Fault {
    match try_run(kernel, grid, args) {
        Err(Error::Fault(fault)) => *fault,
        Err(other) => panic!("expected a fault, found: {other}"),
        Ok(()) => panic!("expected a fault, but the kernel ended well"),
    }
}

#[track_caller]
pub fn zeros(element: Element, extents: &[i64]) -> Array {
    ok(Array::zeros(element, extents))
}

/// A dense array in which each element is the `value` of its number in row-major order. [`Array::view`] gives it
/// other strides.
#[track_caller]
pub fn array<T: Native>(extents: &[i64], value: impl FnMut(i64) -> T) -> Array {
    ok(Array::from_slice(extents, &(0..extents.iter().product()).map(value).collect::<Vec<_>>()))
}

/// The elements in row-major order.
#[track_caller]
pub fn values<T: Native>(array: &Array) -> Vec<T> {
    ok(array.to_vec())
}

/// Bits that look random, and depend on `number` alone.
pub fn noise(number: i64) -> u64 {
    fastrand::Rng::with_seed(number as u64).u64(..)
}

/// All but the types of MXFP4, which nothing reduces or sorts.
pub fn ordinary_elements() -> Vec<Element> {
    Element::ALL.into_iter().filter(|element| !element.is_microscaling()).collect()
}
