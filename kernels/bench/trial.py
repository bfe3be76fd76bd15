# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Compiles, checks and times the contenders of one row."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import mgpu
import timing
import torch
import triton
from results import OURS, UNCHECKED, Result
from row import Bench, Kernel, Row
from torch import Tensor

# Sets of tensors in rotation. Every row that is bound by memory has sets far larger than the L2 cache.
SETS = 4
# Below this many bytes a launch is short, and a burst goes through the sets twice.
SHORT_BYTES = 1 << 30


@dataclass(frozen=True)
class Contender:
    column: str
    # From the inputs and outputs to a launch.
    bind: Callable[[Sequence[Tensor], Sequence[Tensor]], Callable[[], object]]
    # Whether a launch returns tensors of its own, and leaves the outputs alone.
    allocates: bool = False
    # Its own measure, from sets of inputs to microseconds.
    timer: Callable[[Sequence[Sequence[Tensor]]], float] | None = None


def as_tensors(result: Any) -> Sequence[Tensor]:
    return result if isinstance(result, tuple) else (result,)


def poisoned(expected: Sequence[Tensor]) -> list[Tensor]:
    """Dense outputs of all ones in their bits, which in every float type is NaN."""
    outputs = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for tensor in expected]
    for output in outputs:
        output.view(torch.uint8).fill_(255)
    return outputs


def compare(found: Tensor, expected: Tensor, tolerance: float) -> None:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype) or not found.is_contiguous():
        raise ValueError(f"gave {found.dtype}, shape {found.shape} and strides {found.stride()}")
    if tolerance == 0:
        if not torch.equal(found, expected):
            raise ValueError(f"{int((found != expected).sum())} elements differ from the reference")
        return
    expected = expected.float()
    difference = found.float() - expected
    for order in (2, float("inf")):
        error = float(torch.linalg.vector_norm(difference, order) / torch.linalg.vector_norm(expected, order))
        if not error <= tolerance:
            raise ValueError(f"the relative error in the {order}-norm is {error:.3g}; the limit is {tolerance:.3g}")


class Trial:
    def __init__(self, bench: Bench, row: Row, tune: bool) -> None:
        self.bench, self.row = bench, row
        self.errors: list[str] = []
        self.is_alone = False
        self.contenders = [self.ours(OURS)]
        if tune:
            self.contenders += [
                self.ours(" ".join(f"{k}={v}" for k, v in knobs.items()), **knobs) for knobs in row.sweep
            ]
            return
        if row.also_unchecked:
            self.contenders.append(self.ours(UNCHECKED, bounds_checks=0))
        if row.against_torch:
            self.contenders.append(self.of_torch("eager", row.eager or row.formula))
            compiled = torch.compile(row.formula, backend=self.inductor, dynamic=False, fullgraph=True)
            self.contenders.append(self.of_torch("torch.compile", compiled))
        self.contenders += [self.peer(column, kernel) for column, kernels in row.peers.items() for kernel in kernels]
        for column, peers in row.self_timed.items():
            self.contenders += [replace(self.of_torch(column, peer), timer=peer.microseconds) for peer in peers]

    def ours(self, column: str, **knobs: int) -> Contender:
        return Contender(column, lambda xs, outs: partial(self.row.ours, *self.row.arguments(*xs, *outs), **knobs))

    @staticmethod
    def peer(column: str, kernel: Kernel) -> Contender:
        return Contender(column, lambda inputs, outputs: partial(kernel, *inputs, *outputs))

    @staticmethod
    def of_torch(column: str, function: Callable[..., Any]) -> Contender:
        return Contender(column, lambda inputs, _: partial(function, *inputs), allocates=True)

    def inductor(self, graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        """The default backend. It tunes a kernel on the first run, so that is put off until the GPU is ours alone."""
        from torch._inductor import compile as compile_graph

        compiled = compile_graph(graph, examples)
        return lambda *inputs: compiled(*inputs) if self.is_alone else graph(*inputs)

    @contextmanager
    def attempt(self, contender: Contender) -> Iterator[None]:
        """Drops a contender that fails, so that the others go on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            traceback.print_exc(limit=-3)
            self.errors.append(f"{contender.column}: {type(error).__name__}: {str(error).strip()[:300]}")
            self.contenders.remove(contender)

    def wait(self) -> None:
        if self.bench.device == "cuda":
            torch.cuda.synchronize()
            mgpu.check()

    def warm_up(self) -> None:
        """Has every contender compile. Other processes may be using the GPU."""
        inputs = self.row.inputs()
        outputs = poisoned(as_tensors(self.row.formula(*inputs)))
        for contender in list(self.contenders):
            with self.attempt(contender):
                contender.bind(inputs, outputs)()
                self.wait()

    def check(self, inputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        for contender in list(self.contenders):
            with self.attempt(contender):
                outputs = poisoned(expected)
                returned = contender.bind(inputs, outputs)()
                self.wait()
                for found, wanted in zip(
                    as_tensors(returned) if contender.allocates else outputs, expected, strict=True
                ):
                    compare(found, wanted, self.row.tolerance)

    def time(self, expected: Sequence[Tensor], traffic: int) -> list[float]:
        """The microseconds of each contender that is left."""
        sets = [(self.row.inputs(), poisoned(expected)) for _ in range(SETS)]
        if self.row.on_host:
            return timing.on_host([[contender.bind(*tensors) for tensors in sets] for contender in self.contenders])
        repeats, graphs, own = 2 if traffic < SHORT_BYTES else 1, [], []
        for contender in list(self.contenders):
            with self.attempt(contender):
                if contender.timer:
                    own.append(contender.timer([inputs for inputs, _ in sets]))
                else:
                    graphs.append(timing.capture([contender.bind(*tensors) for tensors in sets], repeats))
        # Those with their own timer come last.
        return timing.on_device(graphs, SETS * repeats, rests=self.row.part_read is None) + own

    def run(self) -> Result:
        """Checks every contender and, at full size, times those that are right."""
        self.is_alone = True
        inputs = self.row.inputs()
        expected = as_tensors(self.row.formula(*inputs))
        self.check(inputs, expected)
        read = sum(tensor.nbytes for tensor in inputs) * (self.row.part_read or 0)
        traffic = round(read + sum(tensor.nbytes for tensor in expected))
        best: dict[str, float] = {}
        if not self.bench.small:
            times = self.time(expected, traffic)
            self.wait()
            for contender, time in zip(self.contenders, times, strict=True):
                best[contender.column] = min(round(time, 2), best.get(contender.column, float("inf")))
        device = torch.cuda.get_device_name() if self.bench.device == "cuda" else "the simulator"
        return {
            "title": self.row.title,
            "setting": f"{device}, torch {torch.__version__}, Triton {triton.__version__}",
            "bytes": traffic if self.row.part_read else None,
            "microseconds": best,
            "errors": self.errors,
        }
