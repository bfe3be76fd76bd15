# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Plain programs that are matrix products, titled M x N x K."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from plain import EXAMPLES, Program, Schedule, gelu, plain, silu, tiles_of_output
from row import Bench, Library, Row
from torch import Tensor
from torch.nn import functional

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@triton.jit
def matmul_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, b, c = arrays[:3]
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(a.load([i * 128, k]), b.load([k, j * 256]), total)
    c.store([i * 128, j * 256], total.to(c.dtype))


@triton.jit
def residual_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, b, bias, residual, c = arrays[:5]
    total = tl.zeros((128, 128), tl.float32)
    for k in range(0, height, 64):
        total = tl.dot(a.load([k, i * 128]).T, b.load([k, j * 128]), total)
    total = gelu(total + tl.load(bias + j * 128 + tl.arange(0, 128)).to(tl.float32)[None, :])
    c.store([i * 128, j * 128], (total + residual.load([i * 128, j * 128]).to(tl.float32)).to(c.dtype))


@triton.jit
def swiglu_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, gate, up, c = arrays[:4]
    gates, ups = tl.zeros((128, 128), tl.float32), tl.zeros((128, 128), tl.float32)
    for k in range(0, depth, 64):
        x = a.load([i * 128, k])
        gates = tl.dot(x, gate.load([j * 128, k]).T, gates)
        ups = tl.dot(x, up.load([j * 128, k]).T, ups)
    c.store([i * 128, j * 128], (silu(gates) * ups).to(c.dtype))


