# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The time from a kernel's source to its first result. Each sample has a process of its own, so nothing is remembered."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import attention
import card
import launches
import mgpu
import normalisation
import pallas
import plain_chains
import plain_products
import previous
import products
import torch
import traced
import triton
import triton.language as tl
from results import OURS, PREVIOUS, Result
from row import Bench, Kernel
from torch import Tensor
from trial import compare, poisoned
from worker import Worker

SAMPLES = 3
PATIENCE = 300
LENGTH, TILE = 1 << 20, 1024


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    inputs: Callable[[], Sequence[Tensor]]
    reference: Callable[..., Tensor]
    ours: Kernel
    of_triton: Kernel
    of_pallas: pallas.Peer | None = None
    tolerance: float = 0.0


class Sample(NamedTuple):
    """The seconds of each contender and of each of our phases."""

    totals: dict[str, float]
    phases: dict[str, float]
    errors: list[str]


class ByTiles(pallas.Peer):
    """A Mosaic GPU kernel in which each block gives `formula` one tile of each array."""

    def __init__(self, formula: Callable[..., Any], tile: int) -> None:
        self.formula, self.tile = formula, tile

    def launch(self, *arrays: Any) -> Any:
        import jax
        from jax.experimental.pallas import ds, mosaic_gpu

        def body(*refs: Any) -> None:
            here = ds(jax.lax.axis_index("block") * self.tile, self.tile)
            refs[-1][here] = self.formula(*(ref[here] for ref in refs[:-1]))

        out = jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)
        return mosaic_gpu.kernel(body, out_type=out, grid=(out.size // self.tile,), grid_names=("block",))(*arrays)

    def arrange(self, *inputs: Tensor) -> Sequence[Tensor]:
        self.shape = inputs[0].shape
        return [x.view(-1) for x in inputs]

    def restore(self, result: Tensor) -> Tensor:
        return result.view(self.shape)


def softmax_of_jax(row: Any) -> Any:
    import jax

    wide = row.astype("float32")
    powers = jax.numpy.exp(wide - wide.max())
    return (powers * (1 / powers.sum())).astype(row.dtype)


@triton.jit
def square_kernel(x: tl.tensor, out: tl.tensor, tile: tl.constexpr) -> None:
    i = tl.program_id(0) * tile + tl.arange(0, tile)
    tl.store(out + i, tl.load(x + i) * tl.load(x + i))


def rehearsal(bench: Bench) -> Work:
    """What each contender compiles first, so that its libraries are loaded and set up."""
    return Work(
        name="square",
        title="",
        inputs=lambda: [bench.random(torch.float16, LENGTH)],
        reference=lambda x: x * x,
        ours=lambda x, out: mgpu.kernels.binary(x, x, out, op="mul"),
        of_triton=lambda x, out: square_kernel[(LENGTH // TILE,)](x, out, TILE),
        of_pallas=ByTiles(lambda x: x * x, TILE),
    )


def rows(bench: Bench) -> Iterator[Work]:
    """None at small sizes: other rows check these kernels."""
    if bench.small:
        return
    add = Work(
        name="compile_add",
        title="add, 2²⁰ f32",
        inputs=lambda: [bench.random(torch.float32, LENGTH) for _ in range(2)],
        reference=torch.add,
        ours=partial(mgpu.kernels.binary, op="add"),
        of_triton=lambda x, y, out: launches.add_kernel[(LENGTH // TILE,)](x, y, out, LENGTH, TILE),
        of_pallas=ByTiles(lambda x, y: x + y, TILE),
    )
    yield add
    yield Work(
        name="compile_softmax",
        title="softmax, bf16, 1024x4096",
        inputs=lambda: [bench.random(torch.bfloat16, 1024, 4096)],
        reference=lambda x: x.float().softmax(1),
        ours=mgpu.kernels.softmax,
        of_triton=partial(normalisation.by_rows, op="softmax", rows=1, columns=4096, warps=4),
        of_pallas=ByTiles(softmax_of_jax, 4096),
        tolerance=1e-2,
    )
    yield Work(
        name="compile_matmul",
        title="matmul, bf16, 4096x4096x4096",
        inputs=lambda: [bench.random(torch.bfloat16, 4096, 4096) for _ in range(2)],
        reference=lambda a, b: a.float() @ b.float(),
        ours=mgpu.kernels.matmul,
        of_triton=partial(products.triton_matmul, sizes=(128, 256, 64, 3), step=1),
        of_pallas=pallas.Matmul("N", None),
        tolerance=1e-2,
    )
    full = attention.row(bench, attention.Case("f16", dtype=torch.float16), causal=False)
    yield Work(
        name="compile_attention",
        title=full.title,
        inputs=full.inputs,
        reference=partial(attention.reference, causal=False),
        ours=full.ours,
        of_triton=attention.triton_attention,
        of_pallas=pallas.Attention(),
        tolerance=full.tolerance,
    )
    plain = {row.name: row for family in (plain_products, plain_chains) for row in family.rows(bench)}
    for row in (plain["plain_matmul_4096"], plain["plain_attention"]):
        yield Work(
            name=f"compile_{row.name}",
            title=f"plain {row.title}",
            inputs=row.inputs,
            reference=row.reference or row.formula,
            ours=row.ours,
            of_triton=row.peers["Triton"][0],
            tolerance=row.tolerance,
        )
    matmul = plain["plain_matmul_4096"]
    yield replace(
        add,
        name="compile_python_add",
        title=f"{add.title}, traced from Python",
        ours=traced.module("add")["add"],
        of_pallas=None,
    )
    yield Work(
        name="compile_python_matmul",
        title=f"{matmul.title}, traced from Python",
        inputs=matmul.inputs,
        reference=matmul.reference or matmul.formula,
        ours=partial(without_output, traced.module("matmul")["matmul"]),
        of_triton=matmul.peers["Triton"][0],
        tolerance=matmul.tolerance,
    )


def without_output(kernel: Kernel, *tensors: Tensor) -> object:
    return kernel(*tensors[:-1])


def seconds_of(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


class Contest:
    """Calls each contender of a work once, and makes sure that it compiled."""

    def __init__(self, work: Work, earlier: Kernel | None) -> None:
        """`earlier` is what another build runs. It takes the place of the peers."""
        self.work, self.inputs, self.earlier = work, work.inputs(), earlier
        self.expected = work.reference(*self.inputs)
        self.like = torch.empty_like(self.expected, dtype=self.inputs[0].dtype)
        self.phases: dict[str, float] = {}

    def call(self, kernel: Kernel) -> tuple[float, Tensor]:
        [out] = poisoned([self.like])
        returned: list[object] = []
        seconds = seconds_of(lambda: returned.append(kernel(*self.inputs, out)))
        return seconds, returned[0] if isinstance(returned[0], Tensor) else out

    def ours(self) -> tuple[float, Tensor]:
        before = mgpu.compile_times()
        outcome = self.call(self.work.ours)
        mgpu.check()
        phases = {phase: spent - before[phase] for phase, spent in mgpu.compile_times().items()}
        # A program in text needs no builder.
        if not all(spent for phase, spent in phases.items() if phase != "builder"):
            raise ValueError(f"a phase of compiling did not run: {phases}")
        self.phases = phases
        return outcome

    def of_triton(self) -> tuple[float, Tensor]:
        hits: list[bool] = []
        triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
        outcome = self.call(self.work.of_triton)
        if hits != [False]:
            raise ValueError(f"expected one miss of its cache; found {hits}")
        return outcome

    def of_pallas(self, peer: pallas.Peer) -> tuple[float, Tensor]:
        import jax

        # So that the timing holds no import.
        from jax.experimental.pallas.ops.gpu import attention_mgpu, hopper_matmul_mgpu  # noqa: F401

        events, results = [], []
        program, arrays = peer.program, peer.imported([self.inputs])
        jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
        seconds = seconds_of(lambda: results.append(program(arrays)[0].block_until_ready()))
        if not any("backend_compile" in event for event in events) or any("cache" in event for event in events):
            raise ValueError(f"expected a compilation without a cache; found {events}")
        return seconds, peer.restore(torch.from_dlpack(results[0])).contiguous()

    def sample(self, turn: int) -> Sample:
        """Each turn starts with another contender."""
        contenders: list[tuple[str, Callable[[], tuple[float, Tensor]]]] = [
            (OURS, self.ours),
            ("Triton", self.of_triton),
        ]
        if (peer := self.work.of_pallas) and pallas.with_jax(peer):
            contenders.append(("Pallas", partial(self.of_pallas, peer)))
        if self.earlier:
            contenders[1:] = [(PREVIOUS, partial(self.call, self.earlier))]
        totals, errors, first = {}, [], turn % len(contenders)
        for column, call in contenders[first:] + contenders[:first]:
            try:
                seconds, found = call()
                compare(found, self.like, self.expected, self.work.tolerance)
                totals[column] = seconds
            except Exception as error:  # noqa: BLE001
                errors.append(f"{column}: {type(error).__name__}: {str(error).strip()[:300]}")
        return Sample(totals, self.phases, errors)


def rehearse(name: str) -> list[str]:
    """For a process of its own, as is `sample`."""
    bench = Bench("cuda", small=False)
    earlier = previous.catalogue().compiles.rehearsal(bench).ours if previous.is_wanted() else None
    work, with_pallas = rehearsal(bench), any(it.of_pallas for it in rows(bench) if it.name == name)
    return Contest(work if with_pallas else replace(work, of_pallas=None), earlier).sample(0).errors


def sample(name: str, turn: int) -> Sample:
    bench = Bench("cuda", small=False)
    [work] = [work for work in rows(bench) if work.name == name]
    return Contest(work, previous.counterpart(bench, name) if previous.is_wanted() else None).sample(turn)


def medians(samples: Sequence[dict[str, float]]) -> dict[str, float]:
    """In microseconds, of what every sample has."""
    names = [name for name in samples[0] if all(name in sample for sample in samples)]
    return {name: round(statistics.median(sample[name] for sample in samples) * 1e6) for name in names}


class ColdTrial:
    """The `module` has the functions `rehearse` and `sample`."""

    def __init__(self, module: str, name: str, title: str) -> None:
        self.module, self.name, self.title, self.stack = module, name, title, ExitStack()
        self.processes: list[Worker] = []
        self.errors: list[str] = []

    def warm_up(self) -> None:
        for _ in range(SAMPLES):
            # Triton's cache has no switch, so it is empty.
            caches = {
                "MGPU_CACHE": "off",
                "CUDA_CACHE_DISABLE": "1",
                "TRITON_CACHE_DIR": self.stack.enter_context(tempfile.TemporaryDirectory()),
                "JAX_ENABLE_COMPILATION_CACHE": "false",
            }
            with mock.patch.dict(os.environ, caches):
                process = Worker(self.module)
            self.stack.callback(process.stop)
            process.ask("rehearse", self.name)
            self.processes.append(process)
        self.errors = [error for process in self.processes for error in process.answer(PATIENCE)]

    def run(self) -> Result:
        samples: list[Sample] = []
        with self.stack:
            for turn, process in enumerate(self.processes):
                process.ask("sample", self.name, turn)
                samples.append(process.answer(PATIENCE))
        return {
            "title": self.title,
            "setting": card.setting(),
            "bytes": None,
            "microseconds": medians([sample.totals for sample in samples]),
            "parts": medians([sample.phases for sample in samples]),
            "errors": list(dict.fromkeys(self.errors + [error for sample in samples for error in sample.errors])),
        }
