"""CuPy's arrays."""

from typing import Any

import mgpu
import numpy as np
import pytest
from programs import blocks, copy, shift, whole


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[::-1], np.s_[5::3], np.s_[-2::-2], np.s_[:0]])
def test_views_are_read_and_written_in_place(cupy: Any, part: slice) -> None:
    host = np.arange(600, dtype=np.float32)
    x, y, expected = cupy.asarray(host), cupy.asarray(-host), -host
    shift()(x[part], y[part], 0.5, grid=blocks(len(host[part])))
    expected[part] = host[part] + 0.5
    np.testing.assert_array_equal(y.get(), expected)


def test_a_flipped_transpose(cupy: Any) -> None:
    host = np.arange(128, dtype=np.float16).reshape(16, 8)
    y = cupy.zeros((8, 16), np.float32)
    whole("8x16", "f16", "f32", "extf")(cupy.asarray(host)[::-1].T, y, grid=1)
    np.testing.assert_array_equal(y.get(), host[::-1].T)


def test_the_current_stream_is_the_one_that_captures(cupy: Any) -> None:
    x, stream = cupy.zeros(512, np.float32), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        shift()(x, x, 1.0, grid=2)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
    stream.synchronize()
    assert x.tolist() == [3] * 512


def test_two_libraries_must_agree_on_the_stream(cupy: Any, torch: Any, cuda: str) -> None:
    x, y = cupy.asarray(np.ones(4, np.float32)), torch.zeros(4, device=cuda)
    copy("f32")(x, y, grid=1)
    assert y.tolist() == [1] * 4
    with cupy.cuda.Stream() as side:
        with pytest.raises(mgpu.ArgumentError, match="pass `stream`"):
            shift()(x, y, 1.0, grid=1)
        shift()(x, y, 2.0, grid=1, stream=side.ptr)
    side.synchronize()
    assert y.tolist() == [3] * 4
