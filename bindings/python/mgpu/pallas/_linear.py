"""Integers as sums of multiples. They show which arrays of indices are slices, and which masks are windows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import mgpu.language as ml


@dataclass(frozen=True, eq=False)
class Symbol:
    """A value that is known only by its bounds. A tile has the rank of the space that it is used in."""

    value: ml.Value
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Linear:
    """`constant`, plus a multiple of each term. A number as a term is the coordinate along that dimension."""

    constant: int = 0
    terms: Mapping[Symbol | int, int] = field(default_factory=dict)

    @staticmethod
    def of(value: ml.Value, low: float = -math.inf, high: float = math.inf) -> Linear:
        return Linear(int(low)) if low == high else Linear(0, {Symbol(value, low, high): 1})

    @staticmethod
    def coordinate(dim: int, extent: object) -> Linear:
        """That of a dimension of one element is 0, so that it broadcasts."""
        return Linear() if extent == 1 else Linear(0, {dim: 1})

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            terms[term] = terms.get(term, 0) + factor
        return Linear(self.constant + other.constant, {term: factor for term, factor in terms.items() if factor})

    def __mul__(self, number: int) -> Linear:
        return Linear(self.constant * number, {term: k * number for term, k in self.terms.items() if number})

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other

    @property
    def known(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def steps(self) -> dict[int, int]:
        """How much it grows along each dimension."""
        return {term: factor for term, factor in self.terms.items() if isinstance(term, int)}

    @property
    def tiles(self) -> list[Symbol]:
        return [term for term in self.terms if isinstance(term, Symbol) and term.value.shape]

    @property
    def first(self) -> Linear:
        """Its value where all coordinates are 0."""
        return Linear(self.constant, {term: k for term, k in self.terms.items() if not isinstance(term, int)})

    def low(self, shape: Sequence[int] = ()) -> float:
        def least(term: Symbol | int, factor: int) -> float:
            low, high = (0, shape[term] - 1) if isinstance(term, int) else (term.low, term.high)
            return factor * (low if factor > 0 else high)

        return self.constant + sum(least(term, factor) for term, factor in self.terms.items())

    def high(self, shape: Sequence[int] = ()) -> float:
        return -(-self).low(shape)

    def at(self, positions: Sequence[Linear], shape: Sequence[int]) -> Linear:
        """This function in a space of `shape`, in which `positions` give the old coordinates."""
        result = Linear(self.constant)
        for term, factor in self.terms.items():
            if isinstance(term, int):
                result += positions[term] * factor
            elif term.value.shape:
                result += Linear.of(pick(term.value, positions, shape), term.low, term.high) * factor
            else:
                result += Linear(0, {term: factor})
        return result

    def emit(self, shape: Sequence[int] = ()) -> ml.Value:
        """As a value of `index`, which broadcasts to `shape`."""
        parts = []
        for term, factor in self.terms.items():
            if isinstance(term, int):
                part = ml.iota([n if dim == term else 1 for dim, n in enumerate(shape)], term, ml.index)
            else:
                part = term.value.astype(ml.index)
            parts.append(part if factor == 1 else part * factor)
        if self.constant or not parts:
            parts.append(ml.full((), self.constant, ml.index))
        # Scalars come first, so that they are added once and not for each element.
        first, *rest = sorted(parts, key=lambda part: part.size)
        return sum(rest, first)

    def size(self) -> int | ml.Value:
        """As `emit`, for a scalar."""
        return self.emit() if self.terms else self.constant


def coordinates(shape: Sequence[object]) -> list[Linear]:
    return [Linear.coordinate(dim, extent) for dim, extent in enumerate(shape)]


def flat(positions: Sequence[Linear], extents: Sequence[int]) -> Linear:
    """The row-major number of the element at `positions`."""
    number = Linear()
    for position, extent in zip(positions, extents, strict=True):
        number = number * extent + position
    return number


def pick(value: ml.Value, positions: Sequence[Linear], shape: Sequence[int]) -> ml.Value:
    """The elements of `value` at `positions`, as a tile that broadcasts to `shape`. Its own extents of 1 broadcast."""
    used = [(extent, position) for extent, position in zip(value.shape, positions, strict=True) if extent != 1]
    extents = [extent for extent, _ in used]
    value = value.reshape(extents)
    dims = [dim for _, position in used for dim in position.steps]
    if len(set(dims)) == len(dims) and all(len(it.steps) <= 1 and not it.tiles for _, it in used):
        for axis, (_, position) in enumerate(used):
            value = _along(value, axis, position, shape)
        value = value.reshape([shape[dim] for dim in dims]).transpose(sorted(range(len(dims)), key=dims.__getitem__))
        return value.reshape([extent if dim in dims else 1 for dim, extent in enumerate(shape)])
    numbers = flat([position for _, position in used], extents).emit(shape)
    return ml.take_along_axis(value.reshape(-1), numbers.reshape(-1), 0).reshape(numbers.shape or [1] * len(shape))


def _along(value: ml.Value, axis: int, position: Linear, shape: Sequence[int]) -> ml.Value:
    [(count, step)] = [(shape[dim], step) for dim, step in position.steps.items()] or [(1, 1)]
    start = position.first.known
    if start is not None and 0 <= position.low(shape) and position.high(shape) < value.shape[axis]:
        stop = start + count * step
        return value[(*[slice(None)] * axis, slice(start, stop if stop >= 0 else None, step))]
    along = [count if dim == axis else 1 for dim in range(value.ndim)]
    return ml.take_along_axis(value, position.first.emit() + ml.iota(along, axis, ml.index) * step, axis)
