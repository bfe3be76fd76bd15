# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The `gpu.func` kernels of `examples/outlined`, beside the same kernels in CUDA C++."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from plain import EXAMPLES, kernel
from row import Bench, Row
from torch import Tensor
from triton import cdiv

Three = tuple[int, int, int]


@cache
def cuda_kernel(name: str) -> Any:
    """Compiled by NVRTC. It launches on the current stream."""
    return torch.cuda._compile_kernel(Path(__file__).with_suffix(".cu").read_text("utf-8"), name)


@dataclass(frozen=True)
class Outlined:
    """Its functions take the inputs and then the output."""

    name: str
    block: Three
    grid: Callable[..., Three]
    # What CUDA C++ is told of the arrays besides their addresses.
    extents: Callable[..., Sequence[int]]

    # The arrays in the order of the `gpu.func`.
    arguments: Callable[..., Sequence[Tensor]] = lambda *tensors: tensors

    def __call__(self, *tensors: Tensor) -> None:
        kernel(EXAMPLES / "outlined" / f"{self.name}.mlir", "")(*self.arguments(*tensors), grid=self.grid(*tensors))

    def in_cuda(self, *tensors: Tensor) -> None:
        cuda_kernel(self.name)(grid=self.grid(*tensors), block=self.block, args=[*tensors, *self.extents(*tensors)])

    def row(self, bench: Bench, title: str, shapes: Sequence[Sequence[int]], **fields: Any) -> Row:
        return Row(
            name=f"outlined_{self.name}",
            title=title,
            inputs=lambda: [bench.random(torch.float32, *shape) for shape in shapes],
            ours=self,
            peers={"CUDA C++": [self.in_cuda] if bench.device == "cuda" else []},
            against_torch=False,
            **fields,
        )


def over(array: int, rows: int, columns: int) -> Callable[..., Three]:
    """The grid with a block for each tile of one array, and its columns on x."""
    return lambda *tensors: (cdiv(tensors[array].shape[1], columns), cdiv(tensors[array].shape[0], rows), 1)


ADD = Outlined("add", (32, 8, 1), over(-1, 8, 32), lambda a, b, c: c.shape)
STENCIL = Outlined("stencil", (32, 8, 1), over(-1, 8, 32), lambda x, y: (*y.shape, x.shape[1]))
CONVOLUTION = Outlined(
    "convolution", (32, 8, 1), over(-1, 8, 32), lambda x, w, y: (*y.shape, x.shape[1]), lambda x, w, y: (y, x, w)
)
TRANSPOSE = Outlined("transpose", (32, 8, 1), over(0, 32, 32), lambda x, y: x.shape)
MATMUL = Outlined("matmul", (16, 16, 1), over(-1, 16, 16), lambda a, b, c: (*c.shape, len(b)))
MATVEC = Outlined("matvec", (32, 8, 1), lambda a, x, y: (cdiv(len(a), 8), 1, 1), lambda a, x, y: a.shape)
RMS_NORM = Outlined("rms_norm", (256, 1, 1), lambda x, y: (len(x), 1, 1), lambda x, y: x.shape[1:])


def laplacian(x: Tensor) -> Tensor:
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def convolution(x: Tensor, weights: Tensor) -> Tensor:
    """Not by cuDNN, which may round to TF32."""
    rows, columns = x.shape[0] - 4, x.shape[1] - 4
    y = x.new_zeros(rows, columns)
    for p in range(5):
        for q in range(5):
            y += x[p : p + rows, q : q + columns] * weights[p, q]
    return y


def rows(bench: Bench) -> Iterator[Row]:
    m, n = bench.size(8190, 19), bench.size(8200, 300)
    side = bench.size(2040, 21)
    yield ADD.row(bench, "a + b, 8190x8200", [(m, n)] * 2, formula=torch.add)
    yield STENCIL.row(bench, "5-point stencil, 8190x8200", [(m + 2, n + 2)], formula=laplacian, tolerance=1e-5)
    yield CONVOLUTION.row(
        bench,
        "5x5 convolution from `linalg`, 8190x8200",
        [(m + 4, n + 4), (5, 5)],
        formula=convolution,
        tolerance=1e-5,
        start=0.0,
    )
    yield TRANSPOSE.row(bench, "transpose through shared memory, 8190x8200", [(m, n)], formula=lambda x: x.T)
    yield MATMUL.row(
        bench,
        "matmul through shared memory, 2040x2040x2040",
        [(side, side)] * 2,
        formula=lambda a, b: (a.double() @ b.double()).float(),
        tolerance=1e-4,
        part_read=None,
    )
    yield MATVEC.row(
        bench,
        "matrix times vector, a warp for each row, 8190x8200",
        [(m, n), (n,)],
        formula=lambda a, x: (a * x).sum(1),
        tolerance=1e-4,
    )
    yield RMS_NORM.row(
        bench,
        "RMSNorm, a block for each row, 8190x8200",
        [(m, n)],
        formula=lambda x: x * x.square().mean(1, keepdim=True).rsqrt(),
        tolerance=1e-5,
    )
