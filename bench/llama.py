# mypy: disable-error-code="import-not-found"
"""Four layers of Llama-3-8B and its head, with random weights, in PyTorch and on the library's entries."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from mgpu import kernels
from row import Bench, Row
from torch import Tensor
from torch.nn import functional

BF16, EPS = torch.bfloat16, 1e-5


class Layer(NamedTuple):
    attention_norm: Tensor
    # The projections of queries, keys and values, as one.
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate: Tensor
    up: Tensor
    down: Tensor
    # Of keys and of values: [batch, head, token, width].
    caches: list[Tensor]


class Weights(NamedTuple):
    layers: list[Layer]
    norm: Tensor
    head: Tensor
    # For the new tokens.
    cos: Tensor
    sin: Tensor
    # Each sequence's cache is one page, and the new tokens are its last.
    pages: Tensor
    positions: Tensor


class Llama:
    def __init__(self, bench: Bench, batch: int, tokens: int) -> None:
        self.bench, self.batch, self.tokens, self.context = bench, batch, tokens, bench.size(2048, 16)
        self.heads, self.shared, self.width = bench.size(32, 2), bench.size(8, 1), bench.size(128, 32)

    @cached_property
    def weights(self) -> Weights:
        bench, hidden, inner = self.bench, self.heads * self.width, self.bench.size(14336, 96)

        def matrix(rows: int, columns: int) -> Tensor:
            return bench.random(BF16, rows, columns) * columns**-0.5

        def norm() -> Tensor:
            return 1 + bench.random(BF16, hidden) / 8

        def layer() -> Layer:
            caches = [bench.random(BF16, self.batch, self.shared, self.context, self.width) for _ in range(2)]
            attention = norm(), matrix(hidden + 2 * self.shared * self.width, hidden), matrix(hidden, hidden)
            return Layer(
                *attention, norm(), matrix(inner, hidden), matrix(inner, hidden), matrix(hidden, inner), caches
            )

        first, pairs = self.context - self.tokens, torch.arange(self.width // 2, device=bench.device)
        angles = torch.arange(first, self.context, device=bench.device)[:, None] * 5e5 ** (-pairs / len(pairs))
        pages, layers = torch.arange(self.batch, device=bench.device), [layer() for _ in range(bench.size(4, 1))]
        head = matrix(bench.size(128256, 200), hidden)
        return Weights(layers, norm(), head, angles.cos(), angles.sin(), pages[:, None], torch.full_like(pages, first))

    def inputs(self) -> list[Tensor]:
        # The weights are made here, where nothing traces or captures.
        return [self.bench.random(BF16, self.batch, self.tokens, len(self.weights.norm))]

    def in_pytorch(self, x: Tensor) -> Tensor:
        weights, rotated = self.weights, self.heads + self.shared
        cos, sin = (table.tile(2)[:, None].to(BF16) for table in (weights.cos, weights.sin))
        for layer in weights.layers:
            qkv = functional.linear(functional.rms_norm(x, x.shape[2:], layer.attention_norm, EPS), layer.qkv)
            qk, v = qkv.unflatten(2, (-1, self.width)).split([rotated, self.shared], 2)
            first, second = qk.chunk(2, 3)
            q, k = (qk * cos + torch.cat([-second, first], 3) * sin).split([self.heads, self.shared], 2)
            for cache, new in zip(layer.caches, (k, v), strict=True):
                cache[:, :, -self.tokens :] = new.transpose(1, 2)
            attend = functional.scaled_dot_product_attention
            heads = attend(q.transpose(1, 2), *layer.caches, is_causal=self.tokens > 1, enable_gqa=True)
            x = x + functional.linear(heads.transpose(1, 2).flatten(2), layer.out)
            h = functional.rms_norm(x, x.shape[2:], layer.mlp_norm, EPS)
            gated = functional.silu(functional.linear(h, layer.gate)) * functional.linear(h, layer.up)
            x = x + functional.linear(gated, layer.down)
        return functional.linear(functional.rms_norm(x[:, -1], x.shape[2:], weights.norm, EPS), weights.head)

    def on_mgpu(self, x: Tensor) -> Tensor:
        weights, rotated = self.weights, self.heads + self.shared
        for layer in weights.layers:
            qkv = kernels.matmul(kernels.rms_norm(x, layer.attention_norm, eps=EPS), layer.qkv.T)
            qk, v = qkv.unflatten(2, (-1, self.width)).split([rotated, self.shared], 2)
            q, k = kernels.rope(qk, weights.cos, weights.sin, style="halves").split([self.heads, self.shared], 2)
            k_cache, v_cache = layer.caches
            kernels.paged_append(
                k, v, k_cache.transpose(1, 2), v_cache.transpose(1, 2), weights.pages, weights.positions
            )
            heads = q.new_empty(q.shape)
            kernels.attention(q.transpose(1, 2), k_cache, v_cache, heads.transpose(1, 2), causal=True)
            x = kernels.matmul(heads.flatten(2), layer.out.T, residual=x)
            h = kernels.rms_norm(x, layer.mlp_norm, eps=EPS)
            gated = kernels.matmul(h, layer.up.T, gate=layer.gate.T, activation="silu")
            x = kernels.matmul(gated, layer.down.T, residual=x)
        return kernels.matmul(kernels.rms_norm(x[:, -1], weights.norm, eps=EPS), weights.head.T)


def rows(bench: Bench) -> Iterator[Row]:
    for name, title, model in [
        ("prefill", "prefill of 2048 tokens", Llama(bench, 1, bench.size(2048, 16))),
        ("decode_1", "decoding at 2048 tokens, batch 1", Llama(bench, 1, 1)),
        ("decode_32", "decoding at 2048 tokens, batch 32", Llama(bench, bench.size(32, 3), 1)),
    ]:
        yield Row(
            name=f"llama_{name}",
            title=title,
            inputs=model.inputs,
            formula=model.in_pytorch,
            ours=model.on_mgpu,
            allocates=True,
            tolerance=5e-2,
            part_read=None,
        )
