"""RMSNorm and LayerNorm, of a tensor or of its sum with a residual."""

import sys
from collections.abc import Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu.torch._modes import Differentiable, as_float, raised_dtype, records

_EPS_OF_FLOAT32 = 2.0**-23


def rms_norm(
    input: torch.Tensor, normalized_shape: Sequence[int], weight: torch.Tensor | None = None, eps: float | None = None
) -> torch.Tensor:
    """`input / sqrt(mean(input²) + eps) * weight`, as `torch.nn.functional.rms_norm` has it."""
    return _over(normalized_shape, "rms_norm", input, weight, None, eps)


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, as `torch.nn.functional.layer_norm` has it."""
    return _over(normalized_shape, "layer_norm", input, weight, bias, eps)


def add_rms_norm(
    input: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor | None = None, eps: float | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `rms_norm` of `input + residual` along the last dimension, and that sum."""
    return tuple(_normalize("rms_norm", input, residual, weight, None, eps))


def add_layer_norm(
    input: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `layer_norm` of `input + residual` along the last dimension, and that sum."""
    return tuple(_normalize("layer_norm", input, residual, weight, bias, eps))


def _over(shape: Sequence[int], op: str, x: torch.Tensor, weight: Any, bias: Any, eps: float | None) -> torch.Tensor:
    shape = tuple(shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ArgumentError(
            f"{op}: `input` has shape {tuple(x.shape)}, which does not end in `normalized_shape` {shape}"
        )
    if len(shape) == 1:
        return _normalize(op, x, None, weight, bias, eps)
    for name, tensor in ("weight", weight), ("bias", bias):
        if tensor is not None and tensor.shape != shape:
            raise ArgumentError(f"{op}: `{name}` has shape {tuple(tensor.shape)}; expected {shape}")
    weight, bias = [None if tensor is None else tensor.flatten() for tensor in (weight, bias)]
    return _normalize(op, x.flatten(-len(shape)), None, weight, bias, eps).view(x.shape)


def _normalize(op: str, x: torch.Tensor, residual: Any, weight: Any, bias: Any, eps: float | None) -> Any:
    if residual is not None and residual.dtype != x.dtype:
        common = torch.promote_types(x.dtype, residual.dtype)
        x, residual = x.to(common), residual.to(common)
    if eps is None:
        eps = sys.float_info.epsilon if x.dtype == torch.float64 else _EPS_OF_FLOAT32
    call = _Norm.apply if records(x, residual, weight, bias) else _launch
    return call(x, residual, weight, bias, op == "layer_norm", as_float(eps), raised_dtype(op, x))


def _launch(x: Any, residual: Any, weight: Any, bias: Any, centres: bool, eps: float, dtype: Any) -> Any:
    if residual is None and centres:
        return kernels.layer_norm(x, weight, bias, eps=eps, dtype=dtype)
    if residual is None:
        return kernels.rms_norm(x, weight, eps=eps, dtype=dtype)
    if centres:
        return kernels.add_layer_norm(x, residual, weight, bias, eps=eps, dtype=dtype)
    return kernels.add_rms_norm(x, residual, weight, eps=eps, dtype=dtype)


class _Norm(Differentiable):
    @staticmethod
    def forward(ctx: Any, x: Any, residual: Any, weight: Any, bias: Any, centres: bool, eps: float, dtype: Any) -> Any:
        results = _launch(x, residual, weight, bias, centres, eps, dtype)
        ctx.centres, ctx.eps = centres, eps
        ctx.save_for_backward(x if residual is None else results[1], weight, bias)
        return results

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor, *grad_sum: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight, bias), needs = ctx.saved_tensors, ctx.needs_input_grad
        # Each has the type of its own parameter.
        grad_x = x.new_empty(x.shape)
        grad_weight = weight.new_empty(weight.shape) if needs[2] else None
        grad_bias = bias.new_empty(bias.shape) if needs[3] else None
        if ctx.centres:
            kernels.layer_norm_backward(x, grad, weight, grad_x, grad_weight, grad_bias, eps=ctx.eps)
        else:
            kernels.rms_norm_backward(x, grad, weight, grad_x, grad_weight, eps=ctx.eps)
        if grad_sum:
            grad_x = grad_x + grad_sum[0]
        return grad_x, grad_x if needs[1] else None, grad_weight, grad_bias, None, None, None
