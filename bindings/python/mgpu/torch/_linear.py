"""A linear layer."""

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu.torch._modes import Differentiable, lowered, records


def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`input @ weight.T + bias`, as `torch.nn.functional.linear` has it."""
    if not input.ndim or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        shapes = f"`input` has shape {tuple(input.shape)} and `weight` {tuple(weight.shape)}"
        raise ArgumentError(f"linear: {shapes}; expected (..., in_features) and (out_features, in_features)")
    if weight.ndim == 1:
        return linear(input, weight[None], bias).squeeze(-1)
    x, weight = lowered(input), lowered(weight)
    if bias is not None:
        bias = lowered(bias.reshape(1).expand(weight.shape[0]) if bias.numel() == 1 else bias)
    if input.ndim != 2:
        x = x.flatten(0, -2) if input.ndim > 2 else x[None]
    out = _Linear.apply(x, weight, bias) if records(x, weight, bias) else kernels.matmul(x, weight.T, None, bias)
    return out if input.ndim == 2 else out.view(*input.shape[:-1], weight.shape[0])


class _Linear(Differentiable):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        # A frozen layer need not keep its input.
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return kernels.matmul(x, weight.T, None, bias)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        # The gradient of a sum has strides of 0, which TMA does not take.
        grad = grad.contiguous()
        return (
            kernels.matmul(grad, weight) if needs[0] else None,
            kernels.matmul(grad.T, x) if needs[1] else None,
            kernels.reduce(grad, op="sum", axis=0) if needs[2] else None,
        )
