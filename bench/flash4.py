# mypy: disable-error-code="import-not-found"
"""FlashAttention 4 as a peer, where it is installed. It is imported at its first call, since that takes seconds."""

import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from row import Library
from torch import Tensor

COLUMN = "FlashAttention 4"


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("flash_attn", "flash_attn.cute"))


def attend(*inputs: Tensor, **options: Any) -> Tensor:
    """On tensors of [batch, head, token, width]. The options are its own."""
    from flash_attn.cute import flash_attn_func

    out, _ = flash_attn_func(*(x.transpose(1, 2) for x in inputs), **options)
    return out.transpose(1, 2)


def dense(arrange: Callable[..., Sequence[Tensor]], **options: Any) -> dict[str, list[Library]]:
    """With the tensors as they are, and in the layout of `arrange`."""
    function = partial(attend, **options)
    return {COLUMN: [Library(function), Library(function, arrange)]} if is_installed() else {}


def packed(starts: Tensor, longest: int, **options: Any) -> dict[str, list[Library]]:
    """For tensors of [token, head, width]."""

    def function(*inputs: Tensor) -> Tensor:
        from flash_attn.cute import flash_attn_varlen_func

        bounds = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": longest, "max_seqlen_k": longest}
        out, _ = flash_attn_varlen_func(*inputs, **bounds, **options)
        return out

    return {COLUMN: [Library(function)]} if is_installed() else {}
