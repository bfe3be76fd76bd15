# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Matrix products, titled M x N x K. Eager PyTorch is cuBLAS here."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mgpu
import pallas
import torch
import triton
import triton.language as tl
from row import Bench, Kernel, Knobs, Library, Row, combinations
from torch import Tensor
from torch.nn import functional
from triton.tools.tensor_descriptor import TensorDescriptor

FP8 = torch.float8_e4m3fn


def tile(m: int, n: int, **others: int) -> Knobs:
    return {"tile_m": m, "tile_n": n, **others}


LARGE = [
    *combinations(stages=[3, 4], cluster=[1, 2]),
    *combinations(band=[2, 4, 16]),
    {"cluster": 1, "band": 16},
    {"early_launch": 0},
    {"transposed": 1},
    tile(256, 128, band=4),
    tile(256, 160, side_by_side=1, transposed=1),
    tile(256, 192, side_by_side=1),
    tile(128, 192),
    tile(192, 192, consumers=3, band=6),
    tile(128, 128),
    tile(128, 128, ping_pong=1),
    tile(128, 128, ping_pong=1, stages=5),
    tile(128, 192, ping_pong=1),
    tile(64, 256, ping_pong=1, band=16),
]
# Fewer, for rows whose launches take long.
LONG = [{"stages": 3}, {"cluster": 1, "band": 16}, {"band": 4}, tile(256, 128, band=4), tile(128, 192, ping_pong=1)]
NARROW = [
    *combinations(stages=[4, 6, 10]),
    *combinations(tile_k=[64, 256]),
    {"cluster": 2},
    {"early_launch": 0},
    tile(128, 16, consumers=2),
    tile(64, 64, transposed=0),
]
PROMOTED = [{"stages": 3}, {"cluster": 1, "band": 16}, tile(128, 192), tile(128, 128), tile(192, 128, consumers=3)]


@triton.jit
def matmul_kernel(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    bias: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    blocks: tl.constexpr,
    gelu: tl.constexpr,
) -> None:
    """Persistent, with TMA, and in bands of eight rows of tiles."""
    down, across = tl.cdiv(m, rows), tl.cdiv(n, columns)
    for number in tl.range(tl.program_id(0), down * across, blocks, flatten=True):
        i, j = tl.swizzle2d(number // across, number % across, down, across, 8)
        total = tl.zeros((rows, columns), tl.float32)
        for step in range(tl.cdiv(k, depth)):
            total = tl.dot(a.load([i * rows, step * depth]), b.load([step * depth, j * columns]), total)
        if gelu:
            here = j * columns + tl.arange(0, columns)
            total += tl.load(bias + here, here < n).to(tl.float32)[None, :]
            total *= 0.5 + 0.5 * tl.erf(total * 0.7071067811865476)
        out.store([i * rows, j * columns], total.to(tl.bfloat16))


def triton_matmul(a: Tensor, b: Tensor, *rest: Tensor, sizes: tuple[int, int, int, int], step: int) -> None:
    """`rest` is the output, after a bias if GELU is wanted. `step` is that of the rows of `a`."""
    (rows, columns, depth, stages), a, out = sizes, a[::step], rest[-1]
    (m, n), k = out.shape, a.shape[1]
    blocks = torch.cuda.get_device_properties(a.device).multi_processor_count
    boxes = [(a, [rows, depth]), (b, [depth, columns]), (out, [rows, columns])]
    arrays = [*(TensorDescriptor.from_tensor(x, box) for x, box in boxes), rest[0]]
    constants = (m, n, k, rows, columns, depth, blocks, len(rest) == 2)
    matmul_kernel[(blocks,)](*arrays, *constants, num_warps=8 if rows == 128 else 4, num_stages=stages)


def scaled(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, fast: bool) -> Tensor:
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16, use_fast_accum=fast)


