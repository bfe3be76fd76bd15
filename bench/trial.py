# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Compiles, checks and times the contenders of one row."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import card
import mgpu
import previous
import timing
import torch
from results import BY_CUPTI, OURS, PREVIOUS, UNCHECKED, Result
from row import Bench, Foreign, Kernel, Library, Row
from torch import Tensor

# Sets of tensors in rotation. Every row that is bound by memory has sets far larger than the L2 cache.
SETS = 4
# Below this many bytes a launch is short, and a burst goes through the sets twice.
SHORT_BYTES = 1 << 30
# From this many operations on, one launch is a burst.
LONG_OPERATIONS = 1 << 42


@dataclass(frozen=True)
class Contender:
    column: str
    # From the inputs and outputs to a launch.
    bind: Callable[[Sequence[Tensor], Sequence[Tensor]], Callable[[], object]]
    # Whether a launch returns tensors of its own, and leaves the outputs alone.
    allocates: bool = False
    # Whether those tensors may have any strides.
    any_layout: bool = False
    foreign: Foreign | None = None


def as_tensors(result: Any) -> Sequence[Tensor]:
    return result if isinstance(result, tuple) else (result,)


def poisoned(expected: Sequence[Tensor]) -> list[Tensor]:
    """Dense outputs of all ones in their bits, which in every float type is NaN."""
    outputs = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for tensor in expected]
    for output in outputs:
        output.view(torch.uint8).fill_(255)
    return outputs


def compare(found: Tensor, output: Tensor, expected: Tensor, tolerance: float) -> None:
    """`found` must have the form of `output` and the values of `expected`."""
    if (found.shape, found.dtype) != (output.shape, output.dtype) or not found.is_contiguous():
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
    if found.ndim > 2:
        # Heads of queries with few keys are far larger than the others, and would hide their errors.
        error = float((difference.norm(dim=-1) / expected.norm(dim=-1)).max())
        if not error <= 2 * tolerance:
            raise ValueError(f"the relative error of one head is {error:.3g}; the limit is {2 * tolerance:.3g}")


