"""Mosaic GPU's copies, barriers, pipelines and products."""

import mgpu
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

jax = pytest.importorskip("jax")
from jax import lax
from jax import numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

pytestmark = pytest.mark.usefixtures("pallas")
X = np.arange(256 * 128, dtype=np.float32).reshape(256, 128)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


@pytest.mark.parametrize("index", [np.s_[::2, :], np.s_[3::5, 1::3], np.s_[:7, :33]])
def test_copies_with_steps(index):
    def through_shared(x_ref, out_ref, shared, barrier):
        plgpu.copy_gmem_to_smem(x_ref.at[index], shared, barrier)
        plgpu.barrier_wait(barrier)
        plgpu.copy_smem_to_gmem(shared, out_ref)
        plgpu.wait_smem_to_gmem(0)

    scratch = [plgpu.SMEM(X[index].shape, X.dtype), plgpu.Barrier()]
    assert_array_equal(plgpu.kernel(through_shared, out_type=like(X[index]), scratch_types=scratch)(X), X[index])


def test_scopes_take_turns_in_shared_memory():
    """Together, the buffers of the two pipelines would not fit."""

    def twice(x_ref, first_ref, second_ref):
        for factor, out_ref in (2, first_ref), (3, second_ref):

            def scale(_, x, out, factor=factor):
                out[...] = x[...] * factor

            spec = plgpu.BlockSpec((64, 128), lambda i: (i, 0))
            plgpu.emit_pipeline(scale, grid=(4,), in_specs=[spec], out_specs=[spec], max_concurrent_steps=2)(
                x_ref, out_ref
            )

    first, second = plgpu.kernel(twice, out_type=[like(X)] * 2)(X)
    assert_array_equal(first, 2 * X)
    assert_array_equal(second, 3 * X)


def test_a_pipelined_product_in_a_loop():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in [(128, 192), (192, 64)])

    def matmul(a_ref, b_ref, out_ref):
        @pl.loop(0, 2)
        def _(m):
            def product(total):
                specs = [plgpu.BlockSpec((64, 64), it, delay_release=1) for it in (lambda k: (m, k), lambda k: (k, 0))]
                step = lambda _, x, y: plgpu.wgmma(total, x, y)
                plgpu.emit_pipeline(step, grid=(3,), in_specs=specs, max_concurrent_steps=2)(a_ref, b_ref)
                return total[...]

            out_ref[pl.ds(m * 64, 64)] = pl.run_scoped(product, plgpu.ACC((64, 64), jnp.float32))

    expected = a.astype(np.float32) @ b
    assert_allclose(plgpu.kernel(matmul, out_type=like(expected))(a, b), expected, atol=1e-3)


def test_specialised_warpgroups():
    def negate(x_ref, out_ref):
        def half(indices, x):
            mine = lax.axis_index("thread") * 32
            out_ref[pl.ds(indices[0] * 64 + mine, 32)] = -x[pl.ds(mine, 32)]

        spec = plgpu.BlockSpec((64, 128), lambda i: (i, 0))
        roles = {"num_compute_wgs": 2, "wg_axis": "thread", "memory_registers": 40, "max_concurrent_steps": 2}
        plgpu.emit_pipeline_warp_specialized(half, grid=(4,), in_specs=[spec], **roles)(x_ref)

    assert_array_equal(plgpu.kernel(negate, out_type=like(X), num_threads=3, thread_name="thread")(X), -X)


def test_multicast():
    def spread(x_ref, out_ref, shared, barrier, ready):
        plgpu.barrier_arrive(ready)
        plgpu.barrier_wait(ready)
        plgpu.copy_gmem_to_smem(x_ref, shared, barrier, collective_axes=("x", "y"))
        plgpu.barrier_wait(barrier)
        x, y = lax.axis_index("x"), lax.axis_index("y")
        out_ref[x, y] = shared[...] + 2 * x + y

    scratch = [plgpu.SMEM((32, 128), X.dtype), plgpu.Barrier(), plgpu.ClusterBarrier(collective_axes=(("x", "y"),))]
    expected = X[:32] + np.arange(4, dtype=np.float32).reshape(2, 2, 1, 1)
    call = plgpu.kernel(
        spread, out_type=like(expected), scratch_types=scratch, cluster=(2, 2), cluster_names=("x", "y")
    )
    assert_array_equal(call(X[:32]), expected)


def test_roles_for_warps():
    def number(out_ref):
        @plgpu.warp_map
        def _(warp):
            out_ref[warp] = warp * warp

    assert_array_equal(plgpu.kernel(number, out_type=jax.ShapeDtypeStruct((4,), jnp.int32))(), [0, 1, 4, 9])


def test_a_semaphore_orders_blocks():
    def relay(x_ref, out_ref):
        ready, block = pl.get_global(plgpu.SemaphoreType.REGULAR), lax.axis_index("block")

        @pl.when(block == 0)
        def _():
            out_ref[0] = x_ref[0]
            pl.semaphore_signal(ready)

        @pl.when(block == 1)
        def _():
            pl.semaphore_wait(ready)
            out_ref[1] = out_ref[0] + 1

    call = plgpu.kernel(relay, out_type=like(X[:2]), grid=(2,), grid_names=("block",))
    assert_array_equal(call(X), [X[0], X[0] + 1])


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_mistake_in_the_call_is_at_the_authors_function(is_mapped):
    def body(x_ref, out_ref, _):
        out_ref[...] = x_ref[...]

    call = plgpu.kernel(body, out_type=like(X[0]), scratch_types=[plgpu.TMEM((128, 128), X.dtype)])
    line = body.__code__.co_firstlineno + is_mapped
    with pytest.raises(mgpu.CompileError, match=f"test_pallas_schedules.py:{line}:.*tensor memory"):
        jax.vmap(call)(X) if is_mapped else call(X[0])


def test_a_barrier_that_nothing_uses():
    def body(x_ref, out_ref, _):
        out_ref[...] = x_ref[...] + 1

    x, scratch = X[:3], [plgpu.Barrier()]
    assert_array_equal(plgpu.kernel(body, out_type=like(x), scratch_types=scratch)(x), x + 1)
    assert_array_equal(pl.pallas_call(body, like(x), scratch_shapes=scratch)(x), x + 1)


def test_too_many_threads():
    with pytest.raises(mgpu.CompileError, match=r"test_pallas_schedules.py.*`num_threads=5`"):
        plgpu.kernel(lambda *_: None, out_type=like(X), num_threads=5, thread_name="thread")(X)
