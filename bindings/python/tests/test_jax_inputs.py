"""JAX's arrays as the inputs of a direct launch, which writes another library's."""

from typing import Any

import mgpu
import numpy as np
import pytest
from programs import blocks, copy, shift


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_launch_waits_for_the_producer(jax_gpu: Any, torch: Any, cuda: str, on_side_stream: bool) -> None:
    jnp, size = jax_gpu.numpy, 4096

    def slow(value: Any) -> Any:
        matrix = jnp.full((size, size), value)
        for _ in range(30):
            matrix = matrix @ jnp.eye(size)
        return matrix[0]

    produce, y = jax_gpu.jit(slow), torch.zeros(size, device=cuda)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        for value in 1.0, 2.0, 3.0:
            shift()(produce(value), y, 0.5, grid=blocks(size))
            assert y.tolist() == [value + 0.5] * size


def test_an_array_outlives_the_kernel_that_reads_it(jax_gpu: Any, torch: Any, cuda: str) -> None:
    def full(value: float) -> Any:
        return jax_gpu.device_put(np.full(4096, value, np.float32)).block_until_ready()

    y = torch.zeros(4096, device=cuda)
    copy("f32")(full(1), y, grid=16)
    mgpu.synchronize()
    torch.cuda._sleep(10**9)
    copy("f32")(full(2), y, grid=16)
    # These would take the memory of the argument, if it had been freed.
    others = [full(3) for _ in range(8)]
    assert y.tolist() == [2] * 4096
    assert others[0][0] == 3


def test_a_capture_refuses_them_and_stays_valid(jax_gpu: Any, torch: Any, cuda: str) -> None:
    x, y = jax_gpu.numpy.ones(4).block_until_ready(), torch.zeros(4, device=cuda)
    wrapped, graph = torch.from_dlpack(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(mgpu.ArgumentError, match="before the capture"):
            copy("f32")(x, y, grid=1)
        copy("f32")(wrapped, y, grid=1)
    graph.replay()
    assert y.tolist() == [1] * 4
