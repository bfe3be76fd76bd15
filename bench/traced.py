# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The kernels of `examples/python`, beside the same programs as text, in Triton and under torch.compile."""

import runpy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import mgpu
import plain_chains
import plain_products
import torch
import triton
import triton.language as tl
from plain import EXAMPLES, LOG2E, Program, Schedule, gelu, tiles_of_output
from row import Bench, Row
from torch import Tensor
from torch.nn import functional

BF16, CLASSES, SHARE, TOP = torch.bfloat16, 50257, 0.1, 50


@cache
def module(name: str) -> dict[str, Any]:
    """For `--against` a build without the decorator, every kernel of it is `None`."""
    path = EXAMPLES / "python" / f"{name}.py"
    return runpy.run_path(str(path)) if hasattr(mgpu, "kernel") else defaultdict(lambda: None)


def example(file: str, name: str, *more: object) -> Callable[..., Any]:
    return lambda *inputs: module(file)[name](*inputs, *more)


@triton.jit
def linear_tile(
    arrays: tl.tuple, i: tl.tensor, j: tl.tensor, n: tl.tensor, height: tl.constexpr, depth: tl.constexpr
) -> None:
    x, weight, bias, out = arrays[:4]
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, depth, 64):
        total = tl.dot(x.load([i * 128, k]), weight.load([j * 256, k]).T, total)
    total += tl.load(bias + j * 256 + tl.arange(0, 256)).to(tl.float32)[None, :]
    out.store([i * 128, j * 256], gelu(total).to(out.dtype))


LINEAR = Program(
    EXAMPLES / "python" / "matmul.py",
    tiles_of_output(128, 256),
    linear_tile,
    [(128, 64), (256, 64), None, (128, 256)],
    schedules=[Schedule(8, 3, resident=1, band=16, flatten=True), Schedule(8, 3, band=16)],
)


