# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Plain programs with arithmetic between their products, on tensors of [head, token, width]."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import attention
import flash4
import torch
import triton
import triton.language as tl
from plain import LOG2E, Program, Schedule, gelu, plain, tanh
from row import Bench, Library, Row
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend

BF16, WIDTH, PAGE = torch.bfloat16, 128, 64
SCALE = tl.constexpr(WIDTH**-0.5)
CAP = tl.constexpr(30.0)


@triton.jit
def no_keys() -> tl.tuple:
    return tl.zeros((128, 128), tl.float32), tl.full((128,), float("-inf"), tl.float32), tl.zeros((128,), tl.float32)


@triton.jit
def with_keys(
    state: tl.tuple, scores: tl.tensor, scale: tl.constexpr, v: tl.tensor_descriptor, first: tl.tensor
) -> tl.tuple:
    """One step of the running softmax, in powers of two."""
    total, peak, weight = state
    higher = tl.maximum(peak, tl.max(scores, 1) * scale)
    decay, shares = tl.exp2(peak - higher), tl.exp2(scores * scale - higher[:, None])
    weight = weight * decay + tl.sum(shares, 1)
    return tl.dot(shares.to(v.dtype), v.load([first, 0]), total * decay[:, None]), higher, weight


@triton.jit
def store_mean(state: tl.tuple, o: tl.tensor_descriptor, first: tl.tensor) -> None:
    o.store([first, 0], (state[0] * (1 / state[2])[:, None]).to(o.dtype))


@triton.jit
def attention_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    q, k, v, o = arrays[:4]
    queries, state = q.load([j * height + i * 128, 0]), no_keys()
    for step in range(0, height, 128):
        first = j * height + step
        state = with_keys(state, tl.dot(queries, k.load([first, 0]).T), SCALE * LOG2E, v, first)
    store_mean(state, o, j * height + i * 128)


@triton.jit
def causal_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    q, k, v, o = arrays[:4]
    queries, state, positions = q.load([j * height + i * 128, 0]), no_keys(), tl.arange(0, 128)
    for step in range(i + 1):
        first = j * height + step * 128
        scores = tanh(tl.dot(queries, k.load([first, 0]).T) * (SCALE / CAP))
        scores = tl.where(step * 128 + positions[None, :] <= i * 128 + positions[:, None], scores, float("-inf"))
        state = with_keys(state, scores, CAP * LOG2E, v, first)
    store_mean(state, o, j * height + i * 128)


@triton.jit
def paged_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    q, k, v, table, lengths, o = arrays[:6]
    queries, state, length = q.load([j * height + i * 128, 0]), no_keys(), tl.load(lengths + j)
    for step in range(tl.cdiv(length, 64)):
        first = tl.load(table + j * depth + step) * 64
        scores = tl.dot(queries, k.load([first, 0]).T)
        scores = tl.where(step * 64 + tl.arange(0, 64)[None, :] < length, scores, float("-inf"))
        state = with_keys(state, scores, SCALE * LOG2E, v, first)
    store_mean(state, o, j * height + i * 128)


@triton.jit
def mlp_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, up, down, y = arrays[:4]
    inputs, total = x.load([i * 128, 0]), tl.zeros((128, 256), tl.float32)
    for first in range(0, height, 64):
        total = tl.dot(gelu(tl.dot(inputs, up.load([first, 0]).T)).to(y.dtype), down.load([first, 0]), total)
    y.store([i * 128, 0], total.to(y.dtype))


@triton.jit
def linear_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    q, k, v, o = arrays[:4]
    state, positions = tl.zeros((128, 128), tl.float32), tl.arange(0, 64)
    for step in range(0, height, 64):
        first = i * height + step
        queries, keys, values = q.load([first, 0]), k.load([first, 0]), v.load([first, 0])
        scores = tl.where(positions[None, :] <= positions[:, None], tl.dot(queries, keys.T), 0.0)
        o.store([first, 0], tl.dot(scores.to(o.dtype), values, tl.dot(queries, state.to(o.dtype))).to(o.dtype))
        state = tl.dot(keys.T, values, state)


