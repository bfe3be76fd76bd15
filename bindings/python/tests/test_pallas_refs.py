"""Grids, blocks, indexers and masks of Pallas kernels."""

import contextlib

import mgpu
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

jax = pytest.importorskip("jax")
from jax import numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import triton as plt

pytestmark = [pytest.mark.usefixtures("pallas"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
X = np.arange(37 * 50, dtype=np.float32).reshape(37, 50)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def finish(call, *arrays):
    """On a GPU, JAX returns before the kernel has run."""
    with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
        call(*arrays).block_until_ready()
    mgpu.synchronize()


def random_index(rng, shape):
    def entry(extent):
        start = int(rng.integers(extent))
        return start if rng.random() < 0.15 else slice(start // 2, None, int(rng.integers(1, 4)))

    return tuple(map(entry, shape))


@pytest.mark.parametrize("seed", range(8))
def test_chained_indexers_with_steps(seed):
    rng, x = np.random.default_rng(seed), X.reshape(37, 5, 10)
    first = random_index(rng, x.shape)
    second = random_index(rng, x[first].shape)
    expected = x.copy()
    expected[first][second] *= -1

    def negate(x_ref, out_ref):
        out_ref.at[first][second] = -x_ref.at[first][second]

    assert_array_equal(pl.pallas_call(negate, like(x), input_output_aliases={0: 0})(x), expected)


def test_blocks_overhang_the_edges():
    def add(x_ref, out_ref):
        out_ref[...] = x_ref[...] + pl.program_id(0) * pl.num_programs(1)

    spec = pl.BlockSpec((16, 32), lambda i, j: (i, j))
    found = pl.pallas_call(add, like(X), grid=(3, 2), in_specs=[spec], out_specs=spec)(X)
    assert_array_equal(found, X + 2 * (np.arange(37) // 16)[:, None])


@pytest.mark.parametrize("count", [0, 13, 50])
def test_masks(count):
    def masked(x_ref, count_ref, prefix_ref, odd_ref):
        row, columns = pl.program_id(0), jnp.arange(64)
        prefix = plt.load(x_ref.at[row, columns], mask=columns < count_ref[...], other=-1.0)
        plt.store(prefix_ref.at[row, pl.ds(0, 64)], prefix, mask=columns < 50)
        odd_ref[row] = plt.load(x_ref.at[row, 49 - columns], mask=(columns % 2 == 1) & (columns < 50), other=0.0)

    prefix, odd = pl.pallas_call(masked, [like(X), like(np.pad(X, ((0, 0), (0, 14))))], grid=37)(X, count)
    assert_array_equal(prefix, np.where(np.arange(50) < count, X, -1))
    assert_array_equal(odd, np.pad(X[:, ::-1] * (np.arange(50) % 2), ((0, 0), (0, 14))))


def test_arrays_of_indices():
    rows, columns = np.int32([3, 36, 0, 7]), np.int32([49, 1, 1, 20])

    def gather(x_ref, rows_ref, columns_ref, pairs_ref, outer_ref, whole_ref):
        r, c = rows_ref[...], columns_ref[...]
        pairs_ref[...], outer_ref[...], whole_ref[...] = x_ref[r, c], x_ref[r[:, None], c[None]], x_ref[r]

    expected = [X[rows, columns], X[rows[:, None], columns], X[rows]]
    for found, wanted in zip(
        pl.pallas_call(gather, list(map(like, expected)))(X, rows, columns), expected, strict=True
    ):
        assert_array_equal(found, wanted)


def test_reshaped_and_transposed_refs():
    def copy(x_ref, flat_ref, turned_ref):
        flat_ref[...] = x_ref.reshape(37 * 50)[5::7]
        turned_ref[...] = plgpu.transpose_ref(x_ref.at[1::2], (1, 0)).reshape(10, 5, 18)[3]

    expected = [X.reshape(-1)[5::7], X[1::2].T.reshape(10, 5, 18)[3]]
    for found, wanted in zip(plgpu.kernel(copy, out_type=list(map(like, expected)))(X), expected, strict=True):
        assert_array_equal(found, wanted)


def test_atomics():
    def histogram(x_ref, _, counts_ref):
        plt.atomic_add(counts_ref, (x_ref[...].astype(jnp.int32) % 7,), jnp.ones(50, jnp.int32))

    zeros, specs = np.zeros(7, np.int32), [pl.BlockSpec((None, 50), lambda i: (i, 0)), pl.no_block_spec]
    found = pl.pallas_call(histogram, like(zeros), grid=37, in_specs=specs, input_output_aliases={1: 0})(X, zeros)
    assert_array_equal(found, np.bincount(X.astype(int).reshape(-1) % 7))


def test_values_beyond_one_warpgroup():
    def softmax(x_ref, out_ref):
        out_ref[...] = jax.nn.softmax(x_ref[...])

    x = np.random.default_rng(0).normal(size=(2, 50257)).astype(np.float32)
    for call in pl.pallas_call(softmax, like(x)), plgpu.kernel(softmax, out_type=like(x)):
        assert_allclose(call(x), jax.nn.softmax(x), rtol=1e-5)


def test_a_grid_of_traced_size():
    def double(x_ref, out_ref):
        out_ref[pl.program_id(0)] = 2 * x_ref[pl.program_id(0)]

    run = jax.jit(lambda x, rows: pl.pallas_call(double, like(x), grid=(rows,), input_output_aliases={0: 0})(x))
    assert_array_equal(run(X, 5), np.concatenate([2 * X[:5], X[5:]]))


def test_an_overrun_names_its_line():
    def pick(x_ref, at_ref, out_ref):
        out_ref[...] = x_ref.at[:10][at_ref[...]]

    call = pl.pallas_call(pick, like(X[0]))
    assert_array_equal(call(X, 9), X[9])
    line = pick.__code__.co_firstlineno + 1
    with pytest.raises(mgpu.Fault, match=f"test_pallas_refs.py:{line}:.*out of bounds"):
        finish(call, X, 10)


def test_a_race_names_its_line():
    if jax.default_backend() != "cpu":
        pytest.skip("only the simulator finds races")

    def number(out_ref):
        out_ref[0] = pl.program_id(0)

    line = number.__code__.co_firstlineno + 1
    with pytest.raises(mgpu.Fault, match=f"test_pallas_refs.py:{line}:.*race"):
        finish(pl.pallas_call(number, jax.ShapeDtypeStruct((1,), jnp.int32), grid=2))