@triton.jit
def loss_kernel(
    logits: tl.tensor, labels: tl.tensor, loss: tl.tensor, log_total: tl.tensor, classes: int, tile: tl.constexpr
) -> None:
    row = tl.program_id(0)
    first, peak, total = logits + row.to(tl.int64) * classes, float("-inf"), 0.0
    for start in range(0, classes, tile):
        columns = start + tl.arange(0, tile)
        x = tl.load(first + columns, columns < classes, float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total, peak = total * tl.exp2((peak - higher) * LOG2E) + tl.sum(tl.exp2((x - higher) * LOG2E)), higher
    result = peak + tl.log(total)
    tl.store(log_total + row, result)
    tl.store(loss + row, result - tl.load(first + tl.load(labels + row)).to(tl.float32))


@triton.jit
def gradient_kernel(
    logits: tl.tensor,
    labels: tl.tensor,
    log_total: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    classes: int,
    tile: tl.constexpr,
) -> None:
    row, columns = tl.program_id(1), tl.program_id(0) * tile + tl.arange(0, tile)
    here, inside = row.to(tl.int64) * classes + columns, columns < classes
    shares = tl.exp2((tl.load(logits + here, inside).to(tl.float32) - tl.load(log_total + row)) * LOG2E)
    tl.store(out + here, tl.where(columns == tl.load(labels + row), shares - 1, shares) * tl.load(grad + row), inside)


def triton_loss(logits: Tensor, labels: Tensor, grad: Tensor, loss: Tensor, out: Tensor, tile: int, warps: int) -> None:
    (rows, classes), log_total = logits.shape, torch.empty_like(loss)
    loss_kernel[(rows,)](logits, labels, loss, log_total, classes, tile, num_warps=warps)
    grid = triton.cdiv(classes, tile), rows
    gradient_kernel[grid](logits, labels, log_total, grad, out, classes, tile, num_warps=warps)


def our_loss(logits: Tensor, labels: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    loss, log_total = module("cross_entropy")["cross_entropy"](logits, labels)
    return loss, module("cross_entropy")["cross_entropy_gradient"](logits, labels, log_total, grad)


def loss_and_gradient(logits: Tensor, labels: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    wide, columns = logits.float(), torch.arange(logits.shape[1], device=logits.device)
    log_total = wide.logsumexp(1)
    shares = (wide - log_total[:, None]).exp() - (columns == labels[:, None]).float()
    return log_total - wide.gather(1, labels[:, None])[:, 0], (shares * grad[:, None]).to(logits.dtype)


@triton.jit
def dropout_kernel(x: tl.tensor, out: tl.tensor, share: float, seed: int, tile: tl.constexpr) -> None:
    """All four numbers of each round are used."""
    a, b, c, d = tl.rand4x(seed, tl.program_id(0) * (tile // 4) + tl.arange(0, tile // 4))
    kept = tl.interleave(tl.interleave(a, c), tl.interleave(b, d)) >= share
    here = tl.program_id(0) * tile + tl.arange(0, tile)
    tl.store(out + here, tl.where(kept, tl.load(x + here).to(tl.float32) * (1 / (1 - share)), 0.0))


def triton_dropout(x: Tensor, out: Tensor, tile: int) -> None:
    dropout_kernel[(len(x) // tile,)](x, out, SHARE, 7, tile)


def check_dropout(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    (x,), (out,) = inputs, outputs
    kept = out != 0
    torch.testing.assert_close(out[kept].float(), x[kept].float() / (1 - SHARE), rtol=1e-2, atol=0)
    if abs((dropped := 1 - float(kept.sum()) / len(x)) - SHARE) > 5 * (SHARE / len(x)) ** 0.5:
        raise ValueError(f"{dropped:.4f} of the elements are dropped")


@triton.jit
def sample_kernel(
    logits: tl.tensor, tokens: tl.tensor, seed: int, classes: int, top: tl.constexpr, tile: tl.constexpr
) -> None:
    """The 16 bits of a logit, in the order of integers, and those of its position make one key."""
    row, best = tl.program_id(0), tl.full((64,), -(2**31), tl.int32)
    for start in range(0, classes, tile):
        columns = start + tl.arange(0, tile)
        x = tl.load(logits + row.to(tl.int64) * classes + columns, columns < classes, float("-inf"))
        bits = x.to(tl.int16, bitcast=True).to(tl.int32)
        keys = tl.where(bits < 0, bits ^ 0x7FFF, bits) << 16 | 65535 - columns
        best = tl.topk(tl.interleave(best, tl.topk(keys, 64)), 64)
    bits, ranks = best >> 16, tl.arange(0, 64)
    values = tl.where(bits < 0, bits ^ 0x7FFF, bits).to(tl.int16).to(tl.bfloat16, bitcast=True).to(tl.float32)
    running = tl.cumsum(tl.where(ranks < top, tl.exp(values - tl.max(values)), 0.0))
    chosen = tl.minimum(tl.sum((running <= tl.rand(seed, row) * tl.max(running)).to(tl.int32)), top - 1)
    tl.store(tokens + row, tl.sum(tl.where(ranks == chosen, 65535 - (best & 65535), 0)))


def triton_sample(logits: Tensor, tokens: Tensor, tile: int, warps: int) -> None:
    sample_kernel[(len(logits),)](logits, tokens, 7, logits.shape[1], TOP, tile, num_warps=warps)


def sample(logits: Tensor) -> Tensor:
    best, positions = logits.topk(TOP)
    running = best.float().softmax(1).cumsum(1)
    chosen = (running <= torch.rand_like(running[:, :1])).sum(1, keepdim=True).clamp(max=TOP - 1)
    return positions.gather(1, chosen)[:, 0].int()


def check_sample(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Each token is among the best, and together they are as good as the softmax expects."""
    (logits,), (tokens,) = inputs, outputs
    best, drawn = logits.topk(TOP).values.float(), logits.gather(1, tokens[:, None].long())[:, 0].float()
    mean = (best.softmax(1) * best).sum(1)
    spread = (best.softmax(1) * (best - mean[:, None]) ** 2).sum().sqrt()
    if (drawn < best[:, -1]).any() or (drawn - mean).sum().abs() > 5 * spread:
        raise ValueError("the tokens do not follow the softmax of the best logits")


def rows(bench: Bench) -> Iterator[Row]:
    random, on_gpu = partial(bench.random, BF16), bench.device == "cuda"
    plain = {row.name: row for family in (plain_products, plain_chains) for row in family.rows(bench)}
    for name in "matmul", "attention":
        text = next(row for row in plain.values() if row.name.startswith(f"plain_{name}"))
        fields = {"name": f"python_{name}", "ours": example(name, name), "libraries": {}, "allocates": True}
        yield Row(**(vars(text) | fields | {"peers": {"as text": [text.ours]}}))

    size = bench.size(4096, 256)
    yield Row(
        name="python_linear_gelu",
        title=f"matmul with bias and GELU, bf16, {size}x{size}x{size}",
        inputs=lambda: [random(size, size), random(size, size) * size**-0.5, random(size)],
        formula=lambda x, weight, bias: functional.gelu(functional.linear(x, weight, bias), approximate="tanh"),
        ours=example("matmul", "linear_gelu"),
        peers={"Triton": [partial(LINEAR.in_triton, schedule) for schedule in LINEAR.schedules if on_gpu]},
        allocates=True,
        tolerance=2e-2,
        part_read=None,
        operations=2 * size**3,
    )

    classes, tokens = bench.size(CLASSES, 301), bench.size(4096, 3)
    yield Row(
        name="python_cross_entropy",
        title=f"cross-entropy and its gradient, bf16, {tokens}x{classes}",
        inputs=lambda: [
            random(tokens, classes),
            torch.randint(classes, (tokens,), device=bench.device),
            bench.random(torch.float32, tokens),
        ],
        formula=loss_and_gradient,
        ours=our_loss,
        peers={"Triton": [partial(triton_loss, tile=tile, warps=warps) for tile, warps in ((2048, 4), (8192, 16))]},
        allocates=True,
        tolerance=1e-2,
        # Once for the loss, and once for the gradient.
        part_read=2,
    )

    length = bench.size(1 << 27, 4096)
    yield Row(
        name="python_dropout",
        title="dropout, 2²⁷ bf16",
        inputs=lambda: [random(length)],
        formula=lambda x: functional.dropout(x, SHARE),
        ours=example("dropout", "dropout", SHARE, 7),
        peers={"Triton": [partial(triton_dropout, tile=tile) for tile in (1024, 2048)]},
        allocates=True,
        check=check_dropout,
    )

    for batch in [bench.size(1024, 4), *([] if bench.small else [32])]:
        shapes = ((1024, 4), (4096, 8)) if on_gpu else ()
        yield Row(
            name=f"python_sampling_{batch}",
            title=f"top-{TOP} sampling, bf16, {batch}x{classes}",
            inputs=partial(lambda batch: [random(batch, classes) * 3], batch),
            formula=sample,
            ours=example("sampling", "sample", 1.0, 7),
            peers={"Triton": [partial(triton_sample, tile=tile, warps=warps) for tile, warps in shapes]},
            allocates=True,
            check=check_sample,
            # A small batch stays in L2.
            part_read=1.0 if batch > 32 else None,
        )
