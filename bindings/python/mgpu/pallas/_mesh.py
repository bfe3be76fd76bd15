"""`plgpu.kernel` and `pl.kernel`: a function of whole arrays, run over a mesh."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import mgpu.language as ml
from mgpu.pallas import _private
from mgpu.pallas._kernel import Step, rule, unsupported
from mgpu.pallas._linear import Linear
from mgpu.pallas._program import Program, arrays, building, is_scheduled, place
from mgpu.pallas._scopes import declare, opened
from mgpu.pallas._views import View

_MOST_WARPGROUPS = 4


def build(
    operands: Sequence[Any],
    results: Sequence[Any],
    *,
    jaxprs: Sequence[Any],
    meshes: Sequence[Any],
    input_output_aliases: Mapping[int, int],
    compiler_params: Any,
    name: str | None,
    **_: object,
) -> Program:
    jaxpr, mesh, aliases = jaxprs[0], meshes[0], dict(input_output_aliases)
    if len(meshes) != 1 or not isinstance(mesh, _private.Mesh):
        unsupported(
            f"a kernel over {' and '.join(f'a `{type(it).__name__}`' for it in meshes)}", "use one `plgpu.Mesh`"
        )
    warpgroups, cluster = mesh.num_threads or 1, (*reversed(mesh.cluster), 1, 1, 1)[:3]
    settings: dict[str, Any] = {}
    if mesh.num_threads is not None or mesh.cluster or is_scheduled(jaxpr):
        settings = {
            "semantics": "warpgroup",
            "threads": 128 * min(warpgroups, _MOST_WARPGROUPS),
            "cluster": cluster if max(cluster) > 1 else None,
        }
    with building(jaxpr, name or mesh.kernel_name, compiler_params, **settings) as kernel:
        if warpgroups > _MOST_WARPGROUPS:
            unsupported(f"`num_threads={warpgroups}`", f"use at most {_MOST_WARPGROUPS}, and a larger grid")
        kernel.cluster, kernel.warpgroups, kernel.thread_axis = cluster, warpgroups, mesh.thread_name
        inputs, outputs = arrays(kernel, operands, results, aliases)
        positions = place(kernel, mesh.grid[::-1])[::-1]
        kernel.programs = [(position, Linear(extent)) for position, extent in zip(positions, mesh.grid, strict=True)]
        kernel.named_axes = dict(zip(mesh.grid_names, positions, strict=True))
        for axis, own in enumerate(reversed(mesh.cluster_names)):
            kernel.cluster_axes[own] = axis
            kernel.named_axes[own] = Linear.of(ml.cluster_position(axis), 0, cluster[axis] - 1)
        if mesh.thread_name is not None:
            kernel.named_axes[mesh.thread_name] = Linear.of(ml.warpgroup_id(), 0, warpgroups - 1)
        refs = [View.whole(ref) for ref in (*inputs, *outputs)]
        scratch = jaxpr.invars[len(refs) :]
        declare(kernel, scratch, jaxpr)
        kernel.run(jaxpr, [*refs, *(opened(kernel, variable) for variable in scratch)])
    return Program(kernel.builder.mlir, kernel.grid, aliases, kernel.scratch, kernel.prints)


@rule("mpmd_map", schedules=True)
def _warps(step: Step, *args: Any, jaxprs: Sequence[Any], meshes: Sequence[Any], **params: Any) -> list[Any]:
    if len(meshes) != 1 or not isinstance(meshes[0], _private.WarpMesh):
        unsupported("a kernel within a kernel, other than over a `WarpMesh`")
    kernel, name = step.kernel, meshes[0].axis_name
    sources = {result: operand for operand, result in dict(params["input_output_aliases"]).items()}
    if len(sources) != len(step.equation.outvars):
        unsupported("results from a function of warps", "store them into a ref")
    outputs = [args[sources[result]] for result in range(len(sources))]

    @ml.each_warp
    def _(warp: ml.Value) -> None:
        kernel.named_axes[name] = Linear.of(warp, 0, 3)
        kernel.run(jaxprs[0], [*args, *outputs])

    del kernel.named_axes[name]
    return outputs