def rows(bench: Bench) -> Iterator[Row]:
    def factors(m: int, n: int, k: int, biased: bool = False) -> list[Tensor]:
        m, n, k = bench.size(m, min(m, 80)), bench.size(n, 96), bench.size(k, 80)
        # Sums of about 1, where GELU bends.
        a, b = bench.random(torch.bfloat16, m, k), bench.random(torch.bfloat16, k, n) / k**0.5
        return [a, b, bench.random(torch.bfloat16, n)] if biased else [a, b]

    def peers(narrow: bool = False, step: int = 1) -> dict[str, list[Kernel]]:
        shapes = [(16, 64, 128, 6), (16, 64, 256, 4)] if narrow else [(128, 256, 64, 3), (128, 128, 64, 5)]
        # Triton's interpreter cannot multiply bf16.
        usable = shapes if bench.device == "cuda" else []
        return {"Triton": [partial(triton_matmul, sizes=sizes, step=step) for sizes in usable]}

    def product(formula: Callable[..., Tensor], **others: Any) -> Row:
        """torch.compile would only call cuBLAS too."""
        defaults: dict[str, Any] = {"tolerance": 1e-2, "part_read": None, "against_torch": False}
        return Row(formula=formula, libraries={"eager": [Library(formula)]}, **(defaults | others))

    for m, n, k, sweep in [
        (4096, 4096, 4096, LARGE),
        (8192, 8192, 8192, LONG),
        (4096, 14336, 4096, LONG),
        (16, 8192, 8192, NARROW),
        (2048, 2048, 2048, LARGE),
        (4000, 5000, 3000, LARGE),
    ]:
        whole_tiles = not bench.small and m % 256 == n % 256 == 0
        yield product(
            name=f"matmul_{m}x{n}x{k}",
            title=f"matmul, bf16, {m}x{n}x{k}",
            inputs=partial(factors, m, n, k),
            formula=torch.mm,
            ours=mgpu.kernels.matmul,
            peers=peers(narrow=m == 16),
            foreign={"Pallas": pallas.matmuls() if whole_tiles else []},
            part_read=1.0 if m == 16 else None,
            operations=2 * m * n * k,
            sweep=sweep,
        )
    yield product(
        name="matmul_every_other_row",
        title="matmul of x[::2], bf16, 4096x4096x4096",
        inputs=partial(factors, 8192, 4096, 4096),
        formula=lambda x, b: x[::2] @ b,
        ours=mgpu.kernels.matmul,
        arguments=lambda x, b, out: (x[::2], b, out),
        peers=peers(step=2),
        operations=2 * 4096**3,
    )
    yield Row(
        name="matmul_gelu",
        title="matmul with bias and GELU, bf16, 4096x4096x4096",
        inputs=partial(factors, 4096, 4096, 4096, biased=True),
        formula=lambda a, b, bias: functional.gelu(torch.addmm(bias, a, b)),
        ours=partial(mgpu.kernels.matmul, activation="gelu"),
        arguments=lambda a, b, bias, out: (a, b, out, bias),
        peers=peers(),
        operations=2 * 4096**3,
        part_read=None,
        # The reference rounds twice.
        tolerance=2e-2,
        sweep=[*LONG, tile(128, 128, ping_pong=1), tile(64, 256, ping_pong=1, band=16)],
    )

    def fp8_factors() -> list[Tensor]:
        a, b = (bench.random(torch.bfloat16, *[bench.size(8192, 96)] * 2).to(FP8) for _ in range(2))
        return [a, b.t(), torch.tensor(0.25, device=bench.device), torch.tensor(0.05, device=bench.device)]

    for fast in (False, True):
        yield product(
            name="matmul_fp8_fast" if fast else "matmul_fp8",
            title=f"matmul, fp8{' with fast accumulation' if fast else ''}, 8192x8192x8192",
            inputs=fp8_factors,
            formula=partial(scaled, fast=fast),
            ours=partial(mgpu.kernels.scaled_matmul, fast_accumulation=fast),
            tolerance=2e-2,
            operations=2 * 8192**3,
            sweep=LONG if fast else PROMOTED,
        )
