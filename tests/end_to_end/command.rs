//! The `mgpu` command, as a process.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use insta::assert_snapshot;
use mgpu::Device;
use mgpu::builder::{Axis, Builder, Element, Semantics};
use tempfile::TempDir;

use crate::examples::{EVERY_OTHER, REVERSE_BITS, ROW_SUM, WARP_MAX};
use crate::harness::{DEVICE, ok};

tests![
    the_command_in_each_example_works,
    written_arrays_are_printed,
    unsigned_arrays_are_printed_as_they_came,
    auto_says_which_device_it_chose,
    times_name_the_phases_that_ran,
    a_saved_array_is_an_argument_again,
    an_artifact_gives_the_same_as_its_source,
    a_damaged_artifact_is_refused,
    refused_input_exits_with_one,
    no_output_replaces_an_input_or_another_output,
    bad_flags_exit_with_two,
    a_fault_exits_with_three_and_saves_nothing,
    a_finding_exits_with_three,
    the_simulator_counts_by_line,
    a_run_is_profiled,
    resources_come_from_the_assembler,
    a_built_kernel_prints,
    a_tile_prints_each_element_once;
    gpu: bench_gives_a_median, the_driver_tells_the_resources,
];

const EXAMPLES: [(&str, &str); 4] =
    [("every_other", EVERY_OTHER), ("row_sum", ROW_SUM), ("warp_max", WARP_MAX), ("reverse_bits", REVERSE_BITS)];

pub fn executable() -> std::ffi::OsString {
    std::env::var_os("MGPU_TEST_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_mgpu").into())
}

/// A working directory that holds `examples/`.
struct Folder(TempDir);

#[derive(Debug, PartialEq)]
struct Ended {
    status: i32,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(ok(tempfile::tempdir()));
        ok(fs::create_dir(folder.0.path().join("examples")));
        EXAMPLES.iter().for_each(|(name, text)| folder.write(&format!("examples/{name}.mlir"), text));
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        ok(fs::write(self.0.path().join(name), bytes));
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    /// A `run` that names no device gets that of the tests.
    fn mgpu(&self, line: &str) -> Ended {
        let mut command = Command::new(executable());
        command.current_dir(&self.0).env_remove("MGPU_LOG").args(line.split_whitespace());
        if line.starts_with("run") && !line.contains("--device") {
            command.args(["--device", if *DEVICE == Device::Gpu { "gpu" } else { "sim" }]);
        }
        let output = command.output().expect("the mgpu binary; MGPU_TEST_COMMAND names another");
        let [out, err] = [output.stdout, output.stderr].map(|bytes| ok(String::from_utf8(bytes)));
        Ended { status: output.status.code().unwrap_or_else(|| panic!("`{line}` was killed: {err}")), out, err }
    }

    /// The standard output of a command that ends well and in silence.
    #[track_caller]
    fn output(&self, line: &str) -> String {
        let Ended { status, out, err } = self.mgpu(line);
        assert_eq!((status, &*err), (0, ""), "{line}");
        out
    }

    /// The standard error of a command that fails with `expected` and prints nothing.
    #[track_caller]
    fn failure(&self, expected: i32, line: &str) -> String {
        let Ended { status, out, err } = self.mgpu(line);
        assert_eq!((status, &*out), (expected, ""), "{line}: {err}");
        err
    }
}

fn the_command_in_each_example_works() {
    let folder = Folder::new();
    for (name, text) in EXAMPLES {
        let line = text.lines().find_map(|line| line.strip_prefix("//   mgpu ")).expect("a command in the header");
        assert!(line.contains(name) && folder.output(line).starts_with("argument "), "{line}");
    }
}

