# mypy: disable-error-code="import-not-found"
"""Importing this module gives the models of Hugging Face's transformers `attn_implementation="mgpu"`."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from mgpu._errors import ArgumentError
from mgpu.torch.functional import attention

# They change the result. What else a model passes, such as its positions or its window, is in the mask already.
_REFUSED = ("s_aux", "head_mask", "output_attentions")


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    for name in _REFUSED:
        if others.get(name) is not None and others[name] is not False:
            raise ArgumentError(f'attn_implementation="mgpu" does not take `{name}`; use "eager"')
    # Without a mask, one query sees the whole cache, and several are the start of their sequences.
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal and attention_mask is None and query.shape[2] > 1)
    mask, bias = attention_mask, position_bias
    if mask is not None and mask.dtype != torch.bool:
        mask, bias = None, mask if bias is None else mask + bias
    options = {"causal": causal, "align": "start", "scale": scaling, "soft_cap": softcap, "dropout": dropout}
    return attention(query, key, value, mask=mask, bias=bias, **options).transpose(1, 2).contiguous(), None


AttentionInterface.register("mgpu", _attend)
AttentionMaskInterface.register("mgpu", sdpa_mask)
