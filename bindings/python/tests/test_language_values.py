"""Values of `mgpu.language` against NumPy's."""

import itertools
import operator

import mgpu
import mgpu.language as ml
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(1)


@mgpu.kernel
def apply(*arrays, function):
    results = function(*(array.load() for array in arrays))
    outputs = [ml.output(result.shape, result.dtype) for result in results]
    for output, result in zip(outputs, results, strict=True):
        output[...] = result
    return outputs


def agree(function, *arrays, rtol=0):
    """`function(library, *values)` gives a list, whose values are the same in both libraries."""
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    results = apply(*arrays, function=lambda *values: function(ml, *values))
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == np.shape(wanted), number
        if rtol:
            assert_allclose(result, wanted, rtol=rtol, atol=rtol / 8, err_msg=str(number))
        else:
            assert_array_equal(result, wanted, err_msg=str(number))
    return results, expected


COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_operators_on_integers(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min + 1, limits.max, 0, 1, 7, 100, limits.max - 9, limits.min + 7], dtype)
    y = x[x != 0][:, None]
    operators = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, *COMPARISONS]
    operators += [operator.and_, operator.or_, operator.xor]

    def function(m, x, y):
        binary = [each(x, y) for each in operators] + [m.minimum(x, y), m.maximum(x, y), m.fmod(x, y)]
        return [*binary, -x, ~x, abs(x), m.sign(x), x >> 2, x << 3, x % 8, x // 4, x**3, 100 - x, x % 7]

    results, expected = agree(function, x, y)
    assert [it.dtype for it in results] == [it.dtype for it in expected]


def test_operators_on_floats():
    x = np.float32([-7.5, -1, -0.0, 0, 0.1, 2.5, 3, 1e30, np.inf, -np.inf, np.nan])
    operators = [operator.add, operator.sub, operator.mul, operator.truediv, operator.mod, *COMPARISONS]

    def function(m, x, y):
        named = [m.minimum, m.maximum, m.fmin, m.fmax, m.copysign, m.fmod]
        unary = [m.floor, m.ceil, m.trunc, m.round, m.sign, m.abs, m.isnan, m.isinf, m.isfinite]
        return [each(x, y) for each in operators + named] + [each(x) for each in unary] + [m.clip(x, -1, 2), 1 / x]

    agree(function, x, x[:, None])
    agree(lambda m, x, y: [x // y], x, x[:, None], rtol=1e-6)


def test_functions():
    names = (
        "sqrt cbrt exp exp2 expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh"
    )

    def function(m, x):
        return [getattr(m, name)(x) for name in names.split()] + [m.arccosh(1 + x), m.arctan2(x, -0.5), x**1.5, 2**x]

    agree(function, random.uniform(0.01, 0.99, 40).astype(np.float32), rtol=2e-6)


def test_promotions_are_numpy_s():
    for first, second in itertools.combinations(["bool", "int8", "uint8", "uint16", "int32", "uint32", "int64"], 2):
        x, y = np.array([-1, 1, 0]).astype(first), np.array([-3, -3, 2]).astype(second)
        results, expected = agree(lambda m, x, y: [x + y, x < y, m.where(x, x, y)], x, y)
        assert results[0].dtype == expected[0].dtype


def test_floats_stay_narrow():
    half, byte = np.float16([1.5]), np.int8([3])
    results = apply(
        half, half.astype(ml_dtypes.bfloat16), byte, function=lambda h, b, i: [h * 2.5, h * i, h + b, i / 2]
    )
    assert [(str(it.dtype), it[0]) for it in results] == [
        ("float16", 3.75),
        ("float16", 4.5),
        ("float32", 3),
        ("float32", 1.5),
    ]


def test_conversions():
    x = np.float32([-2.7, -0.5, 0, 1.5, 100.9, 127])
    agree(lambda m, x: [x.astype(it) for it in ("int8", "int64", "float16", "float64", bool)], x)
    agree(lambda m, x: [x.view("uint32"), x.view("uint8"), x.view("uint32").astype("float32"), x.view("int64")], x)
    agree(lambda m, x: [x.astype(it) for it in ("int64", "uint64", "int8", "float32")], np.uint32([2**32 - 1, 5]))
    (fp8,) = apply(np.float32([1e9, -np.inf, 2]), function=lambda x: [ml.saturate(x, ml.float8_e4m3fn)])
    assert list(fp8) == [448, -448, 2]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_reductions_and_scans(dtype):
    def function(m, x):
        results = [m.cumsum(x, 1), x.cumsum(), x.mean(1), (x > 0).sum(0), (x[:, :2, :2] % 3).prod(1)]
        for axis in None, 0, -1:
            results += [x.sum(axis), x.max(axis), x.min(axis, keepdims=True), x.argmax(axis), x.argmin(axis)]
            results += [(x > 90).any(axis), (x > -90).all(axis), x.argmax(axis, keepdims=True)]
        return [*results, x.sum((0, 2), keepdims=True)]

    agree(function, random.integers(-100, 100, (3, 4, 21)).astype(dtype))


def test_argmax_finds_the_first_nan():
    x = np.float32([[1, np.nan, 5, np.nan], [2, 7, 7, -1], [-np.inf] * 4])
    agree(lambda m, x: [x.argmax(1), x.argmin(1), x.max(1)], x)


def test_scans_with_a_combiner():
    decay, x = random.integers(-1, 2, (2, 3, 150)).astype(np.int32)

    def function(decay, x):
        def then(first, second):
            return first[0] * second[0], first[1] * second[0] + second[1]

        named = [ml.scan("max", x, reverse=True), ml.scan("add", x, exclusive=True)]
        return [ml.scan(then, (decay, x))[1], ml.scan(then, (decay, x), reverse=True)[1], *named]

    def recurrence(decay, x):
        states = itertools.accumulate(zip(decay.T, x.T, strict=True), lambda h, it: h * it[0] + it[1], initial=0)
        return np.stack(list(states)[1:], 1)

    forward, backward, most, before = apply(decay, x, function=function)
    assert_array_equal(forward, recurrence(decay, x))
    assert_array_equal(backward[:, ::-1], recurrence(decay[:, ::-1], x[:, ::-1]))
    assert_array_equal(most[:, ::-1], np.maximum.accumulate(x[:, ::-1], 1))
    assert_array_equal(before, x.cumsum(1) - x)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_sorting(dtype):
    x = random.integers(0, 256, (3, 70)).astype(dtype)
    results = apply(x, function=lambda x: [ml.sort(x), ml.argsort(x, 0), *ml.top_k(x, 5)])
    best = np.argsort(-x.astype(int), kind="stable")[:, :5]
    expected = [np.sort(x), np.argsort(x, 0, kind="stable"), np.take_along_axis(x, best, 1), best]
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def test_indexing_and_shapes():
    def function(m, x, at):
        picks = [x[1], x[-1, ::-2], x[..., 1::3], x[:, None, 2:5, 9:0:-4], x[:, at], x[0, :, at], x[at[0] % 2, 1]]
        moves = [x.T, x.transpose(1, 0, 2), x.reshape(-1, 5), m.flip(x, 1), m.roll(x, 3, 2), m.stack([x, x + 1], -1)]
        joins = [m.concatenate([x, x[:, :2]], 1), m.broadcast_to(x[:1], (3, 6, 10)), m.arange(7, -9, -3)]
        return [*picks, *moves, *joins, m.take_along_axis(x, x % 6, 1)]

    agree(function, np.arange(120, dtype=np.int32).reshape(2, 6, 10), np.int32([5, 0, 3]))


def test_update():
    (x,) = apply(np.zeros((3, 4), np.int32), function=lambda x: [ml.update(ml.update(x, (1, 2), 7), (2, 0), x[:1] + 1)])
    assert x.tolist() == [[0, 0, 0, 0], [0, 0, 7, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8"])
def test_products(dtype):
    def function(m, a, b):
        if m is np:
            a, b = a.astype(int), b.astype(int)
        return [a @ b, a[0] @ b, a[0, 0] @ b, a[1] @ b[:, 0], m.einsum("mk,nk->mn", a[0], a[1]), 1 + a[0] @ b]

    agree(function, *(random.integers(-4, 4, shape).astype(dtype) for shape in [(2, 9, 32), (32, 24)]))


def test_a_product_that_is_added_twice_keeps_its_value():
    def function(m, a, c):
        product = a @ a
        return [c + product, product + product, product]

    agree(function, random.integers(-3, 3, (16, 16)).astype(np.float16), np.ones((16, 16), np.float32))


def test_random_numbers_depend_on_their_positions_alone():
    def function(at):
        return [ml.random.bits(7, at), ml.random.bits(7, ml.arange(4096)), ml.random.bits(7, at, subsequence=1)]

    at = random.permutation(4096)[:200]
    scattered, whole, other = apply(at, function=function)
    assert_array_equal(scattered, whole[at])
    assert (scattered != other).all()
    (normal,) = apply(np.arange(4096), function=lambda at: [ml.random.normal(3, at)])
    assert abs(normal.mean()) < 0.06 and abs(normal.std() - 1) < 0.05


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_shifts_and_powers_by_any_count(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min + 1, limits.max, 0, 2, 7], dtype)
    y = np.array([0, 1, limits.bits - 1, limits.bits, limits.bits + 1, limits.max - 1, limits.max, limits.min], dtype)

    def function(m, x, y):
        shifts = [x << y, x >> y, 1 << y, x << limits.bits, x >> limits.bits, x >> 100]
        return [*shifts, x ** m.maximum(y, 0), 3 ** m.maximum(y, 0), x**limits.max]

    agree(function, x, y[:, None])


def test_numpy_s_functions_and_scalars_take_values():
    def function(m, x):
        two, least = np.float32(2), np.finfo(x.dtype).min
        return [np.exp(x), np.maximum(x, least), two - x, two > x, two <= x, two == x, x * m.float32(3)]

    agree(function, np.float32([1, 2, 3]), rtol=1e-6)
    assert ml_dtypes.finfo(ml.bfloat16).bits == np.iinfo(ml.int16).bits == 16


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (5, 2), (1, 8), (0, 24), (2, 37)])
def test_an_unrolled_loop_keeps_its_trips_in_order(start, stop):
    @mgpu.kernel
    def horner(x, start, stop):
        out = ml.output((16,), x.dtype)
        ml.grid(1)
        out[...] = ml.fold(ml.steps(start, stop, 3), ml.zeros(16, x.dtype))(
            lambda i, total: total * 3 + x[i, ml.ds(0, 16)]
        )
        return out

    x, expected = np.arange(40 * 16, dtype=np.int32).reshape(40, 16), np.zeros(16, np.int32)
    for row in x[start:stop:3]:
        expected = expected * 3 + row
    assert (horner(x, start, stop) == expected).all()


@pytest.mark.parametrize("rows", [16, 32, 48])
def test_a_thin_factor_stays_in_registers(rows):
    @mgpu.kernel
    def chain(q, k):
        out = ml.output((rows, 64), ml.float32)
        ml.grid(1)
        scores = (q @ k.T).astype(ml.float16)
        out[...] = scores @ k + (scores.T @ q)[:rows]
        return out

    q, k = (np.random.default_rng(n).integers(-2, 3, (n, 64)).astype(np.float16) for n in (rows, 48))
    scores = q.astype(np.float32) @ k.T
    assert (chain(q, k) == scores @ k + (scores.T @ q)[:rows]).all()


def test_mxfp4_is_made_and_read():
    x = random.normal(size=(8, 32)).astype("f") * 2.0 ** np.arange(-4, 4, dtype="f")[:, None]
    scales = (abs(x).max(1, keepdims=True) / 4).astype(ml_dtypes.float8_e8m0fnu)
    [packed] = apply(x, scales, function=lambda x, s: [ml.scaled_cast(x, s, ml.float4_e2m1fn).view(ml.uint8)])
    codes = (x / scales.astype("f")).astype(ml_dtypes.float4_e2m1fn)
    assert_array_equal(packed, codes.view("B")[:, ::2] | codes.view("B")[:, 1::2] << 4)

    def read(packed, scales):
        weights = packed.view(ml.float4_e2m1fn)
        return [ml.scaled_cast(weights, scales, ml.float32), weights * scales]

    for result in apply(packed, scales, function=read):
        assert_array_equal(result, codes.astype("f") * scales.astype("f"))
    extremes = np.array([0, 254], "B").view(scales.dtype)
    truths, larger = apply(extremes, function=lambda s: [s.astype(ml.bool_), ml.maximum(s, 2)])
    assert truths.all() and larger.view("B").tolist() == [128, 254]
