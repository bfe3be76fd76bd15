# mypy: disable-error-code="import-not-found"
"""Builds a function in jaxlib's MLIR, which is newer than ours, and prints it as ours reads it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, llvm, vector

from mgpu.pallas._kernel import unsupported

_SPELLINGS = (
    # An enumerator: `#gpu.dim<x>` was `#gpu<dim x>`.
    (r"#(gpu|nvvm)\.(dim|shuffle_mode|shfl_kind|vote_sync_kind)<(\w+)>", r"#\1<\2 \3>"),
    (r"#nvvm\.reduction_kind<(\w+)>", r"#nvvm<redux_kind \1>"),
    (r" <\{scope = #gpu\.barrier_scope<workgroup>\}>", ""),
)
_SPECIAL_REGISTERS = {
    "gpu.cluster_block_id": "cluster_ctaid",
    "gpu.cluster_dim_blocks": "cluster_nctaid",
    "gpu.cluster_id": "clusterid",
    "gpu.cluster_dim": "nclusterid",
}


@contextlib.contextmanager
def module() -> Iterator[None]:
    """Opens one of its own, for Hopper."""
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.load_all_available_dialects()
        outer = ir.Module.create()
        for name, number in ("major", 9), ("minor", 0):
            outer.operation.attributes[f"mosaic_gpu.arch_{name}"] = ir.IntegerAttr.get(
                ir.IntegerType.get_signless(32), number
            )
        with ir.InsertionPoint(outer.body):
            yield


def operations(outer: Any) -> list[Any]:
    """All within it, in order."""
    inner = (op for region in outer.regions for block in region for op in block)
    return [found for op in inner for found in (op, *operations(op))]


def _position(index: Any) -> tuple[list[Any], list[int]]:
    return [arith.index_castui(ir.IndexType.get(), index)], [ir.ShapedType.get_dynamic_size()]


def _counterpart(op: Any) -> list[Any] | None:
    """The results of ops that the dialect has in place of `op`."""
    if op.name == "llvm.extractelement":
        return [vector.extract(op.vector, *_position(op.position))]
    if op.name == "llvm.insertelement":
        return [vector.insert(op.value, op.vector, *_position(op.position))]
    if op.name == "llvm.inline_asm" and [str(result.type) for result in op.results] == ["!llvm.void"]:
        llvm.inline_asm(None, op.operands, op.asm_string, op.constraints, has_side_effects=True)
        return []
    if op.name in ("nvvm.barrier", "nvvm.barrier.arrive"):
        name = op.barrierId or arith.constant(ir.IntegerType.get_signless(32), 0)
        instruction = "barrier.sync" if op.name == "nvvm.barrier" else "barrier.arrive"
        operands = [name, op.numberOfThreads] if op.numberOfThreads else [name]
        aligned, listed = ".aligned" if op.aligned.value else "", ", ".join(["$0", "$1"][: len(operands)])
        code = f"{instruction}{aligned} {listed};"
        llvm.inline_asm(None, operands, code, ",".join("r" * len(operands)), has_side_effects=True)
        return []
    if op.name in _SPECIAL_REGISTERS:
        code = f"mov.u32 $0, %{_SPECIAL_REGISTERS[op.name]}.{str(op.dimension)[-2]};"
        return [arith.index_castui(op.result.type, llvm.inline_asm(ir.IntegerType.get_signless(32), [], code, "=r"))]
    return None


def text(function: Any) -> str:
    for op in operations(function):
        # Ours would drop these two properties without a word.
        if "roundingmode" in op.attributes and op.name != "arith.truncf":
            unsupported(f"`{op.name}` with a rounding mode", "use inline PTX")
        if op.name == "llvm.inline_asm" and op.convergent:
            op.has_side_effects = True
        with ir.InsertionPoint(op):
            results = _counterpart(op)
        if results is not None:
            for old, new in zip(op.results, results, strict=False):
                old.replace_all_uses_with(new)
            op.erase()
    printed: str = function.operation.get_asm(print_generic_op_form=True)
    for newer, older in _SPELLINGS:
        printed = re.sub(newer, older, printed)
    return printed
