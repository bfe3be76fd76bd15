"""Kernels as PyTorch's custom ops, which `torch.compile` can trace. `import mgpu` does not import this package."""

from mgpu.torch import functional
from mgpu.torch._custom_ops import CustomOp, custom_op

__all__ = ["CustomOp", "custom_op", "functional"]
