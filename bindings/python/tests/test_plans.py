"""Pinned plans, and the autotuner."""

from pathlib import Path
from typing import Any

import mgpu
import numpy as np
import pytest

MATMUL = Path(__file__).parents[3] / "examples/plain/matmul.mlir"

DOUBLE = """func.func @k(%x: memref<512xi32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<512xi32>) -> vector<512xi32>
  %w = arith.addi %v, %v : vector<512xi32>
  "mgpu.store"(%w, %x) : (vector<512xi32>, memref<512xi32>) -> ()
  return
}"""


@pytest.mark.parametrize("warpgroups", [1, 2])
def test_a_pinned_choice_is_taken(warpgroups: int) -> None:
    kernel, x = mgpu.compile(DOUBLE, plan={"warpgroups": warpgroups}).kernel, np.arange(512, dtype=np.int32)
    assert kernel.plan(x)["warpgroups"] == warpgroups
    assert f".reqntid {128 * warpgroups}" in kernel.ptx(x, grid=1)
    kernel(x, grid=1)
    assert (x == 2 * np.arange(512)).all()


@pytest.mark.parametrize(("plan", "problem"), [({"warps": 1}, "no choice"), ({"stages": 2.5}, "`stages` is 2.5")])
def test_a_wrong_pin_is_refused(plan: dict[str, Any], problem: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match=problem):
        mgpu.load(MATMUL, plan=plan)


def test_host_arrays_cannot_be_tuned() -> None:
    with pytest.raises(mgpu.ArgumentError, match="the simulator cannot time a kernel"):
        mgpu.compile(DOUBLE).kernel.tune(np.zeros(512, np.int32), grid=1)


def test_later_calls_take_the_tuned_plan(torch: Any, cuda: str) -> None:
    a, b = (torch.randint(-2, 3, (2048, 2048), device=cuda).bfloat16() for _ in range(2))
    c, kernel, grid = torch.ones_like(a), mgpu.load(MATMUL).kernel, (16, 8)
    tuning = kernel.tune(a, b, c, grid=grid)
    assert tuning.timed > 1
    assert 0 < tuning.time <= tuning.default_time
    assert (c == 1).all()
    assert kernel.plan(a, b, c, grid=grid) == tuning.plan
    kernel(a, b, c, grid=grid)
    assert torch.equal(c, (a.float() @ b.float()).bfloat16())


def test_a_graph_cannot_capture_tuning(torch: Any, cuda: str) -> None:
    kernel, x = mgpu.compile(DOUBLE).kernel, torch.ones(512, dtype=torch.int32, device=cuda)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(mgpu.ArgumentError, match="a graph cannot capture it"):
            kernel.tune(x, grid=1)
        kernel(x, grid=1)
    graph.replay()
    assert (x == 2).all()
