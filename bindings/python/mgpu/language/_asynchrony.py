"""For hand-written schedules: barriers, asynchronous copies, and products in flight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mgpu.language._carried import Carried
from mgpu.language._conversions import as_strong, size_operand
from mgpu.language._dtypes import DType, bool_, index
from mgpu.language._reductions import by_sign
from mgpu.language._ref import Ref, check_copy
from mgpu.language._trace import emit
from mgpu.language._value import Operand, Size, Value


def warpgroup_id() -> Value:
    """The number of this warpgroup within its block."""
    return Value(emit("warpgroup_id"), index)


def barrier() -> None:
    """Waits for every thread of the block, and orders their memory accesses."""
    emit("barrier")


def warpgroup_barrier() -> None:
    """Waits for the 128 lanes of this warpgroup, and orders their memory accesses. Only lane code needs it."""
    emit("warpgroup_barrier")


def cluster_barrier() -> None:
    """Waits for every thread of the cluster, and orders their memory accesses."""
    emit("cluster_barrier")


def set_registers(count: int) -> None:
    """Lets each lane of this warpgroup use `count` registers from here on: 24 to 256, in steps of 8."""
    emit("set_registers", count)


class Barrier:
    """One barrier of `Barriers`, or that of a ring's stage."""

    def __init__(self, token: Any) -> None:
        self._token = token

    def arrive(self) -> None:
        """One arrival of this warpgroup, or in lane code of this warp. Whoever waits for the phase sees all that it did."""
        emit("arrive", self._token)

    def arrive_at_peer(self, rank: Size) -> None:
        """One arrival on this barrier in the block of the cluster that has this rank."""
        emit("arrive_at_peer", self._token, size_operand(rank))

    def release_to_peer(self, rank: Size) -> None:
        """As `arrive_at_peer`, but it orders only accesses to shared memory, which is enough to free a buffer."""
        emit("release_to_peer", self._token, size_operand(rank))

    def wait(self) -> None:
        """Waits for the first phase that this warpgroup has not yet waited for."""
        emit("wait", self._token)

    def test(self) -> Value:
        """Whether the phase that `wait` would wait for is complete. If it is, this counts as that wait."""
        return Value(emit("test", self._token), bool_)


class Barriers:
    """Up to 32 barriers in shared memory.

    A phase takes `arrivals` of warpgroups or asynchronous loads, and `warp_arrivals` from lane code. The first wait on
    a `primed` barrier passes at once.
    """

    def __init__(self, count: int, arrivals: int = 1, *, warp_arrivals: int = 0, primed: bool = False) -> None:
        self._token = emit("barriers", count, arrivals, warp_arrivals, primed)

    def __getitem__(self, position: Size) -> Barrier:
        return Barrier(emit("barrier_at", self._token, size_operand(position)))

    # Python would otherwise index it without end.
    __iter__ = None


def load_async(source: Ref, to: Ref, barrier: Barrier, *, multicast: int | Sequence[int] | None = None) -> None:
    """Starts a copy from global to shared memory, whose end is one arrival on `barrier`.

    With `multicast`, an axis of the cluster or several, all blocks that differ only along those make the same copy, and
    each fetches a part for all.
    """
    check_copy(source, to)
    axes = () if multicast is None else multicast if isinstance(multicast, Sequence) else (multicast,)
    emit("load_async", source._origin(), to._whole(), barrier._token, axes)


def store_async(source: Ref, to: Ref, *, reduce: str | None = None, commit: bool = True) -> None:
    """Starts a copy from shared to global memory. `reduce` combines each element atomically, as `Ref.atomic` does.

    The copy joins the open group of stores, and with `commit` closes it.
    """
    check_copy(source, to)
    emit("store_async", source._whole(), to._destination(), reduce and by_sign(reduce, to.dtype), commit)


def commit_stores() -> None:
    """Closes the open group of stores, even if it is empty."""
    emit("commit_stores")


def wait_stores(pending: int = 0, *, sources: bool = False) -> None:
    """Waits until all but the latest `pending` closed groups of stores are complete, or their `sources` may be written."""
    emit("wait_stores", pending, sources)


def wait_wgmma(pending: int = 0) -> None:
    """Waits until all but the latest `pending` products of this warpgroup are complete."""
    emit("wait_wgmma", pending)


class Accumulator(Carried):
    """A sum that the tensor cores may still be adding to. Loops can carry it, and only `wait` reads it.

    It holds `float32`, or `int32` for integers. Products of `float16` or fp8 may also be summed in `float16`.
    """

    dtype: DType

    def __init__(self, initial: Operand) -> None:
        value = as_strong(initial)
        self._token, self.dtype = emit("accumulator", value._token), value.dtype

    def _with(self, token: Any) -> Accumulator:
        other = object.__new__(Accumulator)
        other._token, other.dtype = token, self.dtype
        return other

    def wgmma(self, a: Operand, b: Ref, *, truncate: bool = False) -> Accumulator:
        """Starts to add `a @ b`, and gives the new sum. `b` is in shared memory, and `a` is too, or is a value.

        Neither may be written until the product is complete. `truncate` reads `float32` in place, without its low 13 bits.
        """
        factors = [factor if isinstance(factor, Ref) else as_strong(factor) for factor in (a, b)]
        return self._with(
            emit("wgmma", self._token, *((it._token, it.dtype.kind == "unsigned") for it in factors), truncate)
        )

    def wait(self, pending: int = 0) -> Value:
        """As `wait_wgmma`, and gives this sum, whose products must be among the complete ones."""
        return Value(emit("wait_accumulator", self._token, pending), self.dtype)

    def __repr__(self) -> str:
        return f"Accumulator({self.dtype})"
