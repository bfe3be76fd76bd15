# mypy: disable-error-code="import-not-found"
"""A `FragmentedArray` as a lane's share of a tile, and back.

Both put an element into the same lane. They differ in the order within it: JAX has short vectors in the order of its
tiling, and a share has all elements in row-major order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.experimental.mosaic import gpu as mosaic
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import vector

from mgpu.language._lanes import Layout


def moves(layout: Any, rank: int) -> list[tuple[int, int]]:
    """For each dimension of a `TiledLayout`'s tiled shape: the dimension of the array that it moves along, and how far."""
    steps = np.array([layout.tiling.tile_strides(tuple(map(int, unit))) for unit in np.eye(rank)])
    return [(int(step.argmax()), int(step.max())) for step in steps.T]


@dataclass(frozen=True)
class Fragments:
    """An array's type in a body."""

    layout: Any
    shape: tuple[int, ...]
    dtype: Any

    @property
    def is_splat(self) -> bool:
        """A scalar then stands for the array."""
        return isinstance(self.layout, mosaic.WGSplatFragLayout)

    @property
    def lanes(self) -> Layout:
        if self.is_splat:
            return "uniform"
        if isinstance(self.layout, mosaic.WGStridedFragLayout):
            return int(self.layout.vec_size)
        steps = moves(self.layout, len(self.shape))
        bits: list[tuple[int, int] | None] = []
        for tiled in reversed((*self.layout.warp_dims, *self.layout.lane_dims)):
            if isinstance(tiled, mosaic.fragmented_array.Replicated):
                bits += [None] * int(math.log2(tiled.times))
            else:
                dim, step = steps[tiled]
                bits += [(dim, step << bit) for bit in range(int(math.log2(self.layout.tiled_tiling_shape[tiled])))]
        return tuple(bits)

    def _places(self) -> Any:
        """Where the share has each element, as an array of JAX's registers by the elements of one."""
        registers = self.layout.registers_shape(self.shape)
        if isinstance(self.layout, mosaic.WGStridedFragLayout):
            return np.arange(registers[0] * self.layout.vec_size).reshape(registers[0], -1)
        strides = np.array(self.layout.tiling.tile_strides(tuple(mosaic.utils.get_contiguous_strides(self.shape))))
        firsts = np.array(list(np.ndindex(registers))) @ strides
        offsets = firsts[:, None] + np.arange(self.layout.vector_length) * strides[self.layout.vector_dim]
        return offsets.argsort(None).argsort().reshape(offsets.shape)

    def share_type(self) -> Any:
        element = mosaic.utils.dtype_to_ir_type(self.dtype)
        return element if self.is_splat else ir.VectorType.get([self._places().size], element)

    def from_share(self, share: Any) -> Any:
        is_signed = mosaic.utils.is_signed(self.dtype)
        if self.is_splat:
            return mosaic.FragmentedArray.splat(share, self.shape, is_signed=is_signed)
        registers = np.empty(self.layout.registers_shape(self.shape), dtype=object)
        for number, places in enumerate(self._places().tolist()):
            registers.flat[number] = join([vector.extract(share, [], [place]) for place in places])
        return mosaic.FragmentedArray(_registers=registers, _layout=self.layout, _is_signed=is_signed)

    def to_share(self, array: Any) -> Any:
        if self.is_splat:
            return array.registers.item()
        elements = [element for register in array.registers.flat for element in split(register)]
        return join([elements[number] for number in self._places().argsort(None)])

    def mismatch(self, array: Any) -> str | None:
        """How `array` differs from this type."""
        if not isinstance(array, mosaic.FragmentedArray):
            return f"is a `{type(array).__name__}`, and no `FragmentedArray`"
        for name, found, declared in (
            ("dtype", array.mlir_dtype, mosaic.utils.dtype_to_ir_type(self.dtype)),
            ("shape", array.shape, self.shape),
            ("layout", array.layout, self.layout),
        ):
            if found != declared:
                return f"has the {name} {found}, and is declared with {declared}"
        return None


def join(elements: Sequence[Any]) -> Any:
    return vector.from_elements(ir.VectorType.get([len(elements)], elements[0].type), elements)


def split(register: Any) -> list[Any]:
    return [vector.extract(register, [], [place]) for place in range(register.type.shape[0])]
