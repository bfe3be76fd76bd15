"""How calls find the profiler. The tests in Rust check what a trace holds."""

import json
import threading
from pathlib import Path

import mgpu
import numpy as np
import pytest
from programs import TILE, vector_source

RANGE = '"mgpu.begin_range"() {name = "work"} : () -> () "mgpu.end_range"() : () -> ()'
X = np.arange(TILE, dtype=np.float32)


def names(trace: str) -> list[str]:
    return [event["name"] for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]


def test_the_calls_of_a_block_are_traced(tmp_path: Path) -> None:
    kernel, y, z = mgpu.compile(vector_source("f32", RANGE)).kernel, np.zeros_like(X), np.zeros_like(X)
    with mgpu.Profiler(tmp_path / "trace.json") as profiler:
        kernel(X, y, grid=1)
        mgpu.kernels.softmax(X[None], z[None])
        neighbour = threading.Thread(target=lambda: kernel(X, y, grid=1))
        neighbour.start()
        neighbour.join()
    kernel(X, y, grid=1)
    assert names((tmp_path / "trace.json").read_text()) == names(profiler.to_json()) == ["copy", "work", "softmax"]
    assert "work" in str(profiler) and profiler.dropped_events == 0
    np.testing.assert_array_equal(y, X)


def test_the_innermost_block_records() -> None:
    kernel = mgpu.compile(vector_source("f32", RANGE)).kernel
    with mgpu.Profiler() as outer, mgpu.Profiler(ranges=0) as inner:
        kernel(X, X.copy(), grid=1)
    assert (names(outer.to_json()), inner.dropped_events) == ([], 2)


def test_a_limit_is_refused() -> None:
    with pytest.raises(mgpu.ArgumentError, match="the limit is 262144"):
        mgpu.Profiler(blocks=1 << 20)
