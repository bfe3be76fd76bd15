# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Attention forward, on tensors of [batch, head, token, width]."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import flash4
import mgpu
import pallas
import torch
import triton
import triton.language as tl
from row import Bench, Foreign, Kernel, Library, Row, combinations
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

SWEEP = combinations(consumers=(2, 3), tile_keys=(96, 128))
# A tile's queries and keys, the warps and the stages.
TRITON = ((128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3))


@triton.jit
def accumulate(
    state: tl.tuple,
    queries: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    head_start: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    positions: tl.tensor,
    scale: tl.constexpr,
    columns: tl.constexpr,
    masked: tl.constexpr,
) -> tl.tuple:
    """The running softmax over the keys from `start` to `end`, in powers of two."""
    peak, weight, total = state
    for first in range(start, end, columns):
        scores = tl.dot(queries, k.load([head_start + first, 0]).T)
        if masked:
            scores = tl.where(first + tl.arange(0, columns)[None, :] <= positions[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        decay, shares = tl.exp2(peak - higher), tl.exp2(scores * scale - higher[:, None])
        total = tl.dot(shares.to(queries.dtype), v.load([head_start + first, 0]), total * decay[:, None])
        peak, weight = higher, weight * decay + tl.sum(shares, 1)
    return peak, weight, total


@triton.jit
def attention_kernel(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    tokens: tl.constexpr,
    group: tl.constexpr,
    scale: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    width: tl.constexpr,
    causal: tl.constexpr,
) -> None:
    """The last queries of a head go first, since under a causal mask they take longest."""
    first, head = tokens - (tl.program_id(0) + 1) * rows, tl.program_id(1)
    queries, positions = q.load([head * tokens + first, 0]), first + tl.arange(0, rows)
    peak = tl.full((rows,), float("-inf"), tl.float32)
    state = peak, tl.zeros((rows,), tl.float32), tl.zeros((rows, width), tl.float32)
    keys = head // group * tokens
    state = accumulate(state, queries, k, v, keys, 0, first if causal else tokens, positions, scale, columns, False)
    if causal:
        state = accumulate(state, queries, k, v, keys, first, first + rows, positions, scale, columns, True)
    out.store([head * tokens + first, 0], (state[2] * (1 / state[1])[:, None]).to(queries.dtype))


def triton_attention(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, causal: bool = False, sizes: tuple[int, int, int, int] = TRITON[0]
) -> None:
    """For dense tensors and whole tiles. TMA pads the width to a power of two."""
    (rows, columns, warps, stages), (batch, heads, tokens, width) = sizes, q.shape
    padded, scale = triton.next_power_of_2(width), 1.4426950408889634 / width**0.5
    boxes = [(q, rows), (k, columns), (v, columns), (out, rows)]
    arrays = [TensorDescriptor.from_tensor(x.view(-1, width), [height, padded]) for x, height in boxes]
    constants = (tokens, heads // k.shape[1], scale, rows, columns, padded, causal)
    attention_kernel[(tokens // rows, batch * heads)](*arrays, *constants, num_warps=warps, num_stages=stages)


def of_torch(q: Tensor, k: Tensor, v: Tensor, causal: bool, backend: SDPBackend) -> Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape != k.shape)


def heads_inside_tokens(*tensors: Tensor) -> list[Tensor]:
    return [x.transpose(1, 2).contiguous().transpose(1, 2) for x in tensors]


def reference(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """In float32, which PyTorch multiplies without TF32 by default. All heads' scores would not fit in memory."""
    group, tokens = q.shape[1] // k.shape[1], q.shape[2]
    mask = torch.full((tokens, tokens), float("-inf") if causal else 0.0, device=q.device).triu_(1)
    out = torch.empty_like(q, dtype=torch.float32)
    for batch in range(q.shape[0]):
        for head in range(q.shape[1]):
            keys, values = k[batch, head // group].float(), v[batch, head // group].float()
            scores = torch.addmm(mask, q[batch, head].float(), keys.T, alpha=q.shape[3] ** -0.5)
            out[batch, head] = scores.softmax(1) @ values
    return out


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype = torch.bfloat16
    tokens: int = 4096
    width: int = 128
    key_heads: int = 16


BATCH, HEADS = 4, 16
CASES = [
    Case("f16", dtype=torch.float16),
    Case("bf16"),
    Case("s16384", tokens=16384),
    Case("d64", width=64),
    Case("d96", width=96),
    Case("grouped", key_heads=4),
]


def row(bench: Bench, case: Case, causal: bool) -> Row:
    def inputs() -> list[Tensor]:
        batch, tokens = bench.size(BATCH, 1), bench.size(case.tokens, 128)
        heads = [bench.size(count, count // 4) for count in (HEADS, case.key_heads, case.key_heads)]
        return [bench.random(case.dtype, batch, count, tokens, case.width) for count in heads]

    def ours(*tensors: Tensor, **knobs: Any) -> None:
        mgpu.kernels.attention(*tensors, causal=causal, **knobs)

    on_gpu, is_f16 = bench.device == "cuda", case.dtype == torch.float16
    cudnn, flash = (
        partial(of_torch, causal=causal, backend=backend)
        for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION)
    )
    libraries = {"cuDNN": [Library(cudnn), Library(cudnn, heads_inside_tokens)], "FlashAttention 2": [Library(flash)]}
    # Triton's interpreter can neither multiply bf16 nor loop to a computed bound.
    sizes = TRITON if on_gpu or (is_f16 and not causal) else ()
    tritons: list[Kernel] = [partial(triton_attention, causal=causal, sizes=s) for s in sizes]
    # Pallas's kernel has buffers of f16 alone.
    of_pallas: list[Foreign] = pallas.attentions(causal) if is_f16 and not bench.small else []
    heads = f"H{HEADS}" + ("" if case.key_heads == HEADS else f"/{case.key_heads}")
    shape = f"B{BATCH} {heads} S{case.tokens} D{case.width}"
    return Row(
        name=f"attention_{case.name}_{'causal' if causal else 'full'}",
        title=f"{'causal ' if causal else ''}attention, {'f16' if is_f16 else 'bf16'}, {shape}",
        inputs=inputs,
        formula=lambda q, k, v: torch.empty_like(q),
        reference=partial(reference, causal=causal),
        ours=ours,
        peers={"Triton": tritons},
        libraries=libraries | flash4.dense(heads_inside_tokens, causal=causal) if on_gpu else {},
        foreign={"Pallas": of_pallas},
        against_torch=False,
        tolerance=3e-3 if is_f16 else 1e-2,
        part_read=None,
        operations=(2 if causal else 4) * BATCH * HEADS * case.tokens**2 * case.width,
        sweep=SWEEP,
    )


def packed(bench: Bench, causal: bool) -> Row:
    lengths = [70, 3] if bench.small else random.Random(0).choices(range(64, 4097), k=32)
    bounds = [0, *itertools.accumulate(lengths)]
    starts = torch.tensor(bounds, dtype=torch.int32, device=bench.device)

    def by_sequence(*inputs: Tensor) -> Tensor:
        parts = ([x[None, start:end].transpose(1, 2) for x in inputs] for start, end in itertools.pairwise(bounds))
        return torch.cat([reference(q, k, v, causal)[0].transpose(0, 1) for q, k, v in parts])

    def flash(*inputs: Tensor) -> Tensor:
        longest = max(lengths)
        return torch.ops.aten._flash_attention_forward(*inputs, starts, starts, longest, longest, 0.0, causal, False)[0]

    libraries = {"FlashAttention 2": [Library(flash)]} | flash4.packed(starts, max(lengths), causal=causal)
    shape = f"{len(lengths)} x {min(lengths)} to {max(lengths)} tokens, H{HEADS} D128"
    return Row(
        name=f"attention_packed_{'causal' if causal else 'full'}",
        title=f"{'causal ' if causal else ''}packed attention, bf16, {shape}",
        inputs=lambda: [bench.random(torch.bfloat16, bounds[-1], bench.size(HEADS, 1), 128) for _ in "qkv"],
        formula=lambda q, k, v: torch.empty_like(q),
        reference=by_sequence,
        ours=partial(mgpu.kernels.packed_attention, causal=causal),
        arguments=lambda q, k, v, out: (q, k, v, starts, starts, out),
        libraries=libraries if bench.device == "cuda" else {},
        against_torch=False,
        tolerance=1e-2,
        part_read=None,
        operations=(2 if causal else 4) * HEADS * 128 * sum(length**2 for length in lengths),
        sweep=SWEEP,
    )


def rows(bench: Bench) -> Iterator[Row]:
    yield from (row(bench, case, causal) for case in CASES for causal in (False, True))
    yield from (packed(bench, causal) for causal in (False, True))
