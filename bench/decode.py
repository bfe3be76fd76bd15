# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Rows of decode attention over a paged KV cache, whose pages are shuffled."""

import random
from collections.abc import Iterator, Sequence
from functools import partial

import mgpu
import torch
import triton
import triton.language as tl
from row import Bench, Row, combinations
from torch import Tensor

WORKSPACE = 1 << 22
# The tokens of a step, the blocks to aim for, and the stages.
TRITON = ((64, 512, 3), (64, 2048, 3), (128, 256, 3), (128, 1024, 2))


@triton.jit
def part_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    table: tl.tensor,
    lengths: tl.tensor,
    outs: tl.tensor,
    lses: tl.tensor,
    entries: tl.constexpr,
    page_size: tl.constexpr,
    kv_heads: tl.constexpr,
    group: tl.constexpr,
    width: tl.constexpr,
    tokens: tl.constexpr,
    share: tl.constexpr,
    parts: tl.constexpr,
) -> None:
    kv_head, part, sequence = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    end = tl.minimum(tl.load(lengths + sequence), (part + 1) * share)
    rows, columns = tl.arange(0, 16), tl.arange(0, width)[None, :]
    heads = (sequence * kv_heads + kv_head) * group + rows
    queries = tl.load(q + heads[:, None] * width + columns, rows[:, None] < group, other=0)
    largest = tl.full([16], -1e30, tl.float32)
    total, result = tl.zeros([16], tl.float32), tl.zeros([16, width], tl.float32)
    for first in range(part * share, end, tokens):
        positions = first + tl.arange(0, tokens)
        inside = positions < end
        pages = tl.load(table + sequence * entries + positions // page_size, inside, other=0)
        places = (((pages * page_size + positions % page_size) * kv_heads + kv_head) * width)[:, None] + columns
        keys, values = tl.load(k + places, inside[:, None], other=0), tl.load(v + places, inside[:, None], other=0)
        scores = tl.where(inside[None, :], tl.dot(queries, keys.T) * width**-0.5, float("-inf"))
        raised = tl.maximum(largest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - raised[:, None]), tl.exp(largest - raised)
        result = tl.dot(weights.to(values.dtype), values, result * decay[:, None])
        largest, total = raised, total * decay + tl.sum(weights, 1)
    slots = heads * parts + part
    tl.store(outs + slots[:, None] * width + columns, result / tl.maximum(total, 1)[:, None], rows[:, None] < group)
    tl.store(lses + slots, largest + tl.log(total), rows < group)


@triton.jit
def merge_kernel(
    outs: tl.tensor, lses: tl.tensor, out: tl.tensor, lse: tl.tensor, width: tl.constexpr, parts: tl.constexpr
) -> None:
    head, columns = tl.program_id(0), tl.arange(0, width)
    slots = head * parts + tl.arange(0, parts)
    own = tl.load(lses + slots)
    whole = tl.max(own) + tl.log(tl.sum(tl.exp(own - tl.max(own))))
    terms = tl.load(outs + slots[:, None] * width + columns[None, :]) * tl.exp(own - whole)[:, None]
    tl.store(out + head * width + columns, tl.sum(terms, 0))
    tl.store(lse + head, whole)


def triton_decode(*tensors: Tensor, workspace: Tensor, tokens: int, blocks: int, stages: int) -> None:
    """Flash decoding: every row of the table is cut into the same number of parts, which a second kernel merges."""
    q, k, _, table, _, out, lse = tensors
    (batch, heads, width), (_, page_size, kv_heads, _), entries = q.shape, k.shape, table.shape[1]
    tiles = triton.cdiv(entries * page_size, tokens)
    parts = triton.next_power_of_2(min(triton.cdiv(blocks, batch * kv_heads), tiles))
    outs, lses = workspace[: q.numel() * parts], workspace[q.numel() * parts :]
    sizes = entries, page_size, kv_heads, heads // kv_heads, width, tokens, triton.cdiv(tiles, parts) * tokens, parts
    part_kernel[kv_heads, parts, batch](*tensors[:5], outs, lses, *sizes, num_stages=stages)
    merge_kernel[(batch * heads,)](outs, lses, out, lse, width, parts)


def reference(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    outs, lses = [], []
    for query, entries, length in zip(q, table, lengths.tolist(), strict=True):
        pages = entries[: triton.cdiv(length, k.shape[1])]
        keys, values = (cache[pages].flatten(0, 1)[:length].transpose(0, 1).float() for cache in (k, v))
        scores = query.float().unflatten(0, (k.shape[2], -1)) @ keys.mT * q.shape[2] ** -0.5
        outs.append((scores.softmax(2) @ values).flatten(0, 1))
        lses.append(scores.logsumexp(2).flatten())
    return torch.stack(outs), torch.stack(lses)


def decode(
    bench: Bench, name: str, lengths: Sequence[int], heads: int, kv_heads: int, width: int = 128, page_size: int = 16
) -> Row:
    if bench.small:
        lengths, heads, kv_heads = [length % 300 + 1 for length in lengths[:2]], 2 * heads // kv_heads, 2
    counts = [triton.cdiv(length, page_size) for length in lengths]
    workspace = torch.empty(WORKSPACE, device=bench.device)

    def inputs() -> list[Tensor]:
        pages = torch.randperm(sum(counts), dtype=torch.int32).split(counts)
        table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True, padding_value=-1)
        caches = [bench.random(torch.bfloat16, sum(counts), page_size, kv_heads, width) for _ in "kv"]
        q = bench.random(torch.bfloat16, len(lengths), heads, width)
        return [q, *caches, table.to(bench.device), torch.tensor(lengths, dtype=torch.int32, device=bench.device)]

    tokens = f"{min(lengths)} to {max(lengths)}" if min(lengths) < max(lengths) else lengths[0]
    peers = [partial(triton_decode, workspace=workspace, tokens=t, blocks=b, stages=s) for t, b, s in TRITON]
    return Row(
        name,
        f"paged decode, bf16, {len(lengths)} x {tokens} tokens, H{heads}/{kv_heads} D{width}, pages of {page_size}",
        inputs,
        lambda q, *_: (torch.empty_like(q), q.new_empty(q.shape[:2], dtype=torch.float32)),
        mgpu.kernels.paged_attention,
        # Triton's interpreter cannot run it.
        peers={"Triton": peers} if bench.device == "cuda" else {},
        reference=reference,
        against_torch=False,
        arguments=lambda *tensors: (*tensors, workspace),
        tolerance=1e-2,
        part_read=sum(lengths) / (sum(counts) * page_size),
        sweep=combinations(tile_tokens=(32, 64), stages=(2, 3)),
    )


def rows(bench: Bench) -> Iterator[Row]:
    yield decode(bench, "decode", [4096] * 64, 32, 8)
    yield decode(bench, "decode_ragged", random.Random(0).choices(range(1, 8193), k=64), 32, 8)
    yield decode(bench, "decode_long", [65536] * 2, 32, 8)
    yield decode(bench, "decode_ungrouped", [2048] * 32, 32, 32, width=64)
