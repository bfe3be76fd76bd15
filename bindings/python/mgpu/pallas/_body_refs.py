# mypy: disable-error-code="import-not-found"
"""The refs of an `inline_mgpu` body.

A body sees a ref as JAX stores it, in tiles, and ours has the logical shape in a form that the compiler chooses. So the
body gets a dense stand-in. Afterwards each access of it is redirected, by its offset, to the element that is meant.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

import numpy as np
from jax.experimental.mosaic import gpu as mosaic
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, builtin, memref, scf, vector

import mgpu.language as ml
from mgpu.pallas import _private
from mgpu.pallas._body_text import operations
from mgpu.pallas._fragments import join, moves, split
from mgpu.pallas._kernel import unsupported

_VIEWS = ("memref.subview", "memref.expand_shape", "memref.collapse_shape", "memref.transpose", "memref.cast")
_LOADS, _STORES = ("memref.load", "vector.load"), ("memref.store", "vector.store")
# What JAX calls the absence of a swizzle.
_UNSWIZZLED = 16
# Held while the methods of `FragmentedArray` are ours.
_PATCHING = threading.RLock()


def _refuse(what: str) -> NoReturn:
    unsupported(f"{what} in an `inline_mgpu` body", "do this outside the body, and pass values in and out")


def _index(number: int) -> Any:
    return arith.constant(ir.IndexType.get(), number)


def _plus(index: Any, number: int) -> Any:
    return arith.addi(index, _index(number)) if number else index


def _dot(indices: Sequence[Any], strides: Sequence[int]) -> Any:
    terms = (arith.muli(index, _index(stride)) for index, stride in zip(indices, strides, strict=True))
    return functools.reduce(arith.addi, terms, _index(0))


def _unravel(offset: Any, shape: Sequence[int]) -> list[Any]:
    """The first index is not wrapped, so that an offset past the end stays a fault."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(arith.remui(offset, _index(extent)))
        offset = arith.divui(offset, _index(extent))
    return [offset, *reversed(indices)][: len(shape)]


def _in_tiles(indices: Sequence[Any], tile: Sequence[int]) -> list[Any]:
    lead = len(indices) - len(tile)
    pairs = [(index, _index(extent)) for index, extent in zip(indices[lead:], tile, strict=True)]
    return [*indices[:lead], *(arith.divui(*pair) for pair in pairs), *(arith.remui(*pair) for pair in pairs)]


@dataclass(frozen=True)
class Stored:
    """A ref's type in a body."""

    ref: ml.Ref
    shape: tuple[int, ...]
    # As the body is told. Our ref for a block may be a view of global memory.
    is_shared: bool
    tile: tuple[int, ...] = ()
    swizzle: int = _UNSWIZZLED

    @staticmethod
    def of(ref: ml.Ref, shape: tuple[int, ...], transforms: Sequence[Any], *, is_shared: bool) -> Stored:
        tile, swizzle = (), _UNSWIZZLED
        for transform in transforms:
            if isinstance(transform, _private.TilingTransform) and not tile:
                tile = tuple(transform.tiling)
            elif isinstance(transform, _private.SwizzleTransform):
                swizzle = transform.swizzle
            else:
                _refuse(f"a ref with this `{type(transform).__name__}`")
        return Stored(ref, shape, is_shared, tile, swizzle)

    def _type(self, shape: Sequence[int], layout: Any, *, is_shared: bool) -> Any:
        element = mosaic.utils.dtype_to_ir_type(self.ref.dtype.name)
        return ir.MemRefType.get(shape, element, layout, mosaic.utils.smem() if is_shared else None)

    def share_type(self, last_stride: int | None = None) -> Any:
        unknown = ir.ShapedType.get_dynamic_stride_or_offset()
        strides = [*(unknown for _ in self.shape[1:]), last_stride or unknown][: len(self.shape)]
        return self._type(self.shape, ir.StridedLayoutAttr.get(unknown, strides), is_shared=self.ref.is_shared)

    def stand_in(self, own: Any) -> Any:
        return builtin.unrealized_conversion_cast(
            [self._type(self._tiled_shape(), None, is_shared=self.is_shared)], [own]
        )

    def _tiled_shape(self) -> tuple[int, ...]:
        return tuple(mosaic.tile_shape(self.shape, self.tile))

    def indices(self, offset: Any) -> list[Any]:
        """Of the element at this offset in the stand-in."""
        tiled, lead = _unravel(offset, self._tiled_shape()), len(self.shape) - len(self.tile)
        parts = zip(tiled[lead : len(self.shape)], tiled[len(self.shape) :], self.tile, strict=True)
        return [*tiled[:lead], *(_dot([outer, inner], [extent, 1]) for outer, inner, extent in parts)]


