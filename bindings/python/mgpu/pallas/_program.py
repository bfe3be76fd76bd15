# mypy: disable-error-code="import-not-found"
"""What both entries of Pallas have: the kernel's arrays, its grid and its semantics."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mgpu.language as ml
from mgpu._errors import TRACED_FILES

# Most of these are here to register their rules.
from mgpu.pallas import _control, _copies, _elementwise, _inline, _memory, _private, _random, _reductions, _wgmma  # noqa: F401
from mgpu.pallas._kernel import SCHEDULING, Kernel, equations, location, unsupported
from mgpu.pallas._linear import Linear
from mgpu.pallas._scopes import is_barrier

# The most blocks along y and z.
_LONGEST_SIDE = 65535


@dataclass(frozen=True)
class Program:
    mlir: str
    grid: tuple[int, ...]
    # From an operand to the result that starts with its contents.
    aliases: dict[int, int]
    scratch: list[Any]
    prints: bool


def is_scheduled(jaxpr: Any) -> bool:
    """A barrier counts even if nothing uses it, since block semantics have none."""
    scopes = [equation.params["jaxpr"] for equation in equations(jaxpr) if equation.primitive.name == "run_scoped"]
    has_barriers = any(is_barrier(variable.aval) for scope in (jaxpr, *scopes) for variable in scope.invars)
    return has_barriers or any(equation.primitive.name in SCHEDULING for equation in equations(jaxpr))


def _definition(jaxpr: Any) -> tuple[str, int, int]:
    """That of the author's function, which `plgpu.kernel` wraps in JAX's own. Under `vmap` only its lines are known."""
    scopes = [equation.params["jaxpr"] for equation in jaxpr.eqns[:1] if equation.primitive.name == "run_scoped"]
    for info in (it.debug_info for it in (jaxpr, *scopes)):
        if info.func_filename and not info.func_filename.startswith(_private.DIRECTORY):
            return info.func_filename, info.func_lineno or 1, 1
    return next(filter(None, map(location, equations(jaxpr))), None) or ml.here()


@contextlib.contextmanager
def building(jaxpr: Any, name: str | None, compiler_params: Any, **settings: Any) -> Iterator[Kernel]:
    info, place = jaxpr.debug_info, _definition(jaxpr)
    TRACED_FILES.add(place[0])
    symbol = re.sub(r"\W", "_", f"pallas_{name or info.func_name}", flags=re.ASCII)
    if getattr(compiler_params, "profile_space", 0):
        with ml.Builder(symbol, location=place), ml.located(*place):
            unsupported("`profile_space` and `profile_dir`", "leave them out, and see docs/profiling.md")
    liberty = ml.approximate if getattr(compiler_params, "approx_math", False) else ml.fused
    with ml.Builder(symbol, location=place, **settings) as builder, ml.located(*place), liberty():
        yield Kernel(builder)


def arrays(
    kernel: Kernel, operands: Sequence[Any], results: Sequence[Any], aliases: Mapping[int, int]
) -> tuple[list[ml.Ref], list[ml.Ref]]:
    """Declares them as `mgpu.jax.lower` passes them, and gives the ref of each operand and each result."""
    declare = kernel.builder.array
    inputs = {at: declare(aval.shape, aval.dtype) for at, aval in enumerate(operands) if at not in aliases}
    outputs = [declare(aval.shape, aval.dtype) for aval in results]
    return [outputs[aliases[at]] if at in aliases else inputs[at] for at in range(len(operands))], outputs


def unravel(number: ml.Value, extents: Sequence[Linear]) -> list[Linear]:
    """The position on each axis, of which the first counts fastest."""
    positions = []
    for axis, extent in enumerate(extents):
        is_last = all(later == Linear(1) for later in extents[axis + 1 :])
        positions.append(Linear.of(number if is_last else number % extent.size(), 0, max(extent.high() - 1, 0)))
        number = number if is_last else number // extent.size()
    return positions


def place(kernel: Kernel, extents: Sequence[int]) -> list[Linear]:
    """Lays axes onto the hardware's grid, the fastest first, and gives this cluster's position on each."""
    long = [axis for axis, extent in enumerate(extents) if extent != 1]
    sides = [long[:1], long[1:2], long[2:]]

    def blocks() -> tuple[int, ...]:
        return tuple(math.prod(extents[it] for it in side) * n for side, n in zip(sides, kernel.cluster, strict=True))

    if max(blocks()[1:]) > _LONGEST_SIDE:
        sides = [long, [], []]
    kernel.grid, positions = blocks(), [Linear()] * len(extents)
    for axis, side in enumerate(sides):
        if side and 0 not in kernel.grid:
            number = ml.block_id(axis) if kernel.cluster[axis] == 1 else ml.block_id(axis) // kernel.cluster[axis]
            for own, position in zip(side, unravel(number, [Linear(extents[it]) for it in side]), strict=True):
                positions[own] = position
    return positions
