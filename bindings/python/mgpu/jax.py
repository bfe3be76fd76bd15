"""For programs that JAX has exported, and for frontends. Importing it registers mgpu's handlers with XLA."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]
from jax.interpreters import mlir  # type: ignore[import-not-found, unused-ignore]

from mgpu._jax import launch, launch_by_position
from mgpu._jax_call import TARGET, WAITING_TARGET
from mgpu._native import Kernel

__all__ = ["EXPORT_CHECKS", "launch", "lower"]

EXPORT_CHECKS = tuple(jax.export.DisabledSafetyCheck.custom_call(target) for target in (TARGET, WAITING_TARGET))
"""The `disabled_checks` that let `jax.export.export` take mgpu's custom calls."""


def lower(
    ctx: mlir.LoweringRuleContext,
    kernel: Kernel,
    operands: Sequence[Any],
    *,
    grid: int | Sequence[int],
    aliases: Mapping[int, int] | None = None,
    scratch: Sequence[jax.ShapeDtypeStruct] = (),
    has_side_effect: bool = False,
) -> Sequence[Any]:
    """Emits a launch from a rule of `mlir.register_lowering`, and gives the values of the primitive's results.

    The kernel takes the operands, then the results, then `scratch`, which starts as zeros. `aliases` maps an operand to
    the result that starts with its contents; such an operand has no parameter of its own. With `has_side_effect`, XLA
    keeps the launch even if nothing uses its results.
    """
    sources = {result: operand for operand, result in (aliases or {}).items()}
    shapes: Sequence[Any] = ctx.avals_out

    def call(*arrays: jax.Array) -> list[jax.Array]:
        inputs = [array for index, array in enumerate(arrays) if index not in sources.values()]
        outputs = [
            arrays[sources[index]] if index in sources else jax.ShapeDtypeStruct(aval.shape, aval.dtype)
            for index, aval in enumerate(shapes)
        ]
        zeros = [jnp.zeros(space.shape, space.dtype) for space in scratch]
        written = launch_by_position(kernel, [*inputs, *outputs, *zeros], grid, has_side_effect)
        # An aliased operand that the kernel never writes is its own result.
        return [written.get(position, output) for position, output in enumerate(outputs, len(inputs))]

    results: Sequence[Any] = mlir.lower_fun(call, multiple_results=True)(ctx, *operands)
    return results
