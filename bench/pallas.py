# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The Hopper kernels that ship with JAX, as peers. JAX has a stream of its own, so its launches cannot be captured."""

import importlib.util
import os
import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import torch
from row import Foreign
from timing import Burst
from torch import Tensor

PROFILED_BURSTS = 3

# JAX would otherwise take most of the GPU's memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@cache
def stream_of_jax() -> torch.cuda.Stream:
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    found: list[int] = []
    note = buffer_callback(lambda context, _: found.append(context.stream), jax.ShapeDtypeStruct((1,), "float32"))
    jax.jit(note)().block_until_ready()
    return torch.cuda.ExternalStream(found[0])


class Peer(ABC):
    @abstractmethod
    def launch(self, *arrays: Any) -> Any:
        """One launch, on JAX's arrays."""

    def arrange(self, *inputs: Tensor) -> Sequence[Tensor]:
        return inputs

    def restore(self, result: Tensor) -> Tensor:
        return result

    @cached_property
    def program(self) -> Any:
        import jax

        return jax.jit(lambda sets: [self.launch(*arrays) for arrays in sets])

    def imported(self, sets: Sequence[Sequence[Tensor]]) -> Any:
        import jax

        arranged = [self.arrange(*inputs) for inputs in sets]
        torch.cuda.synchronize()
        return [[jax.dlpack.from_dlpack(tensor) for tensor in inputs] for inputs in arranged]

    def result(self, inputs: Sequence[Tensor], launches: int) -> Tensor:
        results = self.program(self.imported([inputs]) * launches)
        return self.restore(torch.from_dlpack(results[-1].block_until_ready()))

    def burst(self, sets: Sequence[Sequence[Tensor]]) -> Burst:
        return Burst(partial(self.program, self.imported(sets)), stream_of_jax())

    def profiled(self, sets: Sequence[Sequence[Tensor]]) -> float:
        from jax.experimental.mosaic.gpu import profiler

        measured, arrays = profiler.measure(self.program), self.imported(sets)
        return float(statistics.median(measured(arrays)[1] for _ in range(PROFILED_BURSTS))) * 1e3 / len(sets)


class Matmul(Peer):
    def __init__(self, wg_dimension: str, cluster_dimension: str | None) -> None:
        self.dimensions = wg_dimension, cluster_dimension

    def launch(self, *arrays: Any) -> Any:
        from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

        split, cluster = (name and hopper.MatmulDimension[name] for name in self.dimensions)
        config = hopper.TuningConfig(128, 128, 64, 4, grid_tile_width=8, wg_dimension=split, cluster_dimension=cluster)
        return hopper.matmul(*arrays, None, config)


class Attention(Peer):
    """It takes heads inside tokens, and queries that are scaled already."""

    def __init__(self, causal: bool = False, keys: int = 128, stages: int = 2) -> None:
        self.causal, self.keys, self.stages = causal, keys, stages

    def launch(self, *arrays: Any) -> Any:
        from jax.experimental.pallas.ops.gpu import attention_mgpu

        config = attention_mgpu.TuningConfig(64, self.keys, self.stages, causal=self.causal)
        return attention_mgpu.attention(*arrays, config)

    def arrange(self, *inputs: Tensor) -> Sequence[Tensor]:
        q, k, v = inputs
        return [x.transpose(1, 2).contiguous() for x in (q * q.shape[-1] ** -0.5, k, v)]

    def restore(self, result: Tensor) -> Tensor:
        return result.transpose(1, 2)


def with_jax(*peers: Peer) -> list[Foreign]:
    """None where JAX is not installed."""
    return list(peers) if importlib.util.find_spec("jax") else []


def matmuls() -> list[Foreign]:
    return with_jax(Matmul("N", None), Matmul("N", "M"))


def attentions(causal: bool) -> list[Foreign]:
    return with_jax(Attention(causal), Attention(causal, keys=64) if causal else Attention(stages=3))
