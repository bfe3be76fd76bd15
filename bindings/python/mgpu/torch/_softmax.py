"""Softmax along any dimension."""

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu.torch._modes import Differentiable, raised_dtype, records


def softmax(
    input: torch.Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """`exp(input) / sum(exp(input))` along `dim`, as `torch.nn.functional.softmax` has it."""
    if dim is None:
        dim = torch.nn.functional._get_softmax_dim("softmax", input.ndim, _stacklevel)
    if not input.ndim:
        return softmax(input[None], dim, dtype=dtype)[0]
    if not -input.ndim <= dim < input.ndim:
        raise ArgumentError(f"softmax: `dim` is {dim}; expected {-input.ndim} to {input.ndim - 1}")
    if dtype is None:
        dtype = raised_dtype("softmax.int", input) or input.dtype
    elif dtype != torch.float32 or input.dtype not in (torch.float16, torch.bfloat16):
        input = input.to(dtype)
    dim %= input.ndim
    return _Softmax.apply(input, dim, dtype) if records(input) else _along(kernels.softmax, dim, dtype, input)


def _along(entry: Any, dim: int, dtype: torch.dtype, *inputs: torch.Tensor) -> torch.Tensor:
    """Calls an entry that works along the last dimension. The result is contiguous, as PyTorch's is."""
    if dim == inputs[0].ndim - 1:
        return entry(*inputs) if dtype == inputs[0].dtype else entry(*inputs, dtype=dtype)
    out = inputs[0].new_empty(inputs[0].shape, dtype=dtype)
    entry(*[tensor.movedim(dim, -1) for tensor in (*inputs, out)])
    return out


class _Softmax(Differentiable):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, dim: int, dtype: torch.dtype) -> torch.Tensor:
        out = _along(kernels.softmax, dim, dtype, x)
        ctx.dim, ctx.dtype = dim, x.dtype
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _along(kernels.softmax_backward, ctx.dim, ctx.dtype, ctx.saved_tensors[0], grad), None, None
