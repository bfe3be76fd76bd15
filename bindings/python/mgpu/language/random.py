"""Random numbers from Philox 4x32-10. Each depends only on a seed, a subsequence and a position, as in cuRAND."""

from __future__ import annotations

from typing import Any

from mgpu.language import _formulas
from mgpu.language._conversions import as_strong, astype, plain
from mgpu.language._dtypes import as_dtype, float32, int64, uint32
from mgpu.language._trace import emit, refuse
from mgpu.language._value import Operand, Value

__all__ = ["bits", "normal", "uniform"]


def _counter(given: Operand) -> Any:
    number = plain(given)
    if not isinstance(number, Value):
        return number
    return (astype(number, int64) if number.dtype.kind == "unsigned" else number)._token


def _counters(seed: Operand, positions: Operand, subsequence: Operand) -> tuple[Any, Any, Any]:
    where = plain(positions)
    leaves = _formulas.leaves(where._formula) if isinstance(where, Value) else []
    kinds = {leaf[0] for leaf in leaves if isinstance(leaf, tuple)}
    if not isinstance(where, Value) or kinds == {"extent"}:
        refuse(
            "random numbers are drawn at positions, and this looks like a count",
            "give `arange(count)` or a tile's `positions`; for one number at a fixed position, `int32(position)`",
        )
    return _counter(seed), _counter(subsequence), _counter(as_strong(where))


def bits(seed: Operand, positions: Operand, subsequence: Operand = 0) -> Value:
    """A random `uint32` for each of `positions`. Four neighbours from a multiple of 4 share one round of Philox."""
    return Value(emit("random_bits", *_counters(seed, positions, subsequence)), uint32)


def uniform(seed: Operand, positions: Operand, subsequence: Operand = 0, dtype: object = float32) -> Value:
    """A float from 0 up to, but not including, 1 for each of `positions`."""
    to = as_dtype(dtype)
    return Value(emit("random_uniform", to.element, *_counters(seed, positions, subsequence)), to)


def normal(seed: Operand, positions: Operand, subsequence: Operand = 0, dtype: object = float32) -> Value:
    """A float from the standard normal distribution for each of `positions`."""
    to = as_dtype(dtype)
    return Value(emit("random_normal", to.element, *_counters(seed, positions, subsequence)), to)
