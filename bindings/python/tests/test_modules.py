"""Compiling, saving and loading."""

import pickle
import subprocess
import sys
import threading
from pathlib import Path

import mgpu
import numpy as np
import pytest
from programs import TILE, blocks, shift, shift_source, vector_source


def floats(length: int) -> np.ndarray:
    return np.arange(length, dtype=np.float32)


def test_a_module_names_its_kernels() -> None:
    module = mgpu.compile(vector_source("f32") + shift_source("f32"))
    assert [kernel.name for kernel in module.kernels] == ["copy", "shift"]
    assert repr(module["shift"]).endswith("offset: ?>>, f32)>")
    with pytest.raises(KeyError, match="the kernels are `copy`, `shift`"):
        module["shfit"]
    with pytest.raises(mgpu.Error, match="one must be named"):
        _ = module.kernel


def test_a_compile_error_holds_its_diagnostics() -> None:
    with pytest.raises(mgpu.CompileError, match=r"bad\.mlir:6:") as raised:
        mgpu.compile(vector_source("f32").replace("mgpu.load", "mgpu.laod"), name="bad.mlir")
    first = pickle.loads(pickle.dumps(raised.value)).diagnostics[0]
    assert (first.severity, first.file, first.line) == ("error", "bad.mlir", 6)
    assert "mgpu.laod" in first.message
    assert "mgpu.load" in str(first)
    assert '%v = "mgpu.laod"' in str(first)


def test_a_warning_is_a_python_warning() -> None:
    scaled = f"%b = gpu.block_id x  %n = arith.constant {TILE} : index  %block = arith.muli %b, %n : index"
    with pytest.warns(mgpu.CompileWarning, match="tile number") as caught:
        mgpu.compile(vector_source("f32").replace("%block = gpu.block_id x", scaled))
    warning = caught[0].message
    assert isinstance(warning, mgpu.CompileWarning)
    assert (warning.diagnostic.line, caught[0].filename) == (3, __file__)


def test_a_path_is_no_source_and_a_missing_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(TypeError, match="use `load`"):
        mgpu.compile(tmp_path)  # type: ignore[arg-type]
    with pytest.raises(FileNotFoundError, match=r"absent\.mlir"):
        mgpu.load(tmp_path / "absent.mlir")


def test_an_artefact_runs_any_view_and_a_damaged_one_is_refused(tmp_path: Path) -> None:
    (tmp_path / "shift.mlir").write_text(shift_source("f32"))
    path = tmp_path / "shift.mgpu"
    mgpu.load(tmp_path / "shift.mlir").save(path)
    kernel = mgpu.load(str(path)).kernel
    x, y = floats(512), floats(512)
    for view in x, x[::-1]:
        kernel(view, y, 2.0, grid=2)
        np.testing.assert_array_equal(y, view + 2)
    assert kernel.variants == 2
    assert kernel.ptx(x, y, 2.0) != kernel.ptx(x[::-1], y, 2.0)
    with pytest.raises(mgpu.CompileError) as raised:
        mgpu.compile(path.read_bytes()[:-9], name="cut")
    assert raised.value.diagnostics[0].file == "cut"


def test_only_new_facts_compile_a_variant() -> None:
    kernel = mgpu.compile(vector_source("f32").encode()).kernel
    counts = [kernel.variants]
    for x in floats(256), floats(768), floats(257)[1:]:
        kernel(x, floats(len(x)), grid=blocks(len(x)))
        counts.append(kernel.variants)
    assert counts == [0, 1, 1, 2]


def test_ptx_and_remarks_are_those_of_the_arguments() -> None:
    kernel = mgpu.compile(vector_source("f32")).kernel
    dense, stepped, y = floats(TILE), floats(2 * TILE)[::2], floats(TILE)
    assert ".entry mgpu_copy" in kernel.ptx(dense, y)
    assert kernel.ptx(dense, y) != kernel.ptx(stepped, y)
    of_load = [[remark.message for remark in kernel.remarks(x, y) if remark.line == 6] for x in (dense, stepped)]
    assert all(of_load)
    assert of_load[0] != of_load[1]


def test_bounds_checks_can_be_left_out() -> None:
    args = floats(TILE), floats(TILE)
    checked, unchecked = (mgpu.compile(vector_source("f32"), bounds_checks=on).kernel for on in (True, False))
    assert len(unchecked.ptx(*args)) < len(checked.ptx(*args))


def test_threads_share_a_kernel() -> None:
    kernel = mgpu.compile(shift_source("f32")).kernel
    x, outputs = floats(512), [floats(512) for _ in range(4)]
    threads = [threading.Thread(target=kernel, args=(x, y, by), kwargs={"grid": 2}) for by, y in enumerate(outputs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(outputs, [x + by for by in range(4)])
    assert kernel.variants == 1


def test_parameters_say_what_is_written() -> None:
    assert shift()._parameters == [("arg0", "input", False), ("arg1", "output", False), ("arg2", "float", False)]
    assert {("bias", "input", True), ("activation", "str", True)} < set(mgpu.kernels.matmul._parameters)


def test_importing_mgpu_does_not_import_torch() -> None:
    subprocess.run([sys.executable, "-c", "import sys, mgpu; assert 'torch' not in sys.modules"], check=True)


def test_the_cache_gives_warnings_and_remarks_again(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("MGPU_CACHE")
    monkeypatch.setenv("MGPU_CACHE_DIR", str(tmp_path))
    scaled = "%id = gpu.block_id x  %tile = arith.constant 256 : index  %block = arith.muli %id, %tile : index"
    source = shift_source("f32").replace("%block = gpu.block_id x", scaled)
    x, said = np.zeros(8, np.float32), []
    for _ in "miss", "hit":
        with pytest.warns(mgpu.CompileWarning) as warned:
            kernel = mgpu.compile(source).kernel
        remarks = kernel.remarks(x, x, 1)
        files = {path.name: path.stat().st_ino for path in tmp_path.iterdir()}
        said.append(([str(warning.message) for warning in warned], remarks, kernel.ptx(x, x, 1), files))
    assert all(said[0])
    assert said[0] == said[1]
