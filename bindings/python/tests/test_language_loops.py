"""Loops that carry several tiles, which the compiler rotates or cuts into strips."""

import mgpu
import mgpu.language as ml
import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def small(dtype, *shape):
    return RANDOM.integers(-1, 2, shape).astype(dtype)


@mgpu.kernel(plan={"rotate": 1})
def two_products(a, b, trips):
    outputs, whole = [ml.output((64, 64), ml.float32) for _ in range(2)], ml.ds(0, 64)
    ml.grid(1)

    @ml.fold(trips, ml.zeros((64, 64)), ml.ones((64, 64)))
    def sums(trip, total, chain):
        part = ml.ds(trip * 64, 64)
        return total + a[whole, part] @ b[part, whole], a[whole, part] @ chain.astype(ml.float16)

    outputs[0][...], outputs[1][...] = sums
    return tuple(outputs)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_product_stays_in_flight_beside_one_that_is_rotated(trips):
    a, b = small(np.float16, 64, 192), small(np.float16, 192, 64)
    total, chain = np.zeros((64, 64), np.float32), np.ones((64, 64), np.float32)
    for part in (slice(trip * 64, trip * 64 + 64) for trip in range(trips)):
        total, chain = total + a[:, part].astype(np.float32) @ b[part], a[:, part].astype(np.float32) @ chain
    np.testing.assert_array_equal(two_products(a, b, trips), [total, chain])


@mgpu.kernel
def two_sums(x, trips, *, shapes):
    outputs = [ml.output(shape, ml.int32) for shape in shapes]
    ml.grid(1)

    @ml.fold(trips, *[ml.zeros(shape, ml.int32) for shape in shapes])
    def sums(trip, *totals):
        return tuple(total + x[ml.ds(trip, total.shape[0]), ml.ds(0, total.shape[1])] for total in totals)

    outputs[0][...], outputs[1][...] = sums
    return tuple(outputs)


@pytest.mark.parametrize("other", [(256, 256), (300, 300), (257, 256), (64, 64), (1, 256)])
def test_a_large_tile_is_carried_beside_another(other):
    x, shapes = small(np.int32, 302, 300), ((256, 256), other)
    for found, (rows, columns) in zip(two_sums(x, 2, shapes=shapes), shapes, strict=True):
        np.testing.assert_array_equal(found, x[:rows, :columns] + x[1 : rows + 1, :columns])
    assert not any("will spill" in remark.message for remark in two_sums.remarks(x, 2, shapes=shapes))


@mgpu.kernel
def turned(x, shift):
    y = ml.output((384, 384), ml.int32)
    ml.grid(1)
    y[...] = ml.roll(x[ml.ds(0, 384), ml.ds(0, 384)].load()[:, ::-1], shift, 1)
    return y


def test_positions_take_no_room_from_a_large_tile():
    x = np.arange(384 * 384, dtype=np.int32).reshape(384, 384)
    np.testing.assert_array_equal(turned(x, 5), np.roll(x[:, ::-1], 5, 1))
