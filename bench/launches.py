# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The host's time for one launch from Python, on arrays so small that the GPU keeps up."""

from collections.abc import Iterator
from functools import partial

import mgpu
import torch
import traced
import triton
import triton.language as tl
from row import Bench, Row
from torch import Tensor

LENGTH = 1024

ADD = """
!all = memref<?xf32>
!tile = memref<1024xf32, strided<[1], offset: ?>>
func.func @add(%x: !all, %y: !all, %out: !all) attributes {mgpu.semantics = "warpgroup"} {
  %block = gpu.block_id x
  %zero = arith.constant 0.0 : f32
  %from_x = "mgpu.index"(%x, %block) {dims = #mgpu.dims<tile>} : (!all, index) -> !tile
  %from_y = "mgpu.index"(%y, %block) {dims = #mgpu.dims<tile>} : (!all, index) -> !tile
  %to = "mgpu.index"(%out, %block) {dims = #mgpu.dims<tile>} : (!all, index) -> !tile
  %a = "mgpu.load"(%from_x, %zero) : (!tile, f32) -> vector<1024xf32>
  %b = "mgpu.load"(%from_y, %zero) : (!tile, f32) -> vector<1024xf32>
  %sum = arith.addf %a, %b : vector<1024xf32>
  "mgpu.store"(%sum, %to) {clip} : (vector<1024xf32>, !tile) -> ()
  return
}
"""


@triton.jit
def add_kernel(x: tl.tensor, y: tl.tensor, out: tl.tensor, length: int, tile: tl.constexpr) -> None:
    i = tl.program_id(0) * tile + tl.arange(0, tile)
    tl.store(out + i, tl.load(x + i, i < length) + tl.load(y + i, i < length), i < length)


def triton_add(x: Tensor, y: Tensor, out: Tensor) -> None:
    add_kernel[(1,)](x, y, out, LENGTH, 1024)


def rows(bench: Bench) -> Iterator[Row]:
    for name, title, ours in [
        ("launch", "host time of a launch from Python", partial(mgpu.compile(ADD).kernel, grid=1)),
        ("launch_library", "the same through mgpu.kernels", partial(mgpu.kernels.binary, op="add")),
        ("launch_python", "the same of a function under @mgpu.kernel", traced.module("add")["add"]),
    ]:
        yield Row(
            name=name,
            title=title,
            inputs=lambda: [bench.random(torch.float32, LENGTH) for _ in range(2)],
            formula=torch.add,
            ours=ours,
            peers={"eager": [lambda x, y, out: torch.add(x, y, out=out)], "Triton": [triton_add]},
            against_torch=False,
            part_read=None,
            on_host=True,
        )
