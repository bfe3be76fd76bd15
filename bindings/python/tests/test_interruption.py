"""Signals during a simulation."""

import signal

import mgpu
import numpy as np
import pytest

COUNT = """func.func @count(%y: memref<i64>, %trips: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i64
  scf.for %trip = %c0 to %trips step %c1 {
    %v = "mgpu.load"(%y) : (memref<i64>) -> i64
    %next = arith.addi %v, %one : i64
    "mgpu.store"(%next, %y) : (i64, memref<i64>) -> ()
  }
  return
}"""


def test_a_signal_ends_a_simulation_with_what_its_handler_raises() -> None:
    kernel, y = mgpu.compile(COUNT).kernel, np.zeros((), np.int64)
    kernel.load(y, 2**60 + 3)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            kernel(y, 2**60 + 3, grid=1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    reached = int(y)
    kernel(y, 3, grid=1)
    assert y == reached + 3
