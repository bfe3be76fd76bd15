# mypy: disable-error-code="import-not-found"
"""The sweep's element-wise calls, reductions and norms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from draw import MOST_ELEMENTS, Call, Draw, kind
from mgpu import kernels
from torch import Tensor
from torch.nn import functional

EPS = 1e-5
FP8 = torch.float8_e4m3fn
UNARY = {"relu": torch.relu, "exp": torch.exp, "tanh": torch.tanh, "silu": functional.silu, "gelu": functional.gelu}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "max": torch.maximum}
REDUCTIONS = {"sum": torch.sum, "min": torch.amin, "max": torch.amax}


def of_matrix(
    d: Draw, detail: str, ours: Callable[..., Any], eager: Callable[..., Any], vectors: int = 0, **others: Any
) -> Call:
    """A call on a matrix, and on some vectors as long as its rows."""
    (rows, columns), dtype = d.matrix(), d.any_float()
    shapes = [(rows, columns), *[(columns,)] * vectors]
    title = ", ".join(filter(None, [detail, f"{rows}x{columns}"]))
    return Call(title, lambda: [d.normal(*shape, dtype=dtype) for shape in shapes], ours, eager, **others)


@kind()
def copy(d: Draw) -> Call:
    to, step = d.among(torch.float32, torch.bfloat16), d.among(1, 1, 2)
    detail = f"to {to}".replace("torch.", "") + (" from every other column" if step > 1 else "")
    return of_matrix(
        d, detail, lambda x: kernels.copy(x[:, ::step], dtype=to), lambda x: x[:, ::step].to(to, copy=True)
    )


@kind()
def transpose(d: Draw) -> Call:
    return of_matrix(d, "", kernels.transpose, lambda x: x.T.clone(memory_format=torch.contiguous_format))


@kind()
def unary(d: Draw) -> Call:
    op: Any = d.among(*UNARY)
    return of_matrix(d, op, partial(kernels.unary, op=op), UNARY[op])


@kind()
def binary(d: Draw) -> Call:
    op: Any = d.among(*BINARY)
    (rows, columns), _ = d.matrix(), d.any_float()
    other = d.among((rows, columns), (rows, columns), (1, columns), (rows, 1))
    title = f"{op}, {rows}x{columns} with {other[0]}x{other[1]}"
    return Call(title, lambda: [d.normal(rows, columns), d.normal(*other)], partial(kernels.binary, op=op), BINARY[op])


@kind()
def rope(d: Draw) -> Call:
    heads, width = d.among(d.model.heads, d.model.kv_heads), d.model.width
    tokens = d.tokens(MOST_ELEMENTS // (heads * width))
    batch = d.batch(min(8, MOST_ELEMENTS // (tokens * heads * width)))

    def inputs() -> list[Tensor]:
        angles = d.normal(tokens, width // 2, dtype=torch.float32)
        return [d.normal(batch, tokens, heads, width), angles.cos(), angles.sin(), torch.exp(1j * angles)[:, None]]

    def eager(x: Tensor, cos: Tensor, sin: Tensor, turns: Tensor) -> Tensor:
        return torch.view_as_real(torch.view_as_complex(x.float().unflatten(3, (-1, 2))) * turns).flatten(3).to(x.dtype)

    return Call(f"{batch}x{tokens}x{heads}x{width}", inputs, lambda x, cos, sin, _: kernels.rope(x, cos, sin), eager)


@kind(weight=2)
def reduce(d: Draw) -> Call:
    op: Any = d.among("sum", "sum", *REDUCTIONS)
    axis = d.among(0, 1)
    return of_matrix(
        d, f"{op} along {axis}", partial(kernels.reduce, op=op, axis=axis), partial(REDUCTIONS[op], dim=axis)
    )


@kind()
def argmax(d: Draw) -> Call:
    axis = d.among(0, 1, 1)
    return of_matrix(
        d, f"along {axis}", partial(kernels.argmax, axis=axis), partial(torch.argmax, dim=axis), tolerance=0
    )


@kind()
def cumsum(d: Draw) -> Call:
    axis = d.among(0, 1, 1)
    ours, eager = partial(kernels.cumsum, axis=axis), partial(torch.cumsum, dim=axis)
    return of_matrix(d, f"along {axis}", ours, eager, reference=lambda x: eager(x.float()))


@kind()
def softmax(d: Draw) -> Call:
    return of_matrix(d, "", kernels.softmax, partial(torch.softmax, dim=1))


@kind()
def rms_norm(d: Draw) -> Call:
    ours = partial(kernels.rms_norm, eps=EPS)
    return of_matrix(d, "", ours, lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPS), vectors=1)


@kind()
def layer_norm(d: Draw) -> Call:
    ours = partial(kernels.layer_norm, eps=EPS)
    return of_matrix(d, "", ours, lambda x, *affine: functional.layer_norm(x, x.shape[1:], *affine, EPS), vectors=2)


@kind()
def quantize_fp8(d: Draw) -> Call:
    def eager(x: Tensor) -> tuple[Tensor, Tensor]:
        scale = x.abs().amax(1).float().clamp(min=1e-30) / 448
        return (x * (1 / scale)[:, None]).clamp(-448, 448).to(FP8), scale

    # A value beside a tie may round to either neighbour.
    return of_matrix(d, "", kernels.quantize_fp8, eager, tolerance=8e-2)
