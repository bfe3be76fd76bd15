"""Lays out an array as a kernel's type demands. XLA hands its handlers dense row-major buffers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]


@dataclass(frozen=True)
class Layout:
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    # The axes from the slowest to the fastest, if the array is dense. XLA can mostly fuse such a transpose away.
    order: tuple[int, ...] | None

    @property
    def offset(self) -> int:
        return -sum(min(0, (extent - 1) * stride) for extent, stride in zip(self.extents, self.strides, strict=True))

    @property
    def buffer_shape(self) -> tuple[int, ...]:
        if self.order is not None:
            return tuple(self.extents[axis] for axis in self.order)
        return (1 + sum((extent - 1) * abs(stride) for extent, stride in zip(self.extents, self.strides, strict=True)),)

    def pack(self, array: jax.Array) -> jax.Array:
        if self.order is not None:
            return array.transpose(self.order)
        return jnp.zeros(self.buffer_shape, array.dtype).at[self._positions()].set(array, unique_indices=True)

    def unpack(self, buffer: jax.Array) -> jax.Array:
        if self.order is not None:
            return buffer.transpose([self.order.index(axis) for axis in range(len(self.order))])
        return buffer[self._positions()]

    def _positions(self) -> jax.Array:
        # JAX refuses a constant beyond its integers, so no position wraps around unnoticed.
        kind = jnp.asarray(self.buffer_shape[0]).dtype
        positions = jnp.full(self.extents, self.offset, kind)
        for axis, stride in enumerate(self.strides):
            positions += stride * jax.lax.broadcasted_iota(kind, self.extents, axis)
        return positions


def choose(extents: tuple[int, ...], demanded: Sequence[int | None]) -> Layout | None:
    """The layout with the strides that are `demanded`, or `None` where row-major will do or nothing can."""
    if len(extents) != len(demanded) or 0 in extents:
        return None
    fixed = {axis: stride for axis, stride in enumerate(demanded) if stride is not None and extents[axis] > 1}
    if all(stride == math.prod(extents[axis + 1 :]) for axis, stride in fixed.items()):
        return None
    axes, free = range(len(extents)), [axis for axis in range(len(extents)) if axis not in fixed]

    strides: dict[int, int] = {}
    span, rest = 1, list(free)
    while fitting := [axis for axis in fixed if axis not in strides and fixed[axis] == span] or rest:
        axis = fitting.pop()
        strides[axis], span = span, span * extents[axis]
    if len(strides) == len(extents):
        return Layout(extents, tuple(strides[axis] for axis in axes), tuple(reversed(strides)))

    # There are gaps. The free axes go outermost, at multiples of 16 bytes or more, which kernels like best.
    span = 1 + sum((extents[axis] - 1) * abs(stride) for axis, stride in fixed.items())
    span = -(-span // 32) * 32
    for axis in reversed(free):
        fixed[axis], span = span, span * extents[axis]
    return Layout(extents, tuple(fixed[axis] for axis in axes), None)
