"""Grids beyond the hardware's limits, which run as several launches, and blocks that the caller gives."""

from typing import Any

import mgpu
import numpy as np
import pytest

LAST_ROW_SIGNALS = """func.func @k(%flag: memref<i32>, %seen: memref<i32>) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %y = gpu.block_id y
  %z = gpu.block_id z
  %rows = gpu.grid_dim y
  %before = arith.muli %z, %rows : index
  %number = arith.addi %before, %y : index
  %next = arith.addi %number, %c1 : index
  %signals = arith.cmpi eq, %next, %rows : index
  %waits = arith.cmpi eq, %number, %rows : index
  scf.if %signals {
    "mgpu.signal"(%flag, %one) : (memref<i32>, i32) -> ()
  }
  scf.if %waits {
    "mgpu.await"(%flag, %one) : (memref<i32>, i32) -> ()
    "mgpu.store"(%one, %seen) : (i32, memref<i32>) -> ()
  }
  return
}"""


def test_an_outlined_kernel_takes_its_block() -> None:
    source = """gpu.module @m { gpu.func @rows(%y: memref<3x5xindex>) kernel {
      %column = gpu.thread_id x
      %row = gpu.thread_id y
      memref.store %row, %y[%row, %column] : memref<3x5xindex>
      gpu.return
    } }"""
    y = np.full((3, 5), -1)
    mgpu.compile(source, block=(5, 3)).kernel(y, grid=1)
    assert (y == np.arange(3)[:, None]).all()
    with pytest.raises(mgpu.Error, match="does not state the size of its blocks"):
        mgpu.compile(source).kernel(y, grid=1)


def test_a_plane_may_wait_for_the_one_before(torch: Any, device: str) -> None:
    flag, seen = torch.zeros(2, dtype=torch.int32, device=device)
    mgpu.compile(LAST_ROW_SIGNALS).kernel(flag, seen, grid=(1, 65540, 2))
    assert (flag.item(), seen.item()) == (1, 1)
