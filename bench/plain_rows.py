# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Plain programs without a product: reductions, a scan and element-wise work."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
import triton.language as tl
from plain import LOG2E, Program, Schedule, plain, silu, tiles_of_output
from row import Bench, Row
from torch import Tensor
from torch.nn import functional

BF16 = torch.bfloat16


@triton.jit
def softmax_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, y = arrays[:2]
    here = i * depth + tl.arange(0, depth)
    row = tl.load(x + here).to(tl.float32)
    powers = tl.exp2((row - tl.max(row)) * LOG2E)
    tl.store(y + here, powers * (1 / tl.sum(powers)))


@triton.jit
def layer_norm_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, weight, bias, y = arrays[:4]
    columns = tl.arange(0, 1024)[None, :]
    here, inside = (i * 4 + tl.arange(0, 4)[:, None]) * depth + columns, columns < depth
    values = tl.load(x + here, inside, 0.0).to(tl.float32)
    values = tl.where(inside, values - tl.sum(values, 1)[:, None] * (1 / depth), 0.0)
    values *= tl.rsqrt(tl.sum(values * values, 1) * (1 / depth) + 1e-5)[:, None]
    gains, offsets = tl.load(weight + columns, inside), tl.load(bias + columns, inside)
    tl.store(y + here, values * gains.to(tl.float32) + offsets.to(tl.float32), inside)


@triton.jit
def column_sum_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, y = arrays[:2]
    total = tl.zeros((128, 64), tl.float32)
    for first in tl.range(0, height, 128, num_stages=4):
        total += x.load([first, i * 64]).to(tl.float32)
    tl.store(y + i * 64 + tl.arange(0, 64), tl.sum(total, 0))


@triton.jit
def row_scan_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, y = arrays[:2]
    carry = 0.0
    for first in range(0, depth, 4096):
        here = i * depth + first + tl.arange(0, 4096)
        values = tl.load(x + here)
        tl.store(y + here, tl.cumsum(values) + carry)
        carry += tl.sum(values)


@triton.jit
def transposed_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, gate, y = arrays[:3]
    values = silu(x.load([j * 64, i * 64]).T.to(tl.float32)) * gate.load([i * 64, j * 64]).to(tl.float32)
    y.store([i * 64, j * 64], values.to(y.dtype))


def each_row(x: Tensor, *_: Tensor) -> tuple[int]:
    return (len(x),)


without_products = partial(Program, has_products=False)
SHORT_SOFTMAX = without_products(
    plain("softmax_4096"), each_row, softmax_tile, [None] * 2, schedules=[Schedule(4, 1), Schedule(8, 1)]
)
LONG_SOFTMAX = without_products(
    plain("softmax_32768"), each_row, softmax_tile, [None] * 2, schedules=[Schedule(32, 1), Schedule(16, 1)]
)
LAYER_NORM = without_products(
    plain("layer_norm"),
    lambda x, *_: (triton.cdiv(len(x), 4),),
    layer_norm_tile,
    [None] * 4,
    schedules=[Schedule(4, 1), Schedule(2, 1)],
)
COLUMN_SUM = without_products(
    plain("column_sum"),
    lambda x, y: (triton.cdiv(len(y), 64),),
    column_sum_tile,
    [(128, 64), None],
    schedules=[Schedule(8, 1), Schedule(4, 1)],
)
ROW_SCAN = without_products(
    plain("row_scan"), each_row, row_scan_tile, [None] * 2, schedules=[Schedule(8, 1), Schedule(4, 1)]
)
TRANSPOSED = without_products(
    plain("transposed_gate"),
    tiles_of_output(64, 64),
    transposed_tile,
    [(64, 64)] * 3,
    schedules=[Schedule(4, 1, band=1), Schedule(4, 1, band=8)],
)


def rows(bench: Bench) -> Iterator[Row]:
    def matrix(height: int, width: int, dtype: torch.dtype = BF16) -> list[Tensor]:
        return [bench.random(dtype, bench.size(height, 4), width)]

    for program, height, width in [(SHORT_SOFTMAX, 32768, 4096), (LONG_SOFTMAX, 4096, 32768)]:
        yield program.row(
            bench,
            title=f"softmax, bf16, {height}x{width}",
            inputs=partial(matrix, height, width),
            formula=lambda x: x.softmax(1),
        )
    yield LAYER_NORM.row(
        bench,
        title="LayerNorm, bf16, 131072x768",
        inputs=lambda: [*matrix(131072, 768), bench.random(BF16, 768), bench.random(BF16, 768)],
        formula=lambda x, weight, bias: functional.layer_norm(x, bias.shape, weight, bias, 1e-5),
    )
    yield COLUMN_SUM.row(
        bench,
        title="column sums, bf16, 16384x16384",
        inputs=partial(matrix, 16384, bench.size(16384, 128)),
        formula=lambda x: x.sum(0, dtype=torch.float32),
        tolerance=1e-4,
    )
    yield ROW_SCAN.row(
        bench,
        title="running sums of rows, f32, 4096x16384",
        inputs=partial(matrix, 4096, 16384, torch.float32),
        formula=lambda x: x.cumsum(1),
        tolerance=1e-4,
    )
    side = bench.size(8192, 72)
    yield TRANSPOSED.row(
        bench,
        title="silu(x.T) * gate, bf16, 8192x8192",
        inputs=lambda: [bench.random(BF16, side, side) for _ in range(2)],
        formula=lambda x, gate: (functional.silu(x.T.float()) * gate).to(BF16),
    )
