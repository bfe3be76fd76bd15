"""A process's dealings with the driver, against the runtime's mock of it."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import mgpu
import pytest

MOCK = Path(__file__).parents[3] / "runtime/tests/mock_driver/libcuda.c"

# The mock runs no PTX: it adds the count of blocks to element 0, and faults unless element 1 is zero.
PRELUDE = """
import ctypes, multiprocessing
import mgpu, numpy as np

SOURCE = '''func.func @k(%x: memref<2xi64>) attributes {mgpu.semantics = "lane"} {
  %block = gpu.block_id x
  %v = memref.load %x[%block] : memref<2xi64>
  llvm.inline_asm "ASSEMBLY", "" : () -> ()
  memref.store %v, %x[%block] : memref<2xi64>
  return
}'''

def kernel(assembly=None):
    source = SOURCE.replace("ASSEMBLY", assembly) if assembly else SOURCE.replace("llvm.", "//")
    return mgpu.compile(source, name="é.mlir").kernel

class Counters:
    def __init__(self, index=0):
        self.values = np.array([0, index])
    def __dlpack_device__(self):
        return 2, 0
    def __dlpack__(self, **options):
        capsule = self.values.__dlpack__()
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int.from_address(tensor + 8).value = 2
        return capsule

def fault():
    kernel()(Counters(9), grid=1)
"""

Run = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def run(tmp_path: Path) -> Run:
    def run(program: str, *flags: str) -> subprocess.CompletedProcess[str]:
        subprocess.check_call(["cc", "-shared", "-fPIC", MOCK, "-o", tmp_path / "libcuda.so.1", *flags])
        paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(Path(mgpu.__file__).parents[1])}
        command = [sys.executable, "-c", PRELUDE + program]
        return subprocess.run(command, env=os.environ | paths, capture_output=True, text=True, timeout=120, check=False)

    return run


def test_a_fault_that_nobody_asks_for_fails_the_process(run: Run) -> None:
    done = run("fault(); print('the end')", "-DSLOW")
    assert (done.returncode, done.stdout) == (3, "the end\n")
    assert done.stderr.count("error: out of bounds") == 1


def test_it_fails_a_forked_worker_too(run: Run) -> None:
    program = "p = multiprocessing.get_context('fork').Process(target=fault); p.start(); p.join(); print(p.exitcode)"
    done = run(program, "-DSLOW")
    assert (done.returncode, done.stdout, done.stderr.count("out of bounds")) == (0, "3\n", 1)


def test_a_fault_that_was_caught_fails_nothing(run: Run) -> None:
    done = run("fault()\ntry: mgpu.synchronize()\nexcept mgpu.Fault: print('caught')", "-DSLOW")
    assert (done.returncode, done.stdout, done.stderr) == (0, "caught\n", "")


def test_loading_ahead_leaves_the_call_nothing_to_load(run: Run) -> None:
    done = run("""
loaded = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "modules_loaded")
k, x = kernel(), Counters()
k.load(x)
print(loaded.value, x.values[0])
k(x, grid=2)
print(loaded.value, x.values[0])
mgpu.kernels.copy.load(x, Counters())
print(loaded.value, x.values[0])
""")
    assert done.stdout.split() == ["1", "0", "1", "2", "2", "2"], done.stderr


def test_tuning_launches_on_copies_and_reports_their_faults(run: Run) -> None:
    done = run("""
x = Counters()
print(kernel().tune(x, grid=2), x.values[0])
kernel().tune(Counters(9), grid=2)
""")
    assert done.stdout == "<mgpu.Tuning: there is only the default plan, at 500.00 µs> 0\n", done.stderr
    assert "Fault: é.mlir:3:8: error: out of bounds: index 9" in done.stderr


def test_loading_without_a_grid_leaves_no_grid_anything_to_load(run: Run) -> None:
    program = """
loaded = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "modules_loaded")
source = '''func.func @k(%x: memref<2xi64>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<2xi64>) -> vector<2xi64>
  %zero = arith.constant 0 : i64
  %dot = vector.contract {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
      iterator_types = ["reduction"]} %v, %v, %zero : vector<2xi64>, vector<2xi64> into i64
  "mgpu.print"(%dot) {format = "{}"} : (i64) -> ()
  return
}'''
k, x = mgpu.compile(source).kernel, Counters()
k.load(x, grid=(2, 3))
k(x, grid=(4, 5))
print(loaded.value)
k.load(x)
print(loaded.value)
for grid in [1, 2, (1, 2), (2, 2), 145, 146, (1, 146), (2, 146)]:
    k(x, grid=grid)
print(loaded.value)
"""
    done = run(program, "-DANY_KERNEL")
    assert done.stdout.split() == ["1", "8", "8"], done.stderr


def test_refused_assembly_is_reported_at_its_line(run: Run) -> None:
    said = run(r"kernel(r'membar.gl;\0Anonsense;')(Counters(), grid=1)").stderr
    assert "CompileError: é.mlir:4:3: error: the driver refuses this assembly: Not a name of any known" in said
    assert 'llvm.inline_asm "membar.gl;' in said


# Out of memory on the GPU and in the assembler, no JIT, PTX too new, JIT switched off, an unknown code.
@pytest.mark.parametrize("code", [2, 218, 221, 222, 223, 12345])
def test_a_failure_of_the_machine_is_a_gpu_error(run: Run, code: int) -> None:
    said = run("kernel()(Counters(), grid=1)", f"-DLOAD={code}").stderr
    assert "GpuError" in said
    assert "bug" not in said
