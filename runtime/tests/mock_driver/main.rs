//! The runtime against a mock of the driver. A process loads one driver, so each test runs again in a child process.

#![expect(unsafe_code, reason = "a launch is a driver call")]

mod contexts;
mod exit;
mod targets;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use mgpu_runtime::artifact::{
    ArrayArg, ArrayParam, Artifact, CompiledKernel, Element, Facts, FaultKind, FaultSite, Formula, Grid, Param,
    Signature, SourceLocation, TensorMapDim, TensorMapRecipe, Variant,
};
use mgpu_runtime::{Error, Function, Gpu, SavedKernel, Stream};

/// Runs `test` with the mock built with these C flags, or with a driver that does not load.
fn with_driver(flags: Option<&[&str]>, test: impl FnOnce()) {
    if let Some(output) = in_child(flags, test) {
        assert!(output.status.success(), "{output:?}");
    }
}

/// As [`with_driver`], but leaves it to the parent to judge how the child ended. The child gets `None`.
fn in_child(flags: Option<&[&str]>, test: impl FnOnce()) -> Option<Output> {
    const CHILD: &str = "MGPU_MOCK_DRIVER";
    if env::var_os(CHILD).is_some() {
        test();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    // An empty file under each name hides any real driver.
    for name in ["libcuda.so", "libcuda.so.1"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    // As in the toolkit's folders, `libcuda.so` is a stub, which must not be chosen.
    for (name, flags) in flags.into_iter().flat_map(|flags| [("libcuda.so.1", flags), ("libcuda.so", &["-DINIT=34"])]) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock_driver/libcuda.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-o", name]).args(flags).current_dir(&folder);
        assert!(compiler.status().unwrap().success());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env(CHILD, "1").env("LD_LIBRARY_PATH", folder.path());
    let output = child.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("running 1 test") && !said.contains("FAILED"), "{said}");
    Some(output)
}

/// A function or a variable of the mock.
fn mock<T: Copy>(name: &str) -> T {
    // SAFETY: the runtime keeps the mock loaded, and each caller names the symbol's type.
    unsafe { *libloading::Library::new("libcuda.so.1").unwrap().get(name).unwrap() }
}

/// Runs `work` with one of the mock's contexts current.
fn in_context<T>(context: isize, work: impl FnOnce() -> T) -> T {
    mock::<extern "C" fn(isize) -> u32>("cuCtxPushCurrent_v2")(context);
    let (result, mut popped) = (work(), 0);
    mock::<extern "C" fn(*mut isize) -> u32>("cuCtxPopCurrent_v2")(&mut popped);
    assert_eq!(popped, context);
    result
}

fn modules_loaded() -> i32 {
    // SAFETY: no other thread loads meanwhile.
    unsafe { *mock::<*const i32>("modules_loaded") }
}

fn location(line: u32) -> SourceLocation {
    SourceLocation { file: "k.mlir".into(), line, column: 1 }
}

fn signature() -> Signature {
    let counters = ArrayParam::new(Element::I64, vec![Some(2)], vec![Some(1)]);
    Signature::new("k".into(), location(1), vec![Param::Array(counters)], 128)
}

/// A variant whose one check is on `line`.
fn variant(line: u32) -> Variant {
    let mut variant = Variant::new(Facts::default(), "sm_90a".into(), "k".into(), String::new());
    variant.shared_bytes = 100 << 10;
    variant.fault_sites = vec![FaultSite::new(location(line), FaultKind::Element)];
    variant
}

fn load_changed(change: impl FnOnce(&mut Variant)) -> Result<&'static Function, Error> {
    let mut variant = variant(1);
    change(&mut variant);
    load(&variant)
}

fn load(variant: &Variant) -> Result<&'static Function, Error> {
    Gpu::open(0)?.load(&signature(), variant)
}

/// Gives the blocks that ran. They fault unless `index` is zero.
fn launch(function: &Function, grid: &[u64], index: i64) -> Result<i64, Error> {
    let mut counters = [0, index];
    let array = ArrayArg { element: Element::I64, address: counters.as_mut_ptr() as u64, extents: &[2], strides: &[1] };
    // SAFETY: the mock runs on host memory, and has finished when the launch returns.
    unsafe { function.launch(Stream::DEFAULT, Grid::new(grid).unwrap(), &signature().bind(&[array.into()]).unwrap()) }?;
    Ok(counters[0])
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
    error
}

#[test]
fn no_driver() {
    with_driver(None, || assert_eq!(Gpu::open(0).unwrap_err(), Error::NoDriver));
}

