"""What PyTorch's modes ask of a function of `mgpu.torch.functional`: autograd, and autocast."""

from typing import TYPE_CHECKING, Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError

# A type checker may not find PyTorch, and takes no unknown class as a base.
if TYPE_CHECKING:

    class Differentiable:
        apply: Any

else:
    Differentiable = torch.autograd.Function

# Autocast leaves float64 alone.
_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)
# The ops that autocast runs in float32 differ between devices, and between releases.
_IN_FLOAT32 = frozenset(
    f"{op} {device}"
    for op in ("rms_norm", "layer_norm", "softmax.int", "nll_loss")
    for device in ("cpu", "cuda")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", f"Autocast{device.upper()}")
)


def records(*tensors: torch.Tensor | None) -> bool:
    """Whether a call needs a node in the graph of autograd, which takes longer than its launch."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def refuse_gradient(function: str, name: str, tensor: torch.Tensor | None) -> None:
    if records(tensor):
        raise ArgumentError(f"{function}: `{name}` requires grad, and gets none: pass its `detach()`")


def as_float(option: float) -> float:
    """Dynamo makes a symbol of a float where it is first read, and fails if that is in one of several `forward`s."""
    return option * 1.0


def _is_cast(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _CASTABLE and bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def lowered(tensor: torch.Tensor) -> torch.Tensor:
    """An operand of a product, as autocast has it."""
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if _is_cast(tensor) else tensor


def raised_dtype(op: str, tensor: torch.Tensor) -> torch.dtype | None:
    """float32, where autocast gives that to the result of PyTorch's `op`. A kernel widens its input as it reads it."""
    return torch.float32 if _is_cast(tensor) and f"{op} {tensor.device.type}" in _IN_FLOAT32 else None
