# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Rows that move data: copies, strided views, transposes, RoPE and the paged gather."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import mgpu
import torch
import triton
import triton.language as tl
from row import Bench, Row, combinations, tiles, triton_peers
from torch import Tensor

FLAT = ((1, 1024, 4), (1, 2048, 8), (1, 4096, 8))
SQUARE = ((32, 32, 4), (64, 64, 4), (64, 64, 8), (128, 128, 8))
FLAT_SWEEP = [*tiles((1, 512), (1, 2048), (1, 4096)), *combinations(resident_blocks=[0, 6, 12])]


@triton.jit
def strided_kernel(
    x: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    first: tl.constexpr,
    row_stride: tl.constexpr,
    column_stride: tl.constexpr,
    adds: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    across = (width + columns - 1) // columns
    i = tl.program_id(0) // across * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(0) % across * columns + tl.arange(0, columns)[None, :]
    inside = (i < height) & (j < width)
    source = first + i * row_stride + j * column_stride
    value = tl.load(x + source, inside)
    if adds:
        value += tl.load(y + source, inside)
    tl.store(out + i * width + j, value, inside)


def strided(*tensors: Tensor, view: tuple[int, int, int], rows: int, columns: int, warps: int) -> None:
    """Copies one input, or adds two, through a `view` of a first element and two strides."""
    *inputs, out = tensors
    height, width = out.numel() // out.shape[-1], out.shape[-1]
    grid = (triton.cdiv(height, rows) * triton.cdiv(width, columns),)
    adds = len(inputs) == 2
    strided_kernel[grid](inputs[0], inputs[-1], out, height, width, *view, adds, rows, columns, num_warps=warps)


@triton.jit
def rope_kernel(
    x: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    out: tl.tensor,
    tokens: tl.constexpr,
    heads: tl.constexpr,
    rows: tl.constexpr,
    width: tl.constexpr,
) -> None:
    first = tl.program_id(0) * rows
    here = (first + tl.arange(0, rows)[:, None]) * width + tl.arange(0, width)[None, :]
    angles = first // heads % tokens * (width // 2) + tl.arange(0, width // 2)[None, :]
    even, odd = tl.split(tl.reshape(tl.load(x + here).to(tl.float32), (rows, width // 2, 2)))
    c, s = tl.load(cos + angles), tl.load(sin + angles)
    tl.store(out + here, tl.reshape(tl.join(even * c - odd * s, even * s + odd * c), (rows, width)))


def triton_rope(x: Tensor, cos: Tensor, sin: Tensor, out: Tensor, rows: int, columns: int, warps: int) -> None:
    grid = (x.numel() // (rows * columns),)
    rope_kernel[grid](x, cos, sin, out, x.shape[1], x.shape[2], rows, columns, num_warps=warps)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd, cos, sin = x[..., 0::2].float(), x[..., 1::2].float(), cos[:, None], sin[:, None]
    return torch.stack(((even * cos - odd * sin).to(x.dtype), (even * sin + odd * cos).to(x.dtype)), -1).flatten(-2)


@triton.jit
def gather_kernel(cache: tl.tensor, table: tl.tensor, out: tl.tensor, page: tl.constexpr, part: tl.constexpr) -> None:
    entry = tl.program_id(0) // (page // part)
    within = tl.program_id(0) % (page // part) * part + tl.arange(0, part)
    tl.store(out + entry * page + within, tl.load(cache + tl.load(table + entry) * page + within))


def triton_gather(cache: Tensor, table: Tensor, out: Tensor, rows: int, columns: int, warps: int) -> None:
    part = rows * columns
    gather_kernel[(out.numel() // part,)](cache, table, out, cache.stride(0), part, num_warps=warps)


def reversed_view(x: Tensor, out: Tensor) -> tuple[object, Tensor]:
    """PyTorch has no negative strides."""
    if not x.is_cuda:
        return x.numpy()[::-1], out
    import cupy

    return cupy.from_dlpack(x)[::-1], out


def copy_on_stream_of_torch(x: object, out: Tensor, **options: Any) -> None:
    mgpu.kernels.copy(x, out, stream=torch.cuda.current_stream().cuda_stream if out.is_cuda else None, **options)


def rows(bench: Bench) -> Iterator[Row]:
    row = partial(Row, also_unchecked=True)
    f32, bf16 = partial(bench.random, torch.float32), partial(bench.random, torch.bfloat16)
    length, side = bench.size(1 << 28, 1 << 13), bench.size(16384, 128)
    add = partial(mgpu.kernels.binary, op="add")

    yield row(
        name="copy",
        title="copy of 1 GiB",
        inputs=lambda: [f32(length)],
        formula=lambda x: x.clone(),
        ours=mgpu.kernels.copy,
        peers=triton_peers(partial(strided, view=(0, 0, 1)), *FLAT),
        sweep=FLAT_SWEEP,
    )
    yield row(
        name="add",
        title="dense add, 2²⁸ f32",
        inputs=lambda: [f32(length), f32(length)],
        formula=lambda x, y: x + y,
        ours=add,
        peers=triton_peers(partial(strided, view=(0, 0, 1)), *FLAT),
        sweep=FLAT_SWEEP,
    )
    yield row(
        name="reverse",
        title="x[::-1], 2²⁸ f32",
        inputs=lambda: [f32(length)],
        formula=lambda x: x.flip(0),
        ours=copy_on_stream_of_torch,
        arguments=reversed_view,
        peers=triton_peers(partial(strided, view=(length - 1, 0, -1)), *FLAT),
        sweep=FLAT_SWEEP,
    )
    yield row(
        name="step",
        title="x[::2], 2²⁸ f32",
        inputs=lambda: [f32(length)],
        formula=lambda x: x[::2].contiguous(),
        ours=mgpu.kernels.copy,
        arguments=lambda x, out: (x[::2], out),
        peers=triton_peers(partial(strided, view=(0, 0, 2)), *FLAT),
        sweep=FLAT_SWEEP,
    )
    yield row(
        name="step_2d",
        title="x[1::3, ::2], 16384² f32",
        inputs=lambda: [f32(side, side)],
        formula=lambda x: x[1::3, ::2].contiguous(),
        ours=mgpu.kernels.copy,
        arguments=lambda x, out: (x[1::3, ::2], out),
        peers=triton_peers(partial(strided, view=(side, 3 * side, 2)), *FLAT),
        part_read=1 / 3,
        sweep=FLAT_SWEEP,
    )
    yield row(
        name="add_column_major",
        title="column-major add into row-major, 16384² f32",
        inputs=lambda: [f32(side, side).T, f32(side, side).T],
        formula=lambda x, y: (x + y).contiguous(),
        ours=add,
        peers=triton_peers(partial(strided, view=(0, 1, side)), *SQUARE),
        sweep=combinations(tile_rows=[32, 64, 128], tile_columns=[32, 64]),
    )
    yield row(
        name="transpose",
        title="transpose, 16384² bf16",
        inputs=lambda: [bf16(side, side)],
        formula=lambda x: x.T.contiguous(),
        ours=mgpu.kernels.transpose,
        peers=triton_peers(partial(strided, view=(0, 1, side)), *SQUARE),
        sweep=combinations(tile_rows=[64, 128], tile_columns=[64, 128]),
    )

    batch, tokens = bench.size(16, 2), bench.size(4096, 3)
    yield row(
        name="rope",
        title="RoPE, 16x4096x32x128 bf16",
        inputs=lambda: [bf16(batch, tokens, 32, 128), f32(tokens, 64).cos(), f32(tokens, 64).sin()],
        formula=rope,
        ours=mgpu.kernels.rope,
        peers=triton_peers(triton_rope, (16, 128, 4), (32, 128, 4), (32, 128, 8)),
        tolerance=1e-2,
        sweep=combinations(tile_rows=[16, 32, 64, 128]),
    )

    pages = bench.size(16384, 4)
    yield row(
        name="paged_gather",
        title="paged gather, 16384 pages of 16x8x128 bf16",
        inputs=lambda: [bf16(pages, 16, 8, 128), torch.randperm(pages, device=bench.device).int().view(2, -1)],
        formula=lambda cache, table: cache[table],
        eager=lambda cache, table: cache.index_select(0, table.flatten()).unflatten(0, table.shape),
        ours=mgpu.kernels.paged_gather,
        peers=triton_peers(triton_gather, *FLAT),
        sweep=tiles((1, 1024), (1, 2048), (1, 4096), (1, 8192)),
    )
