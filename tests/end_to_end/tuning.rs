//! The autotuner, and pinned plans.

use std::{fs, process::Command, time::Duration};

use mgpu::{Arg, ArrayArg, Choice, Device, Element, Error, Grid, Kernel, Module, Plan, Severity, Tuning};

use crate::command::executable;
use crate::harness::{array, compile, noise, ok, options, run, values, zeros};

tests![
    pinned_choices_stay,
    a_kernel_without_a_plan_has_nothing_to_tune,
    an_error_of_the_timer_ends_the_search_and_leaves_no_winner,
    the_command_pins_and_shows_plans,
    a_remark_that_repeats_is_shown_once;
    hopper: each_plan_that_is_timed_is_right, later_calls_of_that_size_take_the_winner, another_process_takes_the_winner;
    gpu: tuning_leaves_the_arrays_alone,
];

/// c += a @ transpose(b), with a block for each 128x64 tile of c.
pub const PRODUCT: &str = r#"
    !matrix = memref<?x?xi8>
    !sums = memref<?x?xi32>
    !left = memref<128x64xi8, strided<[?, 1], offset: ?>>
    !right = memref<64x64xi8, strided<[?, 1], offset: ?>>
    !result = memref<128x64xi32, strided<[?, 1], offset: ?>>
    func.func @product(%a: !matrix, %b: !matrix, %c: !sums) attributes {mgpu.semantics = "block"} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %zero = arith.constant 0 : i8
      %i = gpu.block_id x
      %j = gpu.block_id y
      %depth = memref.dim %a, %c1 : !matrix
      %steps = arith.divui %depth, %c64 : index
      %to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!sums, index, index) -> !result
      %old = "mgpu.load"(%to) : (!result) -> vector<128x64xi32>
      %sum = scf.for %k = %c0 to %steps step %c1 iter_args(%partial = %old) -> vector<128x64xi32> {
        %left = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !left
        %right = "mgpu.index"(%b, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !right
        %x = "mgpu.load"(%left, %zero) : (!left, i8) -> vector<128x64xi8>
        %y = "mgpu.load"(%right, %zero) : (!right, i8) -> vector<64x64xi8>
        %next = vector.contract {
            indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
            iterator_types = ["parallel", "parallel", "reduction"]}
            %x, %y, %partial : vector<128x64xi8>, vector<64x64xi8> into vector<128x64xi32>
        scf.yield %next : vector<128x64xi32>
      }
      "mgpu.store"(%sum, %to) : (vector<128x64xi32>, !result) -> ()
      return
    }"#;

/// The extents of the three arrays, for a grid of 2x2.
type Shapes = [[i64; 2]; 3];
const SHAPES: Shapes = [[256, 192], [128, 192], [256, 128]];

pub fn pinned(source: &str, pins: &str) -> Kernel {
    ok(ok(Module::load("test.mlir", source, &options().with_plan(ok(pins.parse())))).only_kernel())
}

/// Pins all choices but `open`, so that a search is short.
fn all_but(open: &[Choice]) -> String {
    let others = Choice::ALL.iter().filter(|choice| !open.contains(choice));
    others.map(|choice| format!("{}={}", choice.name(), choice.candidates()[0])).collect::<Vec<_>>().join(",")
}