class Refs:
    """Those of one body."""

    def __init__(self) -> None:
        self._stand_ins: dict[Any, Stored] = {}
        # The accesses that allow for their ref's swizzle, and stay within a row of a tile.
        self._tiled: set[Any] = set()

    def add(self, stored: Stored, own: Any) -> Any:
        stand_in = stored.stand_in(own)
        self._stand_ins[stand_in] = stored
        return stand_in

    def _path(self, ref: Any) -> tuple[Any, list[Any]]:
        """The stand-in that `ref` is a view of, and the ops between them."""
        views = []
        while ref not in self._stand_ins:
            if not isinstance(ref, ir.Value) or isinstance(ref.owner, ir.Block):
                _refuse("a ref that is no view of an argument")
            if ref.owner.name not in _VIEWS:
                _refuse(f"a ref from `{ref.owner.name}`")
            views.append(ref.owner)
            ref = ref.owner.operands[0]
        return ref, views

    def _check_swizzle(self, ref: Any, swizzle: int | None) -> None:
        stored = self._stand_ins[self._path(ref)[0]]
        if (swizzle or _UNSWIZZLED) != stored.swizzle:
            _refuse(f"an access with the swizzle {swizzle} of a ref with the swizzle {stored.swizzle}")
        if stored.swizzle != _UNSWIZZLED and not stored.tile:
            _refuse("a ref with a swizzle and no tiling")
        if stored.swizzle != _UNSWIZZLED and tuple(ref.type.shape[-len(stored.tile) :]) != stored.tile:
            _refuse("a view of a swizzled ref that cuts or joins its tiles")

    def _runs(self, ref: Any, layout: Any, shape: Sequence[int], tile: Sequence[int]) -> Iterator[list[list[Any]]]:
        """For each register, the indices in `ref` of its elements, or only of the first if they are neighbours."""
        (dim, step), length = moves(layout, len(shape))[layout.vector_dim], layout.vector_length
        is_run = (dim, step) == (len(shape) - 1, 1) and tile[-1] % length == 0 and _strides(ref)[-1] == 1
        for first in layout.thread_idxs(tuple(shape)):
            places = range(1 if is_run else length)
            yield [_in_tiles([*first[:dim], _plus(first[dim], at * step), *first[dim + 1 :]], tile) for at in places]

    def _tile_of(self, ref: Any, layout: Any, swizzle: int | None, rank: int | None, other: dict[str, Any]) -> Any:
        for name, given in other.items():
            if given is not None:
                _refuse(f"a tiled access with `{name}`")
        if not isinstance(layout, mosaic.TiledLayout):
            _refuse(f"a tiled access in the layout {layout}")
        self._check_swizzle(ref, swizzle)
        tile = tuple(ref.type.shape[-(rank or ref.type.rank // 2) :])
        return tile, mosaic.fragmented_array.Tiling((tile,)).untile_shape(tuple(ref.type.shape))

    def load_tiled(
        self,
        ref: Any,
        swizzle: int | None,
        *,
        is_signed: bool | None = None,
        layout: Any = mosaic.WGMMA_LAYOUT,
        optimized: bool = True,
        tiling_rank: int | None = None,
        **other: Any,
    ) -> Any:
        tile, shape = self._tile_of(ref, layout, swizzle, tiling_rank, other)
        registers = np.empty(layout.registers_shape(shape), dtype=object)
        for number, starts in enumerate(self._runs(ref, layout, shape, tile)):
            ty = ir.VectorType.get([layout.vector_length // len(starts)], ref.type.element_type)
            parts = [vector.load(ty, ref, start) for start in starts]
            self._tiled.update(part.owner for part in parts)
            registers.flat[number] = parts[0] if len(parts) == 1 else join([split(part)[0] for part in parts])
        return mosaic.FragmentedArray(_registers=registers, _layout=layout, _is_signed=is_signed)

    def store_tiled(
        self,
        array: Any,
        ref: Any,
        swizzle: int | None,
        optimized: bool = True,
        tiling_rank: int | None = None,
        atomic: str | None = None,
    ) -> None:
        tile, shape = self._tile_of(ref, array.layout, swizzle, tiling_rank, {"atomic": atomic})
        if shape != array.shape:
            ml.refuse(f"an array of shape {array.shape} is stored into a ref of shape {shape}", "slice the ref")
        for register, starts in zip(array.registers.flat, self._runs(ref, array.layout, shape, tile), strict=True):
            parts = [register] if len(starts) == 1 else [join([element]) for element in split(register)]
            self._tiled.update(vector.StoreOp(part, ref, start) for part, start in zip(parts, starts, strict=True))

    @contextlib.contextmanager
    def tiled_accesses(self) -> Iterator[None]:
        """JAX's own compute addresses, which say nothing of our buffers."""
        store = functools.partialmethod(lambda *args, **named: self.store_tiled(*args, **named))
        with _PATCHING, mock.patch.multiple(mosaic.FragmentedArray, load_tiled=self.load_tiled, store_tiled=store):
            yield

    def copy_out(self, source: Any, target: Any, tile: Sequence[int], swizzle: int | None) -> None:
        """The lanes of the warpgroup move an element each at a time."""
        shape = tuple(target.type.shape)
        self._check_swizzle(source, swizzle)
        if tuple(source.type.shape) != tuple(mosaic.tile_shape(shape, tile)):
            ml.refuse(f"a copy joins the shapes {tuple(source.type.shape)} and {shape}", "check `gmem_transform`")
        lane = arith.remui(arith.index_castui(ir.IndexType.get(), mosaic.utils.thread_idx()), _index(128))
        loop = scf.ForOp(lane, _index(int(np.prod(shape))), _index(128))
        with ir.InsertionPoint(loop.body):
            indices = _unravel(loop.induction_variable, shape)
            load = memref.LoadOp(source, _in_tiles(indices, tile))
            self._tiled.add(load)
            memref.store(load.result, target, indices)
            scf.yield_([])

    def redirect(self, function: Any) -> None:
        """Leaves no trace of the stand-ins."""
        views = []
        for op in operations(function):
            if op.name in _LOADS + _STORES:
                with ir.InsertionPoint(op):
                    self._redirect(op)
                op.erase()
            elif op.name in _VIEWS or any(result in self._stand_ins for result in op.results):
                views.append(op)
            elif op.name == "builtin.unrealized_conversion_cast" or op.name.startswith("memref.extract_"):
                _refuse("the address of a ref")
            elif any(isinstance(value.type, ir.MemRefType) for value in (*op.operands, *op.results)):
                _refuse(f"`{op.name}` of a ref")
        for op in reversed(views):
            op.erase()

    def _redirect(self, op: Any) -> None:
        stores = op.name in _STORES
        ref, *indices = list(op.operands)[stores:]
        (stand_in, views), data = self._path(ref), op.operands[0] if stores else op.result
        own, stored = stand_in.owner.operands[0], self._stand_ins[stand_in]
        if stored.swizzle != _UNSWIZZLED and op not in self._tiled:
            _refuse(f"`{op.name}` of the raw contents of a swizzled buffer")
        offset = _dot(indices, _strides(ref))
        for view in views:
            if view.name == "memref.subview":
                traced, unknown = iter(view.offsets), ir.ShapedType.get_dynamic_stride_or_offset()
                starts = [next(traced) if start == unknown else _index(start) for start in view.static_offsets]
                offset = arith.addi(offset, _dot(starts, _strides(view.source)))
        is_vector = isinstance(data.type, ir.VectorType)
        if is_vector and data.type.rank != 1:
            _refuse(f"`{op.name}` of a vector of rank {data.type.rank}")
        length, row = data.type.shape[0] if is_vector else 1, (stored.tile or stored.shape or (1,))[-1]
        if length > 1 and row % length == 0 and (not stored.tile or op in self._tiled):
            # MLIR asks for this stride, and the compiler does not rely on it.
            own = memref.cast(stored.share_type(last_stride=1), own)
            if stores:
                vector.store(data, own, stored.indices(offset))
            else:
                data.replace_all_uses_with(vector.load(data.type, own, stored.indices(offset)))
            return
        places = [stored.indices(_plus(offset, at)) for at in range(length)]
        if stores:
            for element, place in zip(split(data) if is_vector else [data], places, strict=True):
                memref.store(element, own, place)
        else:
            elements = [memref.load(own, place) for place in places]
            data.replace_all_uses_with(join(elements) if is_vector else elements[0])


def _strides(ref: Any) -> list[int]:
    strides: list[int] = ref.type.get_strides_and_offset()[0]
    if ir.ShapedType.get_dynamic_stride_or_offset() in strides:
        _refuse("a view with traced strides")
    return strides


class Context:
    """In place of JAX's `LaunchContext`."""

    def __init__(self, refs: Refs, body: Any) -> None:
        self._refs, self._body = refs, body

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"the launch context's `{name}`")

    def async_copy(
        self, *, src_ref: Any, dst_ref: Any, gmem_transform: Any = (), swizzle: int | None = None, **other: Any
    ) -> None:
        """The copy is complete at once."""
        transforms = gmem_transform if isinstance(gmem_transform, tuple) else (gmem_transform,)
        for name in other:
            _refuse(f"`async_copy` with `{name}`")
        if not mosaic.utils.is_smem_ref(src_ref) or mosaic.utils.is_smem_ref(dst_ref):
            _refuse("`async_copy`, other than from shared to global memory,")
        if len(transforms) > 1 or not all(isinstance(it, mosaic.TileTransform) for it in transforms):
            _refuse("`async_copy` with other than one `TileTransform`")
        if ir.InsertionPoint.current.block != self._body:
            _refuse("`async_copy` within a loop or a branch")
        # Later waits count its group.
        ml.commit_stores()
        mosaic.utils.warpgroup_barrier()
        self._refs.copy_out(src_ref, dst_ref, transforms[0].tiling if transforms else (), swizzle)
        mosaic.utils.warpgroup_barrier()

    def await_async_copy(self, allow_groups: int, await_read_only: bool = False, **other: Any) -> None:
        """Only the stores from before the body can be in flight, and they are awaited before it."""
        for name in other:
            _refuse(f"`await_async_copy` with `{name}`")
        ml.wait_stores()
        mosaic.utils.warpgroup_barrier()
