# mypy: disable-error-code="import-not-found"
"""Arrays of barriers, within a block or across a cluster."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _private
from mgpu.pallas._access import check
from mgpu.pallas._kernel import Kernel, Step, rule
from mgpu.pallas._linear import Linear, flat
from mgpu.pallas._transforms import cluster_axis, peer_rank, take, transformed

# The most that one array of the dialect holds.
_GROUP = 32


class BarrierArray:
    def __init__(self, kernel: Kernel, aval: Any) -> None:
        self.shape: tuple[int, ...] = aval.shape
        # Of a cluster's barrier: the sets of axes along which blocks arrive at each other.
        self.shared: list[list[int]] = []
        # Whether they arrive only at the first of them.
        self.has_leader = False
        if isinstance(aval.dtype, _private.ClusterBarrierType):
            self.has_leader = aval.dtype.leader_tracked
            groups = [names if isinstance(names, tuple) else (names,) for names in aval.dtype.collective_axes]
            self.shared = [[cluster_axis(kernel, name) for name in names] for names in groups]
        blocks = 1 + sum(math.prod(kernel.cluster[axis] for axis in axes) - 1 for axes in self.shared)
        count, arrivals = math.prod(self.shape), aval.dtype.num_arrivals * blocks
        self.groups = [ml.Barriers(min(_GROUP, count - first), arrivals) for first in range(0, count, _GROUP)]


def on_barrier(step: Step, ref: Any, transforms: Sequence[Any], act: Callable[[ml.Barrier], Any]) -> Any:
    """Calls `act` with the one barrier that a ref names."""
    view = transformed(step.kernel, ref, transforms)
    if not isinstance(view.root, BarrierArray) or math.prod(view.shape) != 1:
        ml.refuse("expected one barrier", "index the array of barriers with `.at`")
    groups, number = view.root.groups, flat(view.positions, view.root.shape)
    inner = list(zip(view.positions, view.root.shape, strict=True))[1:]
    check(view, [*view.limits, *(limit for it, extent in inner for limit in (it, -it + (extent - 1)))])

    def from_group(group: int) -> Any:
        if group == len(groups) - 1 or number.high() < (group + 1) * _GROUP:
            return act(groups[group][(number - group * _GROUP).size()])
        if number.low() >= (group + 1) * _GROUP:
            return from_group(group + 1)
        here = groups[group]
        return ml.if_else(
            number.emit() < (group + 1) * _GROUP,
            lambda: act(here[(number - group * _GROUP).size()]),
            lambda: from_group(group + 1),
        )

    return from_group(0)


@rule("barrier_arrive", schedules=True)
def _arrive(step: Step, ref: Any, *leaves: Any, transforms_treedef: Any, **_: object) -> None:
    rest, kernel = iter(leaves), step.kernel
    transforms = take(rest, transforms_treedef)

    def arrive(barrier: ml.Barrier) -> None:
        if ref.root.has_leader:
            leader = {axis: Linear() for axes in ref.root.shared for axis in axes}
            barrier.arrive_at_peer(peer_rank(kernel, leader).size())
            return
        barrier.arrive()
        for axes in ref.root.shared:
            for offsets in itertools.islice(itertools.product(*(range(kernel.cluster[it]) for it in axes)), 1, None):
                pairs = zip(axes, offsets, strict=True)
                places = {it: Linear.of((ml.cluster_position(it) + by) % kernel.cluster[it]) for it, by in pairs}
                barrier.arrive_at_peer(peer_rank(kernel, places).size())

    ml.when(next(rest, True))(lambda: on_barrier(step, ref, transforms, arrive))


@rule("barrier_wait", schedules=True)
def _wait(step: Step, ref: Any, *leaves: Any, transforms_treedef: Any) -> None:
    on_barrier(step, ref, transforms_treedef.unflatten(leaves), ml.Barrier.wait)


@rule("barrier_test", schedules=True)
def _test(step: Step, ref: Any, *leaves: Any, transforms_treedef: Any) -> Value:
    result: Value = on_barrier(step, ref, transforms_treedef.unflatten(leaves), lambda barrier: barrier.test())
    return result
