# mypy: disable-error-code="import-not-found"
"""A ref after JAX's transforms: a position in one buffer for each element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import mgpu.language as ml
from mgpu.pallas import _private
from mgpu.pallas._facts import Facts
from mgpu.pallas._kernel import unsupported
from mgpu.pallas._linear import Linear, coordinates


@dataclass(frozen=True)
class View:
    # Anything with a `shape`: memory, barriers or registers.
    root: Any
    # Only a view that is sliced again may have traced extents.
    extents: tuple[Linear, ...]
    positions: tuple[Linear, ...]
    # None is negative for an element that lies within each view on the way here.
    limits: tuple[Linear, ...] = ()
    # The dimensions of the root that a block at the grid's edge may overhang.
    overhangs: frozenset[int] = frozenset()
    # JAX stores the buffer in tiles and begins each use by undoing that. Ours has the logical shape.
    undone: tuple[Any, ...] = ()

    @staticmethod
    def whole(root: Any, undone: Sequence[Any] = ()) -> View:
        return View(root, tuple(map(Linear, root.shape)), tuple(coordinates(root.shape)), undone=tuple(undone))

    @property
    def shape(self) -> tuple[int, ...]:
        if any(extent.known is None for extent in self.extents):
            unsupported("an access to a slice of traced length", "slice it again with a fixed length, or use a mask")
        return tuple(extent.constant for extent in self.extents)

    @property
    def is_whole(self) -> bool:
        whole = View.whole(self.root)
        return (self.extents, self.positions) == (whole.extents, whole.positions)

    def at(self, positions: Sequence[Linear], extents: Sequence[Linear]) -> View:
        """The view of these extents, in which `positions` give the coordinates of this one."""
        shape = [extent.constant for extent in extents]
        limits = [limit.at(positions, shape) for limit in self.limits]
        return replace(
            self,
            extents=tuple(extents),
            positions=tuple(position.at(positions, shape) for position in self.positions),
            limits=tuple(limits),
        )

    def bounded_at(self, positions: Sequence[Linear], extents: Sequence[Linear]) -> View:
        """As `at`, for positions that may lie outside."""
        view, limits = self.at(positions, extents), []
        for dim, (position, extent) in enumerate(zip(positions, self.extents, strict=True)):
            # The root's own bounds are checked anyway.
            if not any(own == Linear(0, {dim: 1}) and Linear(n) == extent for own, n in self._of_root()):
                limits += [position, extent - position - 1]
        return replace(view, limits=(*view.limits, *limits))

    def _of_root(self) -> list[tuple[Linear, int]]:
        pairs = zip(self.positions, self.root.shape, strict=True)
        return [pair for dim, pair in enumerate(pairs) if dim not in self.overhangs]

    def transposed(self, order: Sequence[int]) -> View:
        extents = [self.extents[dim] for dim in order]
        own = coordinates([extent.known for extent in extents])
        return self.at([own[list(order).index(dim)] for dim in range(len(order))], extents)

    def indexed(self, facts: Facts, indexer: Any) -> View:
        entries = [entry if isinstance(entry, _private.Slice) else _loaded(entry) for entry in indexer.indices]
        tiles = [entry for entry in entries if isinstance(entry, ml.Value) and entry.shape]
        # NumPy's rule: the tiles' dimensions stand where the integers do, or first if a slice parts those.
        integers = [dim for dim, entry in enumerate(entries) if not isinstance(entry, _private.Slice)]
        first = integers[0] if tiles and integers[-1] - integers[0] < len(integers) else 0
        picked = list(indexer.int_indexer_shape) if tiles else []
        extents = [facts.linear(entry.size) for entry in entries if isinstance(entry, _private.Slice)]
        extents[first:first] = map(Linear, picked)
        own = coordinates([extent.known for extent in extents])
        sliced, positions = iter(own[:first] + own[first + len(picked) :]), []
        for entry, extent in zip(entries, self.extents, strict=True):
            if isinstance(entry, _private.Slice):
                positions.append(facts.linear(entry.start) + next(sliced) * entry.stride)
            elif isinstance(entry, ml.Value) and entry.shape:
                positions.append(facts.linear(entry).at(own[first:][: entry.ndim], [it.constant for it in extents]))
            else:
                position = facts.linear(entry)
                positions.append(position + extent if position.known is not None and position.known < 0 else position)
        return self.bounded_at(positions, extents)

    def split(self, shape: Sequence[int]) -> View | None:
        """Reshapes it, if no dimensions are merged but those that follow one another in the root."""
        old, own = self.shape, coordinates(shape)
        positions, rest = [], [dim for dim, extent in enumerate(shape) if extent != 1]
        for extent in old:
            position, count = Linear(), 1
            while count < extent:
                dim = rest.pop(0)
                position, count = position * shape[dim] + own[dim], count * shape[dim]
            if count != extent:
                return None
            positions.append(position)
        return self.at(positions, list(map(Linear, shape)))

    def unravelled(self, shape: Sequence[int]) -> View:
        """Reshapes any view, by a tile of positions for each of its dimensions."""
        number, positions = ml.iota(math.prod(shape), 0).reshape(shape), []
        for extent in reversed(self.shape):
            positions.append(Linear.of(number % extent, 0, extent - 1))
            number = number // extent
        return self.at(positions[::-1], list(map(Linear, shape)))


def _loaded(index: Any) -> Any:
    if isinstance(index, View | _private.TransformedRef):
        unsupported("a ref as an index", "load it first")
    return index
