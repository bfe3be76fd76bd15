"""Makes tiles, and moves their elements about."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from numbers import Integral
from typing import Any

from mgpu.language._conversions import as_size, as_strong, astype, plain, size_operand, stored
from mgpu.language._dtypes import as_dtype, float32, index, int32, promote
from mgpu.language._launch import static
from mgpu.language._trace import emit, refuse
from mgpu.language._value import Axes, Operand, Operators, Shape, Size, Value


def spread(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy's methods take `(2, 3)` as one argument or as two."""
    return tuple(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments)


def static_shape(shape: Shape) -> list[int]:
    return [static(extent) for extent in spread([shape])]


def axis_of(axis: int, rank: int) -> int:
    if not isinstance(axis, Integral) or not -rank <= axis < rank:
        refuse(f"there is no axis {axis!r} at rank {rank}", "axes count from 0, or back from -1")
    return int(axis) % rank


def axes_of(axes: Axes, rank: int) -> list[int]:
    return list(range(rank)) if axes is None else [axis_of(axis, rank) for axis in spread([axes])]


def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The builder refuses the shapes that do not broadcast to it."""
    return [builtins.max(extents) for extents in zip_longest(*map(reversed, shapes), fillvalue=1)][::-1]


def full(shape: Shape, fill: Operand, dtype: object = None) -> Value:
    """A tile in which every element is `fill`. A Python number gives `float32` or `int32` by default."""
    to = as_strong(fill).dtype if dtype is None else as_dtype(dtype)
    return Value(emit("full", to.element, static_shape(shape), stored(fill, to)), to)


def zeros(shape: Shape, dtype: object = float32) -> Value:
    """A tile of zeros."""
    return full(shape, 0, dtype)


def ones(shape: Shape, dtype: object = float32) -> Value:
    """A tile of ones."""
    return full(shape, 1, dtype)


def iota(shape: Shape, axis: int, dtype: object = int32) -> Value:
    """A tile in which each element is its own coordinate along `axis`."""
    extents, to = static_shape(shape), as_dtype(dtype)
    made = to if to.is_integer else int32
    return astype(Value(emit("iota", made.element, extents, axis_of(axis, len(extents))), made), to)


def arange(start: Size, stop: Size | None = None, step: int = 1, dtype: object = None) -> Value:
    """The numbers of Python's `range`, as a tile of `int32`; or of `index`, if they start at a traced value."""
    first, last = (0, as_size(start)) if stop is None else (as_size(start), as_size(stop))
    count = len(range(0, static(last - first), static(step)))
    fits = isinstance(first, int) and int32.holds(first) and int32.holds(first + count * step)
    numbers = iota(count, 0, int32 if fits else index)
    numbers = numbers if step == 1 else numbers * step
    numbers = numbers if isinstance(first, int) and first == 0 else numbers + first
    return numbers if dtype is None else astype(numbers, dtype)


def broadcast_to(x: Operand, shape: Shape) -> Value:
    """Repeats `x` to fill `shape`."""
    value = as_strong(x)
    return Value(emit("broadcast", value._token, static_shape(shape)), value.dtype)


def resolve_shape(shape: Shape, count: int) -> list[int]:
    """Gives the extent of -1 the value that makes `count` elements."""
    extents = static_shape(shape)
    others = math.prod(extent for extent in extents if extent != -1)
    if extents.count(-1) == 1 and others > 0 and count % others == 0:
        extents[extents.index(-1)] = count // others
    return extents


def reshape(x: Operand, shape: Shape) -> Value:
    """The same elements in row-major order. One extent may be -1."""
    value = as_strong(x)
    return Value(emit("reshape", value._token, resolve_shape(shape, value.size)), value.dtype)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Value:
    """Dimension `i` of the result is dimension `axes[i]`. By default their order is reversed."""
    value = as_strong(x)
    order = axes_of(axes, value.ndim)
    return Value(emit("transpose", value._token, order[::-1] if axes is None else order), value.dtype)


def concatenate(parts: Sequence[Operand], axis: int = 0) -> Value:
    """Joins tiles along `axis`."""
    values = [as_strong(part) for part in parts] or refuse("there is nothing to join", "give one tile or more")
    dtype = reduce(promote, (value.dtype for value in values))
    tokens = [astype(value, dtype)._token for value in values]
    return Value(emit("concat", tokens, axis_of(axis, values[0].ndim)), dtype)


def stack(parts: Sequence[Operand], axis: int = 0) -> Value:
    """Joins tiles of one shape along a new `axis`."""
    values = [as_strong(part) for part in parts]
    at = axis_of(axis, values[0].ndim + 1) if values else 0
    return concatenate([reshape(value, (*value.shape[:at], 1, *value.shape[at:])) for value in values], at)


