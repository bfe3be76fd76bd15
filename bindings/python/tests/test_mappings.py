"""Arrays that are mappings of one file."""

from pathlib import Path
from typing import Any, Literal

import mgpu
import numpy as np
import pytest
from programs import blocks, shift

COUNT = 3000
PAGE = 1024


@pytest.fixture
def file(tmp_path: Path) -> Path:
    np.arange(COUNT, dtype=np.float32).tofile(tmp_path / "numbers")
    return tmp_path / "numbers"


def mapped(file: Path, mode: Literal["r", "r+", "c"], first: int = 0) -> Any:
    return np.memmap(file, np.float32, mode, offset=4 * first)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_an_overlap_through_two_mappings_is_refused(file: Path, mode: Literal["r", "r+", "c"]) -> None:
    x, y = mapped(file, mode), mapped(file, "r+", PAGE)
    with pytest.raises(mgpu.ArgumentError, match="another mapping of the same file"):
        mgpu.kernels.copy(x[PAGE:][::-1], y)
    with pytest.raises(mgpu.ArgumentError, match=r"argument 1 .* overlaps argument 0 through another mapping"):
        shift()(x[: PAGE + 1], y[: PAGE + 1], 1, grid=blocks(PAGE + 1))
    assert np.array_equal(np.fromfile(file, np.float32), np.arange(COUNT))


def test_mappings_that_share_no_written_element_run(file: Path) -> None:
    x, expected = mapped(file, "r"), np.arange(COUNT, dtype=np.float32)
    private = mapped(file, "c")
    mgpu.kernels.copy(x[::-1], private)
    assert np.array_equal(private, expected[::-1])

    mgpu.kernels.copy(x[:PAGE], mapped(file, "r+", PAGE)[:PAGE])
    expected[PAGE : 2 * PAGE] = expected[:PAGE]
    mgpu.kernels.binary(x[::2], mapped(file, "r")[::2], mapped(file, "r+")[1::2], op="add")
    expected[1::2] = 2 * expected[::2]
    one = mapped(file, "r+")
    mgpu.kernels.unary(one, one, op="neg")
    assert np.array_equal(x, -expected)
