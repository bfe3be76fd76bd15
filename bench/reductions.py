# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Rows that go along an axis once: sums, maxima, argmax and the cumulative sum."""

from collections.abc import Iterator
from functools import partial

import mgpu
import torch
import triton
import triton.language as tl
from row import Bench, Row, tiles, triton_peers
from torch import Tensor

WIDTH = 4096
WHOLE_ROWS = ((1, WIDTH, 2), (1, WIDTH, 4), (2, WIDTH, 8), (4, WIDTH, 4))
# The most parts into which the rows of a column sum are split.
MOST_PARTS = 128


@triton.jit
def row_kernel(x: tl.tensor, out: tl.tensor, op: tl.constexpr, rows: tl.constexpr, width: tl.constexpr) -> None:
    i = tl.program_id(0) * rows + tl.arange(0, rows)
    here = i[:, None] * width + tl.arange(0, width)[None, :]
    v = tl.load(x + here)
    if op == "sum":
        tl.store(out + i, tl.sum(v.to(tl.int32), 1))
    elif op == "max":
        tl.store(out + i, tl.max(v, 1))
    elif op == "argmax":
        tl.store(out + i, tl.argmax(v.to(tl.float32), 1))
    else:
        tl.store(out + here, tl.cumsum(v, 1))


def by_rows(x: Tensor, out: Tensor, op: str, rows: int, columns: int, warps: int) -> None:
    row_kernel[(x.shape[0] // rows,)](x, out, op, rows, columns, num_warps=warps)


@triton.jit
def column_kernel(
    x: tl.tensor, out: tl.tensor, height: tl.constexpr, width: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr
) -> None:
    """Sums part `program_id(1)`, of `height` rows, into that row of `out`."""
    j = tl.program_id(0) * columns + tl.arange(0, columns)
    first = x + (tl.program_id(1) * height + tl.arange(0, rows)[:, None]) * width + j[None, :]
    total = tl.zeros((rows, columns), tl.float32)
    for i in range(0, height, rows):
        total += tl.load(first + i * width).to(tl.float32)
    tl.store(out + tl.program_id(1) * width + j, tl.sum(total, 0))


def by_columns(x: Tensor, workspace: Tensor, out: Tensor, rows: int, columns: int, warps: int) -> None:
    height, width = x.shape
    parts = min(1024 * columns // width, MOST_PARTS, height // rows)
    column_kernel[(width // columns, parts)](x, workspace, height // parts, width, rows, columns, num_warps=warps)
    column_kernel[(width // 32, 1)](workspace, out, parts, width, parts, 32)


def positive(bench: Bench, dtype: torch.dtype, shape: tuple[int, ...]) -> list[Tensor]:
    """A lone sum that cancels would have a large relative error."""
    return [bench.random(dtype, *shape).abs()]


def along(x: Tensor, op: str, axis: int) -> Tensor:
    return getattr(x, op)(axis)


def rows(bench: Bench) -> Iterator[Row]:
    height = bench.size(65536, 8)

    def matrix(dtype: torch.dtype, height: int = height) -> list[Tensor]:
        return [bench.random(dtype, height, WIDTH)]

    def sweep(dtype: torch.dtype) -> list[dict[str, int]]:
        shapes = [(rows, size // rows // dtype.itemsize) for size in (4096, 8192, 16384, 32768) for rows in (1, 4)]
        return tiles(*((rows, columns) for rows, columns in shapes if columns <= WIDTH))

    yield Row(
        name="row_sum_i8",
        title="row sum, i8 into i64, 65536x4096",
        inputs=partial(matrix, torch.int8),
        formula=lambda x: x.sum(1),
        ours=partial(mgpu.kernels.reduce, op="sum"),
        peers=triton_peers(partial(by_rows, op="sum"), *WHOLE_ROWS),
        sweep=sweep(torch.int8),
    )
    for name, dtype in [("i8", torch.int8), ("bf16", torch.bfloat16), ("i64", torch.int64)]:
        yield Row(
            name=f"row_max_{name}",
            title=f"row max, {name}, 65536x4096",
            inputs=partial(matrix, dtype),
            formula=lambda x: x.amax(1),
            ours=partial(mgpu.kernels.reduce, op="max"),
            peers=triton_peers(partial(by_rows, op="max"), *WHOLE_ROWS),
            sweep=sweep(dtype),
        )
    yield Row(
        name="column_sum",
        title="column sum, bf16 into f32, 65536x4096",
        inputs=lambda: [
            *matrix(torch.bfloat16, bench.size(65536, 256)),
            bench.random(torch.float32, MOST_PARTS * WIDTH),
        ],
        formula=lambda x, _: x.sum(0, dtype=torch.float32),
        ours=partial(mgpu.kernels.reduce, op="sum", axis=0),
        arguments=lambda x, workspace, out: (x, out, workspace),
        peers=triton_peers(by_columns, (32, 128, 4), (16, 256, 4), (16, 512, 8)),
        tolerance=1e-4,
        sweep=[
            {**tile, "blocks": blocks}
            for tile in tiles((128, 32), (128, 64), (256, 16), (256, 32), (512, 16))
            for blocks in (512, 1024, 2048)
        ],
    )
    yield Row(
        name="argmax",
        title="row argmax, bf16, 65536x4096",
        inputs=partial(matrix, torch.bfloat16),
        formula=lambda x: x.argmax(1),
        ours=mgpu.kernels.argmax,
        peers=triton_peers(partial(by_rows, op="argmax"), *WHOLE_ROWS),
        sweep=sweep(torch.bfloat16),
    )
    yield Row(
        name="cumsum",
        title="row cumulative sum, f32, 32768x4096",
        inputs=partial(matrix, torch.float32, height // 2),
        formula=lambda x: x.cumsum(1),
        ours=mgpu.kernels.cumsum,
        peers=triton_peers(partial(by_rows, op="cumsum"), (1, WIDTH, 4), (1, WIDTH, 8), (1, WIDTH, 16)),
        tolerance=1e-4,
        sweep=sweep(torch.float32),
    )

    # With few results, blocks share the axis.
    vocabulary, long = bench.size(128256, 24000), bench.size(1 << 24, 24000)
    few: list[tuple[str, str, torch.dtype, tuple[int, ...], str, int]] = [
        ("long_sum", "sum of one row, f32, 2²⁴", torch.float32, (1, long), "sum", 1),
        ("narrow_sum", "column sum, f32, 2²⁰x16", torch.float32, (long // 16, 16), "sum", 0),
        ("long_argmax", "row argmax, bf16, 4x128256", torch.bfloat16, (4, vocabulary), "argmax", 1),
        ("long_cumsum", "cumulative sum of one row, f32, 2²⁴", torch.float32, (long,), "cumsum", 0),
        ("vocabulary_cumsum", "row cumulative sum, f32, 4x128256", torch.float32, (4, vocabulary), "cumsum", 1),
        ("column_cumsum", "column cumulative sum, f32, 65536x256", torch.float32, (long // 256, 256), "cumsum", 0),
    ]
    for name, title, dtype, shape, op, axis in few:
        entry = partial(mgpu.kernels.reduce, op="sum") if op == "sum" else getattr(mgpu.kernels, op)
        yield Row(
            name=name,
            title=title,
            inputs=partial(positive, bench, dtype, shape),
            formula=partial(along, op=op, axis=axis),
            ours=partial(entry, axis=axis),
            tolerance=0 if op == "argmax" else 1e-4,
        )