def flip(x: Operand, axis: Axes = None) -> Value:
    """Reverses the elements along `axis`, or along all axes."""
    value = as_strong(x)
    axes = axes_of(axis, value.ndim)
    return pick(value, tuple(slice(None, None, -1 if dim in axes else 1) for dim in range(value.ndim)))


def roll(x: Operand, shift: Size, axis: int) -> Value:
    """Moves each element `shift` places on along `axis`. Those that pass the end come in at the start."""
    value = as_strong(x)
    at = axis_of(axis, value.ndim)
    return take_along_axis(value, (iota(value.shape, at, index) - as_size(shift)) % value.shape[at], at)


def take_along_axis(x: Operand, positions: Operand, axis: int, *, fill: Operand | None = None) -> Value:
    """Picks elements by their positions along `axis`. A position outside, or below 0, gives `fill` or is a fault."""
    value, wanted = as_strong(x), as_strong(positions)
    wanted = astype(wanted, index) if wanted.dtype.kind == "unsigned" else wanted
    otherwise = None if fill is None else stored(fill, value.dtype)
    return Value(emit("take_along", value._token, wanted._token, axis_of(axis, value.ndim), otherwise), value.dtype)


def update(x: Operand, position: Shape, part: Operand) -> Value:
    """A copy of `x` with `part` in the place of `x[position]`, or of the box from `position` if it has the rank of `x`."""
    value, given, coordinates = as_strong(x), plain(part), spread([position])
    new = stored(given, value.dtype)
    if isinstance(given, Value) and given.ndim == value.ndim:
        return Value(emit("insert_slice", value._token, static_shape(coordinates), new), value.dtype)
    return Value(emit("insert", value._token, [size_operand(it) for it in coordinates], new), value.dtype)


def entries(key: object, rank: int) -> list[Any]:
    """The entries of an index, with one for each dimension beside those that are `None`."""
    given = list(key) if isinstance(key, tuple) else [key]
    count = builtins.sum(entry is not None and entry is not Ellipsis for entry in given)
    dots = [position for position, entry in enumerate(given) if entry is Ellipsis]
    if count > rank or len(dots) > 1:
        refuse(f"{count} indices are given at rank {rank}", "give at most one for each dimension, and one `...`")
    position = dots[0] if dots else len(given)
    given[position : position + 1] = [slice(None)] * (rank - count)
    return [entry.load() if isinstance(entry, Operators) else entry for entry in given]


def is_gather(entry: object) -> bool:
    return isinstance(entry, Value) and entry.ndim > 0


def gathered_first(given: Sequence[Any]) -> int | None:
    """Checks the tiles of positions. NumPy puts such a dimension first if a slice parts it from an integer."""
    gathers = [position for position, entry in enumerate(given) if is_gather(entry)]
    if len(gathers) > 1 or any(given[it].ndim > 1 or not given[it].dtype.is_integer for it in gathers):
        refuse(
            "an index may have one tile of positions, which holds integers and has rank 1",
            "`x[rows][:, columns]` takes every pair, and `x.reshape(-1)[rows * x.shape[1] + columns]` matching pairs; "
            "use `where` in the place of a mask",
        )
    drops = [
        position for position, entry in enumerate(given) if isinstance(entry, Value) or hasattr(entry, "__index__")
    ]
    if not gathers or drops[-1] - drops[0] < len(drops):
        return None
    return gathers[0] - drops.index(gathers[0])


def to_front(axis: int, rank: int) -> list[int]:
    return [axis, *(other for other in range(rank) if other != axis)]


def pick(value: Value, key: object) -> Value:
    """`value[key]`"""
    given = entries(key, value.ndim)
    front, axis, shape = gathered_first(given), 0, []
    for entry in given:
        if entry is None:
            shape.append(1)
            continue
        extent, position = value.shape[axis], None
        if is_gather(entry):
            positions = reshape(entry, [-1 if dim == axis else 1 for dim in range(value.ndim)])
            value = take_along_axis(value, positions, axis)
        elif isinstance(entry, slice):
            bounds = (None if bound is None else static(bound) for bound in (entry.start, entry.stop, entry.step))
            steps = range(extent)[slice(*bounds)]
            value = Value(emit("slice_along", value._token, axis, steps.start, steps.step, len(steps)), value.dtype)
        elif isinstance(position := as_size(entry), int):
            start = position + extent if position < 0 else position
            value = Value(emit("slice_along", value._token, axis, start, 1, 1), value.dtype)
        else:
            value = take_along_axis(value, reshape(position, [1] * value.ndim), axis)
        if position is None:
            shape.append(value.shape[axis])
        axis += 1
    value = reshape(value, shape)
    return value if front is None else transpose(value, to_front(front, value.ndim))
