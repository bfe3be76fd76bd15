"""Refs whose contents are a value: accumulators, and the state of `run_state`."""

from __future__ import annotations

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._access import check
from mgpu.pallas._kernel import unsupported
from mgpu.pallas._linear import Linear, pick
from mgpu.pallas._shapes import update
from mgpu.pallas._views import View


class Registers:
    def __init__(self, initial: Value, *, accumulates: bool = False) -> None:
        self.shape, self._accumulates = initial.shape, accumulates
        self.write(initial)

    def read(self, pending: int = 0) -> Value:
        """An accumulator first waits for all but the last `pending` products."""
        return self.contents.wait(pending) if isinstance(self.contents, ml.Accumulator) else self.contents

    def write(self, value: Value) -> None:
        self.contents: Value | ml.Accumulator = ml.Accumulator(value) if self._accumulates else value

    def load(self, view: View) -> Value:
        check(view, view.limits)
        return ml.broadcast_to(pick(self.read(), view.positions, view.shape), view.shape)

    def store(self, view: View, value: Value) -> None:
        part = ml.broadcast_to(value, view.shape)
        if view.is_whole:
            self.write(part)
            return
        dims = [dim for position in view.positions for dim in position.steps]
        is_box = all(not it.tiles and list(it.steps.values()) in ([], [1]) for it in view.positions)
        if not is_box or dims != [dim for dim, extent in enumerate(view.shape) if extent != 1]:
            unsupported(
                "a store with steps or arrays of indices into a ref in registers", "use a buffer in shared memory"
            )
        check(view, [*view.limits, *view.positions])
        check(view, [Linear(extent - 1) - it for it, extent in zip(view.positions, self.shape, strict=True)])
        box = [view.shape[next(iter(it.steps))] if it.steps else 1 for it in view.positions]
        self.write(update(self.read(), [position.first for position in view.positions], part.reshape(box)))