@triton.jit
def int8_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    """Transposed, since Triton keeps only a left factor in registers."""
    a, w, scales, c = arrays[:4]
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, 64):
        scale = tl.load(scales + k // 128 * height + j * 128 + tl.arange(0, 128))
        total = tl.dot(w.load([k, j * 128]).T.to(c.dtype) * scale[:, None], a.load([i * 256, k]).T, total)
    c.store([i * 256, j * 128], total.to(c.dtype).T)


@triton.jit
def int4_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    """Transposed likewise."""
    a, w, scales, c = arrays[:4]
    total = tl.zeros((64, 16), tl.float32)
    for k in range(depth // 128):
        pairs, scale = w.load([j * 64, k * 64]), tl.load(scales + k * height + j * 64 + tl.arange(0, 64))
        levels = tl.interleave(pairs << 4 >> 4, pairs >> 4).to(c.dtype)
        total = tl.dot(levels * scale[:, None], a.load([i * 16, k * 128]).T, total)
    c.store([i * 16, j * 64], total.to(c.dtype).T)


@triton.jit
def fp8_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, b, a_scales, b_scales, c = arrays[:5]
    total = tl.zeros((128, 128), tl.float32)
    for k in range(depth // 128):
        scale = tl.load(a_scales + k * height + i * 128 + tl.arange(0, 128))
        scale *= tl.load(b_scales + j * (depth // 128) + k)
        total += tl.dot(a.load([i * 128, k * 128]), b.load([j * 128, k * 128]).T) * scale[:, None]
    c.store([i * 128, j * 128], total.to(c.dtype))


@triton.jit
def experts_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, w, experts, c = arrays[:4]
    first, total = tl.load(experts + i) * height + j * 256, tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(a.load([i * 128, k]), w.load([first, k]).T, total)
    c.store([i * 128, j * 256], total.to(c.dtype))


@triton.jit
def skinny_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, w, c = arrays[:3]
    total = tl.zeros((16, 64), tl.float32)
    for k in range(0, depth, 256):
        total = tl.dot(a.load([i * 16, k]), w.load([j * 64, k]).T, total)
    c.store([i * 16, j * 64], total.to(c.dtype))


@triton.jit
def batched_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    a, b, c = arrays[:3]
    total = tl.zeros((128, 128), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(a.load([n * height + i * 128, k]), b.load([n * depth + k, j * 128]), total)
    c.store([n * height + i * 128, j * 128], total.to(c.dtype))


def width_and_depth(a: Tensor, *rest: Tensor) -> tuple[int, int]:
    return rest[-1].shape[1], a.shape[1]


def product(name: str, tile: Any, boxes: list[Any], schedules: list[Schedule], **others: Any) -> Program:
    return Program(plain(name), tiles_of_output(*boxes[-1]), tile, boxes, schedules=schedules, **others)


MATMUL = product(
    "matmul",
    matmul_tile,
    [(128, 64), (64, 256), (128, 256)],
    [Schedule(8, 3, resident=1, band=16, flatten=True), Schedule(8, 3, resident=1, band=8, flatten=True)],
)
RESIDUAL = product(
    "residual",
    residual_tile,
    [(64, 128), (64, 128), None, (128, 128), (128, 128)],
    [Schedule(4, 4, resident=1, band=8, flatten=True), Schedule(4, 3, band=16)],
)
SWIGLU = product(
    "swiglu", swiglu_tile, [(128, 64)] * 3 + [(128, 128)], [Schedule(8, 4, band=8), Schedule(8, 3, resident=1, band=8)]
)
INT8 = product(
    "int8_weights",
    int8_tile,
    [(256, 64), (64, 128), None, (256, 128)],
    [Schedule(8, 3, band=4), Schedule(8, 4, band=4)],
    sizes=width_and_depth,
)
INT4 = product(
    "int4_weights",
    int4_tile,
    [(16, 128), (64, 64), None, (16, 64)],
    [Schedule(4, 3), Schedule(4, 4)],
    sizes=width_and_depth,
)
FP8_BLOCKS = product(
    "fp8_blocks",
    fp8_tile,
    [(128, 128), (128, 128), None, None, (128, 128)],
    [Schedule(4, 4, resident=1, band=8, specialised=True), Schedule(8, 4, band=8)],
)
EXPERTS = product(
    "experts",
    experts_tile,
    [(128, 64), (256, 64), None, (128, 256)],
    [Schedule(8, 3, resident=1, band=16, flatten=True), Schedule(4, 3, resident=1, band=8, specialised=True)],
    sizes=width_and_depth,
)
SKINNY = product("skinny", skinny_tile, [(16, 256), (64, 256), (16, 64)], [Schedule(4, 4), Schedule(4, 5)])
BATCHED = product(
    "batched",
    batched_tile,
    [(128, 64), (64, 128), (128, 128)],
    [Schedule(4, 4, resident=1, specialised=True), Schedule(8, 2, resident=2, flatten=True)],
)


def in_f32(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: formula(*(x.float() for x in inputs)).to(BF16)


def int4_formula(a: Tensor, w: Tensor, scales: Tensor) -> Tensor:
    levels = torch.stack([w << 4 >> 4, w >> 4], 2).flatten(1)
    return in_f32(functional.linear)(a, levels * scales.T.repeat_interleave(128, 1))


def fp8_formula(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    b = b * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return (a * a_scales.T.repeat_interleave(128, 1)) @ b.T


def experts_formula(a: Tensor, w: Tensor, experts: Tensor) -> Tensor:
    return torch.cat([functional.linear(x, w[expert]) for x, expert in zip(a.split(128), experts.tolist())])


def stock(bench: Bench, semantics: str, rows: int, columns: int) -> Row:
    n, tiles = bench.size(4096, 80), tiles_of_output(rows, columns)
    program = Program(EXAMPLES / "stock" / f"{semantics}_matmul.mlir", lambda *xs: (tiles(*xs)[0] * tiles(*xs)[1],))

    def cublas(a: Tensor, b: Tensor, c: Tensor) -> None:
        torch.addmm(c, a, b, out_dtype=torch.float32, out=c)

    return program.row(
        bench,
        name=f"stock_{semantics}",
        title=f"stock MLIR's c += a @ b, {semantics} semantics, f16 into f32, 4096x4096x4096",
        inputs=lambda: [bench.random(torch.float16, n, n) for _ in "ab"],
        formula=lambda a, b: a.float() @ b.float() + 100,
        start=100,
        peers={"cuBLAS": [cublas] if bench.device == "cuda" else []},
        tolerance=1e-3,
        part_read=None,
        operations=2 * n**3,
    )


def rows(bench: Bench) -> Iterator[Row]:
    random = partial(bench.random, BF16)

    def weights(depth: int, *shape: int) -> Tensor:
        """For sums of about 1, where activations bend."""
        return random(*shape) / depth**0.5

    def scales(dtype: torch.dtype, *shape: int) -> Tensor:
        return (torch.rand(shape, device=bench.device) + 0.5).to(dtype)

    def row(
        program: Program,
        title: str,
        shape: tuple[int, int, int],
        inputs: Callable[[int, int, int], list[Tensor]],
        formula: Callable[..., Tensor],
        count: int = 1,
        **others: Any,
    ) -> Row:
        """`count` is that of the products of this shape."""
        m, n, k = (bench.size(extent, min(extent, small)) for extent, small in zip(shape, (128, 256, 256)))
        title, fields = f"{title}, {'x'.join(map(str, shape))}", {"part_read": None} | others
        return program.row(
            bench,
            title=title,
            inputs=partial(inputs, m, n, k),
            formula=formula,
            operations=2 * count * m * n * k,
            **fields,
        )

    def cublas(function: Callable[..., Tensor]) -> dict[str, list[Library]]:
        return {"cuBLAS": [Library(function)]}

    for size in (4096, 8192):
        yield row(
            MATMUL,
            "matmul, bf16",
            (size, size, size),
            lambda m, n, k: [random(m, k), weights(k, k, n)],
            in_f32(torch.mm),
            name=f"plain_matmul_{size}",
            libraries=cublas(torch.mm),
        )
    yield row(
        RESIDUAL,
        "transposed A, bias, GELU and a residual, bf16",
        (4096, 4096, 4096),
        lambda m, n, k: [random(k, m), weights(k, k, n), random(n), random(m, n)],
        in_f32(lambda a, b, bias, residual: functional.gelu(a.T @ b + bias, approximate="tanh") + residual),
    )
    yield row(
        SWIGLU,
        "SwiGLU of two products, bf16",
        (4096, 4096, 4096),
        lambda m, n, k: [random(m, k), weights(k, n, k), weights(k, n, k)],
        in_f32(lambda a, gate, up: functional.silu(a @ gate.T) * (a @ up.T)),
        count=2,
    )
    yield row(
        INT8,
        "int8 weights in groups of 128",
        (4096, 4096, 4096),
        lambda m, n, k: [random(m, k), bench.random(torch.int8, k, n), scales(BF16, k // 128, n)],
        lambda a, w, scale: in_f32(torch.mm)(a, w * scale.repeat_interleave(128, 0)),
    )
    yield row(
        INT4,
        "int4 weights in groups of 128",
        (16, 28672, 8192),
        lambda m, n, k: [random(m, k), bench.random(torch.int8, n, k // 2), scales(BF16, k // 128, n)],
        int4_formula,
        part_read=1.0,
    )
    yield row(
        FP8_BLOCKS,
        "fp8 with scales for blocks of 128",
        (4096, 8192, 4096),
        lambda m, n, k: [
            *(random(extent, k).to(FP8) for extent in (m, n)),
            scales(torch.float32, k // 128, m),
            scales(torch.float32, n // 128, k // 128),
        ],
        in_f32(fp8_formula),
    )
    yield row(
        EXPERTS,
        "grouped by 8 experts, bf16",
        (16384, 4096, 2048),
        lambda m, n, k: [
            random(m, k),
            weights(k, 8, n, k),
            torch.randint(8, (m // 128,), dtype=torch.int32, device=bench.device).sort().values,
        ],
        experts_formula,
    )
    yield row(
        SKINNY,
        "skinny, bf16",
        (16, 8192, 8192),
        lambda m, n, k: [random(m, k), weights(k, n, k)],
        in_f32(functional.linear),
        libraries=cublas(functional.linear),
        part_read=1.0,
    )
    batch = bench.size(128, 2)
    yield row(
        BATCHED,
        "a batch of 128, bf16",
        (1024, 1024, 128),
        lambda m, n, k: [random(batch, m, k), random(batch, k, n)],
        in_f32(torch.bmm),
        count=batch,
        libraries=cublas(torch.bmm),
        part_read=1.0,
    )
    yield stock(bench, "warpgroup", 64, 128)
    yield stock(bench, "block", 128, 256)