fn with_args<R>(shapes: &Shapes, then: impl FnOnce(&[Arg<'_>]) -> R) -> R {
    let strides = shapes.map(|[_, columns]| [columns, 1]);
    let arg = |(at, element): (usize, _)| {
        Arg::Array(ArrayArg { element, address: (at as u64 + 1) << 32, extents: &shapes[at], strides: &strides[at] })
    };
    then(&Vec::from_iter([Element::I8, Element::I8, Element::I32].into_iter().enumerate().map(arg)))
}

fn tune(kernel: &Kernel, mut microseconds: impl FnMut(&Kernel, &Plan) -> u32) -> Tuning {
    let time = |kernel: &Kernel, plan: &Plan| Ok(Duration::from_micros(microseconds(kernel, plan).into()));
    ok(with_args(&SHAPES, |args| kernel.tune_by(None, ok(Grid::new(&[2, 2])), args, time)))
}

fn stages(plan: &Plan) -> u32 {
    plan.get(Choice::Stages).expect("a product has stages")
}

fn check_product(kernel: &Kernel, plan: &Plan) {
    let [a, b] = [0, 1].map(|at| array(&SHAPES[at], |n| noise(2 * n + at as i64) as i8));
    let c = array(&SHAPES[2], |n| n as i32);
    run(kernel, &[2, 2], args![&a, &b, &c]);
    let (a, b, depth) = (values::<i8>(&a), values::<i8>(&b), SHAPES[0][1] as usize);
    let dot = |x: &[i8], y: &[i8]| x.iter().zip(y).map(|(&x, &y)| i32::from(x) * i32::from(y)).sum::<i32>();
    let dots = a.chunks(depth).flat_map(|x| b.chunks(depth).map(move |y| dot(x, y)));
    assert!(values::<i32>(&c).into_iter().eq(dots.zip(0..).map(|(dot, old)| dot + old)), "wrong under {plan}");
}

fn each_plan_that_is_timed_is_right() {
    let mut seen = Vec::new();
    let tuning = tune(&compile(PRODUCT), |kernel, plan| {
        if !seen.contains(plan) {
            seen.push(plan.clone());
            check_product(kernel, plan);
        }
        // This leads the search through the choices that only a persistent grid has.
        100 - plan.get(Choice::Persistent).unwrap_or(0) * 50
    });
    assert_eq!(tuning.plan.get(Choice::Persistent), Some(1));
    for choice in [Choice::Warpgroups, Choice::Stages, Choice::Cluster, Choice::Band] {
        assert!(seen.iter().any(|plan| plan.get(choice) != tuning.plan.get(choice)), "{} never varied", choice.name());
    }
}

fn later_calls_of_that_size_take_the_winner() {
    let kernel = pinned(PRODUCT, &all_but(&[Choice::Stages, Choice::Producer]));
    let taken = |kernel: &Kernel, grid: &[u64], shapes| {
        let variant = ok(with_args(shapes, |args| kernel.specialize_for_grid(None, ok(Grid::new(grid)), args)));
        stages(&variant.variant().plan)
    };
    let (profiled, default) = (ok(kernel.profiled()), taken(&kernel, &[2, 2], &SHAPES));
    assert_eq!(taken(profiled, &[2, 2], &SHAPES), default);
    let best = if default == 3 { 5 } else { 3 };
    let tuning = tune(&kernel, |_, plan| if stages(plan) == best { 70 } else { 100 });
    assert_eq!(tuning.pins.to_string(), format!("stages={best}"));
    assert_eq!([tuning.time, tuning.default_time], [70, 100].map(Duration::from_micros));

    assert_eq!([&kernel, profiled].map(|kernel| taken(kernel, &[2, 2], &SHAPES)), [best; 2]);
    let deeper = [[256, 256], [128, 256], [256, 128]];
    assert_eq!([taken(&kernel, &[2, 4], &SHAPES), taken(&kernel, &[2, 2], &deeper)], [default; 2]);
    check_product(&kernel, &tuning.plan);
    assert_eq!(tune(&kernel, |_, _| panic!("it searches again")), tuning);
}

fn pinned_choices_stay() {
    let source = PRODUCT.replace(r#""block""#, r#""block", mgpu.plan = {stages = 3}"#);
    let kernel = pinned(&source, &all_but(&[Choice::Stages, Choice::Warpgroups]));
    let tuning = tune(&kernel, |_, plan| {
        assert_eq!((stages(plan), plan.get(Choice::Persistent)), (3, Some(0)), "{plan}");
        100 * plan.get(Choice::Warpgroups).unwrap()
    });
    assert_eq!((tuning.plan.get(Choice::Warpgroups), tuning.timed > 1), (Some(1), true));
}

fn a_kernel_without_a_plan_has_nothing_to_tune() {
    let source = r#"func.func @k(%a: memref<?x?xi8>, %b: memref<?x?xi8>, %c: memref<?x?xi32>)
        attributes {mgpu.semantics = "lane"} { return }"#;
    assert_eq!(tune(&compile(source), |_, _| 7).to_string(), "there is only the default plan, at 7.00 µs");

    let artifact = ok(ok(Module::load("k.mlir", source, &options())).to_artifact()).to_bytes();
    let repinned = Module::load("k.mgpu", artifact.clone(), &options().with_plan(ok("stages=2".parse::<Plan>())));
    assert!(repinned.err().unwrap().to_string().contains("plans are fixed"));
    let saved = ok(ok(Module::load("k.mgpu", artifact, &options())).only_kernel());
    let refusal = with_args(&SHAPES, |args| saved.tune_by(None, ok(Grid::new(&[1])), args, |_, _| Ok(Duration::ZERO)));
    assert!(refusal.unwrap_err().to_string().ends_with("tune its source"));
}

fn an_error_of_the_timer_ends_the_search_and_leaves_no_winner() {
    let kernel = pinned(PRODUCT, &all_but(&[Choice::Warpgroups]));
    let failing = |_: &Kernel, _: &Plan| Err(Error::Tune("no clock".into()));
    let ended = with_args(&SHAPES, |args| kernel.tune_by(None, ok(Grid::new(&[2, 2])), args, failing));
    assert_eq!(ended.unwrap_err().to_string(), "no clock");
    assert_eq!(tune(&kernel, |_, _| 9).time, Duration::from_micros(9));
}

fn tuning_leaves_the_arrays_alone() {
    let (kernel, gpu) = (pinned(PRODUCT, &all_but(&[Choice::Stages])), ok(mgpu::Gpu::open(0)));
    let contents =
        [1, 1, 4].into_iter().zip(SHAPES).map(|(size, [rows, columns])| vec![3u8; (size * rows * columns) as usize]);
    let buffers: Vec<_> = contents.map(|bytes| ok(gpu.upload(&bytes))).collect();
    let tuning = with_args(&SHAPES, |args| {
        let moved = args.iter().zip(&buffers).map(|pair| match pair {
            (&Arg::Array(array), buffer) => Arg::Array(ArrayArg { address: buffer.address(), ..array }),
            _ => unreachable!("all are arrays"),
        });
        #[expect(unsafe_code, reason = "a driver call")]
        // SAFETY: each array is the whole of its buffer.
        ok(unsafe { kernel.tune(gpu, mgpu::Stream::DEFAULT, ok(Grid::new(&[2, 2])), &Vec::from_iter(moved)) })
    });
    let mut sums = vec![0; buffers[2].size()];
    ok(buffers[2].read(&mut sums));
    assert!(tuning.timed > 1 && sums.iter().all(|&byte| byte == 3), "{tuning}");
    check_product(&kernel, &tuning.plan);
}

/// A working directory with the product in `k.mlir`, and a cache of its own.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = ok(tempfile::tempdir());
        ok(fs::write(folder.path().join("k.mlir"), PRODUCT));
        Self(folder)
    }

    /// Its status, and all that it prints.
    fn mgpu(&self, line: &str) -> (i32, String) {
        let mut command = Command::new(executable());
        command.args(line.split_whitespace()).current_dir(&self.0).env("LD_LIBRARY_PATH", self.0.path());
        let output = ok(command.env("MGPU_CACHE", "on").env("MGPU_CACHE_DIR", "cache").env_remove("MGPU_LOG").output());
        (output.status.code().unwrap(), ok(String::from_utf8([output.stderr, output.stdout].concat())))
    }
}

fn the_command_pins_and_shows_plans() {
    let folder = Folder::new();
    let plan = |flags: &str| -> Plan {
        let (status, said) = folder.mgpu(&format!("compile k.mlir --target sm_90a --emit plan {flags}"));
        ok(said.strip_prefix("`product`: ").filter(|_| status == 0).expect(&said).parse())
    };
    let pinned = plan("--plan stages=3,warpgroups=1");
    assert_eq!((stages(&pinned), pinned.get(Choice::Warpgroups)), (3, Some(1)));
    let clusters = ["32,32", "33,33"].map(|grid| plan(&format!("--plan cluster=2 --grid {grid}")).get(Choice::Cluster));
    assert_eq!(clusters, [Some(2), Some(1)]);

    for (pins, problem) in [("stage=3", "no choice \"stage\""), ("stages=99", "`stages` is 99; expected 0 to 16")] {
        let (status, said) = folder.mgpu(&format!("compile k.mlir --plan {pins}"));
        assert!(status == 2 && said.contains(problem), "{said}");
    }
    assert_eq!(folder.mgpu("compile k.mlir --target sm_90a -o k.mgpu").0, 0);
    let (status, said) = folder.mgpu("compile k.mgpu --emit plan --plan stages=3");
    assert!(status == 1 && said.contains("already compiled"), "{said}");
}

/// On the mock of the driver, a kernel is the faster the less shared memory it takes.
fn another_process_takes_the_winner() {
    let folder = Folder::new();
    ok(fs::write(folder.0.path().join("libcuda.c"), include_str!("../../runtime/tests/mock_driver/libcuda.c")));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "libcuda.c", "-o", "libcuda.so.1", "-DANY_KERNEL"]).current_dir(&folder.0);
    assert!(ok(compiler.status()).success());
    ok(fs::write(folder.0.path().join("same.mlir"), PRODUCT));

    let pins = all_but(&[Choice::Stages, Choice::ResidentBlocks]) + ",resident_blocks=3";
    let bench = |file: &str, depth: u32, flags: &str| {
        let args = format!("--arg zeros:256x{depth} --arg zeros:128x{depth} --arg zeros:256x128");
        let (status, said) = folder.mgpu(&format!("bench {file} --grid 2,2 {args} --plan {pins} {flags}"));
        let plan = said.lines().find_map(|line| line.strip_prefix("plan: ")).filter(|_| status == 0).expect(&said);
        (stages(&ok(plan.parse())), said)
    };
    let (default, _) = bench("k.mlir", 192, "");
    let (tuned, said) = bench("k.mlir", 192, "--tune");
    assert!(default > 2 && tuned == 2 && said.contains("plans pins stages=2, at "), "{default}: {said}");
    assert_eq!([bench("same.mlir", 192, "").0, bench("k.mlir", 256, "").0], [2, default]);
}

fn a_remark_that_repeats_is_shown_once() {
    let source = r#"
        func.func private @move(%x: memref<512xf32>, %y: memref<512xf32>) {
          %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
          "mgpu.store"(%v, %y) : (vector<512xf32>, memref<512xf32>) -> ()
          return
        }
        func.func @k(%x: memref<512xf32>, %y: memref<512xf32>) attributes {mgpu.semantics = "warpgroup"} {
          func.call @move(%x, %y) : (memref<512xf32>, memref<512xf32>) -> ()
          func.call @move(%y, %x) : (memref<512xf32>, memref<512xf32>) -> ()
          return
        }"#;
    let (kernel, args) = (compile(source), args![&zeros(Element::F32, &[512]), &zeros(Element::F32, &[512])]);
    let job = ok(kernel.prepare(Device::Sim, args));
    let remarks = job.specialization().remarks().iter().filter(|it| it.severity == Severity::Remark);
    let lines: Vec<_> = remarks.map(|remark| remark.location.line).collect();
    assert_eq!(lines, [3, 4], "{:#?}", job.specialization().remarks());
}
