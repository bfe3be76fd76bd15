# mypy: disable-error-code="import-not-found"
"""Reductions, scans, sorting and products."""

from __future__ import annotations

import contextlib
import string
from collections.abc import Sequence
from typing import Any

import jax

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._elementwise import convert, total_order
from mgpu.pallas._kernel import Step, rule, unsupported

_NAMED = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"}
_OF_TRUTHS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _how(name: str, result: Any) -> str:
    how = _NAMED[name]
    return _OF_TRUTHS.get(how, how) if result.dtype == bool else how


@rule(*(f"reduce_{name}" for name in _NAMED))
def _reduce(step: Step, x: Value | None, *, axes: Sequence[int], **_: object) -> Any:
    how = _how(step.equation.primitive.name.removeprefix("reduce_"), step.result)
    if x is None:
        return ml.identity(how, step.result.shape, step.result.dtype)
    return ml.reduce(how, x, axes) if axes else x


@rule("reduce")
def _reduce_by(step: Step, *args: Value, jaxpr: Any, dimensions: Sequence[int], **_: object) -> Any:
    def combine(first: Sequence[Value], second: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(step.kernel.run(jaxpr, [*first, *second]))

    operands, initial = (
        args[: len(args) // 2],
        [ml.broadcast_to(it, step.result.shape) for it in args[len(args) // 2 :]],
    )
    if operands[0] is None:
        return initial
    # JAX asks that the initial values are identities, but XLA does not count on it.
    pairs = zip(initial, ml.reduce(combine, operands, dimensions), strict=True)
    return ml.reduce(combine, tuple(map(ml.stack, pairs)), 0)


@rule("argmax", "argmin")
def _position(step: Step, x: Value, *, axes: Sequence[int], **_: object) -> Value:
    find = ml.argmax if step.equation.primitive.name == "argmax" else ml.argmin
    return find(_orderable(x), axes[0]).astype(step.result.dtype)


def _orderable(x: Value) -> Value:
    return x.astype(ml.int32) if x.dtype is ml.bool_ else x


@rule("cumsum", "cumprod", "cummax", "cummin")
def _cumulative(step: Step, x: Value, *, axis: int, reverse: bool) -> Any:
    return ml.scan(_how(step.equation.primitive.name.removeprefix("cum"), step.result), x, axis, reverse=reverse)


@rule("cumlogsumexp")
def _cumulative_log_sum(_: Step, x: Value, *, axis: int, reverse: bool) -> Any:
    def combine(a: Value, b: Value) -> Value:
        return ml.where(ml.isnan(a - b), a + b, ml.maximum(a, b) + ml.log1p(ml.exp(-ml.absolute(a - b))))

    return ml.scan(combine, x, axis, reverse=reverse)


@rule("sort")
def _sort(_: Step, *args: Value, dimension: int, num_keys: int, **__: object) -> list[Value]:
    """Stable sorts, from the least significant key."""
    values = [_orderable(it) for it in args]
    for key in reversed(range(num_keys)):
        first, *values = ml.sort_by(values.pop(key), *values, axis=dimension)
        values.insert(key, first)
    return [value.astype(it.dtype) for value, it in zip(values, args, strict=True)]


@rule("top_k")
def _top_k(_: Step, x: Value, *, k: int, axis: int, **__: object) -> Sequence[Value]:
    keys = total_order(_orderable(x))
    return ml.sort_by(keys, x, ml.iota(x.shape, axis), axis=axis, descending=True, count=k)[1:]


def _precision(x: Value, y: Value, precision: Any) -> tuple[Value, Value, bool]:
    """The factors as they are multiplied, and whether as tf32."""
    if isinstance(precision, jax.lax.DotAlgorithm):
        unsupported("a `DotAlgorithm`", "use a `DotAlgorithmPreset`")
    if not isinstance(precision, jax.lax.DotAlgorithmPreset):
        return x, y, precision is None or jax.lax.Precision.HIGHEST not in precision
    name = precision.name
    if "_X" in name or name.startswith(("F32", "TF32")):
        # Several passes only approach the whole product.
        return x.astype(ml.float32), y.astype(ml.float32), name == "TF32_TF32_F32"
    dtype = {"F16": ml.float16, "BF16": ml.bfloat16, "F64": ml.float64}.get(name.partition("_")[0])
    return (x, y, True) if dtype is None else (x.astype(dtype), y.astype(dtype), False)


@rule("dot_general")
def _dot(step: Step, x: Value | None, y: Value | None, *, dimension_numbers: Any, precision: Any, **_: object) -> Value:
    if x is None or y is None:
        return ml.zeros(step.result.shape, step.result.dtype)
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_lowercase[x.ndim : x.ndim + y.ndim])
    for of_x, of_y in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        right[of_y] = left[of_x]
    kept = [*(left[dim] for dim in x_batch), *(it for it in left + right if (it in left) != (it in right))]
    x, y, is_tf32 = _precision(x, y, precision)
    x, y = (_widened(factor, step.result.dtype) for factor in (x, y))
    with ml.tf32() if is_tf32 else contextlib.nullcontext():
        product = ml.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)
    return convert(product, step.result.dtype)


def _widened(factor: Value, result: Any) -> Value:
    """`einsum` sums in 32 bits of the factors' kind, which not every result can be made of."""
    is_float = jax.numpy.issubdtype(result, jax.numpy.floating)
    return factor.astype(result) if result.itemsize > 4 or (is_float and not factor.dtype.is_float) else factor


@rule("mma")
def _mma(_: Step, total: Value, x: Value, y: Value, **__: object) -> Value:
    with ml.tf32():
        product = x @ y
    return (total.astype(product.dtype) + product).astype(total.dtype)
