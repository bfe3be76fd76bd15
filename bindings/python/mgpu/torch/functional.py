"""Functions of `torch.nn.functional` on the library's kernels, with gradients, under autocast and `torch.compile`."""

from mgpu.torch._attention import attention, packed_attention, scaled_dot_product_attention
from mgpu.torch._linear import linear
from mgpu.torch._loss import cross_entropy
from mgpu.torch._norms import add_layer_norm, add_rms_norm, layer_norm, rms_norm
from mgpu.torch._rope import rope
from mgpu.torch._softmax import softmax
from mgpu.torch._swiglu import swiglu

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "cross_entropy",
    "layer_norm",
    "linear",
    "packed_attention",
    "rms_norm",
    "rope",
    "scaled_dot_product_attention",
    "softmax",
    "swiglu",
]
