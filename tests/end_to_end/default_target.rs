//! Which target the `mgpu` command picks, with a mock of the driver in place of any real one.

use std::{fs, process::Command};

use mgpu::Target;
use tempfile::TempDir;

use crate::command::executable;
use crate::harness::ok;

tests![
    the_first_gpu_with_a_target_decides,
    blackwell_gets_its_own_targets,
    a_kernel_that_no_gpu_can_take_is_simulated,
    a_driver_that_fails_leaves_sm_90a,
    the_simulator_and_a_named_target_never_start_the_driver,
];

/// The mock runs every kernel on two counters, and has two GPUs.
fn kernel(shared_words: u32, attributes: &str) -> String {
    let space = "#gpu.address_space<workgroup>";
    format!(
        r#"!all = memref<{shared_words}xi32, {space}>
        !one = memref<i32, strided<[], offset: ?>, {space}>
        func.func @k(%counters: memref<2xi64>) attributes {{mgpu.semantics = "lane"{attributes}}} {{
          %buffer = "mgpu.alloc"() : () -> !all
          %thread = gpu.thread_id x
          %zero = arith.constant 0 : i32
          %at = "mgpu.index"(%buffer, %thread) {{dims = #mgpu.dims<at>}} : (!all, index) -> !one
          "mgpu.store"(%zero, %at) : (i32, !one) -> ()
          return
        }}"#
    )
}

struct Machine(TempDir);

impl Machine {
    /// `definition` sets one of the mock's macros.
    fn new(definition: &str) -> Self {
        let folder = ok(tempfile::tempdir());
        let write = |name: &str, text: &str| ok(fs::write(folder.path().join(name), text));
        write("libcuda.c", include_str!("../../runtime/tests/mock_driver/libcuda.c"));
        write("small.mlir", &kernel(128, ""));
        write("own.mlir", &kernel(128, r#", mgpu.target = "sm_89""#));
        write("large.mlir", &kernel(50_000, ""));
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "libcuda.c", "-o", "libcuda.so.1", "-D", definition]).current_dir(&folder);
        assert!(ok(compiler.status()).success());
        Self(folder)
    }

    /// The target of the PTX that the command prints, and its standard error.
    fn mgpu(&self, line: &str) -> (String, String) {
        let rest = if line.starts_with("run") { "--arg zeros --dump-ptx -" } else { "--emit ptx" };
        let mut command = Command::new(executable());
        command.args(line.split(' ')).args(rest.split(' ')).current_dir(&self.0).env("LD_LIBRARY_PATH", self.0.path());
        let output = ok(command.output());
        let [out, err] = [output.stdout, output.stderr].map(|bytes| ok(String::from_utf8(bytes)));
        assert!(matches!(output.status.code(), Some(0 | 1)), "{line}: {err}");
        (out.lines().find_map(|line| line.strip_prefix(".target ")).unwrap_or("none").into(), err)
    }

    #[track_caller]
    fn expect(&self, line: &str, target: &str, said: &str) {
        let (found, err) = self.mgpu(line);
        assert!(found == target && err.contains(said) && err.is_empty() == said.is_empty(), "{line}: {found}, {err}");
    }
}

fn the_first_gpu_with_a_target_decides() {
    let machine = Machine::new("MAJOR=7+device");
    machine.expect("compile small.mlir", "sm_80", "");
    machine.expect("run small.mlir", "sm_80", "ran on GPU 1");
    machine.expect("compile own.mlir", "sm_89", "");
    machine.expect("compile own.mlir --target sm_86", "sm_86", "");

    let mixed = Machine::new("MAJOR=8+device");
    mixed.expect("run small.mlir", "sm_80", "ran on GPU 0");
    mixed.expect("run large.mlir", "sm_90a", "ran on GPU 1");
    mixed.expect("run small.mlir --target sm_90a", "sm_90a", "ran on GPU 1");
}

fn blackwell_gets_its_own_targets() {
    Machine::new("MAJOR=10").expect("run large.mlir", "sm_100a", "ran on GPU 0");
    let geforce = Machine::new("MAJOR=12");
    geforce.expect("run small.mlir", "sm_120a", "ran on GPU 0");
    geforce.expect("run small.mlir --target sm_120", "sm_120", "ran on GPU 0");
    let others = [(10, 3), (10, 7), (12, 1), (13, 0)].map(Target::for_capability);
    assert_eq!(others, [Target::Sm103a, Target::Sm80, Target::Sm120, Target::Sm120].map(Some));
}

fn a_kernel_that_no_gpu_can_take_is_simulated() {
    let machine = Machine::new("MAJOR=8");
    machine.expect("run large.mlir", "sm_90a", "simulator, because Mock 0 has compute capability 8.0");
    machine.expect("run large.mlir --device gpu", "none", "shared memory");
}

fn a_driver_that_fails_leaves_sm_90a() {
    let machine = Machine::new("INIT=999");
    machine.expect("compile small.mlir", "sm_90a", "");
    machine.expect("run small.mlir", "sm_90a", "ran in the simulator");
}

fn the_simulator_and_a_named_target_never_start_the_driver() {
    let machine = Machine::new("INIT=(exit(1), 0)");
    machine.expect("run small.mlir --device sim", "sm_90a", "");
    machine.expect("compile small.mlir --target sm_80", "sm_80", "");
    machine.expect("compile small.mlir", "none", "");
}
