# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The Hopper matmul that ships with JAX, as a peer. JAX has a stream of its own, so its launches cannot be captured."""

import importlib.util
import os
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from row import SelfTimed
from torch import Tensor

BURSTS = 5


class Matmul:
    def __init__(self, wg_dimension: str, cluster_dimension: str | None) -> None:
        self.dimensions = wg_dimension, cluster_dimension

    @cached_property
    def program(self) -> Any:
        """From pairs of factors to their products."""
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax
        from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

        split, cluster = (name and hopper.MatmulDimension[name] for name in self.dimensions)
        config = hopper.TuningConfig(128, 128, 64, 4, grid_tile_width=8, wg_dimension=split, cluster_dimension=cluster)
        return jax.jit(lambda pairs: [hopper.matmul(a, b, None, config) for a, b in pairs])

    @staticmethod
    def imported(sets: Sequence[Sequence[Tensor]]) -> Any:
        import jax

        torch.cuda.synchronize()
        return [[jax.dlpack.from_dlpack(tensor) for tensor in inputs] for inputs in sets]

    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.from_dlpack(self.program(self.imported([inputs]))[0].block_until_ready())

    def microseconds(self, sets: Sequence[Sequence[Tensor]]) -> float:
        """By JAX's own profiler, which sums the kernels of a burst and leaves out the gaps between them."""
        from jax.experimental.mosaic.gpu import profiler

        measured, pairs = profiler.measure(self.program), self.imported(sets)
        return float(statistics.median(measured(pairs)[1] for _ in range(BURSTS))) * 1e3 / len(sets)


def matmuls() -> list[SelfTimed]:
    """None where JAX is not installed."""
    return [Matmul("N", None), Matmul("N", "M")] if importlib.util.find_spec("jax") else []
