"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from mgpu.language import _carried
from mgpu.language._arithmetic import isnan, where
from mgpu.language._conversions import as_strong, astype
from mgpu.language._dtypes import DType, as_dtype, bool_, float32, int32, uint32
from mgpu.language._launch import static
from mgpu.language._shapes import axes_of, axis_of, broadcast_shapes, flip, iota, reshape, static_shape
from mgpu.language._trace import emit, refuse, region
from mgpu.language._value import Axes, Operand, Operators, Shape, Value


def by_sign(how: str, dtype: DType) -> str:
    return f"u{how}" if how in ("min", "max") and dtype.kind == "unsigned" else how


def _summand(x: Operand) -> Value:
    value = as_strong(x)
    is_narrow = not value.dtype.is_float and value.dtype.bits < 32
    return astype(value, uint32 if value.dtype.kind == "unsigned" else int32) if is_narrow else value


def _combiner(values: Any, combine: Callable[[Any, Any], Any]) -> Callable[..., list[Any]]:
    def body(first: list[Any], second: list[Any]) -> list[Any]:
        left = _carried.rebuild(values, first)
        return _carried.conform(left, combine(left, _carried.rebuild(values, second)))

    return region(body)


def _loaded(values: Any) -> tuple[Any, int]:
    """A tile or a tuple of them, with their common rank."""
    parts = tuple(map(as_strong, values)) if isinstance(values, tuple | list) else (as_strong(values),)
    rank = len(broadcast_shapes(*(part.shape for part in parts)))
    return (parts if isinstance(values, tuple | list) else parts[0]), rank


