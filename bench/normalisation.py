# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Rows that measure a row and then rewrite it: softmax, the norms and fp8 quantisation."""

from collections.abc import Callable, Iterator
from functools import partial

import mgpu
import torch
import triton
import triton.language as tl
from row import Bench, Row, combinations, tiles, triton_peers
from torch import Tensor
from torch.nn import functional

EPS = 1e-5
VOCABULARY = 128256

# The height and width, Triton's configurations, and our sweep.
SHAPES = [
    (
        (32768, 4096),
        ((1, 4096, 4), (1, 4096, 8), (1, 4096, 16)),
        [*combinations(warpgroups=[1, 2, 4]), {"tile_rows": 2}],
    ),
    (
        (8192, 32768),
        ((1, 32768, 8), (1, 32768, 16), (1, 32768, 32)),
        [*combinations(warpgroups=[2, 4], tile_columns=[2048, 4096]), {"warpgroups": 2, "tile_columns": 16384}],
    ),
    (
        (131072, 768),
        ((1, 1024, 1), (1, 1024, 4), (2, 1024, 4), (4, 1024, 4)),
        tiles((1, 768), (2, 768), (4, 768), (8, 768)),
    ),
]


@triton.jit
def row_kernel(
    x: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    out: tl.tensor,
    op: tl.constexpr,
    eps: tl.constexpr,
    width: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    """`first` and `second` are the weight and the bias, where `op` has them."""
    j = tl.arange(0, columns)[None, :]
    here, inside = (tl.program_id(0) * rows + tl.arange(0, rows)[:, None]) * width + j, j < width
    if op == "softmax":
        v = tl.load(x + here, inside, float("-inf")).to(tl.float32)
        v = tl.exp(v - tl.max(v, 1)[:, None])
        v *= 1 / tl.sum(v, 1)[:, None]
    else:
        v = tl.load(x + here, inside, 0.0).to(tl.float32)
        if op == "layer_norm":
            v = tl.where(inside, v - tl.sum(v, 1)[:, None] / width, 0.0)
        v *= tl.rsqrt(tl.sum(v * v, 1)[:, None] / width + eps)
        v *= tl.load(first + j, inside).to(tl.float32)
        if op == "layer_norm":
            v += tl.load(second + j, inside).to(tl.float32)
    tl.store(out + here, v, inside)


def by_rows(x: Tensor, *rest: Tensor, op: str, rows: int, columns: int, warps: int) -> None:
    *vectors, out = rest
    first, second = [*vectors, x, x][:2]
    row_kernel[(x.shape[0] // rows,)](x, first, second, out, op, EPS, x.shape[1], rows, columns, num_warps=warps)


@triton.jit
def quantize_kernel(x: tl.tensor, out: tl.tensor, scales: tl.tensor, rows: tl.constexpr, width: tl.constexpr) -> None:
    i = tl.program_id(0) * rows + tl.arange(0, rows)
    here = i[:, None] * width + tl.arange(0, width)[None, :]
    v = tl.load(x + here).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v), 1), 1e-30) / 448.0
    tl.store(out + here, (v * (1 / scale)[:, None]).to(tl.float8e4nv))
    tl.store(scales + i, scale)


def triton_quantize(x: Tensor, out: Tensor, scales: Tensor, rows: int, columns: int, warps: int) -> None:
    quantize_kernel[(x.shape[0] // rows,)](x, out, scales, rows, columns, num_warps=warps)


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1).float().clamp(min=1e-30) / 448
    return (x * (1 / scale)[:, None]).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def rows(bench: Bench) -> Iterator[Row]:
    def inputs(height: int, width: int, vectors: int) -> list[Tensor]:
        shapes = [(bench.size(height, min(height, 4)), width), *[(width,)] * vectors]
        return [bench.random(torch.bfloat16, *shape) for shape in shapes]

    families: list[tuple[str, str, int, Callable[..., Tensor]]] = [
        ("softmax", "softmax", 0, lambda x: x.softmax(1)),
        ("rms_norm", "RMSNorm", 1, lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPS)),
        ("layer_norm", "LayerNorm", 2, lambda x, weight, bias: functional.layer_norm(x, bias.shape, weight, bias, EPS)),
    ]
    for op, title, vectors, formula in families:
        for (height, width), configurations, sweep in SHAPES:
            yield Row(
                name=f"{op}_{width}",
                title=f"{title}, bf16, {height}x{width}",
                inputs=partial(inputs, height, width, vectors),
                formula=formula,
                ours=partial(getattr(mgpu.kernels, op), **({"eps": EPS} if vectors else {})),
                peers=triton_peers(partial(by_rows, op=op), *configurations),
                tolerance=1e-2,
                sweep=sweep,
            )
        # Blocks share each row.
        for height in 1, 32:
            yield Row(
                name=f"long_{op}_{height}",
                title=f"{title}, bf16, {height}x{VOCABULARY}",
                inputs=partial(inputs, height, bench.size(VOCABULARY, 33000), vectors),
                formula=formula,
                ours=partial(getattr(mgpu.kernels, op), **({"eps": EPS} if vectors else {})),
                tolerance=1e-2,
                sweep=combinations(tile_columns=[2048, 4096, 8192]),
            )

    (height, width), configurations, sweep = SHAPES[0]
    yield Row(
        name="quantize_fp8",
        title=f"fp8 quantisation by row, bf16, {height}x{width}",
        inputs=partial(inputs, height, width, 0),
        formula=quantize,
        ours=mgpu.kernels.quantize_fp8,
        # Triton's interpreter drops the carry when it rounds to fp8.
        peers=triton_peers(triton_quantize, *configurations) if bench.device == "cuda" else {},
        # One step of e4m3 at the top of its range.
        tolerance=33 / 448,
        sweep=sweep,
    )

    tokens, classes = bench.size(2048, 2), bench.size(VOCABULARY, 33000)
    yield Row(
        name="long_cross_entropy",
        title=f"cross-entropy, bf16, 2048x{VOCABULARY}",
        inputs=lambda: [*inputs(tokens, classes, 0), torch.randint(classes, (tokens,), device=bench.device)],
        formula=lambda logits, labels: functional.cross_entropy(logits, labels)[None],
        reference=lambda logits, labels: functional.cross_entropy(logits.float(), labels)[None],
        ours=lambda logits, labels: mgpu.kernels.cross_entropy(logits, labels)[0][None],
        allocates=True,
        tolerance=1e-2,
    )
