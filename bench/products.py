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
SPLITS = [*combinations(split_k=[1, 2, 4, 8]), {"stream_k": 0}, {"stream_k": 1}]
INT4_LEVELS = [float(code - 16 * (code > 7)) for code in range(16)]
E2M1_LEVELS = [sign * level for sign in (1, -1) for level in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)]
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


def unpacked(x: Tensor, pairs: Tensor, exponents: Tensor, levels: list[float]) -> list[Tensor]:
    """`x`, and in bf16 the weights that have two codes in each byte."""
    codes = torch.stack([pairs & 15, pairs >> 4 & 15], 2).flatten(1)
    scales = exponents.T.bfloat16().exp2().repeat_interleave(codes.shape[1] // len(exponents), 1)
    return [x, x.new_tensor(levels)[codes.int()] * scales]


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

    def layer(m: int, n: int, k: int) -> list[Tensor]:
        """As `linear` takes them. Small sizes stay odd, and long enough to be split."""
        m, n, k = bench.size(m, min(m, 80)), bench.size(n, 64 + n % 2), bench.size(k, 2048 + k % 2 if k > n else 64)
        return [bench.random(torch.bfloat16, m, k), bench.random(torch.bfloat16, n, k) / k**0.5]

    for kind, m, n, k in [
        ("split-K", 16, 1024, 8192),
        ("split-K", 128, 4096, 14336),
        ("stream-K", 512, 11008, 14336),
        ("odd pitch", 4096, 50257, 768),
        ("odd pitch", 4096, 768, 50257),
        ("odd pitch", 16, 768, 50257),
    ]:
        yield product(
            name=f"linear_{m}x{n}x{k}",
            title=f"linear, {kind}, bf16, {m}x{n}x{k}",
            inputs=partial(layer, m, n, k),
            formula=functional.linear,
            ours=mgpu.kernels.matmul,
            arguments=lambda x, weight, out: (x, weight.T, out),
            part_read=1.0 if m == 16 else None,
            operations=2 * m * n * k,
            sweep=[{"repack": 0}, {"repack": 1}] if kind == "odd pitch" else SPLITS,
        )

    def gated_layer() -> list[Tensor]:
        return [*layer(2048, 14336, 4096), layer(1, 14336, 4096)[1]]

    yield product(
        name="linear_swiglu",
        title="linear with a SiLU gate, bf16, 2048x14336x4096",
        inputs=gated_layer,
        formula=lambda x, up, gate: functional.silu(functional.linear(x, gate)) * functional.linear(x, up),
        ours=partial(mgpu.kernels.matmul, activation="silu"),
        arguments=lambda x, up, gate, out: (x, up.T, out, None, None, gate.T),
        # The reference rounds four times.
        tolerance=2e-2,
        operations=4 * 2048 * 14336 * 4096,
    )

    def packed_layer(group_size: int) -> list[Tensor]:
        """The last is the exponent of each scale."""
        n, k = bench.size(28672, 96), bench.size(8192, 256)
        exponents = torch.randint(-9, -6, (k // group_size, n), dtype=torch.int8, device=bench.device)
        x, pairs = bench.random(torch.bfloat16, 16, k), bench.random(torch.int8, n, k // 2)
        return [x, pairs, exponents]

    for name, entry, group_size, levels, scales in [
        ("int4", mgpu.kernels.int4_matmul, 128, INT4_LEVELS, lambda exponents: exponents.bfloat16().exp2()),
        ("MXFP4", mgpu.kernels.mxfp4_matmul, 32, E2M1_LEVELS, lambda exponents: exponents + 127),
    ]:
        unpack = partial(unpacked, levels=levels)
        yield Row(
            name=f"linear_{name.lower()}",
            title=f"linear, {name} weights against cuBLAS in bf16, 16x28672x8192",
            inputs=partial(packed_layer, group_size),
            formula=partial(lambda unpack, *inputs: functional.linear(*unpack(*inputs)), unpack),
            ours=entry,
            arguments=partial(lambda scales, x, pairs, exponents, out: (x, pairs.T, scales(exponents), out), scales),
            libraries={"eager": [Library(functional.linear, arrange=unpack)]},
            against_torch=False,
            tolerance=1e-2,
            operations=2 * 16 * 28672 * 8192,
            sweep=[{"split_k": 1}, {"stream_k": 1}, {"stages": 8}, tile(192, 16, consumers=3)],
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
