# mypy: disable-error-code="import-not-found,untyped-decorator"
"""A plain program of `examples/`, beside the same program in Triton with the same tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import mgpu
import torch
import triton
import triton.language as tl
from row import Bench, Row
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# The parameters for arrays that `over_tiles` has.
MOST_ARRAYS = 8
LOG2E = tl.constexpr(1.4426950408889634)


@cache
def kernel(source: Path, plan: str) -> mgpu.Kernel:
    pin = f"mgpu.plan = {{{plan}}}, " if plan else ""
    text = source.read_text("utf-8").replace("mgpu.semantics", f"{pin}mgpu.semantics")
    return mgpu.compile(text, name=str(source)).kernel


@dataclass(frozen=True)
class Schedule:
    """What a Triton user tunes once the tiles are chosen."""

    warps: int
    stages: int
    # The blocks for each multiprocessor of a persistent grid. Without any, each tile has its own block.
    resident: int = 0
    # The rows of tiles that are finished together. Without it, x runs fastest.
    band: int = 0
    # Whether x runs from its end.
    backward: bool = False
    # Whether a persistent block's loops are pipelined as one.
    flatten: bool = False
    # Whether a persistent block has a producer and two consumers, each of `warps` warps.
    specialised: bool = False


@triton.jit
def place(
    number: tl.tensor, down: tl.constexpr, across: tl.constexpr, band: tl.constexpr, backward: tl.constexpr
) -> tl.tuple:
    """The coordinates of a tile in the logical grid."""
    within = number % (down * across)
    if band:
        i, j = tl.swizzle2d(within // across, within % across, down, across, band)
    else:
        i, j = within % down, within // down
    return down - 1 - i if backward else i, j, number // (down * across)


@triton.jit
def described(array: tl.tensor, shape: tl.tuple) -> tl.tensor:
    """`shape` has the rows and columns of the array and of a box, or zeros if the array is to stay as it is."""
    if shape[0]:
        return tl.make_tensor_descriptor(array, [shape[0], shape[1]], [shape[1], 1], [shape[2], shape[3]])
    else:
        return array


@triton.jit
def over_tiles(
    a0: tl.tensor,
    a1: tl.tensor,
    a2: tl.tensor,
    a3: tl.tensor,
    a4: tl.tensor,
    a5: tl.tensor,
    a6: tl.tensor,
    a7: tl.tensor,
    tile: tl.constexpr,
    height: tl.constexpr,
    depth: tl.constexpr,
    down: tl.constexpr,
    across: tl.constexpr,
    count: tl.constexpr,
    blocks: tl.constexpr,
    band: tl.constexpr,
    backward: tl.constexpr,
    flatten: tl.constexpr,
    specialised: tl.constexpr,
    stages: tl.constexpr,
    shapes: tl.tuple,
) -> None:
    """Triton 3.6 cannot launch with descriptors in a tuple, so the arrays come one by one."""
    arrays = (
        described(a0, shapes[0]),
        described(a1, shapes[1]),
        described(a2, shapes[2]),
        described(a3, shapes[3]),
        described(a4, shapes[4]),
        described(a5, shapes[5]),
        described(a6, shapes[6]),
        described(a7, shapes[7]),
    )
    if blocks:
        for number in tl.range(
            tl.program_id(0), count, blocks, num_stages=stages, flatten=flatten, warp_specialize=specialised
        ):
            i, j, n = place(number, down, across, band, backward)
            tile(arrays, i, j, n, height, depth)
    else:
        i, j, n = place(tl.program_id(0), down, across, band, backward)
        tile(arrays, i, j, n, height, depth)


@dataclass(frozen=True)
class Program:
    """Its functions take the inputs and then the outputs."""

    source: Path
    grid: Callable[..., tuple[int, ...]]
    # One block's work in Triton, from the arrays, the block's three coordinates and the two `sizes`.
    tile: Any = None
    # Of each array's tensor descriptor, which sees all but the last dimension as one. Without a box it is a pointer.
    boxes: Sequence[tuple[int, int] | None] = ()
    sizes: Callable[..., tuple[int, int]] = lambda first, *_: first.shape[-2:]
    schedules: Sequence[Schedule] = ()
    # With products, Triton pipelines loops unasked, and its interpreter, which cannot multiply bf16, is of no use.
    has_products: bool = True
    # What stands between the braces of `mgpu.plan`.
    plan: str = ""

    def __call__(self, *tensors: Tensor) -> None:
        kernel(self.source, self.plan)(*tensors, grid=self.grid(*tensors))

    def in_triton(self, schedule: Schedule, *tensors: Tensor) -> None:
        down, across, layers = (*self.grid(*tensors), 1, 1)[:3]
        count, device = down * across * layers, tensors[0].device
        processors = torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
        blocks = min(count, schedule.resident * processors)
        arrays: list[object] = [*tensors, *[0] * (MOST_ARRAYS - len(tensors))]
        shapes: list[tuple[int, ...]] = [(0, 0, 0, 0)] * MOST_ARRAYS
        for number, (x, box) in enumerate(zip(tensors, self.boxes, strict=True)):
            # Triton 3.6 specialises warps only with descriptors that the kernel makes.
            if box and schedule.specialised:
                shapes[number] = (*x.flatten(0, -2).shape, *box)
            elif box:
                arrays[number] = TensorDescriptor.from_tensor(x.flatten(0, -2), list(box))
        # Those take their memory from here.
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
        over_tiles[(blocks or count,)](
            *arrays,
            self.tile,
            *self.sizes(*tensors),
            *(down, across, count, blocks, schedule.band, schedule.backward, schedule.flatten, schedule.specialised),
            None if self.has_products else schedule.stages,
            tuple(tuple(map(tl.constexpr, shape)) for shape in shapes),
            num_warps=schedule.warps,
            num_stages=schedule.stages,
        )

    def row(self, bench: Bench, **fields: Any) -> Row:
        schedules = self.schedules if bench.device == "cuda" or not self.has_products else ()
        defaults: dict[str, Any] = {
            "name": f"plain_{self.source.stem}",
            "peers": {"Triton": [partial(self.in_triton, schedule) for schedule in schedules]},
            "against_torch": False,
            "tolerance": 1e-2,
        }
        return Row(ours=self, **(defaults | fields))


def plain(name: str) -> Path:
    return EXAMPLES / "plain" / f"{name}.mlir"


def tiles_of_output(rows: int, columns: int) -> Callable[..., tuple[int, ...]]:
    """The grid with a block for each tile of the last array, and that array's batch on z."""

    def grid(*tensors: Tensor) -> tuple[int, ...]:
        *batch, height, width = tensors[-1].shape
        return triton.cdiv(height, rows), triton.cdiv(width, columns), *batch

    return grid


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    half = x * 0.5
    return half * tanh(x * (x * x * 0.0356774081 + 0.797884561)) + half


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return x / (tl.exp2(x * -LOG2E) + 1)
