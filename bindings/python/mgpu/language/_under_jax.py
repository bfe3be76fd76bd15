"""A traced function's call on JAX's arrays, which returns a new array for each that the kernel writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from mgpu import _jax
from mgpu._errors import ArgumentError

if TYPE_CHECKING:
    from mgpu.language._function import Traced


def is_traced_number(value: object) -> bool:
    return isinstance(value, jax.core.Tracer) and not value.shape


def _undefined(shape: tuple[int, ...], dtype: Any) -> Any:
    """For the simulator it is poisoned, as `allocate.rs` does for other libraries."""
    if jax.default_backend() != "cpu":
        return jax.ShapeDtypeStruct(shape, dtype)
    byte = b"\x01" if dtype.kind == "b" else b"\xa5" if dtype.kind in "iu" else b"\xff"
    return jax.numpy.full(shape, np.frombuffer(byte * dtype.itemsize, dtype)[0])


def call(name: str, traced: Traced, values: Sequence[Any], grid: object, shapes: Sequence[tuple[int, ...]]) -> Any:
    if isinstance(grid, ArgumentError):
        raise grid
    args = [values[position] for position in traced.operands]
    for shape, output in zip(shapes, traced.launch.outputs, strict=True):
        dtype = jax.numpy.dtype(output.dtype.name)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ArgumentError(f"{name}: an output is {dtype}, which JAX has only with `jax_enable_x64`")
        args.append(jax.numpy.zeros(shape, dtype) if output.zeroed else _undefined(shape, dtype))
    written = _jax.launch_by_position(traced.kernel, args, grid)
    updated = [number for number in written if number < len(traced.operands)]
    if traced.returned and (lost := set(updated) - set(traced.returned)):
        position = traced.operands[min(lost)]
        raise ArgumentError(
            f"{name} writes argument {position}, and JAX's arrays are immutable: have it return that too"
        )
    results = [written.get(number, args[number]) for number in traced.returned or updated]
    return tuple(results) if traced.returns_tuple or len(results) > 1 else results[0] if results else None
