"""A function of `jax.numpy` gives the same in a Pallas kernel as outside."""

import mgpu
import numpy as np
import pytest

jax = pytest.importorskip("jax")
from jax import lax
from jax import numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

pytestmark = pytest.mark.usefixtures("pallas")
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.5, 2.5, 127.5, -129.0, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan]


def sample(dtype, *shape, seed=0):
    rng = np.random.default_rng(seed)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return jnp.asarray(rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype))
    return jnp.asarray(rng.normal(size=shape) > 0 if dtype == "bool" else rng.normal(size=shape), dtype)


def agree(function, *arrays, tolerance=0.0):
    """Under block semantics, and under warpgroup semantics."""
    expected = jax.tree.leaves(jax.jit(function)(*arrays))

    def body(*refs):
        results = jax.tree.leaves(function(*(ref[...] for ref in refs[: len(arrays)])))
        for ref, result in zip(refs[len(arrays) :], results, strict=True):
            ref[...] = result

    calls = pl.pallas_call(body, expected), plgpu.kernel(body, out_type=expected, num_threads=1, thread_name="thread")
    for call in calls:
        for found, wanted in zip(call(*arrays), expected, strict=True):
            found, wanted = (np.asarray(it).astype(np.float64) for it in (found, wanted))
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_integers_at_their_edges(dtype):
    limits = jnp.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, 8, 31, 32, 33, -1, -7, limits.min, limits.max]).astype(dtype)
    x, y = map(jnp.asarray, np.meshgrid(edges, edges))
    functions = [jnp.add, jnp.multiply, lax.div, lax.rem, jnp.floor_divide, jnp.mod, jnp.minimum, jnp.less, jnp.power]
    functions += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    agree(lambda x, y: [it(x, y) for it in functions], x, y)
    agree(lambda x: [-x, ~x, abs(x), jnp.sign(x), lax.clz(x), lax.population_count(x), x**3], x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_floats_at_their_edges(dtype):
    x, y = (jnp.asarray(it).astype(dtype) for it in np.meshgrid(*[np.float32(SPECIAL)] * 2))
    functions = [jnp.maximum, jnp.minimum, jnp.fmax, jnp.not_equal, jnp.greater_equal, jnp.copysign]
    agree(lambda x, y: [it(x, y) for it in functions], x, y)
    agree(lambda x: [it(x) for it in (jnp.sign, jnp.round, lax.round, jnp.trunc, jnp.signbit, jnp.nan_to_num)], x)
    agree(lambda x: [x.astype(it) for it in ("int8", "uint8", "int32", "uint32", "bool", "float16", "bfloat16")], x)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_functions(dtype, tolerance):
    functions = [jnp.exp, jnp.exp2, jnp.log, jnp.tanh, jnp.sinc, jax.nn.gelu, jax.nn.softplus, jax.nn.softmax, lax.erf]
    functions += [lambda x: lax.erf_inv(x / 4), lambda x: jnp.logaddexp(x, 1), lambda x: x**-2, lambda x: 2**x]
    agree(lambda x: [it(x) for it in functions], sample(dtype, 3, 37), tolerance=tolerance)


def test_bits():
    x, y = sample("float32", 5, 8), sample("float32", 5, 8, seed=1)
    agree(lambda x, y: [jnp.nextafter(x, y), lax.reduce_precision(x, 5, 10), x.view("int8"), jnp.frexp(x)], x, y)
    agree(lambda x: [x.view("int32"), x.view("uint16")], sample("int8", 5, 8))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "bool", "float32"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_scans_and_sorts(dtype, axis):
    functions = [jnp.sum, jnp.max, jnp.min, jnp.any, jnp.argmax, jnp.argmin, jnp.cumsum, jnp.sort, jnp.argsort]
    agree(lambda x: [it(x, axis=axis) for it in functions], sample(dtype, 7, 45), tolerance=1e-5)


def test_nan_and_zeros_in_orders():
    x = jnp.float32([SPECIAL, SPECIAL[::-1]])
    agree(
        lambda x: [jnp.argsort(x), jnp.argmax(x, 1), jnp.argmin(x, 1), lax.top_k(x, 4), x.max(1), lax.cummax(x, 1)], x
    )
    agree(lambda x: [lax.cummin(x, 1, reverse=True), jnp.argsort(x, descending=True), jnp.nanmax(x), jnp.argmax(x)], x)


def test_custom_reductions_and_keys():
    x, y = sample("int32", 3, 20) % 3, sample("float32", 3, 20)
    agree(lambda x, y: [lax.sort((x, y), num_keys=2), lax.reduce(x, 0, lambda a, b: a ^ b, [1])], x, y)
    agree(lambda y: [lax.associative_scan(jnp.add, y, axis=1), lax.cumlogsumexp(y, 1), y.var(0)], y, tolerance=1e-5)


def test_arrays_without_elements():
    agree(
        lambda x: [x[:0].sum(0), jnp.concatenate([x[:0] + 1, x]), jnp.pad(x[2:2], 1), x[:0].all()],
        sample("int32", 3, 4),
    )


def test_shapes():
    def moved(x):
        sliced = [x[::2, 1::3], x[::-1, 9:2:-2], x[2], x[:, -1], x[None, ..., None]]
        joined = [jnp.concatenate([x, x[:2]]), jnp.stack([x, -x], 1), jnp.tile(x, (2, 1)), jnp.repeat(x, 2, 1)]
        padded = [jnp.pad(x, ((1, 0), (2, 3))), lax.pad(x, 7, ((0, 1, 1), (-2, 0, 0)))]
        return sliced, joined, padded, x.T, x.reshape(3, 20), jnp.roll(x, 3, 1), jnp.tril(x), jnp.split(x, [5], 1)

    agree(moved, sample("int32", 5, 12))


@pytest.mark.parametrize("start", [0, 3, 11, -2, 100])
def test_traced_positions(start):
    def moved(x, i, picks):
        taken = [x[i], x[:, picks], x[picks % 5, picks], jnp.take(x, picks, 1), lax.dynamic_slice(x, (1, i), (2, 4))]
        written = [
            x.at[i].set(0),
            x.at[1, picks].add(2),
            x.at[1:3, ::4].set(9),
            lax.dynamic_update_slice(x, x[:2, :3], (i, i)),
        ]
        return taken, written

    agree(moved, sample("int32", 5, 12), jnp.int32(start), jnp.int32([4, 0, -1, 4, 30]))


def test_loops_and_branches():
    def flow(x, n):
        total = lax.fori_loop(1, n, lambda i, it: it + x[i] * i, x[0])
        halved = lax.while_loop(lambda it: it[0] > 1, lambda it: (it[0] // 2, it[1] + 1), (n, 0))
        chosen = [lax.switch(it, [jnp.negative, jnp.square, jnp.abs], x) for it in (n, n - 4, n - 9)]
        return total, halved, chosen, lax.scan(lambda c, row: (c + row, c), x[0], x, reverse=True)

    agree(flow, sample("int32", 6, 9), jnp.int32(5))


@pytest.mark.parametrize(("dtype", "result"), [("float32", None), ("float16", "float32"), ("int8", "int32")])
def test_products(dtype, result):
    def products(x, y):
        options = {"preferred_element_type": result, "precision": "highest"}
        return [jnp.einsum(it, x, y, **options) for it in ("bmk,bnk->bmn", "bmk,bnk->nm")], jnp.dot(
            x[0], y[0, 0], **options
        )

    agree(products, sample(dtype, 2, 5, 24), sample(dtype, 2, 19, 24), tolerance=1e-4)


def test_random_numbers():
    def draw(data):
        first, second = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(data), 3))
        return (
            jax.random.bits(first, (3, 50)),
            jax.random.uniform(second, (70,)),
            jax.random.bernoulli(first, 0.3, (9,)),
        )

    agree(draw, jax.random.key_data(jax.random.key(7)))


def test_64_bits():
    with jax.enable_x64():
        agree(
            lambda x, i: [x.cumsum(), jnp.exp(x), i * i >> 40],
            sample("float64", 33),
            sample("int64", 33),
            tolerance=1e-14,
        )


def test_operands_without_elements():
    def hollow(x, none):
        written = lax.dynamic_update_slice(x, none, (0, 0)), x.at[jnp.arange(0)].set(1), x.at[1:1].add(1)
        return none.sum(0), none.T @ none, written, lax.reduce(none, 3, lambda a, b: b + a, (0,))

    agree(hollow, sample("int32", 3, 5), sample("int32", 0, 5))


def test_the_initial_value_of_a_reduction():
    agree(lambda x: [lax.reduce(x, 1 << 30, lax.max, it) for it in ((1,), (0, 1))], sample("int32", 9, 2))


def test_arrays_of_keys():
    def moved(data, picks):
        keys = jax.random.split(jax.random.wrap_key_data(data), 5)
        chosen = keys[picks % 5], keys[::-1], jnp.where(picks[0] > 0, keys[0], keys[1]), jnp.concatenate([keys, keys])
        folded = lax.map(lambda key: jax.random.fold_in(key, 1), keys)
        return [jax.random.key_data(it) for it in (*chosen, folded)], lax.map(jax.random.bits, keys)

    agree(moved, jax.random.key_data(jax.random.key(7)), sample("int32", 3))
    with pytest.raises(mgpu.CompileError, match=r"test_pallas_values.py.*`eq` of random keys"):
        agree(lambda seed: jax.random.key(seed) == jax.random.key(1), jnp.int32(1))


def test_scans_without_elements():
    def scans(x):
        return lax.scan(lambda c, row: (c + row, c), x[0], x[:0])[0], lax.scan(lambda c, it: (c + 1, it), 0, x[:, :0])[
            0
        ]

    agree(scans, sample("int32", 3, 5))


def test_mapped_loops():
    def halvings(n, row):
        return lax.while_loop(lambda it: it[0] > 1, lambda it: (it[0] // 2, it[1] + 1), (n, row))

    agree(jax.vmap(halvings), jnp.int32([0, 9, 100]), sample("int32", 3, 5))
    agree(jax.vmap(jax.vmap(lambda n: lax.fori_loop(0, n % 7, lambda i, it: it * 3 + i, n))), sample("int32", 3, 5))


def test_updates_of_long_stepped_slices():
    def written(x):
        return x.at[:, 1::2].add(x[:, :150]), x.at[:, 5:290:3].set(7), x.T.at[::4].max(x.T[:75] + 1)

    agree(written, sample("int32", 3, 300))


def test_mapped_scatters():
    def written(x, picks):
        box = lax.dynamic_update_slice(x, x[:2, :3] + 1, (picks[0], picks[1]))
        return x.at[picks[0]].set(x[0]), x.at[1, picks].add(x[0, :3]), x.at[picks, 1:3].max(0, mode="clip"), box

    agree(jax.vmap(written), sample("int32", 3, 4, 5), jnp.int32([[0, 4, 4], [-1, 30, 2], [7, 1, -9]]))
    picked = jax.grad(lambda x, labels: jnp.take_along_axis(x, labels[:, None] % 9, 1).sum())
    agree(picked, sample("float32", 70, 9), sample("int32", 70))


def test_the_types_of_mxfp4():
    codes = jnp.arange(256, dtype="uint8")
    weights, scales = (np.arange(256, dtype="uint8") % 16).view(jnp.float4_e2m1fn), codes.view(jnp.float8_e8m0fnu)
    # XLA flushes denormals on the CPU.
    agree(
        lambda x, s: x.astype("float32") * s.astype("float32"),
        jnp.asarray(weights),
        jnp.roll(scales[2:130], 5).repeat(2),
    )
    agree(lambda x: (x.astype(jnp.float4_e2m1fn), x.astype(jnp.float8_e8m0fnu)), jnp.arange(-128, 128) / 8)