@triton.jit
def backward_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    q, k, v, do, lse, delta, dk, dv = arrays
    own = j * height + i * 128
    keys, values = k.load([own, 0]), v.load([own, 0])
    of_keys, of_values = tl.zeros((128, 128), tl.float32), tl.zeros((128, 128), tl.float32)
    for step in range(0, height, 64):
        first = j * height + step
        queries, grads, here = q.load([first, 0]), do.load([first, 0]), first + tl.arange(0, 64)
        shares = tl.exp2(tl.dot(keys, queries.T) * (SCALE * LOG2E) - tl.load(lse + here)[None, :])
        of_values = tl.dot(shares.to(q.dtype), grads, of_values)
        of_scores = shares * (tl.dot(values, grads.T) - tl.load(delta + here)[None, :])
        of_keys = tl.dot(of_scores.to(q.dtype), queries, of_keys)
    dk.store([own, 0], (of_keys * SCALE).to(q.dtype))
    dv.store([own, 0], of_values.to(q.dtype))


def tiles_of_heads(*tensors: Tensor) -> tuple[int, ...]:
    *heads, tokens, _ = tensors[-1].shape
    return triton.cdiv(tokens, 128), *heads


TALL, SHORT = (128, WIDTH), (64, WIDTH)
ATTENTION = Program(
    plain("attention"),
    tiles_of_heads,
    attention_tile,
    [TALL] * 4,
    schedules=[Schedule(8, 3), Schedule(4, 2, resident=1, specialised=True)],
)
CAUSAL = Program(
    plain("causal_attention"),
    tiles_of_heads,
    causal_tile,
    [TALL] * 4,
    schedules=[Schedule(8, 3, band=4, backward=True), Schedule(4, 2, resident=1, specialised=True)],
)
PAGED = Program(
    plain("paged_attention"),
    tiles_of_heads,
    paged_tile,
    [TALL, SHORT, SHORT, None, None, TALL],
    lambda q, k, v, table, *_: (q.shape[1], table.shape[1]),
    [Schedule(4, 2), Schedule(8, 5)],
)
MLP = Program(
    plain("mlp"),
    tiles_of_heads,
    mlp_tile,
    [(128, 256), (64, 256), (64, 256), (128, 256)],
    lambda x, up, *_: up.shape,
    [Schedule(8, 2)],
)
LINEAR = Program(
    plain("linear_attention"),
    lambda q, *_: q.shape[:1],
    linear_tile,
    [SHORT] * 4,
    schedules=[Schedule(4, 3), Schedule(8, 3)],
)
BACKWARD = Program(
    plain("attention_backward"),
    tiles_of_heads,
    backward_tile,
    [SHORT, TALL, TALL, SHORT, None, None, TALL, TALL],
    schedules=[Schedule(8, 3), Schedule(8, 4)],
)


def by_head(formula: Any, *inputs: Tensor) -> Any:
    """In float32. All heads' scores would not fit in memory."""
    results = [formula(*(x.float() for x in head)) for head in zip(*inputs)]
    return tuple(map(torch.stack, zip(*results))) if isinstance(results[0], tuple) else torch.stack(results)


def scores(q: Tensor, k: Tensor) -> Tensor:
    return q * SCALE.value @ k.T


