"""Cross-entropy."""

from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu.torch._modes import Differentiable, as_float, raised_dtype, records, refuse_gradient


def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    """As `torch.nn.functional.cross_entropy`, for a `target` that holds the numbers of classes."""
    if size_average is not None or reduce is not None:
        reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
    if target.is_floating_point():
        raise ArgumentError("cross_entropy: `target` holds probabilities, which are not supported; expected classes")
    refuse_gradient("cross_entropy", "weight", weight)
    target = target.long() if target.dtype == torch.uint8 else target
    logits = input.movedim(1, -1) if input.ndim > 2 else input
    call = _CrossEntropy.apply if records(input) else _loss
    dtype = raised_dtype("nll_loss", input)
    return call(logits, target, weight, reduction, ignore_index, as_float(label_smoothing), dtype)


def _launch(logits: Any, target: Any, weight: Any, reduction: Any, ignored: int, smoothing: float, dtype: Any) -> Any:
    return kernels.cross_entropy(
        logits, target, weight, reduction=reduction, ignore_index=ignored, label_smoothing=smoothing, dtype=dtype
    )


def _loss(*arguments: Any) -> torch.Tensor:
    return _launch(*arguments)[0]


class _CrossEntropy(Differentiable):
    @staticmethod
    def forward(
        ctx: Any, logits: Any, target: Any, weight: Any, reduction: str, ignored: int, smoothing: float, dtype: Any
    ) -> torch.Tensor:
        loss, *kept = _launch(logits, target, weight, reduction, ignored, smoothing, dtype)
        ctx.options = {"reduction": reduction, "ignore_index": ignored, "label_smoothing": smoothing}
        ctx.save_for_backward(logits, target, *kept, weight)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        logits, target, *rest = ctx.saved_tensors
        return kernels.cross_entropy_backward(logits, target, grad, *rest, **ctx.options), *[None] * 6