def reduce(how: str | Callable[[Any, Any], Any], values: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Combines the elements along `axis`, in their own type.

    `how` is "add", "mul", "min", "max", "fmin", "fmax", "and", "or" or "xor"; or an associative and commutative function
    of two scalars. With a function, `values` may be a tuple of tiles, and it then takes two tuples of scalars.
    """
    if isinstance(how, str):
        value = as_strong(values)
        token = emit("reduce", value._token, by_sign(how, value.dtype), axes_of(axis, value.ndim), keepdims)
        return Value(token, value.dtype)
    loaded, rank = _loaded(values)
    results = emit("reduce_with", _carried.tokens(loaded), axes_of(axis, rank), keepdims, _combiner(loaded, how))
    return _carried.rebuild(loaded, results)


def identity(how: str, shape: Shape, dtype: object) -> Value:
    """The tile that leaves any other unchanged under `how`, from which a reduction over a loop starts."""
    to = as_dtype(dtype)
    return Value(emit("identity", by_sign(how, to), to.element, static_shape(shape)), to)


def _reduced(how: str, value: Operand, axis: Axes, keepdims: bool) -> Value:
    result: Value = reduce(how, value, axis, keepdims=keepdims)
    return result


def sum(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The sum. Narrow integers give 32 bits; narrow floats are summed in `float32` and rounded once."""
    return _reduced("add", _summand(x), axis, keepdims)


def prod(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The product, in the types of `sum`."""
    return _reduced("mul", _summand(x), axis, keepdims)


def mean(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The mean, which counts every element of the tile, padding included."""
    value = as_strong(x)
    wide = value if value.dtype.is_float and value.dtype.bits >= 32 else astype(value, float32)
    result = sum(wide, axis, keepdims=keepdims) / math.prod(value.shape[dim] for dim in axes_of(axis, value.ndim))
    return astype(result, value.dtype) if value.dtype.is_float else result


def max(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The largest element; NaN if any is."""
    return _reduced("max", x, axis, keepdims)


def min(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The smallest element; NaN if any is."""
    return _reduced("min", x, axis, keepdims)


def any(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether some element is not zero."""
    return _reduced("or", astype(x, bool_), axis, keepdims)


def all(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether no element is zero."""
    return _reduced("and", astype(x, bool_), axis, keepdims)


def _position(beats: Callable[[Operators, Operand], Value], x: Operand, axis: int | None, keepdims: bool) -> Value:
    value = as_strong(x)
    if axis is None:
        return reshape(_position(beats, reshape(value, -1), 0, False), [1] * value.ndim * keepdims)

    def better(first: tuple[Value, Value], second: tuple[Value, Value]) -> tuple[Value, Value]:
        (a, i), (b, j) = first, second
        wins = beats(a, b) | ((a == b) & (i < j))
        if a.dtype.is_float:
            wins |= isnan(a) & (~isnan(b) | (i < j))
        return where(wins, a, b), where(wins, i, j)

    position: Value = reduce(better, (value, iota(value.shape, axis)), axis, keepdims=keepdims)[1]
    return position


def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """The `int32` position of the first largest element, or of the first NaN."""
    return _position(Operators.__gt__, x, axis, keepdims)


def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Value:
    """The `int32` position of the first smallest element, or of the first NaN."""
    return _position(Operators.__lt__, x, axis, keepdims)


def scan(
    how: str | Callable[[Any, Any], Any], values: Any, axis: int = -1, *, reverse: bool = False, exclusive: bool = False
) -> Any:
    """Each element combined with all before it along `axis`, or with all after it.

    `how` is as for `reduce`, but a function need not be commutative: its first argument comes earlier in the scan.
    An `exclusive` scan leaves each element itself out, and needs a named operation.
    """
    if isinstance(how, str):
        value = flip(values, axis) if reverse else as_strong(values)
        token = emit("scan", value._token, by_sign(how, value.dtype), axis_of(axis, value.ndim), exclusive)
        return flip(Value(token, value.dtype), axis) if reverse else Value(token, value.dtype)
    if exclusive:
        refuse(
            "an exclusive scan starts from an identity, and a function has none", "shift an inclusive one with `roll`"
        )
    loaded, rank = _loaded(values)
    results = emit("scan_with", _carried.tokens(loaded), axis_of(axis, rank), reverse, _combiner(loaded, how))
    return _carried.rebuild(loaded, results)


def cumsum(x: Operand, axis: int | None = None) -> Value:
    """The running sum, in the types of `sum`. Without `axis` it is that of the flattened tile."""
    sums: Value = scan("add", reshape(_summand(x), -1) if axis is None else _summand(x), axis or 0)
    return sums


def sort_by(
    keys: Operand, *others: Operand, axis: int = -1, descending: bool = False, count: int | None = None
) -> tuple[Value, ...]:
    """Sorts `keys` along `axis`, and moves the elements of `others` with them. `count` keeps only the first so many.

    Equal keys keep their order, and NaN is the largest.
    """
    values, rank = _loaded((keys, *others))
    order = ("descending" if descending else "ascending") + "_unsigned" * (values[0].dtype.kind == "unsigned")
    kept = None if count is None else static(count)
    results: tuple[Value, ...] = _carried.rebuild(
        values, emit("sort", _carried.tokens(values), axis_of(axis, rank), order, kept)
    )
    return results


def sort(x: Operand, axis: int = -1, *, descending: bool = False) -> Value:
    """The elements in order along `axis`. NaN is the largest."""
    return sort_by(x, axis=axis, descending=descending)[0]


def argsort(x: Operand, axis: int = -1, *, descending: bool = False) -> Value:
    """The `int32` positions that sort `x`. Equal elements keep their order."""
    value = as_strong(x)
    return sort_by(value, iota(value.shape, axis), axis=axis, descending=descending)[1]


def top_k(x: Operand, k: int, axis: int = -1) -> tuple[Value, Value]:
    """The `k` largest elements along `axis`, the largest first, and their `int32` positions."""
    value = as_strong(x)
    largest, positions = sort_by(value, iota(value.shape, axis), axis=axis, descending=True, count=k)
    return largest, positions
