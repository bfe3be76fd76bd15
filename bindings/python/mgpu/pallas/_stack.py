# mypy: disable-error-code="import-not-found"
"""Where buffers lie in shared memory. Pallas keeps a stack of scopes, and kernels count on that to fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

# An SM has so much, and keeps a part for each block.
_BYTES_OF_SM, _RESERVED = 228 << 10, 1 << 10


def _bytes(aval: Any) -> int:
    """Rounded up to the alignment of the widest swizzle."""
    bits: int = math.prod(aval.shape) * jax.dtypes.itemsize_bits(aval.dtype)
    return -(-bits // 8192) * 1024


@dataclass(frozen=True)
class Overlays:
    """The buffers that take turns in one region, with their offsets in it."""

    size: int
    offsets: dict[Any, int]


def overlays(outermost: Sequence[Any], jaxpr: Any, is_shared: Callable[[Any], bool]) -> Overlays:
    """Buffers that lie apart need fewer barriers, so there are none unless more blocks then fit on an SM."""
    starts: dict[Any, int] = {}

    def push(variables: Sequence[Any], top: int) -> int:
        for variable in (it for it in variables if is_shared(it.aval)):
            # One scope may be opened from several places.
            starts[variable] = max(top, starts.get(variable, 0))
            top = starts[variable] + _bytes(variable.aval)
        return top

    def visit(jaxpr: Any, top: int) -> None:
        for equation in jaxpr.eqns:
            for inner in jaxprs_in_params(equation.params):
                visit(inner, push(inner.invars, top) if equation.primitive.name == "run_scoped" else top)

    visit(jaxpr, push(outermost, 0))
    ends = {variable: start + _bytes(variable.aval) for variable, start in starts.items()}
    stacked, apart = max(ends.values(), default=0), sum(_bytes(variable.aval) for variable in starts)
    if _BYTES_OF_SM // (stacked + _RESERVED) == _BYTES_OF_SM // (apart + _RESERVED) or stacked == apart:
        return Overlays(0, {})
    shared = [a for a in starts if any(a is not b and starts[a] < ends[b] and starts[b] < ends[a] for b in starts)]
    base = min(starts[variable] for variable in shared)
    return Overlays(stacked - base, {variable: start - base for variable, start in starts.items() if start >= base})
