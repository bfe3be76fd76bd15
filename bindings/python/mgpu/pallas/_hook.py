# mypy: disable-error-code="import-not-found"
"""Takes over the lowering of Pallas's two entries."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

import mgpu
import mgpu.jax
from mgpu._jax_call import TARGET, WAITING_TARGET
from mgpu.pallas import _call, _mesh, _private
from mgpu.pallas._program import Program

# What Pallas's own kernels ask of a device, as an H100 answers.
_SIMULATED_DEVICE = {"core_count": 132, "shared_memory_per_block_optin": 227 << 10}


def _lower(build: Callable[..., Program], own: Any, ctx: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    if params["interpret"]:
        results: Sequence[Any] = own.rule(ctx, *operands, **params)
        return results
    program = build(ctx.avals_in, ctx.avals_out, **params)
    if params.get("debug"):
        print(program.mlir)
    if 0 in program.grid:
        return _without_blocks(ctx, operands, program)
    kernel = mgpu.compile(program.mlir).kernel
    arrays: dict[str, Any] = {"aliases": program.aliases, "scratch": program.scratch}
    return mgpu.jax.lower(ctx, kernel, operands, grid=program.grid, has_side_effect=program.prints, **arrays)


def _without_blocks(ctx: Any, operands: Sequence[Any], program: Program) -> Sequence[Any]:
    sources = {result: operand for operand, result in program.aliases.items()}

    def unchanged(*arrays: Any) -> list[Any]:
        outputs = enumerate(ctx.avals_out)
        return [arrays[sources[at]] if at in sources else jnp.zeros(aval.shape, aval.dtype) for at, aval in outputs]

    results: Sequence[Any] = mlir.lower_fun(unchanged, multiple_results=True)(ctx, *operands)
    return results


def _restore(rules: dict[Any, Any], primitive: Any, rule: Any) -> None:
    if rule is None:
        del rules[primitive]
    else:
        rules[primitive] = rule


def _describe_simulator(undo: contextlib.ExitStack) -> None:
    """Kernels ask for these while they are traced, and JAX has them only with a GPU."""
    versions = types.SimpleNamespace(cuda_runtime_get_version=lambda: 13000)
    importers = [it for name, it in list(sys.modules.items()) if name.startswith("jax.experimental.pallas.")]
    for names in map(vars, (_private.lib, *importers)):
        if names.get("cuda_versions", versions) is None:
            undo.callback(names.update, cuda_versions=None)
            names.update(cuda_versions=versions)

    own = jax.Device.__getattr__

    def attribute(device: Any, name: str) -> Any:
        return _SIMULATED_DEVICE[name] if name in _SIMULATED_DEVICE and device.platform == "cpu" else own(device, name)

    undo.callback(setattr, jax.Device, "__getattr__", own)
    jax.Device.__getattr__ = attribute


def install() -> contextlib.ExitStack:
    """Closing the result undoes it."""
    with contextlib.ExitStack() as undo:
        undo.callback(jax.clear_caches)
        for primitive, build in (_private.pallas_call_p, _call.build), (_private.mpmd_map_p, _mesh.build):
            for platform in "cpu", "cuda":
                rules = _private.platform_rules[platform]
                own = rules.get(primitive) or _private.general_rules[primitive]
                undo.callback(_restore, rules, primitive, rules.get(primitive))
                mlir.register_lowering(primitive, functools.partial(_lower, build, own), platform=platform)
        # An exported call carries its kernel, which every later release opens.
        undo.callback(_private.stable_targets.difference_update, (TARGET, WAITING_TARGET))
        _private.stable_targets.update((TARGET, WAITING_TARGET))
        _describe_simulator(undo)
        jax.clear_caches()
        return undo.pop_all()
