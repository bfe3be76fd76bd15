# mypy: disable-error-code="import-not-found,untyped-decorator"
"""What a row of the benchmark is made of."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from timing import Burst

Knobs = dict[str, int]
# Takes the inputs and then the outputs, and fills the outputs.
Kernel = Callable[..., object]


class Foreign(Protocol):
    """A peer with a stream of its own, which a CUDA graph cannot capture. `sets` has the inputs of each launch."""

    def result(self, inputs: Sequence[torch.Tensor], launches: int) -> torch.Tensor:
        """Of a burst of that many launches, so that the burst is compiled."""

    def burst(self, sets: Sequence[Sequence[torch.Tensor]]) -> Burst: ...

    def profiled(self, sets: Sequence[Sequence[torch.Tensor]]) -> float:
        """The microseconds of one launch by CUPTI, which leaves out the gaps between kernels."""


@dataclass(frozen=True)
class Library:
    """A peer that allocates its result, in any layout."""

    function: Callable[..., torch.Tensor]
    # Gives the inputs the layout that it prefers, outside the timing.
    arrange: Callable[..., Sequence[torch.Tensor]] = lambda *inputs: inputs


@dataclass(frozen=True)
class Bench:
    """Makes the tensors of the rows."""

    device: str
    small: bool

    def size(self, full: int, small: int) -> int:
        return small if self.small else full

    def random(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype, device=self.device)
        limits = torch.iinfo(dtype)
        return torch.randint(limits.min, limits.max, shape, dtype=dtype, device=self.device)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # Gives fresh random tensors on each call.
    inputs: Callable[[], Sequence[torch.Tensor]]
    # From the inputs to a tensor or a tuple of them. It is the reference, and what torch.compile gets.
    formula: Callable[..., Any]
    ours: Kernel
    # Further contenders, by the column in which the best of them is reported.
    peers: Mapping[str, Sequence[Kernel]] = field(default_factory=dict)
    libraries: Mapping[str, Sequence[Library]] = field(default_factory=dict)
    foreign: Mapping[str, Sequence[Foreign]] = field(default_factory=dict)
    # A reference in higher precision. With it, the formula need only give the outputs' shapes and types.
    reference: Callable[..., Any] | None = None
    # What eager PyTorch runs, where it has something better than the formula.
    eager: Callable[..., Any] | None = None
    # Whether eager PyTorch and torch.compile take part.
    against_torch: bool = True
    # Turns the inputs and outputs into the arguments of `ours`, outside the timing.
    arguments: Callable[..., Sequence[object]] = lambda *tensors: tensors
    # Whether `ours` takes the inputs alone, and returns its outputs.
    allocates: bool = False
    # For random results: in the place of a comparison, it takes the inputs and the outputs, and raises if those are wrong.
    check: Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], None] | None = None
    # The error allowed, relative to the reference's norm and to its largest element.
    tolerance: float = 0.0
    # The part of the inputs' bytes that must be read. Without it the row has no bandwidth.
    part_read: float | None = 1.0
    # What the tensor cores must do, in the type of the first input. A multiply-add counts as two.
    operations: int = 0
    # What the outputs hold before a launch that adds to them.
    start: float | None = None
    also_unchecked: bool = False
    # Times the host's part of a launch, and not the GPU's.
    on_host: bool = False
    sweep: Sequence[Knobs] = ()


def combinations(**values: Sequence[int]) -> list[Knobs]:
    return [dict(zip(values, choice, strict=True)) for choice in itertools.product(*values.values())]


def tiles(*shapes: tuple[int, int]) -> list[Knobs]:
    return [{"tile_rows": rows, "tile_columns": columns} for rows, columns in shapes]


def triton_peers(kernel: Kernel, *configurations: tuple[int, int, int]) -> dict[str, list[Kernel]]:
    """A contender for each tile's rows, its columns and the number of warps."""
    return {"Triton": [partial(kernel, rows=r, columns=c, warps=w) for r, c, w in configurations]}