#[test]
fn the_assembler_reports_each_time() {
    with_driver(Some(&[]), || {
        let logs = [(); 2].map(|()| Gpu::open(0).unwrap().assembler_log(&variant(1)).unwrap());
        assert_eq!(logs, ["Used 8 registers"; 2]);
    });
}

#[test]
fn old_driver() {
    with_driver(Some(&["-DVERSION=11040"]), || assert!(assert_says(Gpu::open(0), "CUDA 11.4").is_unavailable()));
}

#[test]
fn driver_without_an_entry_point() {
    with_driver(Some(&["-DNO_LAUNCH"]), || assert!(assert_says(Gpu::open(0), "lacks cuLaunchKernel").is_unavailable()));
}

#[test]
fn driver_without_a_gpu() {
    with_driver(Some(&["-DINIT=100"]), || assert!(assert_says(Gpu::open(0), "CUDA_ERROR_NO_DEVICE").is_unavailable()));
}

#[test]
fn driver_without_its_jit() {
    with_driver(Some(&["-DLOAD=223"]), || {
        assert!(assert_says(load(&variant(1)), "cannot compile PTX").is_unavailable())
    });
}

#[test]
fn later_gpu_runs_only_portable_targets() {
    with_driver(Some(&["-DMAJOR=12"]), || {
        assert!(assert_says(load(&variant(1)), "capability 12.0 and cannot run code for sm_90a").is_unavailable());
        let runs =
            ["sm_80", "sm_120", "sm_120a", "sm_121", "gfx90a"].map(|t| Gpu::open(0).unwrap().check_target(t).is_ok());
        assert_eq!(runs, [true, true, true, false, false]);
    });
}

#[test]
fn variants_that_do_not_load() {
    with_driver(Some(&[]), || {
        let with_ptx = |ptx: &str| load_changed(|variant| variant.ptx = ptx.into());
        assert!(!assert_says(with_ptx("nonsense"), "\nptxas application ptx input, line 1; error").is_unavailable());
        let traced = ".loc 1 3 1\n.loc\t2 7 5, function_name f\n.loc 1 0 1\nnonsense;\n.loc 1 9 1\n\
                      .file 1 \"k.mlir\"\n.file\t2 \"%C3%A9.py\"";
        assert_says(with_ptx(traced), "\né.py:7:5: ptxas application ptx input, line 4; error");
        assert!(assert_says(with_ptx(".version 99.0"), "too old").is_unavailable());
        assert_says(with_ptx("\0"), "nul byte");
        assert_says(load_changed(|variant| variant.shared_bytes = 300_000), "at most 232448");
        assert_says(Gpu::open(2), "the driver sees 2");
    });
}

#[test]
fn launches_cover_the_grid_on_each_gpu_and_thread() {
    with_driver(Some(&[]), || {
        let functions = [1, 0].map(|ordinal| Gpu::open(ordinal).unwrap().load(&signature(), &variant(1)).unwrap());
        assert!(std::ptr::eq(functions[1], load(&variant(1)).unwrap()));
        let run = move || {
            for function in functions.repeat(10) {
                assert_eq!(launch(function, &[3, 70_000, 5], 0), Ok(3 * 70_000 * 5));
                assert_eq!(launch(function, &[3, 5, 70_000], 0), Ok(3 * 5 * 70_000));
                assert_eq!(launch(function, &[3, 0], 0), Ok(0));
            }
        };
        run();
        thread::spawn(run).join().unwrap();
    });
}

#[test]
fn a_variant_refuses_a_call_that_breaks_its_facts() {
    with_driver(Some(&[]), || {
        let function = load_changed(|variant| variant.facts = Facts::typical(&signature())).unwrap();
        let (kernel, grid) = (signature(), Grid::new(&[0]).unwrap());
        let array = ArrayArg { element: Element::I64, address: 8, extents: &[2], strides: &[1] };
        // SAFETY: the grid is empty.
        let launched = unsafe { function.launch(Stream::DEFAULT, grid, &kernel.bind(&[array.into()]).unwrap()) };
        assert_eq!(launched, Err(Error::WrongVariant("k".into())));
    });
}

#[test]
fn a_fault_is_reported_once_by_whatever_comes_next() {
    with_driver(Some(&[]), || {
        let [faulty, other] = [5, 6].map(|line| load(&variant(line)).unwrap());
        let next: [&dyn Fn() -> Result<(), Error>; 4] = [
            &|| faulty.gpu().wait(Stream::DEFAULT),
            &|| faulty.gpu().check(Stream::DEFAULT),
            &|| launch(faulty, &[1], 0).map(drop),
            &|| launch(other, &[1], 0).map(drop),
        ];
        for (index, next) in (10..).zip(next) {
            assert_eq!(launch(faulty, &[1], index), Ok(1));
            assert_says(next(), &format!("k.mlir:5:1: error: out of bounds: index {index} "));
            assert_eq!(next(), Ok(()));
        }
    });
}

