"""Calls on NumPy's arrays, which run in the simulator."""

import sys
from decimal import Decimal
from typing import Any

import mgpu
import ml_dtypes
import numpy as np
import pytest
from programs import PICK_LINE, TILE, blocks, copy, pick, shift, whole


def floats(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[::-1], np.s_[5::3], np.s_[-2::-2], np.s_[:0]])
def test_views_are_read_and_written_in_place(part: slice) -> None:
    x, y, expected = floats(600), -floats(600), -floats(600)
    shift()(x[part], y[part], 0.5, grid=blocks(len(x[part])))
    expected[part] = x[part] + 0.5
    np.testing.assert_array_equal(y, expected)


def test_transposed_and_broadcast_views() -> None:
    y = floats(8, 16)
    for x in floats(16, 8).T, floats(24, 32)[::-3, 1::2], np.broadcast_to(floats(16), (8, 16)):
        whole("8x16", "f32", "f32")(x, y, grid=1)
        np.testing.assert_array_equal(y, x)


def test_arguments_may_alias() -> None:
    x = floats(600)
    shift()(x, x, 1, grid=3)
    shift()(x[::2], x[1::2], 0, grid=2)
    np.testing.assert_array_equal(x, np.repeat(floats(600)[::2] + 1, 2))


@pytest.mark.parametrize(
    ("dtype", "element", "conversion"),
    [
        (np.bool_, "i1", "uitofp"),
        (np.int8, "i8", "sitofp"),
        (np.uint16, "i16", "uitofp"),
        (np.int32, "i32", "sitofp"),
        (np.longlong, "i64", "sitofp"),
        (ml_dtypes.float8_e4m3fn, "f8E4M3FN", "extf"),
        (ml_dtypes.float8_e5m2, "f8E5M2", "extf"),
        (ml_dtypes.bfloat16, "bf16", "extf"),
        (np.float16, "f16", "extf"),
        (np.float64, "f64", "truncf"),
    ],
)
def test_element_types(dtype: Any, element: str, conversion: str) -> None:
    x, y = floats(32).astype(dtype)[::-1], floats(32)
    whole("32", element, "f32", conversion)(x, y, grid=1)
    np.testing.assert_array_equal(y, x.astype(np.float32))


def test_i4_is_packed_along_the_last_dimension() -> None:
    packed = np.random.default_rng(0).integers(0, 256, (8, 8), dtype=np.uint8)
    y = np.zeros((4, 16), np.int8)
    kernel = whole("4x16", "i4", "i8", "extui")
    kernel(packed[::-2], y, grid=1)
    np.testing.assert_array_equal(y, np.stack([packed & 15, packed >> 4], -1).reshape(8, 16)[::-2])
    with pytest.raises(mgpu.ArgumentError, match="must be contiguous"):
        kernel(packed.T[:4], y, grid=1)
    with pytest.raises(mgpu.ArgumentError, match="pack two"):
        kernel(y.astype(ml_dtypes.int4), y, grid=1)

    odd = np.zeros(3, np.int8)
    whole("3", "i4", "i8", "extui")(np.array([0x21, 0xF3], np.uint8), odd, grid=1)
    assert odd.tolist() == [1, 2, 3]


@pytest.mark.parametrize("by", [-3, True, np.int16(7), np.True_, 2**64 - 1])
def test_integer_scalars(by: Any) -> None:
    y = np.zeros(4, np.uint64)
    shift("i64")(np.zeros(4, np.int64), y, by, grid=1)
    assert y[0] == int(by) % 2**64


@pytest.mark.parametrize("by", [2, 0.1, np.float32(1.5), np.int8(-2), ml_dtypes.bfloat16(3), float("inf")])
def test_float_scalars(by: Any) -> None:
    y = floats(4)
    shift()(floats(4), y, by, grid=1)
    assert y[0] == np.float32(by)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        (1.0, "is of type `float`, where an integer belongs"),
        ("1", "is of type `str`"),
        (256, "256 does not fit i8"),
        (2**200, "more than 128 bits"),
        (np.ones((), np.int8), "is an array"),
    ],
)
def test_wrong_scalars(by: Any, message: str) -> None:
    x = np.zeros(4, np.int8)
    with pytest.raises(mgpu.ArgumentError, match=f"argument 2 of `shift` .*{message}"):
        shift("i8")(x, x, by, grid=1)


