"""Turns a view and a mask into a ref of the builder, with a window for each bound of the mask."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mgpu.language as ml
from mgpu.language import Ref, Value
from mgpu.pallas._facts import Facts
from mgpu.pallas._linear import Linear, flat
from mgpu.pallas._views import View


def _dims(position: Linear) -> set[int]:
    """Those that it changes along."""
    return {*position.steps, *(dim for tile in position.tiles for dim, n in enumerate(tile.value.shape) if n != 1)}


def _edge(choose: Callable[..., Value], bounds: Sequence[Linear], default: int) -> Linear:
    if len(bounds) <= 1:
        return bounds[0] if bounds else Linear(default)
    return Linear.of(functools.reduce(choose, (bound.emit() for bound in bounds)))


def _windows(view: View, bounds: Sequence[Linear]) -> dict[int, tuple[Linear, Linear]] | None:
    """For dimensions of the root, the start and the stop between which no bound is negative."""
    starts: dict[int, list[Linear]] = {}
    stops: dict[int, list[Linear]] = {}
    for bound in bounds:
        axes = [axis for axis, position in enumerate(view.positions) if position.steps.keys() == bound.steps.keys()]
        if len(bound.steps) != 1 or not axes or view.positions[axes[0]].tiles:
            return None
        position = view.positions[axes[0]]
        [step], [factor] = position.steps.values(), bound.steps.values()
        if step % factor:
            return None
        scaled = bound * abs(step // factor)
        if step * factor > 0:
            starts.setdefault(axes[0], []).append(position - scaled)
        else:
            stops.setdefault(axes[0], []).append(position + scaled + 1)
    return {
        axis: (
            _edge(ml.maximum, starts.get(axis, ()), 0),
            _edge(ml.minimum, stops.get(axis, ()), view.root.shape[axis]),
        )
        for axis in {*starts, *stops}
    }


def as_ref(view: View, bounds: Sequence[Linear] = ()) -> Ref | None:
    """Without its dimensions of one element. `None` if it takes more than slices and one list of positions."""
    shape, root = view.shape, view.root
    used = [_dims(position) for position in view.positions]
    order = [dim for dims in used for dim in dims]
    gathered = [axis for axis, position in enumerate(view.positions) if position.tiles and used[axis]]
    is_separable = all(len(dims) <= 1 for dims in used) and sorted(order) == [d for d, n in enumerate(shape) if n != 1]
    windows = _windows(view, bounds) if is_separable and len(gathered) <= 1 else None
    if windows is None:
        return None
    positions = list(view.positions)
    key: list[object] = [slice(None)] * root.ndim
    for axis, (start, stop) in windows.items():
        length = stop - start
        if (start, stop) != (Linear(), Linear(root.shape[axis])):
            size = max(length.constant, 0) if not length.terms else ml.maximum(length.emit(), 0)
            key[axis], positions[axis] = ml.ds(start.size(), size), positions[axis] - start
    root = root[tuple(key)]

    def entry(axis: int, position: Linear) -> object:
        if axis in gathered:
            return slice(None)
        if not used[axis]:
            # A negative number would count from the end.
            return position.constant if not position.terms and position.constant >= 0 else position.emit().reshape(())
        [(dim, step)] = position.steps.items()
        if position == Linear(0, {dim: 1}) and isinstance(root.shape[axis], int) and root.shape[axis] == shape[dim]:
            return slice(None)
        return ml.ds(position.first.size(), shape[dim], step)

    ref: Ref = root[tuple(entry(axis, position) for axis, position in enumerate(positions))]
    for axis in gathered:
        before = sum(map(len, used[:axis]))
        ref = ref[(*[slice(None)] * before, positions[axis].emit(shape).reshape(-1))]
    return ref if order == sorted(order) else ref.transpose(sorted(range(len(order)), key=order.__getitem__))


def _inside(view: View, axes: Sequence[int]) -> list[Linear]:
    pairs = [(view.positions[axis], view.root.shape[axis]) for axis in axes]
    return [limit for position, extent in pairs for limit in (position, -position + (extent - 1))]


def check(view: View, limits: Sequence[Linear], mask: Value | None = None, bounds: Sequence[Linear] = ()) -> None:
    """Makes it a fault that a limit is negative where `mask` holds, which it does only within `bounds`."""
    shape = view.shape
    doubtful = [it for it in limits if it.low(shape) < 0 and all((it - bound).low(shape) < 0 for bound in bounds)]
    if not doubtful:
        return
    if mask is None:
        # It is enough to look at the worst corner.
        doubtful = [it if it.tiles else it.first + int((it - it.first).low(shape)) for it in doubtful]
    holds = functools.reduce(operator.and_, (limit.emit(shape) >= 0 for limit in doubtful))
    ml.check(holds if mask is None else holds | ~mask, "an index is out of bounds")


@dataclass(frozen=True)
class Access:
    ref: Ref
    shape: tuple[int, ...]
    # Whether some elements may be left out.
    is_partial: bool = False
    # Where it is false, all are.
    condition: Value | None = None

    @staticmethod
    def of(facts: Facts, view: View, mask: Value | None = None, *, overhangs: bool = False) -> Access:
        """With `overhangs`, as for a copy, only the root has bounds, and what lies outside them is left out."""
        shape, axes = view.shape, range(view.root.ndim)
        known = None if mask is None else facts.mask(mask)
        lead = len(shape) - (0 if mask is None else mask.ndim)
        aligned = [Linear(0, {dim: 1}) for dim in range(lead, len(shape))]
        bounds = [
            it for it in (bound.at(aligned, shape) for bound in (known.bounds if known else ())) if it.low(shape) < 0
        ]
        if known and not bounds:
            mask = None
        loose = [axis for axis in axes if overhangs or axis in view.overhangs]
        edges = [limit for limit in _inside(view, loose) if limit.low(shape) < 0]
        strict = _inside(view, [axis for axis in axes if axis not in loose])
        limits = () if overhangs else view.limits
        ref = as_ref(view, [bound for bound in bounds if bound.steps]) if mask is None or known else None
        if ref is not None:
            is_partial = bool(edges) or any(bound.steps for bound in bounds)
            check(view, [*limits, *(strict if is_partial else ())], mask, bounds)
            tests = [bound.emit() >= 0 for bound in bounds if not bound.steps]
            return Access(ref, shape, is_partial, functools.reduce(operator.and_, tests) if tests else None)
        check(view, [*limits, *strict], mask, bounds)
        numbers = flat(view.positions, view.root.shape).emit(shape)
        for test in [*([] if mask is None else [mask]), *(edge.emit(shape) >= 0 for edge in edges)]:
            numbers = ml.where(test, numbers, -1)
        listed = ml.broadcast_to(numbers, shape).reshape(-1)
        return Access(view.root.reshape(math.prod(view.root.shape))[listed], shape, True)

    def source(self, fill: Value | None = None) -> Ref:
        return self.ref.padded(ml.zeros((), self.ref.dtype) if fill is None else fill) if self.is_partial else self.ref

    def target(self) -> Ref:
        return self.ref.clipped() if self.is_partial else self.ref

    def _laid_out(self, value: Value) -> Value:
        return ml.broadcast_to(value, self.shape).reshape(self.ref.shape) if value.shape else value

    def _where_it_happens(self, act: Callable[[], Value], otherwise: Value | None = None) -> Value:
        if self.condition is None:
            return act().reshape(self.shape)
        fill = ml.zeros((), self.ref.dtype) if otherwise is None else otherwise
        return ml.if_else(self.condition, act, lambda: ml.broadcast_to(fill, self.ref.shape)).reshape(self.shape)

    def load(self, fill: Value | None = None) -> Value:
        return self._where_it_happens(self.source(fill).load, fill)

    def store(self, value: Value) -> None:
        ml.when(True if self.condition is None else self.condition)(lambda: self.target().store(self._laid_out(value)))

    def atomic(self, how: str, value: Value, order: str) -> Value:
        return self._where_it_happens(lambda: self.target().atomic(how, self._laid_out(value), order=order))

    def compare_and_swap(self, expected: Value, value: Value, order: str) -> Value:
        old, new = self._laid_out(expected), self._laid_out(value)
        return self._where_it_happens(lambda: self.target().compare_and_swap(old, new, order=order))
