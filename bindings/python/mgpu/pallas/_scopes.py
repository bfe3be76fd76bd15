# mypy: disable-error-code="import-not-found"
"""What a kernel allocates: shared memory, registers, barriers and semaphores."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _private
from mgpu.pallas._barriers import BarrierArray
from mgpu.pallas._kernel import Kernel, Step, equations, location, rule, unsupported
from mgpu.pallas._linear import Linear, coordinates, flat
from mgpu.pallas._registers import Registers
from mgpu.pallas._stack import overlays
from mgpu.pallas._transforms import Union, storage
from mgpu.pallas._views import View


def _space(aval: Any) -> str:
    space = getattr(aval, "memory_space", None)
    return str(getattr(space, "name", space)).lower()


def is_barrier(aval: Any) -> bool:
    return isinstance(aval.dtype, _private.BarrierType | _private.ClusterBarrierType)


def _in_global_memory(kernel: Kernel, aval: Any, owners: Sequence[tuple[Linear, int]]) -> View:
    """One zeroed array for each of `owners`, which are positions with their extents."""
    dtype = jnp.int32 if jnp.issubdtype(aval.dtype, pl.semaphore) else aval.dtype
    shape = (math.prod(extent for _, extent in owners), *aval.shape)
    kernel.scratch.append(jax.ShapeDtypeStruct(shape, dtype))
    owner = flat([position for position, _ in owners], [extent for _, extent in owners])
    return View.whole(kernel.builder.array(shape, dtype)).at(
        [owner, *coordinates(aval.shape)], [*map(Linear, aval.shape)]
    )


def _is_global(aval: Any) -> bool:
    return not is_barrier(aval) and (_space(aval) == "gmem" or bool(jnp.issubdtype(aval.dtype, pl.semaphore)))


def _is_shared(aval: Any) -> bool:
    return not is_barrier(aval) and not _is_global(aval) and _space(aval) not in ("regs", "tmem")


def _owners(kernel: Kernel, shared_by: Sequence[Hashable]) -> list[tuple[Linear, int]]:
    if any(name != kernel.thread_axis for name in shared_by):
        return [(it, int(it.high()) + 1) for name, it in kernel.named_axes.items() if name not in shared_by]
    owners = [(Linear.of(ml.block_id(axis), 0, n - 1), n) for axis, n in enumerate(kernel.grid)]
    if not shared_by and kernel.warpgroups > 1:
        owners.append((kernel.named_axes[kernel.thread_axis], kernel.warpgroups))
    return owners


def _shared(aval: Any, transforms: Sequence[Any], **placement: Any) -> View:
    undone = storage(transforms)
    for transform in undone:
        aval = transform.transform_type(aval)
    return View.whole(ml.alloc(aval.shape, aval.dtype, **placement), undone)


def _union(aval: Any, **placement: Any) -> Union:
    whole, members = ml.alloc(aval.shape, ml.int8, **placement), {}
    for member in jax.tree.leaves(_private.flatten_ref_union(aval), lambda it: isinstance(it, _private.TransformedRef)):
        extract, *rest = member.transforms
        members[extract] = _shared(
            _private.ShapedArray(extract.shape, extract.dtype), rest, over=whole, offset=extract.offset
        )
    return Union(members)


def declare(kernel: Kernel, outermost: Sequence[Any], jaxpr: Any) -> None:
    """Makes all memory and barriers at the kernel's start: `outermost`, and what the scopes in `jaxpr` open."""
    plan = overlays(outermost, jaxpr, _is_shared)
    region = ml.alloc([plan.size], ml.int8) if plan.size else None

    def make(variable: Any, transforms: Sequence[Any], shared_by: Sequence[Hashable]) -> None:
        aval = variable.aval
        if variable in kernel.declared or _space(aval) == "regs":
            return
        if _space(aval) == "tmem":
            unsupported("tensor memory, which is Blackwell's")
        placement = {"over": region, "offset": plan.offsets[variable]} if variable in plan.offsets else {}
        if is_barrier(aval):
            kernel.declared[variable] = View.whole(BarrierArray(kernel, aval))
        elif _is_global(aval):
            kernel.declared[variable] = _in_global_memory(kernel, aval, _owners(kernel, shared_by))
        elif isinstance(aval, _private.AbstractRefUnion):
            kernel.declared[variable] = _union(aval, **placement)
        else:
            kernel.declared[variable] = _shared(aval.inner_aval, transforms, **placement)

    for variable in outermost:
        make(variable, (), [kernel.thread_axis])
    for equation in equations(jaxpr):
        if equation.primitive.name in ("run_scoped", "get_global"):
            with ml.located(*(location(equation) or ml.here())):
                if equation.primitive.name == "get_global":
                    variable = equation.outvars[0]
                    kernel.declared[variable] = _in_global_memory(kernel, variable.aval, ())
                    continue
                params = equation.params
                for variable, transforms in zip(params["jaxpr"].invars, params["ref_transforms"], strict=True):
                    make(variable, transforms, params["collective_axes"])


def opened(kernel: Kernel, variable: Any) -> Any:
    aval = variable.aval
    if variable in kernel.declared:
        return kernel.declared[variable]
    return Registers(
        ml.zeros(aval.shape, aval.dtype), accumulates=isinstance(aval, _private.WGMMAAbstractAccumulatorRef)
    )


@rule("run_scoped")
def _run_scoped(step: Step, *consts: Any, jaxpr: Any, collective_axes: Any, **_: object) -> list[Any]:
    kernel = step.kernel
    if kernel.warpgroups > 1 and any(_space(it.aval) not in ("regs", "gmem") for it in jaxpr.invars):
        if kernel.thread_axis not in collective_axes:
            unsupported(
                "shared memory or barriers for one of several threads", "name the thread axis in `collective_axes`"
            )
        if kernel.has_begun:
            # The last user of this memory may be another thread.
            ml.barrier()
    return kernel.run(jaxpr, [opened(kernel, variable) for variable in jaxpr.invars], consts)


@rule("get_global")
def _get_global(step: Step, **_: object) -> Any:
    return step.kernel.declared[step.equation.outvars[0]]


@rule("run_state")
def _run_state(step: Step, *args: Any, jaxpr: Any, is_initialized: Sequence[bool], **_: object) -> list[Any]:
    given, refs = iter(args), []
    for variable, has_value in zip(jaxpr.invars, is_initialized, strict=True):
        initial = next(given) if has_value else ml.zeros(variable.aval.shape, variable.aval.dtype)
        accumulates = isinstance(variable.aval, _private.WGMMAAbstractAccumulatorRef)
        refs.append(Registers(initial, accumulates=accumulates) if isinstance(initial, Value) else initial)
    returned = step.kernel.run(jaxpr, refs)
    # What the body closes over comes as state too, and is the same after it.
    outer = {id(it) for it in args}
    states = [ref.read() for ref in refs if id(ref) not in outer]
    # Under JAX's own back end, what the body returns takes the place of the first states.
    if any((new.shape, new.dtype) != (old.shape, old.dtype) for new, old in zip(returned, states, strict=False)):
        unsupported("a `run_state` whose body returns something unlike its state", "return nothing")
    results = iter([*returned, *states])
    return [ref if id(ref) in outer else next(results) for ref in refs]


@rule("new_ref")
def _new_ref(_: Step, initial: Value, **__: object) -> Registers:
    return Registers(initial)


@rule("freeze")
def _freeze(_: Step, ref: Registers) -> Value:
    return ref.read()