@pytest.mark.parametrize("by", [65520.0, -70000, np.float32(1e9), np.longdouble("1e400"), Decimal("1e400")])
def test_a_number_beyond_its_float_type_is_refused(by: Any) -> None:
    x = np.zeros(4, np.float16)
    with pytest.raises(mgpu.ArgumentError, match="argument 2 of `shift` is out of range"):
        shift("f16")(x, x, by, grid=1)


def test_an_imaginary_part_is_not_dropped() -> None:
    with pytest.raises(mgpu.ArgumentError, match="where a real number belongs"):
        shift()(floats(4), floats(4), np.complex64(1j), grid=1)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.0] * 4, "is of type `list`, which is no array"),
        (np.float32(0), "which is no array"),
        (np.zeros(4), "has elements of type f64"),
        (np.zeros(4, np.complex64), "complex64, which mgpu lacks"),
        (np.zeros(4, ml_dtypes.float8_e5m2fnuz), "float8_e5m2fnuz, which mgpu lacks"),
        (np.zeros(4, ">f4"), "bytes swapped"),
        (np.ma.masked_less(floats(4), 1), "is a masked array"),
        (floats(2, 2), "has rank 2"),
        (floats(*[1] * 9), "above the limit of 8"),
        (np.frombuffer(bytes(16), np.float32), "is read-only"),
        (np.zeros(17, np.uint8)[1:].view(np.float32), "not aligned"),
        (np.zeros(4, "f4,u1")["f0"], "stride of 5 bytes"),
        (np.lib.stride_tricks.as_strided(floats(1), (4,), (0,)), "overlaps itself"),
    ],
)
def test_wrong_arrays(y: Any, message: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match=f"argument 1 of `copy` .*{message}"):
        copy("f32")(floats(4), y, grid=1)


@pytest.mark.parametrize("grid", [2, (2,), [2, 1], (np.int32(2), 1, 1)])
def test_grids(grid: Any) -> None:
    y = np.zeros(3 * TILE, np.float32)
    copy("f32")(np.ones_like(y), y, grid=grid)
    assert y.sum() == 2 * TILE


@pytest.mark.parametrize("grid", [-1, 1.0, None, (), (1, 1, 1, 1), 2**40])
def test_wrong_grids(grid: Any) -> None:
    with pytest.raises(mgpu.ArgumentError, match="the grid"):
        copy("f32")(floats(4), floats(4), grid=grid)


def test_wrong_count_and_streams() -> None:
    x = floats(4)
    with pytest.raises(mgpu.ArgumentError, match="takes 2 arguments"):
        copy("f32")(x, grid=1)
    with pytest.raises(mgpu.ArgumentError, match="no array is on a GPU"):
        copy("f32")(x, x, grid=1, stream=0)
    with pytest.raises(mgpu.ArgumentError, match="expected a handle"):
        copy("f32")(x, x, grid=1, stream="main")  # type: ignore[arg-type]


def test_a_fault_is_raised_by_the_call() -> None:
    y = np.zeros((), np.float32)
    pick()(floats(10), y, 9, grid=1)
    assert y == 9
    with pytest.raises(mgpu.Fault, match="index 10 is outside a dimension of extent 10") as raised:
        pick()(floats(10), y, 10, grid=1)
    assert (raised.value.file, raised.value.line, raised.value.block) == ("pick.mlir", PICK_LINE, (0, 0, 0))


def test_a_race_is_a_fault() -> None:
    x = floats(2 * TILE + 1)
    with pytest.raises(mgpu.Fault, match="race") as raised:
        copy("f32")(x[:-1], x[1:], grid=2)
    assert raised.value.line in (6, 8)


def test_a_call_keeps_no_reference() -> None:
    x = floats(4)
    before = sys.getrefcount(x)
    copy("f32")(x, x, grid=1)
    assert sys.getrefcount(x) == before