#[test]
fn launches_find_a_fault_among_many_functions() {
    with_driver(Some(&[]), || {
        let functions: Vec<_> = (0..200).map(|line| load(&variant(line)).unwrap()).collect();
        launch(functions[150], &[1], 9).unwrap();
        assert_says((0..7).try_for_each(|_| launch(functions[0], &[1], 0).map(drop)), "k.mlir:150:1");
    });
}

#[test]
fn loading_and_launching_keep_a_capture_valid() {
    with_driver(Some(&["-DCAPTURING"]), || {
        let function = load(&variant(5)).unwrap();
        assert_eq!(launch(function, &[4], 9), Ok(4));
        assert_says(launch(function, &[4], 0), "k.mlir:5:1");
    });
}

#[test]
fn buffers_and_events() {
    with_driver(Some(&[]), || {
        let gpu = Gpu::open(1).unwrap();
        let (buffer, mut bytes) = (gpu.upload(b"abc").unwrap(), [0; 3]);
        buffer.read(&mut bytes).unwrap();
        assert_eq!(&bytes, b"abc");
        assert_eq!(buffer.read(&mut [0; 4]), Err(Error::CopySize { given: 4, held: 3 }));
        assert_eq!(gpu.upload(&[]).unwrap().size(), 0);

        let start = gpu.record(Stream::DEFAULT).unwrap();
        launch(gpu.load(&signature(), &variant(1)).unwrap(), &[1], 0).unwrap();
        assert_eq!(gpu.record(Stream::DEFAULT).unwrap().since(&start), Ok(Duration::from_micros(500)));
    });
}

/// As [`launch`], of `kernel`, on counters that are aligned to 16 bytes.
fn launch_as(kernel: &Signature, function: &Function, blocks: u64, counters: &mut u128) -> Result<u128, Error> {
    *counters = 0;
    let array =
        ArrayArg { element: Element::I64, address: std::ptr::from_mut(counters) as u64, extents: &[2], strides: &[1] };
    // SAFETY: the mock runs on host memory, and has finished when the launch returns.
    unsafe { function.launch(Stream::DEFAULT, Grid::new(&[blocks]).unwrap(), &kernel.bind(&[array.into()]).unwrap()) }?;
    Ok(*counters)
}

#[test]
fn clusters_and_early_launch_reach_the_driver() {
    with_driver(Some(&[]), || {
        let mut kernel = signature();
        (kernel.cluster, kernel.early_launch) = ([4, 1, 1], true);
        let (plain, gpu) = (load(&variant(1)).unwrap(), Gpu::open(0).unwrap());
        let clustered = gpu.load(&kernel, &variant(1)).unwrap();
        assert_eq!(launch_as(&kernel, clustered, 8, &mut 0), Ok(1408));
        let mut older = variant(1);
        older.target = "sm_80".into();
        let older = gpu.load(&kernel, &older).unwrap();
        assert_eq!(launch_as(&kernel, older, 8, &mut 0), Ok(408));
        assert_says(launch_as(&kernel, clustered, 6, &mut 0), "no multiple of the kernel's cluster [4, 1, 1]");
        assert_eq!(
            (gpu.multiprocessors(), plain.resident_clusters(), clustered.resident_clusters()),
            (132, Ok(264), Ok(66))
        );
    });
}

#[test]
fn the_driver_is_asked_to_allow_a_large_cluster() {
    with_driver(Some(&[]), || {
        let mut kernel = signature();
        kernel.cluster = [16, 1, 1];
        let function = Gpu::open(0).unwrap().load(&kernel, &variant(1)).unwrap();
        assert_eq!(launch_as(&kernel, function, 32, &mut 0), Ok(1632));
    });
}

#[test]
fn resident_blocks_are_limited_by_shared_memory() {
    with_driver(Some(&[]), || {
        for (needed, most, resident) in [(16, 1, 1), (16, 6, 6), (0, 12, 12), (100 << 10, 6, 2)] {
            let mut limited = variant(1);
            (limited.shared_bytes, limited.resident_blocks) = (needed, std::num::NonZeroU8::new(most));
            let function = load(&limited).unwrap();
            assert_eq!(function.resident_clusters(), Ok(132 * resident));
            assert_eq!(launch_as(&signature(), function, 8, &mut 0), Ok(8));
        }
    });
}

