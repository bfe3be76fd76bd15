# mypy: disable-error-code="import-not-found"
"""The sweep's element-wise calls, reductions and norms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from draw import MOST_ELEMENTS, Call, Draw, backward, kind
from mgpu import kernels
from torch import Tensor
from torch.nn import functional

EPS = 1e-5
# In a narrower row, the gradient of a norm or a softmax is little but rounding.
NARROWEST = 8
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
    return of_matrix(d, "", ours, rms_normed, vectors=1)


@kind()
def layer_norm(d: Draw) -> Call:
    ours = partial(kernels.layer_norm, eps=EPS)
    return of_matrix(d, "", ours, layer_normed, vectors=2)


@kind()
def quantize_fp8(d: Draw) -> Call:
    def eager(x: Tensor) -> tuple[Tensor, Tensor]:
        scale = x.abs().amax(1).float().clamp(min=1e-30) / 448
        return (x * (1 / scale)[:, None]).clamp(-448, 448).to(FP8), scale

    # A value beside a tie may round to either neighbour.
    return of_matrix(d, "", kernels.quantize_fp8, eager, tolerance=8e-2)


@kind("rope")
def rope_of_halves(d: Draw) -> Call:
    """As Llama applies it in transformers, which has looked up each token's angles before."""
    heads, width = d.among(d.model.heads, d.model.kv_heads), d.model.width
    tokens = d.tokens(MOST_ELEMENTS // (heads * width))

    def inputs() -> list[Tensor]:
        angles = d.normal(tokens, width // 2)
        tables = [angles.cos(), angles.sin()]
        return [d.normal(1, tokens, heads, width), *tables, *(table.repeat(1, 2)[:, None] for table in tables)]

    def eager(x: Tensor, *tables: Tensor) -> Tensor:
        return x * tables[2] + torch.cat([-x[..., width // 2 :], x[..., : width // 2]], -1) * tables[3]

    return Call(f"{tokens}x{heads}x{width}", inputs, lambda *xs: kernels.rope(*xs[:3], style="halves"), eager)


def operands(d: Draw, matrices: int, vectors: int = 0) -> tuple[str, Callable[[], list[Tensor]]]:
    """A title, and the inputs: matrices of one shape, and then vectors as long as their rows."""
    rows, columns = d.matrix(NARROWEST)
    shapes = [*[(rows, columns)] * matrices, *[(columns,)] * vectors]
    return f"{rows}x{columns}", lambda: [d.normal(*shape) for shape in shapes]


def gated(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def rms_normed(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


def layer_normed(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, EPS)


@kind()
def swiglu(d: Draw) -> Call:
    return Call(*operands(d, 2), kernels.swiglu, gated)


@kind()
def swiglu_backward(d: Draw) -> Call:
    return backward(*operands(d, 2), 2, gated, kernels.swiglu_backward)


@kind()
def softmax_backward(d: Draw) -> Call:
    # The gradients of a long row are among the denormals of f16.
    d.dtype, forward = d.among(torch.bfloat16, torch.float32), partial(torch.softmax, dim=1)
    return backward(*operands(d, 1), 1, forward, kernels.softmax_backward, lambda x, grad: (forward(x), grad))


@kind()
def add_rms_norm(d: Draw) -> Call:
    return Call(*operands(d, 2, 1), kernels.add_rms_norm, lambda x, y, weight: (rms_normed(z := x + y, weight), z))


@kind()
def add_layer_norm(d: Draw) -> Call:
    return Call(*operands(d, 2, 2), kernels.add_layer_norm, lambda x, y, *ws: (layer_normed(z := x + y, *ws), z))


@kind()
def rms_norm_backward(d: Draw) -> Call:
    ours = partial(kernels.rms_norm_backward, return_grad_weight=True)
    return backward(*operands(d, 1, 1), 2, rms_normed, ours, lambda x, weight, grad: (x, grad, weight))


@kind()
def layer_norm_backward(d: Draw) -> Call:
    ours = partial(kernels.layer_norm_backward, return_grad_weight=True, return_grad_bias=True)
    return backward(*operands(d, 1, 2), 3, layer_normed, ours, lambda x, weight, _, grad: (x, grad, weight))


def logits(d: Draw) -> tuple[str, Callable[[], list[Tensor]]]:
    """A title, and the inputs of a loss. PyTorch's sum of the losses would overflow f16."""
    d.dtype, classes = d.among(torch.bfloat16, torch.float32), d.model.outputs
    rows = d.tokens(MOST_ELEMENTS // classes)
    return f"{rows}x{classes}", lambda: [d.normal(rows, classes), torch.randint(classes, (rows,), device=d.device)]


@kind()
def cross_entropy(d: Draw) -> Call:
    def reference(x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(x.float(), labels)

    return Call(*logits(d), lambda *xs: kernels.cross_entropy(*xs)[0], functional.cross_entropy, reference)


@kind()
def cross_entropy_backward(d: Draw) -> Call:
    def arguments(x: Tensor, labels: Tensor, grad: Tensor) -> list[Tensor]:
        loss, *statistics = kernels.cross_entropy(x, labels)
        return [x, labels, grad.to(loss.dtype), *statistics]

    return backward(*logits(d), 1, functional.cross_entropy, kernels.cross_entropy_backward, arguments)