def full(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scores(q, k).softmax(1) @ v


def capped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    mask = torch.full((len(q), len(k)), float("-inf"), device=q.device).triu_(1)
    return (CAP.value * (scores(q, k) / CAP.value).tanh() + mask).softmax(1) @ v


def paged(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    sequences = zip(q, table, lengths.tolist())
    return torch.stack(
        [full(x.float(), *(y[pages].flatten(0, 1)[:n].float() for y in (k, v))) for x, pages, n in sequences]
    )


def saved_by_forward(q: Tensor, k: Tensor, v: Tensor, do: Tensor) -> tuple[Tensor, Tensor]:
    return scores(q, k).logsumexp(1) * LOG2E.value, (full(q, k, v) * do).sum(1)


def gradients(q: Tensor, k: Tensor, v: Tensor, do: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    wanted = k.requires_grad_(), v.requires_grad_()
    return tuple(torch.autograd.grad(full(q, k, v), wanted, do))


def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attention.of_torch(q, k, v, causal=False, backend=SDPBackend.CUDNN_ATTENTION)[0]


def rows(bench: Bench) -> Iterator[Row]:
    normal, tokens = partial(bench.random, BF16), bench.size(4096, 256)

    def heads(count: int, arrays: int = 3) -> list[Tensor]:
        return [normal(bench.size(count, 2), tokens, WIDTH) for _ in range(arrays)]

    def row(program: Program, **fields: Any) -> Row:
        return program.row(bench, **({"formula": lambda q, *_: torch.empty_like(q), "part_read": None} | fields))

    def one_batch(*inputs: Tensor) -> list[Tensor]:
        return [x[None] for x in inputs]

    layouts = [one_batch, lambda *inputs: attention.heads_inside_tokens(*one_batch(*inputs))]
    peers = [("cuDNN", cudnn), *[(flash4.COLUMN, lambda q, k, v: flash4.attend(q, k, v)[0])] * flash4.is_installed()]
    yield row(
        ATTENTION,
        title="attention, bf16, H64 S4096 D128",
        inputs=partial(heads, 64),
        reference=partial(by_head, full),
        libraries={name: [Library(peer, it) for it in layouts if bench.device == "cuda"] for name, peer in peers},
        operations=4 * 64 * tokens**2 * WIDTH,
    )
    yield row(
        CAUSAL,
        title="causal attention with a soft cap, bf16, H64 S4096 D128",
        inputs=partial(heads, 64),
        reference=partial(by_head, capped),
        operations=2 * 64 * tokens**2 * WIDTH,
    )

    lengths = [130, 7] if bench.small else random.Random(0).choices(range(1024, 4097), k=64)
    queries, pages = bench.size(2048, 128), triton.cdiv(max(lengths), PAGE)

    def paged_inputs() -> list[Tensor]:
        table = torch.randperm(len(lengths) * pages, dtype=torch.int32, device=bench.device).view(-1, pages)
        pools = [normal(table.numel(), PAGE, WIDTH) for _ in "kv"]
        return [normal(len(lengths), queries, WIDTH), *pools, table, table.new_tensor(lengths)]

    yield row(
        PAGED,
        title="attention over pages of 64, bf16, 64 x 2048 queries, 1024 to 4096 keys, D128",
        inputs=paged_inputs,
        reference=paged,
        operations=4 * queries * sum(lengths) * WIDTH,
    )

    height, hidden = bench.size(65536, 128), bench.size(2048, 128)
    yield row(
        MLP,
        title="two products with GELU between, bf16, 65536 rows, 256 to 2048 to 256",
        inputs=lambda: [normal(height, 256), normal(hidden, 256) / 16, normal(hidden, 256)],
        reference=lambda x, up, down: functional.gelu(x.float() @ up.float().T, approximate="tanh") @ down.float(),
        operations=4 * height * hidden * 256,
    )
    yield row(
        LINEAR,
        title="linear attention in chunks of 64, bf16, H128 S4096 D128",
        inputs=partial(heads, 128),
        reference=partial(by_head, lambda q, k, v: (q @ k.T).tril() @ v),
        operations=4 * 128 * tokens * WIDTH * (64 + WIDTH),
        part_read=1.0,
    )

    def backward_inputs() -> list[Tensor]:
        inputs = heads(32, 4)
        return [*inputs, *by_head(saved_by_forward, *inputs)]

    yield row(
        BACKWARD,
        title="attention's dK and dV, bf16, H32 S4096 D128",
        inputs=backward_inputs,
        formula=lambda q, k, v, *_: (torch.empty_like(k), torch.empty_like(v)),
        reference=partial(by_head, gradients),
        operations=8 * 32 * tokens**2 * WIDTH,
    )
