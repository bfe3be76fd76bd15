"""`pl.pallas_call`: a function of blocks, run over a grid."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mgpu.language as ml
from mgpu.pallas import _private
from mgpu.pallas._access import Access
from mgpu.pallas._kernel import Kernel, unsupported
from mgpu.pallas._linear import Linear, coordinates
from mgpu.pallas._program import Program, arrays, building, is_scheduled, place, unravel
from mgpu.pallas._scopes import declare, opened
from mgpu.pallas._views import View

# They share a grid whose size only the GPU knows.
_STANDING_BLOCKS = 1024


def _block(kernel: Kernel, array: ml.Ref, mapping: Any, given: Sequence[Any]) -> View:
    """`given` are the arguments of its index map."""
    numbers = map(kernel.facts.linear, kernel.run(mapping.index_map_jaxpr, given))
    if not all(isinstance(it, _private.Blocked | _private.Element | _private.Squeezed) for it in mapping.block_shape):
        unsupported("a block shape with entries other than numbers, `None` and `Element`")
    shape = [it.block_size for it in mapping.block_shape if not isinstance(it, _private.Squeezed)]
    own, positions, limits, overhangs = iter(coordinates(shape)), [], [], set()
    for axis, (entry, number, extent) in enumerate(zip(mapping.block_shape, numbers, array.shape, strict=True)):
        if isinstance(entry, _private.Squeezed):
            positions.append(number)
            continue
        before, after = entry.padding if isinstance(entry, _private.Element) else (0, 0)
        start = number - before if isinstance(entry, _private.Element) else number * entry.block_size
        positions.append(start + next(own))
        if isinstance(entry, _private.Element) or (entry.block_size and int(extent) % entry.block_size):
            overhangs.add(axis)
            limits += [start + before, -start + (int(extent) + after - 1)]
    return View(array, tuple(map(Linear, shape)), tuple(positions), tuple(limits), frozenset(overhangs))


def _staged(kernel: Kernel, block: View, mapping: Any) -> View:
    """A copy of a block in shared memory, where Mosaic GPU's kernels expect it."""
    undone: list[Any] = []
    for transform in mapping.transforms:
        if not isinstance(transform, _private.TilingTransform | _private.SwizzleTransform):
            unsupported(f"`{type(transform).__name__}` in a `BlockSpec`", "transpose the ref in the kernel")
        undone.insert(0, transform.undo(mapping.block_aval.inner_aval))
    buffer = View.whole(ml.alloc(block.shape, block.root.dtype))
    Access.of(kernel.facts, block).source().copy_to(Access.of(kernel.facts, buffer).ref)
    return replace(buffer, undone=tuple(undone))


def _bytes_that_differ(mappings: Sequence[Any], axis: int) -> int:
    """Of the blocks of two programs that are neighbours along `axis`."""

    def moves(index_map: Any) -> bool:
        atoms = (*index_map.outvars, *(atom for equation in index_map.eqns for atom in equation.invars))
        return any(atom is index_map.invars[axis] for atom in atoms)

    blocks = [mapping.block_aval for mapping in mappings if moves(mapping.index_map_jaxpr)]
    return sum(math.prod(block.shape) * block.dtype.itemsize for block in blocks)


def build(
    operands: Sequence[Any],
    results: Sequence[Any],
    *,
    jaxpr: Any,
    grid_mapping: Any,
    input_output_aliases: Sequence[tuple[int, int]],
    compiler_params: Any,
    name: str | None,
    **_: object,
) -> Program:
    grid, vmapped, bounds = grid_mapping.grid, grid_mapping.vmapped_dims, grid_mapping.num_dynamic_grid_bounds
    aliases = {operand + bounds: result for operand, result in input_output_aliases}
    is_staged = is_scheduled(jaxpr) or any(mapping.transforms for mapping in grid_mapping.block_mappings)
    own = [axis for axis in range(len(grid)) if axis not in vmapped]
    kinds = getattr(compiler_params, "dimension_semantics", None) or ()
    in_turn = [axis for axis, kind in zip(own, kinds, strict=False) if kind in ("sequential", "arbitrary")]
    at_once = [axis for axis in (*own, *reversed(vmapped)) if axis not in in_turn]
    # Programs that run at the same time find in the cache what they have in common.
    at_once.sort(key=lambda axis: _bytes_that_differ(grid_mapping.block_mappings, axis))

    with building(jaxpr, name, compiler_params, **({"semantics": "warpgroup"} if is_staged else {})) as kernel:
        inputs, outputs = arrays(kernel, operands, results, aliases)
        traced = (kernel.facts.linear(ml.maximum(ref.load(), 0)) for ref in inputs[:bounds])
        extents = [Linear(extent) if isinstance(extent, int) else next(traced) for extent in grid]
        tables = [View.whole(ref) for ref in inputs[bounds : bounds + grid_mapping.num_index_operands]]
        blocked = [*inputs[bounds + len(tables) :], *outputs]
        places = place(kernel, [_STANDING_BLOCKS] if bounds else [grid[axis] for axis in at_once])
        scratch_variables = jaxpr.invars[len(tables) + len(blocked) :]
        declare(kernel, scratch_variables, jaxpr)
        scratch = [opened(kernel, variable) for variable in scratch_variables]

        def program(positions: dict[int, Linear]) -> None:
            kernel.programs = [(positions[axis], extents[axis]) for axis in own]
            kernel.named_axes = dict(zip(grid_mapping.grid_names or (), (positions[it] for it in own), strict=False))
            given = [*(kernel.facts.integer(positions[axis]) for axis in range(len(grid))), *tables]
            mappings = grid_mapping.block_mappings
            blocks = [_block(kernel, array, mapping, given) for array, mapping in zip(blocked, mappings, strict=True)]
            refs, first_output = list(blocks), len(blocks) - len(outputs)
            for at, mapping in enumerate(mappings if is_staged else ()):
                if str(mapping.block_aval.memory_space).lower() not in ("gmem", "any") and 0 not in blocks[at].shape:
                    # An output is read too: the kernel may write only a part, or add to what an earlier step left.
                    refs[at] = _staged(kernel, blocks[at], mapping)
            kernel.run(jaxpr, [*tables, *refs, *scratch])
            for block, ref in zip(blocks[first_output:], refs[first_output:], strict=True):
                if ref is not block:
                    Access.of(kernel.facts, ref).ref.copy_to(Access.of(kernel.facts, block).target())

        def each(axes: Sequence[int], first: ml.Value | int, stride: int, body: Any) -> None:
            count = functools.reduce(operator.mul, (extents[axis].size() for axis in axes), 1)

            @ml.for_each(ml.steps(first, count, stride))
            def _(number: ml.Value) -> None:
                body(dict(zip(axes, unravel(number, [extents[axis] for axis in axes]), strict=True)))

        def sequence(positions: dict[int, Linear]) -> None:
            if in_turn:
                each(in_turn[::-1], 0, 1, lambda later: program(positions | later))
            else:
                program(positions)

        if bounds:
            each(at_once, places[0].emit(), _STANDING_BLOCKS, sequence)
        elif 0 not in grid:
            sequence(dict(zip(at_once, places, strict=True)))
    return Program(kernel.builder.mlir, kernel.grid, aliases, kernel.scratch, kernel.prints)
