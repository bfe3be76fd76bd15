"""Attention: with PyTorch's signature, and with all that the library's entries take."""

from collections.abc import Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu.torch._modes import Differentiable, as_float, lowered, records, refuse_gradient


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention` has it."""
    tensors, rank = [query, key, value], max(query.ndim, key.ndim, value.ndim)
    if min(query.ndim, key.ndim, value.ndim) < (3 if enable_gqa else 2):
        raise ArgumentError("scaled_dot_product_attention: expected tensors of (..., heads, tokens, width)")
    tensors = [lowered(tensor) for tensor in tensors]
    if tensors[0].dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise ArgumentError(
            f"scaled_dot_product_attention: `query` is {query.dtype}; expected float16, bfloat16 or float32"
        )
    is_ready = query.ndim == key.ndim == 4 and key.shape[:2] == value.shape[:-2] and query.shape[0] == key.shape[0]
    batch: Sequence[int] = ()
    if not is_ready or not (enable_gqa or query.shape[1] == key.shape[1]):
        batch, tensors, attn_mask = _as_batches(tensors, attn_mask, enable_gqa)
    is_mask = attn_mask is not None and attn_mask.dtype == torch.bool
    if attn_mask is not None and not (is_mask or attn_mask.is_floating_point()):
        raise ArgumentError(f"scaled_dot_product_attention: `attn_mask` is {attn_mask.dtype}; expected bool or floats")
    mask, bias = (attn_mask, None) if is_mask else (None, attn_mask if attn_mask is None else lowered(attn_mask))
    out = attention(*tensors, mask=mask, bias=bias, dropout=dropout_p, causal=is_causal, align="start", scale=scale)
    return out if rank == 4 else out.reshape((*batch, *out.shape[1:])[-rank:])


def _as_batches(
    tensors: list[torch.Tensor], mask: torch.Tensor | None, enable_gqa: bool
) -> tuple[Sequence[int], list[torch.Tensor], torch.Tensor | None]:
    """Broadcasts the dimensions before the heads, and makes one of them."""
    tensors = [tensor[None] if tensor.ndim == 2 else tensor for tensor in tensors]
    batch, counts = torch.broadcast_shapes(*[it.shape[:-3] for it in tensors]), [it.shape[-3] for it in tensors]
    if enable_gqa and counts[1] != counts[2]:
        tensors[1:] = [it.repeat_interleave(counts[0] // it.shape[-3], -3) for it in tensors[1:]]
        heads = shared = counts[0]
    elif enable_gqa:
        heads, shared = counts[:2]
    elif any(count not in (1, max(counts)) for count in counts):
        raise ArgumentError(f"scaled_dot_product_attention: the tensors have {counts} heads; pass `enable_gqa=True`")
    else:
        heads, shared = max(counts), max(counts[1:])

    def flattened(tensor: torch.Tensor, *shape: int) -> torch.Tensor:
        return tensor.expand(*batch, *shape).reshape(batch.numel(), *shape)

    tensors = [flattened(it, count, *it.shape[-2:]) for it, count in zip(tensors, (heads, shared, shared), strict=True)]
    return batch, tensors, mask if mask is None or mask.ndim < 4 else flattened(mask, *mask.shape[-3:])


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    mask: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    mask_table: torch.Tensor | None = None,
    bias_table: torch.Tensor | None = None,
    **options: Any,
) -> torch.Tensor:
    """`mgpu.kernels.attention`, with gradients for `q`, `k`, `v` and `bias`. Dropout draws on PyTorch's generator."""
    refuse_gradient("attention", "bias_table", bias_table)
    return _attend(False, q, k, v, bias, {"mask": mask, "mask_table": mask_table, "bias_table": bias_table}, options)


def packed_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, q_starts: torch.Tensor, k_starts: torch.Tensor, **options: Any
) -> torch.Tensor:
    """`mgpu.kernels.packed_attention`, with gradients. Dropout draws on PyTorch's generator."""
    return _attend(True, q, k, v, None, {"q_starts": q_starts, "k_starts": k_starts}, options)


def _attend(is_packed: bool, q: Any, k: Any, v: Any, bias: Any, arrays: dict[str, Any], options: dict[str, Any]) -> Any:
    q, k, v = lowered(q), lowered(k), lowered(v)
    if "return_lse" in options:
        raise ArgumentError("attention: `lse` has no gradient, so only `mgpu.kernels` returns it")
    options = {name: as_float(it) if isinstance(it, float) else it for name, it in options.items()}
    seed = options.pop("seed", None)
    if options.get("dropout") and seed is None:
        # On the device, so that each replay of a graph draws another.
        seed = torch.randint(1 << 62, (), device=q.device)
    if seed is not None:
        (arrays if isinstance(seed, torch.Tensor) else options)["seed"] = seed
    arrays = {name: it for name, it in {**arrays, "bias": bias}.items() if it is not None}
    for name, array in arrays.items():
        if not isinstance(array, torch.Tensor):
            raise ArgumentError(f"attention: `{name}` is a `{type(array).__name__}`; expected a tensor")
    if records(q, k, v, bias):
        return _Attention.apply(is_packed, options, tuple(arrays), q, k, v, *arrays.values())
    return _forward(is_packed, q, k, v, {**arrays, **options})


def _forward(is_packed: bool, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, others: dict[str, Any]) -> Any:
    if is_packed:
        return kernels.packed_attention(q, k, v, **others)
    if q.ndim != 4 or q.stride(1) >= q.stride(2) or torch.compiler.is_compiling():
        return kernels.attention(q, k, v, **others)
    # As in PyTorch, the result lies in memory as the queries do, so that a model can join its heads without a copy.
    out = q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[-1]).transpose(1, 2)
    return kernels.attention(q, k, v, out, **others)


class _Attention(Differentiable):
    @staticmethod
    def forward(ctx: Any, is_packed: bool, options: dict[str, Any], names: tuple[str, ...], *tensors: Any) -> Any:
        q, k, v, *others = tensors
        out, lse = _forward(
            is_packed, q, k, v, {**dict(zip(names, others, strict=True)), **options, "return_lse": True}
        )
        ctx.is_packed, ctx.options, ctx.names = is_packed, options, names
        ctx.save_for_backward(out, lse, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        out, lse, q, k, v, *others = ctx.saved_tensors
        arrays = dict(zip(ctx.names, others, strict=True))
        # The gradient of a sum has strides of 0, which TMA does not take.
        grad = grad if grad.stride(-1) == 1 and 0 not in grad.stride() else grad.contiguous()
        given = {"out": out, "lse": lse, "dout": grad, **arrays, **ctx.options}
        if "bias" in arrays and ctx.needs_input_grad[6 + ctx.names.index("bias")]:
            given["return_dbias"] = True
        entry: Any = kernels.packed_attention_backward if ctx.is_packed else kernels.attention_backward
        dq, dk, dv, *dbias = entry(q, k, v, **given)
        rest = [
            dbias[0].sum_to_size(it.shape).to(it.dtype) if dbias and name == "bias" else None
            for name, it in arrays.items()
        ]
        return None, None, None, dq, dk, dv, *rest
