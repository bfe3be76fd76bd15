"""Asynchronous copies."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._access import Access, check
from mgpu.pallas._barriers import on_barrier
from mgpu.pallas._kernel import Step, rule, unsupported
from mgpu.pallas._linear import Linear
from mgpu.pallas._transforms import cluster_axis, peer_rank, take, transformed
from mgpu.pallas._views import View


def _from_within(view: View) -> View:
    """TMA cannot store a box that starts before its array. The maximum shows the compiler that none does."""
    positions = list(view.positions)
    for axis, position in enumerate(positions):
        first = position.first
        if not position.tiles and first.low() < 0 and all(step > 0 for step in position.steps.values()):
            check(view, [first])
            positions[axis] = position - first + Linear.of(ml.maximum(first.emit(), 0), 0, max(first.high(), 0))
    return replace(view, positions=tuple(positions))


def _ends(step: Step, *views: View, overhangs: bool = True) -> tuple[Access, Access]:
    """Of a copy: the one in global memory, and the one in shared memory."""
    if views[0].shape != views[1].shape and sorted(set(views[0].shape) - {1}) != sorted(set(views[1].shape) - {1}):
        ml.refuse(f"a copy joins refs of the shapes {views[0].shape} and {views[1].shape}", "give both one shape")
    return Access.of(step.facts, views[0], overhangs=overhangs), Access.of(step.facts, views[1])


def _is_direct(outer: Access, inner: Access) -> bool:
    """Else one end is a list of elements, and the copy goes through registers."""
    return outer.ref.shape == inner.ref.shape and not inner.is_partial


@rule("copy_gmem_to_smem", schedules=True)
def _load(step: Step, source: Any, target: Any, *leaves: Any, has_barrier: bool, **params: Any) -> None:
    if not has_barrier or params["leader_tracked"] is not None:
        unsupported("`copy_gmem_to_smem` without a barrier or with `leader_tracked`, which are for other GPUs")
    rest, kernel = iter(leaves), step.kernel
    barriers = next(rest)
    of_source, of_target, of_barrier = (
        take(rest, params[f"{it}_transforms_treedef"]) for it in ("src", "dst", "barrier")
    )
    multicast = [cluster_axis(step.kernel, name) for name in params["collective_axes"] or ()]
    overhangs = getattr(params["oob_mode"], "name", None) != "PROMISE_IN_BOUNDS"

    def start(barrier: ml.Barrier) -> None:
        outer, inner = _ends(
            step, transformed(kernel, source, of_source), transformed(kernel, target, of_target), overhangs=overhangs
        )
        if _is_direct(outer, inner):
            axes = [axis for axis in multicast if step.kernel.cluster[axis] > 1]
            ml.load_async(outer.source(), inner.ref, barrier, multicast=axes or None)
        else:
            inner.store(outer.load().reshape(inner.shape))
            barrier.arrive()

    condition = next(rest, True)
    on_barrier(step, barriers, of_barrier, lambda it: ml.if_else(condition, lambda: start(it), it.arrive))


@rule("copy_smem_to_gmem", schedules=True)
def _store(step: Step, source: Any, target: Any, *leaves: Any, commit_group: bool, **params: Any) -> None:
    rest, how = iter(leaves), params["reduction_op"]
    of_source, of_target = (take(rest, params[f"{it}_transforms_treedef"]) for it in ("src", "dst"))
    if how in ("inc", "dec"):
        unsupported(f"`copy_smem_to_gmem` with the reduction {how!r}")

    @ml.when(next(rest, True))
    def _() -> None:
        written = _from_within(transformed(step.kernel, target, of_target))
        outer, inner = _ends(step, written, transformed(step.kernel, source, of_source))
        if _is_direct(outer, inner):
            ml.store_async(inner.ref, outer.target(), reduce=how, commit=False)
        elif how is None:
            outer.store(inner.load().reshape(outer.shape))
        else:
            outer.atomic(how, inner.load().reshape(outer.shape), "relaxed")

    if commit_group:
        ml.commit_stores()


@rule("commit_group", schedules=True)
def _commit(_: Step) -> None:
    ml.commit_stores()


@rule("wait_smem_to_gmem", schedules=True)
def _wait(step: Step, *given: Value, wait_read_only: bool, **params: Any) -> None:
    pending = step.facts.constant(given[0]) if given else params["n"]
    # To wait for all is right for any count.
    ml.wait_stores(pending or 0, sources=wait_read_only)


@rule("commit_smem")
def _commit_shared(_: Step) -> None:
    """The compiler places the fences."""


@rule("async_prefetch")
def _prefetch(step: Step, ref: Any, *leaves: Any, ref_transforms_treedef: Any, **_: object) -> None:
    rest = iter(leaves)
    view = transformed(step.kernel, ref, take(rest, ref_transforms_treedef))
    ml.when(next(rest, True))(lambda: Access.of(step.facts, view, overhangs=True).ref.prefetch())


@rule("async_store_smem", schedules=True)
def _store_to_peer(
    step: Step, value: Value, ref: Any, barriers: Any, place: Value, *leaves: Any, **params: Any
) -> None:
    rest, kernel = iter(leaves), step.kernel
    target = Access.of(step.facts, transformed(kernel, ref, take(rest, params["ref_transforms_treedef"])))
    rank = peer_rank(kernel, {cluster_axis(kernel, params["cluster_dim"]): step.facts.linear(place)}).size()

    def store(barrier: ml.Barrier) -> None:
        peer, part = target.target().peer(rank), value.reshape(target.ref.shape)
        if params["atomic"]:
            peer.atomic(params["atomic"], part)
        else:
            peer.store(part)
        barrier.arrive_at_peer(rank)

    on_barrier(step, barriers, take(rest, params["barrier_transforms_treedef"]), store)


@rule("griddepcontrol_wait")
def _await_previous(_: Step) -> None:
    ml.await_previous_kernel()


@rule("griddepcontrol_launch_dependents")
def _admit_next(_: Step) -> None:
    ml.admit_next_kernel()
