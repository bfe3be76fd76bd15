"""Matrix products."""

from __future__ import annotations

from typing import Any

from mgpu.language._conversions import as_strong, astype, constant
from mgpu.language._dtypes import ALL, DType, float32, int32, promote
from mgpu.language._trace import current, emit, refuse
from mgpu.language._value import Operand, Value


def _factors(x: Operand, y: Operand) -> tuple[Value, Value, DType]:
    """In the type that they are multiplied in, and with that of the sum."""
    left, right = as_strong(x), as_strong(y)
    if all(factor.dtype.is_float and factor.dtype.bits == 8 for factor in (left, right)):
        return left, right, float32
    dtype = promote(left.dtype, right.dtype)
    total = dtype if dtype.bits >= 32 else float32 if dtype.is_float else int32
    # A product extends its integers by their sign, and the tensor cores take a factor that was widened by zeros.
    if dtype.kind in ("unsigned", "bool") and total is not dtype:
        dtype = ALL["int32"]
    return astype(left, dtype), astype(right, dtype), total


def einsum(notation: str, x: Operand, y: Operand) -> Value:
    """A product of two tiles in Einstein's notation, such as `"mk,nk->mn"`.

    Factors of fewer than 32 bits are summed in `float32` or `int32`, and the result has that type.
    """
    left, right, dtype = _factors(x, y)

    def on_top_of(total: Any) -> Any:
        return emit("contract", left._token, notation, right._token, total)

    trace, product = current(), Value(on_top_of(constant(0, dtype)._token), dtype)
    liberties = trace.liberties

    def again(total: Any) -> Any:
        outer, trace.liberties = trace.liberties, liberties
        try:
            return on_top_of(total)
        finally:
            trace.liberties = outer

    product._product = (list(trace.regions), again)
    return product


def matmul(x: Operand, y: Operand) -> Value:
    """`x @ y`, by NumPy's rules for vectors and batches, and with the types of `einsum`."""
    left, right = as_strong(x), as_strong(y)
    if not left.shape or not right.shape:
        refuse("`@` cannot take a scalar", "multiply by it with `*`")
    batch = "abcdef"[: max(left.ndim, right.ndim, 2) - 2]
    if left.ndim > 2 and right.ndim > 2:
        # Imported here, since it builds on this module's class.
        from mgpu.language._shapes import broadcast_shapes, broadcast_to

        common = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        left, right = (broadcast_to(factor, (*common, *factor.shape[-2:])) for factor in (left, right))
    rows, columns = "m" * (left.ndim > 1), "n" * (right.ndim > 1)
    of_left, of_right = (batch * (factor.ndim > 2) for factor in (left, right))
    return einsum(f"{of_left}{rows}k,{of_right}k{columns}->{batch}{rows}{columns}", left, right)