fn written_arrays_are_printed() {
    let folder = Folder::new();
    assert_snapshot!(folder.output("run examples/every_other.mlir --arg count:9 --arg zeros:5"), @r"
    argument 1: f32, shape 5
    [0.0, 2.0, 4.0, 6.0, 8.0]
    ");
    assert_snapshot!(folder.output("run examples/warp_max.mlir --grid 2 --arg count:3x32 --arg zeros:3"), @r"
    argument 1: i16, shape 3
    [31, 63, 0]
    ");
}

fn unsigned_arrays_are_printed_as_they_came() {
    let folder = Folder::new();
    folder.write("x.npy", ok(mgpu::formats::npy::encode(&crate::harness::array(&[1], |_| 1u32), true)));
    assert!(folder.output("run examples/reverse_bits.mlir --arg x.npy").ends_with("[2147483648]\n"));
}

fn auto_says_which_device_it_chose() {
    let Ended { status, err, .. } = Folder::new().mgpu("run examples/reverse_bits.mlir --arg count:8 --device auto");
    let on_gpu = err.starts_with("note: ran on GPU ");
    let in_simulator = *DEVICE == Device::Sim && err.starts_with("note: ran in the simulator, because ");
    assert!(status == 0 && (on_gpu || in_simulator), "{err}");
}

fn times_name_the_phases_that_ran() {
    let folder = Folder::new();
    let phases = |line: &str| {
        let Ended { status, err, .. } = folder.mgpu(&format!("{line} --times"));
        assert_eq!(status, 0, "{line}: {err}");
        let name = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
            [name, time, "ms"] if time.parse::<f64>().is_ok() => format!("{name} "),
            _ => panic!("{line}: {err}"),
        };
        err.lines().map(name).collect::<String>()
    };
    let (file, driver) = ("examples/reverse_bits.mlir", if *DEVICE == Device::Gpu { "driver " } else { "" });
    assert_eq!(phases(&format!("compile {file} --emit nvvm")), "parsing passes ");
    assert_eq!(phases(&format!("compile {file} -o k.mgpu")), "parsing passes LLVM ");
    assert_eq!(phases(&format!("run {file} --arg count:4")), format!("parsing passes LLVM {driver}"));
    assert_eq!(phases("run k.mgpu --arg count:4"), driver);
}

fn a_saved_array_is_an_argument_again() {
    let folder = Folder::new();
    assert_eq!(folder.output("run examples/reverse_bits.mlir --arg count:4 --save 0=once.npy"), "");
    let saved = folder.read("once.npy").unwrap();
    assert_eq!(ok(ok(npyz::NpyFile::new(&saved[..])).into_vec::<i32>()), [0, 1, 2, 3].map(i32::reverse_bits));
    assert!(folder.output("run examples/reverse_bits.mlir --arg once.npy").ends_with("[0, 1, 2, 3]\n"));
}

fn an_artifact_gives_the_same_as_its_source() {
    let folder = Folder::new();
    folder.output("compile examples/every_other.mlir -o k.mgpu");
    let saved = |file: &str, shapes: &str| {
        folder.output(&format!("run {file} --grid 2 {shapes} --save 1=y.npy --dump-ptx ran.ptx"));
        [folder.read("y.npy").unwrap(), folder.read("ran.ptx").unwrap()]
    };
    for shapes in ["--arg random:4096 --arg zeros:2048", "--arg random:2999 --arg zeros:1499"] {
        let ([from_source, _], [from_artifact, ptx]) =
            (saved("examples/every_other.mlir", shapes), saved("k.mgpu", shapes));
        assert!(from_source == from_artifact && !from_source.ends_with(&[0; 4]), "{shapes}");
        let emitted = ["", "--general"]
            .map(|flag| folder.output(&format!("compile examples/every_other.mlir --emit ptx {flag}")));
        assert!(emitted.contains(&ok(String::from_utf8(ptx))), "{shapes}");
    }
}

fn a_damaged_artifact_is_refused() {
    let folder = Folder::new();
    folder.output("compile examples/reverse_bits.mlir -o k.mgpu");
    let whole = folder.read("k.mgpu").unwrap();
    folder.write("k.mgpu", &whole[..whole.len() / 2]);
    let err = folder.failure(1, "run k.mgpu --arg count:8");
    assert!(err.starts_with("k.mgpu:1:1: error: "), "{err}");
}

fn refused_input_exits_with_one() {
    let folder = Folder::new();
    folder.write("typo.mlir", ROW_SUM.replace("mgpu.load", "mgpu.laod"));
    assert_snapshot!(folder.failure(1, "compile typo.mlir -o k.mgpu"), @r#"
    typo.mlir:11:12: error: unknown op `mgpu.laod`; the nearest known name is `mgpu.load`
       |
    11 |   %bytes = "mgpu.laod"(%row) : (!row) -> vector<4096xi8>
       |            ^^^^^^^^^^^
    "#);
    assert_eq!(folder.read("k.mgpu"), None);
    assert_snapshot!(folder.failure(1, "run examples/row_sum.mlir --arg zeros:2x100 --arg zeros:2"), @r"
    examples/row_sum.mlir:8:1: error: argument 0 of `row_sum` has rank 2 and shape 2x100; the parameter is memref<?x4096xi8>
    ");
    assert_snapshot!(folder.failure(1, "run examples/row_sum.mlir --arg zeros:2x4096"), @r"
    examples/row_sum.mlir:8:1: error: `row_sum` takes 2 arguments (memref<?x4096xi8>, memref<?xi64>), but got 1
    ");
    assert_snapshot!(folder.failure(1, "run missing.mlir"), @r"
    missing.mlir:1:1: error: cannot read the file: No such file or directory (os error 2)
    ");
    assert!(folder.failure(1, "compile /dev/zero").contains("longer than the limit of 256 MiB"));
}

fn no_output_replaces_an_input_or_another_output() {
    let folder = Folder::new();
    folder.write("k.mlir", REVERSE_BITS);
    ok(std::os::unix::fs::symlink("k.mlir", folder.0.path().join("link")));
    folder.output("run k.mlir --arg count:4 --save 0=x.safetensors:a");
    let (run, array) = ("run k.mlir --arg x.safetensors:a", folder.read("x.safetensors"));
    for (command, flags, expected) in [
        ("compile k.mlir", "-o ./k.mlir", "replace the input"),
        ("bench k.mlir", "--dump-ptx k.mlir", "replace the input"),
        (run, "--profile link", "replace the input"),
        (run, "--save 0=k.mlir", "replace the input"),
        (run, "--profile x.safetensors", "replace an argument"),
        (run, "--dump-ptx x.safetensors", "replace an argument"),
        (run, "--save 0=new --profile examples/../new", "replace a saved array"),
        (run, "--dump-ptx new --profile new", "replace the PTX"),
        (run, "--save 0=new --profile no/t.json", "cannot write the file: No such file or directory"),
    ] {
        let err = folder.failure(1, &format!("{command} {flags}"));
        assert!(err.contains(expected), "{flags}: {err}");
    }
    let files = ["k.mlir", "x.safetensors", "new"].map(|name| folder.read(name));
    assert_eq!(files, [Some(REVERSE_BITS.into()), array.clone(), None]);
    let Ended { status, err, .. } =
        folder.mgpu(&format!("{run} --save 0=x.safetensors:a --dump-ptx /dev/null --profile /dev/null"));
    assert!(status == 0 && folder.read("x.safetensors") != array, "{err}");
}

fn bad_flags_exit_with_two() {
    let folder = Folder::new();
    let file = "examples/row_sum.mlir";
    for (command, flag) in
        [("run", "--grid 1,2,3,4"), ("run", "--device tpu"), ("run", "--save y.npy"), ("compile", "--emit sass")]
    {
        let err = folder.failure(2, &format!("{command} {file} {flag}"));
        assert!(flag.split(' ').all(|word| err.contains(word)), "{err}");
    }
}

fn a_fault_exits_with_three_and_saves_nothing() {
    let folder = Folder::new();
    let err = folder.failure(3, "run examples/warp_max.mlir --grid 3 --arg count:3x32 --arg zeros:2 --save 1=y.npy");
    assert_snapshot!(err, @r"
    examples/warp_max.mlir:21:5: error: out of bounds: index 2 is outside a dimension of extent 2 (dimension 0 of argument 1), in block (2, 0, 0), thread 0
    ");
    assert_eq!(folder.read("y.npy"), None);
}

fn a_finding_exits_with_three() {
    let line = "run examples/reverse_bits.mlir --device sim --arg count:8 --sim-steps 3";
    let err = Folder::new().failure(3, line);
    assert!(err.starts_with("examples/reverse_bits.mlir:") && err.contains("step budget"), "{err}");
    assert!(err.contains("block (0, 0, 0), warp 0, lane 0"), "{err}");
}

fn the_simulator_counts_by_line() {
    let line = "run examples/every_other.mlir --arg count:2048 --arg zeros:1024 --sim-counts --device";
    let Ended { status, err, .. } = Folder::new().mgpu(&format!("{line} sim"));
    let rows: Vec<Vec<_>> = err.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    // The load uses half of each sector, and the store all.
    let sectors: Vec<_> =
        rows.iter().map(|row| row[4].parse::<u32>().unwrap() - row[5].parse::<u32>().unwrap()).collect();
    assert_eq!((status, &sectors[..], rows[1][5]), (0, &[128, 128][..], "0"), "{err}");
    assert!(rows[0][5] != "0" && rows[0][6].starts_with("examples/every_other.mlir:"), "{err}");
    assert!(Folder::new().failure(1, &format!("{line} gpu")).contains("--sim-counts"));
}

fn a_run_is_profiled() {
    let folder = Folder::new();
    let line = "run examples/warp_max.mlir --grid 2 --arg count:3x32 --arg zeros:3";
    let Ended { status, out, err } = folder.mgpu(&format!("{line} --profile trace.json --profile-blocks 1"));
    assert_eq!((status, out), (0, folder.output(line)));
    assert!(err.contains("(kernel)") && err.ends_with("the last 1 blocks were not recorded\n"), "{err}");
    let trace: serde_json::Value = ok(serde_json::from_slice(&folder.read("trace.json").unwrap()));
    assert_eq!(trace["otherData"]["launches"][0]["unrecorded_blocks"], 1);

    folder.output("compile examples/warp_max.mlir -o k.mgpu");
    for (status, line, expected) in [
        (1, "run k.mgpu --profile t.json", "an artefact has no ranges"),
        (1, "compile examples/warp_max.mlir --profile -o p.mgpu", "is compiled for profiling"),
        (1, &format!("{line} --profile t.json --profile-ranges 99999999"), "the limit is 67108864"),
        (2, &format!("{line} --profile-blocks 1"), "--profile <FILE>"),
    ] {
        assert!(folder.failure(status, line).contains(expected), "{line}");
    }
    assert_eq!((folder.read("t.json"), folder.read("p.mgpu")), (None, None));
}

/// With a script in the place of ptxas. `scripts/test` asks the real one.
fn resources_come_from_the_assembler() {
    let folder = Folder::new();
    let report = || {
        let mut command = Command::new(executable());
        command.current_dir(&folder.0).env("PATH", folder.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        let output = ok(command.args(["compile", "examples/reverse_bits.mlir", "--emit", "resources"]).output());
        (output.status.code(), ok(String::from_utf8([output.stdout, output.stderr].concat())))
    };
    let install = |script: &str| {
        folder.write("script", format!("#!/bin/sh\n{script}"));
        // A file that this process has had open for writing may be held by another test's child, and so be busy.
        ok(Command::new("cp").args(["script", "ptxas"]).current_dir(&folder.0).status());
        ok(fs::set_permissions(folder.0.path().join("ptxas"), fs::Permissions::from_mode(0o755)));
    };
    let (status, text) = report();
    assert!(status == Some(1) && text.contains("neither a GPU for sm_90a nor `ptxas` on the PATH"), "{text}");
    install("echo 'no such target' >&2; exit 1");
    assert!(report().1.ends_with("error: ptxas rejected the kernel: no such target\n"));
    install("");
    assert!(report().1.contains("error: ptxas gave no figures"));
    install(
        "echo 'ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized
ptxas info    : (C7517) warpgroup.wait is injected
ptxas info    : Function properties for k
    16 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 40 registers, used 0 barriers' >&2",
    );
    assert_snapshot!(report().1, @r"
    `reverse_bits`, typical variant, 128 threads, assembled for sm_90a by ptxas:
      40 registers, 12 bytes of spill stores, 20 of spill loads, 16 of stack, 0 bytes of shared memory
      warning: (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized
      warning: (C7517) warpgroup.wait is injected
    `reverse_bits`, general variant, 128 threads, assembled for sm_90a by ptxas:
      40 registers, 12 bytes of spill stores, 20 of spill loads, 16 of stack, 0 bytes of shared memory
      warning: (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized
      warning: (C7517) warpgroup.wait is injected
    ");
}

/// The second time, the driver has the kernel in its cache.
fn the_driver_tells_the_resources() {
    let [first, second] = [(); 2].map(|()| Folder::new().output("compile examples/row_sum.mlir --emit resources"));
    assert!(first == second && first.contains("by the driver of ") && first.contains(" registers, 0 bytes"), "{first}");
}

fn a_built_kernel_prints() {
    let b = Builder::new("show", Semantics::Warpgroup);
    b.print("100% {{block}} {} has {}", (b.block_id(Axis::X), b.scalar(Element::I8) * 2));
    let folder = Folder::new();
    folder.write("show.mlir", ok(b.finish()).bytes());
    assert_snapshot!(folder.output("run show.mlir --arg -21"), @"100% {block} 0 has -42");
}

fn a_tile_prints_each_element_once() {
    let source = r#"
func.func @show(%x: memref<2x3xi8>, %scale: f32) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<2x3xi8>) -> vector<2x3xi8>
  "mgpu.print"(%v, %scale) {format = "{} by {}"} : (vector<2x3xi8>, f32) -> ()
  return
}"#;
    let folder = Folder::new();
    folder.write("show.mlir", source);
    let output = folder.output("run show.mlir --arg count --arg 0.5");
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, (0..6).map(|n| format!("[{}, {}] {n} by 0.5", n / 3, n % 3)).collect::<Vec<_>>());
}

fn bench_gives_a_median() {
    let out =
        Folder::new().output("bench examples/row_sum.mlir --grid 64 --arg random:64x4096 --arg zeros:64 --samples 3");
    assert!(out.starts_with("row_sum: median ") && out.contains("over 3 samples"), "{out}");
}
