"""The gated activation of a transformer's feed-forward layer."""

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu.torch._modes import Differentiable, records


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """`silu(gate) * up`, for two tensors of one shape and type."""
    return _Swiglu.apply(gate, up) if records(gate, up) else kernels.swiglu(gate, up)


class _Swiglu(Differentiable):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(gate, up)
        return kernels.swiglu(gate, up)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        gate, up = ctx.saved_tensors
        return kernels.swiglu_backward(gate, up, grad)
