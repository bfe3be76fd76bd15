"""Rotary position embedding."""

from typing import Any, Literal

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu.torch._modes import Differentiable, records, refuse_gradient


def rope(
    input: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    positions: torch.Tensor | None = None,
    *,
    style: Literal["pairs", "halves"] = "pairs",
) -> torch.Tensor:
    """Rotates `input[batch, token, head, :]`, as `mgpu.kernels.rope` does."""
    if not records(input):
        return kernels.rope(input, cos, sin, None, positions, style=style)
    refuse_gradient("rope", "cos", cos)
    refuse_gradient("rope", "sin", sin)
    return _Rope.apply(input, cos, sin, positions, style)


class _Rope(Differentiable):
    @staticmethod
    def forward(ctx: Any, x: Any, cos: Any, sin: Any, positions: Any, style: Any) -> torch.Tensor:
        ctx.style = style
        ctx.save_for_backward(cos, sin, positions)
        return kernels.rope(x, cos, sin, None, positions, style=style)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        cos, sin, positions = ctx.saved_tensors
        return kernels.rope(grad, cos, sin, None, positions, style=ctx.style, inverse=True), None, None, None, None
