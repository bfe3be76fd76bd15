# mypy: disable-error-code="import-not-found"
"""Inline code: the bodies of `inline_mgpu`, and Triton's assembly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.mosaic import gpu as mosaic
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _body_text
from mgpu.pallas._body_refs import Context, Refs, Stored
from mgpu.pallas._fragments import Fragments
from mgpu.pallas._kernel import Step, rule, unsupported
from mgpu.pallas._transforms import sliced, transformed


def _stored(step: Step, given: Any, transforms: Sequence[Any], declared: Any, aval: Any) -> Stored:
    view = transformed(step.kernel, given, transforms)
    if not isinstance(view.root, ml.Ref):
        unsupported("a barrier or an accumulator as an argument of `inline_mgpu`", "use it outside the body")
    is_shared = view.root.is_shared or aval.memory_space == plgpu.SMEM
    return Stored.of(sliced(view, "`inline_mgpu`"), view.shape, declared.transforms, is_shared=is_shared)


def _operand(kind: Fragments, value: Value) -> tuple[Value, Any]:
    if kind.is_splat and value.shape:
        bits, first = value.view(f"int{value.dtype.bits}") if value.dtype.is_float else value, (0,) * value.ndim
        ml.check(bits == bits[first], "an argument with the layout `WG_SPLAT` has different elements")
        return value[first], kind.lanes
    if isinstance(kind.layout, mosaic.WGStridedFragLayout) and kind.layout.shape != value.shape:
        ml.refuse(f"an argument of shape {value.shape} has the layout {kind.layout}", "give the layout that shape")
    return value, kind.lanes


@rule("inline_mgpu_p", schedules=True)
def _inline(
    step: Step,
    *leaves: Any,
    mgpu_fn: Callable[..., Any],
    flat_arg_types: Sequence[Any],
    flat_ret_ty: Sequence[Any],
    pytree_args: Any,
    pytree_ref_transforms: Any,
    pytree_ret_ty: Any,
) -> list[Value]:
    all_transforms = pytree_ref_transforms.unflatten(leaves[pytree_args.num_leaves :])
    arguments: list[Fragments | Stored] = []
    operands: list[tuple[Any, Any]] = []
    for given, transforms, declared, atom in zip(
        leaves, all_transforms, flat_arg_types, step.equation.invars, strict=False
    ):
        if transforms is None:
            arguments.append(kind := Fragments(declared.to_mgpu(), given.shape, atom.aval.dtype))
            operands.append(_operand(kind, given))
        else:
            arguments.append(stored := _stored(step, given, transforms, declared, atom.aval))
            operands.append((stored.ref, "uniform"))
    results = [Fragments(it.layout.to_mgpu(), tuple(it.shape), it.dtype) for it in flat_ret_ty]

    with _body_text.module():
        function = func.FuncOp("body", ([it.share_type() for it in arguments], [it.share_type() for it in results]))
        body, refs = function.add_entry_block(), Refs()
        with ir.InsertionPoint(body), refs.tiled_accesses():
            pairs = zip(arguments, body.arguments, strict=True)
            inner = [refs.add(it, share) if isinstance(it, Stored) else it.from_share(share) for it, share in pairs]
            returned = mgpu_fn(Context(refs, body), *pytree_args.unflatten(inner))
            arrays, tree = jax.tree.flatten(returned, lambda it: isinstance(it, mosaic.FragmentedArray))
            if tree != pytree_ret_ty:
                ml.refuse(f"the body returns {tree}, and is declared to return {pytree_ret_ty}", "change `return_type`")
            for number, (result, array) in enumerate(zip(results, arrays, strict=True)):
                if problem := result.mismatch(array):
                    ml.refuse(f"result {number} of the body {problem}", "convert it, or change `return_type`")
            func.return_([result.to_share(array) for result, array in zip(results, arrays, strict=True)])
        refs.redirect(function)
        text = _body_text.text(function)

    step.kernel.prints |= "gpu.printf" in text
    values = ml.inline_mlir(text, operands, [(() if it.is_splat else it.shape, it.dtype, it.lanes) for it in results])
    return [ml.broadcast_to(value, result.shape) for value, result in zip(values, results, strict=True)]


@rule("elementwise_inline_asm_p")
def _assembly(
    _: Step, *args: Value, asm: str, constraints: str, pack: int, result_shape_dtypes: Sequence[Any]
) -> Sequence[Value]:
    if not args or any(tuple(result.shape) != args[0].shape for result in result_shape_dtypes):
        unsupported("assembly without arguments of the shape of its results")
    # Assembly without effects has nothing to declare in a clobber.
    registers = ",".join(it.strip() for it in constraints.split(",") if "~" not in it)
    return ml.elementwise_ptx(asm, registers, *args, results=[it.dtype for it in result_shape_dtypes], pack=pack)
