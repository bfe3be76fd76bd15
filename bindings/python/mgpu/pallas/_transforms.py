# mypy: disable-error-code="import-not-found"
"""Applies the transforms that come with a ref operand."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp

import mgpu.language as ml
from mgpu.pallas import _private
from mgpu.pallas._access import as_ref, check
from mgpu.pallas._kernel import Kernel, unsupported
from mgpu.pallas._linear import Linear
from mgpu.pallas._views import View


@dataclass(frozen=True)
class Union:
    """The buffers of a `RefUnion`, by the transform that extracts each."""

    members: dict[Hashable, View]


def storage(transforms: Sequence[Any]) -> list[Any]:
    """The first transforms of a buffer, which only say how it is stored."""
    kinds = _private.UnswizzleRef, _private.UntilingTransform
    return list(itertools.takewhile(lambda transform: isinstance(transform, kinds), transforms))


def take(leaves: Iterator[Any], tree: Any) -> Any:
    """The next of the trees that a primitive's operands are the leaves of."""
    return () if tree is None else tree.unflatten(itertools.islice(leaves, tree.num_leaves))


def peer_rank(kernel: Kernel, places: dict[int, Linear]) -> Linear:
    """The rank of the block that differs from this one by its `places` on some axes of the cluster."""
    rank = Linear()
    for axis in reversed(range(3)):
        extent = kernel.cluster[axis]
        own = Linear() if extent == 1 or axis in places else Linear.of(ml.cluster_position(axis), 0, extent - 1)
        rank = rank * extent + places.get(axis, own)
    return rank


def cluster_axis(kernel: Kernel, name: Hashable) -> int:
    if name not in kernel.cluster_axes:
        ml.refuse(f"the cluster has no axis {name!r}", "name one of `cluster_names`")
    return kernel.cluster_axes[name]


def sliced(view: View, purpose: str) -> ml.Ref:
    """The view as a ref of its own shape."""
    ref = as_ref(view)
    if ref is None or view.overhangs:
        unsupported(f"{purpose} of a ref that is indexed by arrays, or is a block at the edge of its array")
    check(view, view.limits)
    return ref if ref.shape == view.shape else ref.reshape(view.shape)


def _reshaped(view: View, shape: Sequence[int]) -> View:
    if not isinstance(view.root, ml.Ref):
        return view.split(shape) or view.unravelled(shape)
    inner = view.shape[1:]
    is_dense = view.positions[view.root.ndim - len(inner) :] == tuple(View.whole(view).positions[1:])
    is_dense &= view.root.shape[view.root.ndim - len(inner) :] == inner and view.root.ndim >= len(view.shape)
    outer = view.positions[: view.root.ndim - len(inner)]
    is_dense &= all(not it.steps for it in outer[:-1]) and all(it.steps in ({}, {0: 1}) for it in outer[-1:])
    if is_dense and not view.overhangs and not any(position.tiles for position in view.positions):
        return View.whole(sliced(view, "a reshape").reshape(shape))
    return view.split(shape) or view.unravelled(shape)


def _bitcast(view: View, transform: Any, aval: Any) -> View:
    """JAX rescales the last dimension but one where the widths differ, as a TPU packs its rows."""
    ref = sliced(view, "a bitcast")
    if math.prod(aval.shape) != ref.size and aval.shape[:-1] != ref.shape[:-1]:
        unsupported("a bitcast of a ref that packs rows", "bitcast the loaded value")
    return View.whole(ref.view(transform.dtype))


def transformed(kernel: Kernel, ref: Any, transforms: Sequence[Any]) -> View:
    rest = list(transforms)
    if isinstance(ref, Union):
        ref = ref.members[rest.pop(0)]
    view: View = ref if isinstance(ref, View) else View.whole(ref)
    if tuple(rest[: len(view.undone)]) != view.undone:
        unsupported("the raw contents of a tiled or swizzled buffer")
    rest, view = rest[len(view.undone) :], replace(view, undone=())
    for transform in rest:
        if isinstance(transform, _private.NDIndexer):
            view = view.indexed(kernel.facts, transform)
        elif isinstance(transform, _private.TransposeTransform):
            view = view.transposed(transform.permutation)
        elif isinstance(transform, _private.ReshapeTransform):
            view = _reshaped(view, transform.shape)
        elif isinstance(transform, _private.BitcastTransform) and isinstance(view.root, ml.Ref):
            view = _bitcast(
                view,
                transform,
                transform.transform_type(_private.ShapedArray(view.shape, jnp.dtype(view.root.dtype.name))),
            )
        elif isinstance(transform, _private.ClusterRefTransform) and isinstance(view.root, ml.Ref):
            pairs = zip(transform.dims, transform.idxs, strict=True)
            places = {cluster_axis(kernel, name): kernel.facts.linear(place) for name, place in pairs}
            view = replace(view, root=view.root.peer(peer_rank(kernel, places).size()))
        else:
            unsupported(f"the transform `{type(transform).__name__}` of this ref")
    return view