#[test]
fn a_tensor_map_is_encoded_when_it_changes() {
    with_driver(Some(&["-DCAPTURING"]), || {
        let with_map = |offset, extent| {
            let dim = |extent| TensorMapDim {
                extent: Formula::Constant(extent),
                stride: Formula::Constant(7),
                box_extent: 2,
            };
            let (offset, dims) = (Formula::Constant(offset), vec![dim(extent), dim(1)]);
            let recipe =
                TensorMapRecipe { param: 0, element_bytes: 8, element: Element::I64, offset, dims, swizzle_bytes: 0 };
            load_changed(|variant| (variant.ptx, variant.tensor_maps) = ("map[128]".into(), vec![recipe])).unwrap()
        };
        let (kernel, mut counters) = (signature(), [0; 2]);
        let seen = [0, 0, 1].map(|which| launch_as(&kernel, with_map(0, 2), 1, &mut counters[which]).unwrap());
        assert_eq!(seen, [1021, 1021, 2021]);
        assert_eq!(launch_as(&kernel, with_map(1, 0), 1, &mut 0), Ok(3011));
        assert_says(launch_as(&kernel, with_map(1, 2), 1, &mut 0), "not aligned to 16 bytes");
    });
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as for this function.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as for this function.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
fn a_launch_allocates_nothing() {
    with_driver(Some(&[]), || {
        let (kernel, function, mut counters) = (signature(), load(&variant(1)).unwrap(), [0i64; 2]);
        let address = counters.as_mut_ptr() as u64;
        let array = ArrayArg { element: Element::I64, address, extents: &[2], strides: &[1] };
        // The first one looks up the driver's symbols.
        launch(function, &[1], 0).unwrap();
        let before = ALLOCATIONS.get();
        let call = kernel.bind(&[array.into()]).unwrap();
        // SAFETY: the mock runs on host memory, and has finished when the launch returns.
        unsafe { function.launch(Stream::DEFAULT, Grid::new(&[7]).unwrap(), &call) }.unwrap();
        assert_eq!((ALLOCATIONS.get(), counters[0]), (before, 7));
    });
}

fn saved() -> Vec<u8> {
    Artifact::new(vec![CompiledKernel::new(signature(), vec![variant(7)])]).unwrap().to_bytes()
}

#[test]
fn a_saved_kernel_loads_ahead_and_launches() {
    with_driver(Some(&[]), || {
        let (kernel, gpu) = (SavedKernel::from_bytes("k.mgpu", &saved(), "k").unwrap(), Gpu::open(0).unwrap());
        let mut counters = [0i64; 2];
        let address = counters.as_mut_ptr() as u64;
        let launch = |element| {
            let array = ArrayArg { element, address, extents: &[2], strides: &[1] };
            // SAFETY: the mock runs on host memory, and has finished when the launch returns.
            unsafe { kernel.launch(gpu, Stream::DEFAULT, Grid::new(&[3]).unwrap(), &[array.into()]) }
        };
        kernel.load(gpu).unwrap();
        assert_eq!(modules_loaded(), 1);
        launch(Element::I64).and_then(|()| launch(Element::I64)).unwrap();
        assert_eq!(modules_loaded(), 1);
        assert_says(launch(Element::F64), "f64");
        assert_eq!(counters[0], 6);
    });
}

#[test]
fn a_file_is_refused_by_name() {
    let (folder, good) = (tempfile::tempdir().unwrap(), saved());
    let changed = |position: usize| [&good[..position], &[99], &good[position + 1..]].concat();
    for (name, bytes, kernel, expected) in [
        ("flipped.mgpu", Some(changed(24)), "k", "damaged: its checksum is wrong"),
        ("cut.mgpu", Some(good[..40].to_vec()), "k", "damaged: its body has 16 bytes"),
        ("newer.mgpu", Some(changed(8)), "k", "format version 99, newer"),
        ("text.mlir", Some(b"module {}".to_vec()), "k", "not an mgpu artefact"),
        ("good.mgpu", Some(good.clone()), "j", r#"no kernel "j"; the kernels are ["k"]"#),
        ("/dev/zero", None, "k", "not an mgpu artefact"),
        ("absent.mgpu", None, "k", "No such file"),
    ] {
        let path = folder.path().join(name);
        bytes.into_iter().for_each(|bytes| fs::write(&path, bytes).unwrap());
        let said = SavedKernel::open(&path, kernel).unwrap_err().to_string();
        assert!(said.starts_with(&format!("{}: ", path.display())) && said.contains(expected), "{said}");
    }
}
