# mypy: disable-error-code="import-not-found"
"""Primitives that make tiles, or move their elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._kernel import Step, rule, unsupported
from mgpu.pallas._linear import Linear, coordinates, pick

_MOST_SCATTERED = 64


def _broadcast(x: Value, dims: Sequence[int], shape: Sequence[int]) -> Value:
    """Dimension `i` of `x` becomes dimension `dims[i]`."""
    if x.shape:
        extents = dict(zip(dims, x.shape, strict=True))
        x = x.transpose(sorted(range(x.ndim), key=dims.__getitem__))
        x = x.reshape([extents.get(dim, 1) for dim in range(len(shape))])
    return ml.broadcast_to(x, shape)


@rule("broadcast_in_dim")
def _broadcast_in_dim(step: Step, x: Value, *, broadcast_dimensions: Sequence[int], **_: object) -> Value:
    return _broadcast(x, broadcast_dimensions, step.result.shape)


@rule("broadcast_to")
def _broadcast_to(step: Step, x: Value, **_: object) -> Value:
    return ml.broadcast_to(x, step.result.shape)


@rule("reshape")
def _reshape(step: Step, x: Value, *, dimensions: Sequence[int] | None, **_: object) -> Value:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(step.result.shape)


@rule("squeeze")
def _squeeze(step: Step, x: Value, **_: object) -> Value:
    return x.reshape(step.result.shape)


@rule("transpose")
def _transpose(_: Step, x: Value, *, permutation: Sequence[int]) -> Value:
    return x.transpose(permutation)


@rule("iota")
def _iota(step: Step, *, dimension: int, **_: object) -> Value:
    return ml.iota(step.result.shape, dimension).astype(step.result.dtype)


@rule("empty", "empty2")
def _empty(step: Step, **_: object) -> Value:
    return ml.zeros(step.result.shape, step.result.dtype)


@rule("rev")
def _reverse(_: Step, x: Value, *, dimensions: Sequence[int]) -> Value:
    return ml.flip(x, dimensions)


@rule("slice")
def _slice(_: Step, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


@rule("concatenate")
def _concatenate(_: Step, *parts: Value, dimension: int) -> Value:
    return ml.concatenate([part for part in parts if part is not None], dimension)


@rule("stack")
def _stack(_: Step, *parts: Value, axis: int) -> Value:
    return ml.stack(parts, axis)


@rule("split")
def _split(_: Step, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value | None]:
    edges = itertools.pairwise([0, *itertools.accumulate(map(int, sizes))])
    return [x[(*[slice(None)] * axis, slice(start, stop))] if start < stop else None for start, stop in edges]


@rule("unstack")
def _unstack(_: Step, x: Value, *, axis: int) -> list[Value]:
    return [x[(*[slice(None)] * axis, position)] for position in range(x.shape[axis])]


@rule("tile")
def _tile(step: Step, x: Value, *, reps: Sequence[int]) -> Value:
    shape = [extent for pair in zip(reps, x.shape, strict=True) for extent in pair]
    return _broadcast(x, range(1, len(shape), 2), shape).reshape(step.result.shape)


@rule("pad")
def _pad(step: Step, x: Value | None, fill: Value, *, padding_config: Sequence[tuple[int, int, int]]) -> Value:
    if x is None:
        return ml.broadcast_to(fill, step.result.shape)
    for axis, (before, after, between) in enumerate(padding_config):
        if before or after or between:
            along = [extent if dim == axis else 1 for dim, extent in enumerate(step.result.shape)]
            offsets = ml.iota(along, axis) - int(before)
            positions = ml.where(offsets % int(between + 1) == 0, offsets // int(between + 1), -1)
            x = ml.take_along_axis(x, positions, axis, fill=fill)
    return x


def _clamped(step: Step, start: Value, last: int) -> Linear:
    known = step.facts.constant(start)
    if known is not None:
        return Linear(max(0, min(known, last)))
    wide = ml.minimum(start, last) if start.dtype is ml.uint64 else start
    return Linear.of(ml.clip(wide.astype(ml.index), 0, last), 0, last)


@rule("dynamic_slice")
def _dynamic_slice(step: Step, x: Value, *starts: Value, slice_sizes: Sequence[int]) -> Value:
    firsts = [_clamped(step, start, n - size) for start, n, size in zip(starts, x.shape, slice_sizes, strict=True)]
    return ml.broadcast_to(pick(x, list(map(operator.add, firsts, coordinates(slice_sizes))), slice_sizes), slice_sizes)


def update(x: Value, firsts: Sequence[Linear], part: Value) -> Value:
    """`x` with `part` in the box from `firsts`."""
    known = [first.known for first in firsts if first.known is not None]
    if part.shape == x.shape:
        return part
    if len(known) == x.ndim:
        return ml.update(x, known, part)
    inside = []
    for axis, first in enumerate(firsts):
        if part.shape[axis] != x.shape[axis]:
            offsets = (Linear(0, {axis: 1}) - first).emit(x.shape)
            inside.append((offsets >= 0) & (offsets < part.shape[axis]))
            part = part if part.shape[axis] == 1 else ml.take_along_axis(part, offsets, axis, fill=0)
    return ml.where(functools.reduce(operator.and_, inside), part, x)


@rule("dynamic_update_slice")
def _dynamic_update_slice(step: Step, x: Value, part: Value | None, *starts: Value) -> Value:
    if part is None:
        return x
    firsts = [_clamped(step, start, n - size) for start, n, size in zip(starts, x.shape, part.shape, strict=True)]
    return update(x, firsts, part)


@rule("gather")
def _gather(step: Step, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, **params: Any) -> Value:
    numbers, shape = dimension_numbers, step.result.shape
    own = coordinates(shape)
    batch = [dim for dim in range(len(shape)) if dim not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offsets = iter(numbers.offset_dims)
    positions = [Linear() if dim in dropped else own[next(offsets)] for dim in range(x.ndim)]
    for dim, of_indices in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        positions[dim] = own[batch[of_indices]]
    inside = []
    for column, dim in enumerate(numbers.start_index_map):
        starts = indices[..., column].reshape([extent if it in batch else 1 for it, extent in enumerate(shape)])
        last = x.shape[dim] - slice_sizes[dim]
        positions[dim] += _clamped(step, starts, last)
        inside.append((starts >= 0) & (starts <= last))
    result = ml.broadcast_to(pick(x, positions, shape), shape)
    if params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP or not inside:
        return result
    fill = step.kernel.constant(params["fill_value"], step.result.update(shape=()))
    return ml.where(functools.reduce(operator.and_, inside), result, fill)


_SCATTERS: dict[str, Any] = {
    "scatter": lambda _, new: new,
    "scatter-add": operator.add,
    "scatter-sub": operator.sub,
    "scatter-mul": operator.mul,
    "scatter-min": ml.minimum,
    "scatter-max": ml.maximum,
}


def _scatter_in_each_batch(
    step: Step, x: Value, indices: Value, parts: Value, place: Sequence[int], window: Sequence[int]
) -> Value:
    """Each element of `x` looks whether its batch's window at `place` covers it."""
    numbers, offsets = step.equation.params["dimension_numbers"], coordinates(x.shape)
    batches = dict(zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    at = [offsets[batches[dim]] if dim in batches else Linear(position) for dim, position in enumerate(place)]
    covered, in_window = ml.full((), True), []
    for column, dim in enumerate(numbers.scatter_dims_to_operand_dims):
        start, last = pick(indices, [*at, Linear(column)], x.shape), x.shape[dim] - window[dim]
        offsets[dim] -= _clamped(step, start, last)
        if step.equation.params["mode"] != jax.lax.GatherScatterMode.CLIP:
            covered &= (start >= 0) & (start <= last)
    for dim in (it for it in range(x.ndim) if it not in batches.values()):
        offset, last = offsets[dim], window[dim] - 1
        if offset.low(x.shape) < 0 or offset.high(x.shape) > last:
            emitted = offset.emit(x.shape)
            covered &= (emitted >= 0) & (emitted <= last)
            offset = Linear.of(ml.clip(emitted, 0, last), 0, last)
        if dim not in numbers.inserted_window_dims:
            in_window.append(offset)
    inner, outer = iter(in_window), iter(at)
    positions = [next(inner if dim in numbers.update_window_dims else outer) for dim in range(parts.ndim)]
    return ml.where(covered, _SCATTERS[step.equation.primitive.name](x, pick(parts, positions, x.shape)), x)


def _scatter_in_steps(step: Step, x: Value, indices: Value, parts: Value) -> Value | None:
    """All places at once, if they are a stepped slice of one axis."""
    numbers, form = step.equation.params["dimension_numbers"], step.facts.linear(indices)
    axes, first = tuple(numbers.scatter_dims_to_operand_dims), form.first.known
    if indices.shape[1:] != (1,) or axes != tuple(numbers.inserted_window_dims) or numbers.operand_batching_dims:
        return None
    [axis], order = axes, list(numbers.update_window_dims)
    order.insert(axis, next(dim for dim in range(parts.ndim) if dim not in order))
    parts, along = parts.transpose(order), [extent if dim == axis else 1 for dim, extent in enumerate(x.shape)]
    is_inside = 0 <= form.low(indices.shape) and form.high(indices.shape) < x.shape[axis]
    is_whole = all(dim == axis or extent == x.shape[dim] for dim, extent in enumerate(parts.shape))
    if first is None or not (form.steps and is_inside and is_whole):
        return None
    number, rest = divmod(ml.iota(along, axis) - first, form.steps[0])
    covered = (rest == 0) & (number >= 0) & (number < parts.shape[axis])
    new = _SCATTERS[step.equation.primitive.name](x, ml.take_along_axis(parts, number, axis, fill=0))
    return ml.where(covered, new, x)


@rule(*_SCATTERS)
def _scatter(
    step: Step, x: Value, indices: Value, parts: Value | None, *, dimension_numbers: Any, **params: Any
) -> Value:
    """One window at a time."""
    if parts is None:
        return x
    name, numbers, batch = step.equation.primitive.name, dimension_numbers, step.equation.invars[1].aval.shape[:-1]
    # Batches, which `vmap` makes, go at once.
    batch = [1 if dim in numbers.scatter_indices_batching_dims else extent for dim, extent in enumerate(batch)]
    has_function = name == "scatter" and params["update_jaxpr"]
    if not has_function and (stepped := _scatter_in_steps(step, x, indices, parts)) is not None:
        return stepped
    if math.prod(batch) > _MOST_SCATTERED or has_function:
        unsupported(f"`{name}` with a function, or to over {_MOST_SCATTERED} places in a value", "store into a ref")
    extents = (parts.shape[dim] for dim in numbers.update_window_dims)
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window = [1 if dim in dropped else next(extents) for dim in range(x.ndim)]
    for place in itertools.product(*map(range, batch)):
        if numbers.operand_batching_dims:
            x = _scatter_in_each_batch(step, x, indices, parts, place, window)
            continue
        places = iter(place)
        part = parts[
            tuple(slice(None) if dim in numbers.update_window_dims else next(places) for dim in range(parts.ndim))
        ]
        firsts, inside = [Linear()] * x.ndim, ml.full((), True)
        for column, dim in enumerate(numbers.scatter_dims_to_operand_dims):
            start, last = indices[(*place, column)], x.shape[dim] - window[dim]
            firsts[dim], inside = _clamped(step, start, last), inside & (start >= 0) & (start <= last)
        old = ml.broadcast_to(pick(x, list(map(operator.add, firsts, coordinates(window))), window), window)
        new = _SCATTERS[name](old, part.reshape(window))
        x = update(x, firsts, new if params["mode"] == jax.lax.GatherScatterMode.CLIP else ml.where(inside, new, old))
    return x