class Trial:
    def __init__(self, bench: Bench, row: Row, tune: bool) -> None:
        self.bench, self.row = bench, row
        self.errors: list[str] = []
        self.is_alone = False
        self.contenders = [self.ours(OURS, row.ours)]
        if tune:
            self.contenders += [
                self.ours(" ".join(f"{k}={v}" for k, v in knobs.items()), row.ours, **knobs) for knobs in row.sweep
            ]
            return
        if previous.is_wanted():
            self.contenders.append(self.ours(PREVIOUS, previous.counterpart(bench, row.name)))
            return
        if row.also_unchecked:
            self.contenders.append(self.ours(UNCHECKED, row.ours, bounds_checks=0))
        if row.against_torch:
            self.contenders.append(self.of_torch("eager", row.eager or row.formula))
            compiled = torch.compile(row.formula, backend=self.inductor, dynamic=False, fullgraph=True)
            self.contenders.append(self.of_torch("torch.compile", compiled))
        self.contenders += [self.peer(column, kernel) for column, kernels in row.peers.items() for kernel in kernels]
        self.contenders += [self.library(column, peer) for column, peers in row.libraries.items() for peer in peers]
        self.contenders += [self.foreign(column, peer) for column, peers in row.foreign.items() for peer in peers]

    def ours(self, column: str, kernel: Kernel, **knobs: int) -> Contender:
        if self.row.allocates:
            return self.of_torch(column, kernel)
        return Contender(column, lambda xs, outs: partial(kernel, *self.row.arguments(*xs, *outs), **knobs))

    @staticmethod
    def peer(column: str, kernel: Kernel) -> Contender:
        return Contender(column, lambda inputs, outputs: partial(kernel, *inputs, *outputs))

    @staticmethod
    def of_torch(column: str, function: Callable[..., Any]) -> Contender:
        return Contender(column, lambda inputs, _: partial(function, *inputs), allocates=True)

    @staticmethod
    def library(column: str, peer: Library) -> Contender:
        return Contender(column, lambda inputs, _: partial(peer.function, *peer.arrange(*inputs)), True, True)

    def foreign(self, column: str, peer: Foreign) -> Contender:
        def bind(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[[], object]:
            sets, repeats = self.burst_shape(inputs, outputs)
            return partial(peer.result, inputs, sets * repeats)

        return Contender(column, bind, True, True, peer)

    def outputs(self, results: Sequence[Tensor]) -> list[Tensor]:
        return [x if self.row.start is None else x.fill_(self.row.start) for x in poisoned(results)]

    def traffic(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
        read = sum(tensor.nbytes for tensor in inputs) * (self.row.part_read or 0)
        return round(read + sum(tensor.nbytes for tensor in outputs))

    def burst_shape(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[int, int]:
        """The sets of tensors, and how often a burst goes through them."""
        if self.row.operations >= LONG_OPERATIONS:
            return 1, 1
        return SETS, 2 if self.traffic(inputs, outputs) < SHORT_BYTES else 1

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

    def launch_of_ours(self) -> Callable[[], object]:
        inputs = self.row.inputs()
        return self.ours(OURS, self.row.ours).bind(inputs, self.outputs(as_tensors(self.row.formula(*inputs))))

    def warm_up(self) -> None:
        """Has every contender compile. Other processes may be using the GPU."""
        inputs = self.row.inputs()
        outputs = self.outputs(as_tensors(self.row.formula(*inputs)))
        for contender in list(self.contenders):
            with self.attempt(contender):
                contender.bind(inputs, outputs)()
                self.wait()

    def check(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        """`results` are the formula's."""
        expected = as_tensors(self.row.reference(*inputs)) if self.row.reference else results
        for contender in list(self.contenders):
            with self.attempt(contender):
                outputs = self.outputs(results)
                returned = contender.bind(inputs, outputs)()
                self.wait()
                given = as_tensors(returned) if contender.allocates else outputs
                if self.row.check:
                    self.row.check(inputs, given)
                    continue
                for found, output, wanted in zip(given, outputs, expected, strict=True):
                    compare(found.contiguous() if contender.any_layout else found, output, wanted, self.row.tolerance)

    def time(
        self, inputs: Sequence[Tensor], results: Sequence[Tensor], rounds: int | None = None
    ) -> list[tuple[str, float]]:
        """The column and the microseconds of each contender that is left."""
        count, repeats = self.burst_shape(inputs, results)
        sets = [(self.row.inputs(), self.outputs(results)) for _ in range(count)]
        if self.row.on_host:
            times = timing.on_host([[contender.bind(*tensors) for tensors in sets] for contender in self.contenders])
            return [(contender.column, time) for contender, time in zip(self.contenders, times, strict=True)]
        each_launch = [inputs for inputs, _ in sets] * repeats
        profiled, bursts, kept = [], [], []
        for contender in list(self.contenders):
            with self.attempt(contender):
                if contender.foreign:
                    profiled.append((contender.column + BY_CUPTI, contender.foreign.profiled(each_launch)))
                    bursts.append(contender.foreign.burst(each_launch))
                else:
                    # A graph does not keep the tensors that `bind` makes alive.
                    kept.append([contender.bind(*tensors) for tensors in sets])
                    bursts.append(timing.capture(kept[-1], repeats))
        times = timing.on_device(bursts, rests=self.row.part_read is None, rounds=rounds)
        return [(c.column, time / len(each_launch)) for c, time in zip(self.contenders, times, strict=True)] + profiled

    def run(self) -> Result:
        """Checks every contender and, at full size, times those that are right."""
        self.is_alone = True
        inputs = self.row.inputs()
        results = as_tensors(self.row.formula(*inputs))
        self.check(inputs, results)
        traffic = self.traffic(inputs, results) if self.row.part_read else 0
        best: dict[str, float] = {}
        ceiling = 0.0
        if not self.bench.small:
            ceiling = card.ceiling(traffic, self.row.operations, inputs[0].element_size())
            for column, time in self.time(inputs, results):
                if time < ceiling:
                    self.errors.append(f"{column}: {time:.1f} µs is faster than the card can be")
                else:
                    best[column] = min(round(time, 2), best.get(column, float("inf")))
            self.wait()
        return {
            "title": self.row.title,
            "setting": card.setting(),
            "bytes": traffic or None,
            "operations": self.row.operations,
            "ceiling": round(ceiling, 2) or None,
            "microseconds": best,
            "errors": self.errors,
        }
