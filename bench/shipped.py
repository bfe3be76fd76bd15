# mypy: disable-error-code="import-not-found"
"""JAX's own Pallas kernels, unchanged, under `mgpu.pallas` and under JAX's back ends."""

import contextlib
import importlib.util
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import card
import mgpu.pallas
import pallas
import timing
from compiles import Sample
from results import OURS, Result
from row import Bench

THEIRS = "Pallas"
LAUNCHES = 4
COMPILED = ("matmul", "attention", "ragged_dot", "triton_attention", "decode", "layer_norm_4096")


@dataclass(frozen=True)
class Run:
    name: str
    kernel: Any


@dataclass(frozen=True)
class Compilation:
    name: str
    title: str
    kernel: Any


def kernels(bench: Bench) -> list[Any]:
    if not importlib.util.find_spec("jax"):
        return []
    import shipped_kernels

    # Triton's flavour is deprecated.
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    return list(shipped_kernels.kernels(bench.size))


def rows(bench: Bench) -> Iterator[Run | Compilation]:
    for kernel in kernels(bench):
        yield Run(f"shipped_{kernel.name}", kernel)
        if kernel.name in COMPILED and not bench.small:
            yield Compilation(f"compile_shipped_{kernel.name}", f"Pallas: {kernel.title}", kernel)


def back_end(column: str) -> contextlib.AbstractContextManager[None]:
    return mgpu.pallas.enabled() if column == OURS else contextlib.nullcontext()


def failure(column: str, error: Exception) -> str:
    return f"{column}: {type(error).__name__}: {str(error).strip()[:300]}"


class ShippedTrial:
    def __init__(self, bench: Bench, run: Run) -> None:
        self.bench, self.kernel = bench, run.kernel
        self.programs: dict[str, Any] = {}
        self.errors: list[str] = []

    def warm_up(self) -> None:
        """Compiles a burst of each contender, and checks it."""
        import jax
        import shipped_kernels

        inputs = self.kernel.inputs(0)
        expected, sets = self.kernel.expected(inputs), [inputs] * (1 if self.bench.small else LAUNCHES)
        for column in (OURS, THEIRS) if self.bench.device == "cuda" else (OURS,):
            try:
                with back_end(column):
                    program = jax.jit(lambda sets: [self.kernel.function(*it) for it in sets]).lower(sets).compile()
                shipped_kernels.compare(program(sets)[-1], expected)
                mgpu.synchronize()
                self.programs[column] = program
            except Exception as error:  # noqa: BLE001
                self.errors.append(failure(column, error))

    def run(self) -> Result:
        times: Sequence[float] = []
        if not self.bench.small:
            sets, stream = [self.kernel.inputs(seed) for seed in range(LAUNCHES)], pallas.stream_of_jax()
            bursts = [timing.Burst(partial(program, sets), stream) for program in self.programs.values()]
            # The rest also lets the host run ahead, since no graph holds these launches.
            times = timing.on_device(bursts, rests=True)
        return {
            "title": self.kernel.title,
            "setting": card.setting(),
            "bytes": None,
            "microseconds": {column: round(it / LAUNCHES, 2) for column, it in zip(self.programs, times, strict=False)},
            "errors": self.errors,
        }


@cache
def prepared(name: str, small: bool) -> tuple[Any, Any, Any]:
    """The kernel of a row, its inputs and its results."""
    import jax

    [kernel] = [it for it in kernels(Bench("cuda", small)) if it.name == name.removeprefix("compile_shipped_")]
    inputs = kernel.inputs(0)
    return kernel, inputs, jax.block_until_ready(kernel.expected(inputs))


def sample(name: str, turn: int, small: bool = False) -> Sample:
    """The time from a traced function to its first result. Both contenders leave some compiling to the first call."""
    import jax
    import shipped_kernels

    kernel, inputs, expected = prepared(name, small)
    totals, errors, before = {}, [], mgpu.compile_times()
    for column in (OURS, THEIRS)[:: -1 if turn % 2 else 1]:
        try:
            with back_end(column):
                traced = jax.jit(kernel.function).trace(*inputs)
                start = time.perf_counter()
                found = jax.block_until_ready(traced.lower().compile()(*inputs))
                seconds = time.perf_counter() - start
            shipped_kernels.compare(found, expected)
            totals[column] = seconds
        except Exception as error:  # noqa: BLE001
            errors.append(failure(column, error))
    return Sample(totals, {phase: spent - before[phase] for phase, spent in mgpu.compile_times().items()}, errors)


def rehearse(name: str) -> list[str]:
    """Small kernels of both flavours, so that all libraries are loaded. For a process of its own, as is `sample`."""
    import shipped_kernels

    expected = prepared(name, False)[2]
    # This compiles the comparison while all processes can.
    shipped_kernels.compare(expected.astype("float16"), expected)
    return [error for small in ("transposed_ragged_dot", "softmax_512") for error in sample(small, 0, True).errors]
