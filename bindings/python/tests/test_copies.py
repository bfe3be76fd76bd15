"""Copies and pickles of kernels, modules and entries."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import mgpu
import numpy as np
import pytest
from programs import shift

TWO = "".join(
    f"""
func.func @{name}(%y: memref<?xf32>) attributes {{mgpu.semantics = "block"}} {{
  %v = arith.constant dense<{value}.0> : vector<4xf32>
  %block = gpu.block_id x
  %to = "mgpu.index"(%y, %block) {{dims = #mgpu.dims<tile>}} : (memref<?xf32>, index) -> memref<4xf32, strided<[?], offset: ?>>
  "mgpu.store"(%v, %to) : (vector<4xf32>, memref<4xf32, strided<[?], offset: ?>>) -> ()
  return
}}"""
    for name, value in [("ones", 1), ("twos", 2)]
)


def again(original: Any) -> Any:
    return pickle.loads(pickle.dumps(original))


def filled(kernel: Any) -> list[float]:
    kernel(y := np.zeros(4, np.float32), grid=1)
    return list(y)


def test_a_copy_shares_what_has_been_compiled() -> None:
    for original in shift(), mgpu.compile(TWO), mgpu.kernels.softmax:
        assert copy.copy(original) is original
        assert copy.deepcopy([original])[0] is original
    assert again(mgpu.kernels.softmax) is mgpu.kernels.softmax


def test_a_pickle_keeps_the_name_and_the_options() -> None:
    y, module = np.zeros(4, np.float32), mgpu.compile(TWO, name="two.mlir")
    with pytest.raises(mgpu.Fault, match=r"two\.mlir"):
        again(module["twos"])(y, grid=2)
    pinned = mgpu.compile(TWO, bounds_checks=False, plan={"warpgroups": 2})
    assert (
        again(pinned)["ones"].ptx(y) == again(pinned["ones"]).ptx(y) == pinned["ones"].ptx(y) != module["ones"].ptx(y)
    )


def test_a_pickle_keeps_the_target() -> None:
    y, module = np.zeros(4, np.float32), mgpu.compile(TWO, target="sm_80")
    assert ".target sm_80" in again(module["ones"]).ptx(y)
    with pytest.raises(ValueError, match="unknown target `sm_7`"):
        mgpu.compile(TWO, target="sm_7")


def test_a_pickle_needs_no_file(tmp_path: Path) -> None:
    mgpu.compile(TWO).save(file := tmp_path / "two.mgpu")
    module = mgpu.load(file)
    file.unlink()
    assert [filled(kernel) for kernel in again(module).kernels] == [[1] * 4, [2] * 4]
    assert filled(again(module["twos"])) == [2] * 4


def test_a_damaged_pickle_is_refused() -> None:
    with pytest.raises(mgpu.CompileError, match="not the bytes of a module"):
        pickle.loads(pickle.dumps(shift()).replace(b"bounds_checks", b"bounds_chicks"))


def test_a_spawned_process_takes_them() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(filled, mgpu.compile(TWO)["twos"]).result() == [2] * 4
        assert pool.submit(mgpu.kernels.binary, np.ones(1), 3, op="mul").result() == 3
