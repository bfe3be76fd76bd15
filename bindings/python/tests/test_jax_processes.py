"""What takes a process of its own: several devices, stored programs, printing and exit."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import mgpu
from programs import PICK_LINE

PRELUDE = """
import jax, jax.numpy as jnp, mgpu, numpy as np
from numpy.testing import assert_array_equal
from programs import pick, shift

def shifted(x, by=1):
    return shift()(x, jax.ShapeDtypeStruct(x.shape, x.dtype), by, grid=1)

show = mgpu.compile('''func.func @show(%x: memref<?xi32>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %at = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at>} : (memref<?xi32>, index) -> memref<i32, strided<[], offset: ?>>
  %v = "mgpu.load"(%at) : (memref<i32, strided<[], offset: ?>>) -> i32
  "mgpu.print"(%v) {format = "saw {}"} : (i32) -> ()
  return
}''', name="show.mlir").kernel
x = np.arange(16, dtype=np.float32)
"""


def run(program: str, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
    folders = [str(Path(mgpu.__file__).parent.parent), str(Path(__file__).parent)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **variables}
    done = subprocess.run([sys.executable, "-c", program], env=environment, text=True, capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def test_mgpu_does_not_import_jax() -> None:
    program = "import mgpu, sys\nwith mgpu.Profiler(): mgpu.synchronize()\nprint('jax' in sys.modules)"
    assert run(program).stdout == "False\n"


def test_several_devices(jax: Any) -> None:
    program = """
for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(x, jax.P("a"))
        assert_array_equal(shifted(sharded), x + 1)
        assert_array_equal(jax.jit(lambda x: shifted(x * 2) + x)(sharded), 3 * x + 1)
        assert_array_equal(jax.jit(lambda x: shift()(x, x, 1, grid=1))(sharded), x + 1)

        def local(x):
            y = shifted(x)
            assert jax.typeof(y).mat.varying == {"a"}
            y = shifted(y, jax.lax.axis_index("b"))
            assert jax.typeof(y).mat.varying == {"a", "b"}
            return jax.lax.psum(mgpu.kernels.cumsum(y), "b")

        expected = (2 * x + 3).reshape(2, 8).cumsum(1).ravel()
        assert_array_equal(jax.jit(jax.shard_map(local, out_specs=jax.P("a"), in_specs=jax.P("a")))(sharded), expected)
        assert_array_equal(jax.shard_map(shifted, out_specs=jax.P("a"), in_specs=jax.P("a"))(sharded), x + 1)
        unchecked = jax.shard_map(shifted, out_specs=jax.P("a"), in_specs=jax.P("a"), check_vma=False)
        assert_array_equal(jax.jit(unchecked)(sharded), x + 1)
        jax.jit(lambda x: show(x.astype(int), 9, grid=1))(sharded)
        jax.jit(jax.shard_map(lambda x: show(x.astype(int), 0, grid=1), out_specs=None, in_specs=jax.P("a")))(sharded)
    assert_array_equal(shifted(sharded), x + 1)
    jax.jit(lambda x: show(x.astype(int), 9, grid=1))(sharded)
    mgpu.synchronize()
"""
    printed = run(PRELUDE + program, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4").stdout
    assert sorted(printed.splitlines()) == ["saw 0"] * 4 + ["saw 8"] * 4 + ["saw 9"] * 4


def test_an_exported_program_runs_in_another_process(jax: Any, tmp_path: Path) -> None:
    file = str(tmp_path / "program")
    run(f"""{PRELUDE}
import mgpu.jax
function = jax.jit(lambda x: mgpu.kernels.cumsum(shifted(x)))
exported = jax.export.export(function, platforms=["cpu", "cuda"], disabled_checks=mgpu.jax.EXPORT_CHECKS)(x[:3])
open({file!r}, "w").write(exported.mlir_module())
""")
    program = f"""
import jax, mgpu.jax, numpy as np
from jax.extend.backend import get_backend
device = jax.devices()[0]
program = get_backend().compile_and_load(open({file!r}).read(), (device,))
print(program.execute([jax.device_put(np.int32(device.platform != "cpu")), jax.numpy.arange(3.0)])[0])
"""
    assert run(program).stdout == "[1. 3. 6.]\n"


def test_the_persistent_cache_serves_another_process(jax: Any, tmp_path: Path) -> None:
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_LOG_COMPILES": "1",
    }
    for is_cached in False, True:
        done = run(PRELUDE + "assert_array_equal(jax.jit(shifted)(x), x + 1)", **settings)
        assert ("cache hit for 'jit_shifted'" in done.stderr) == is_cached


def test_a_kernel_that_only_prints_runs_and_its_fault_fails_the_process(jax: Any) -> None:
    program = """
numbers = jnp.arange(6).reshape(2, 3)
jax.jit(jax.vmap(lambda row: show(row, 1, grid=1)))(numbers)
mgpu.synchronize()
jax.jit(lambda row: show(row, 3, grid=1))(numbers[0])
"""
    done = run(PRELUDE + program, status=3)
    assert done.stdout.startswith("saw 1\nsaw 4\n") and "show.mlir:3:" in done.stderr


def test_a_finding_in_results_that_nobody_reads_is_printed(jax: Any) -> None:
    program = """
slow = jax.jit(lambda m: pick()((m @ m)[0], jax.ShapeDtypeStruct((), m.dtype), 999, grid=1))
result = slow(jnp.ones((512, 512)))
try:
    mgpu.synchronize()
except mgpu.Fault as fault:
    print(fault.line)
result = slow(jnp.ones((512, 512)))
"""
    done = run(PRELUDE + program, JAX_PLATFORMS="cpu")
    assert done.stdout == f"{PICK_LINE}\n" and f"pick.mlir:{PICK_LINE}:" in done.stderr
