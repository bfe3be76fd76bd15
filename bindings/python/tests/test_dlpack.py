"""Arrays that offer nothing but DLPack."""

import sys
from typing import Any

import mgpu
import numpy as np
import pytest
from programs import shift


class Versioned:
    def __init__(self, array: Any, device: tuple[int, int] = (1, 0)) -> None:
        self.array, self.device = array, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)


class Unversioned(Versioned):
    def __dlpack__(self, *, stream: None) -> Any:  # type: ignore[override]
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("lend", [Versioned, Unversioned, lambda array: array])
def test_capsules_are_read_in_order_and_given_back(lend: Any) -> None:
    x, y = np.arange(20, dtype=np.float32)[::-2], np.zeros(10, np.float32)
    before = sys.getrefcount(x)
    shift()(Versioned(x), lend(y), 1.0, grid=1)
    np.testing.assert_array_equal(y, x + 1)
    assert sys.getrefcount(x) == before


def test_a_read_only_capsule_is_not_written() -> None:
    x = np.frombuffer(bytes(16), np.float32)
    with pytest.raises(mgpu.ArgumentError, match="argument 1 .* is read-only"):
        shift()(Versioned(x), Versioned(x), 1.0, grid=1)


def test_the_library_s_own_error_is_the_cause() -> None:
    with pytest.raises(mgpu.ArgumentError, match="argument 0 .* cannot be read") as raised:
        shift()(Versioned(np.zeros(4, ">f4")), np.zeros(4, np.float32), 1.0, grid=1)
    assert isinstance(raised.value.__cause__, BufferError)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((1, 0), (2, 0), "is on GPU 0, but argument 0 is on the host"),
        ((2, 0), (2, 1), "is on GPU 1, but argument 0 is on GPU 0"),
        ((1, 0), (10, 0), r"is on DLPack device \(10, 0\)"),
    ],
)
def test_devices_must_agree(first: tuple[int, int], second: tuple[int, int], message: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match=message):
        shift()(Versioned(None, first), Versioned(None, second), 1.0, grid=1)


def test_a_missing_gpu_is_a_gpu_error() -> None:
    absent = Versioned(None, (2, 999))
    with pytest.raises(mgpu.GpuError):
        shift()(absent, absent, 1.0, grid=1)
