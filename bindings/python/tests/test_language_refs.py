"""Views, accesses, loops and branches of `mgpu.language`."""

import itertools

import mgpu
import mgpu.language as ml
import numpy as np
import pytest
from numpy.testing import assert_array_equal


@mgpu.kernel
def read(x, *, view):
    picked = view(x)
    out = ml.output_like(picked)
    out[...] = picked
    return out


@mgpu.kernel
def read_slice(x, *, key):
    picked = x[key]
    out = ml.output_like(picked)
    i = ml.grid(out.tiles(0, 4))
    out.clipped()[i] = picked.padded(-1)[i]
    return out


@pytest.mark.parametrize("step", [None, 3, -1, -2])
def test_a_slice_is_numpy_s_at_every_length(step):
    for start, stop in itertools.product([None, 2, -3, 20], [None, 5, -2, -20]):
        for length in 0, 1, 4, 11:
            x = np.arange(length, dtype=np.int32)
            assert_array_equal(read_slice(x, key=slice(start, stop, step)), x[start:stop:step])


VIEWS = [
    lambda x: x[1],
    lambda x: x[-1, 2, -3],
    lambda x: x[..., ::-3][:, 1::2][::-1],
    lambda x: x[None, :, None, 1],
    lambda x: x.T[2:],
    lambda x: x.transpose(1, 0, 2)[::2],
    lambda x: x.reshape(3, 2, -1, 8)[:, 1],
    lambda x: x.reshape(-1, x.shape[-1])[4:],
    lambda x: x.reshape(9, 16),
    lambda x: x[1].reshape(-1),
    lambda x: x.reshape(-1).reshape(12, 12),
    lambda x: x.reshape(-1)[np.int32(8) * (ml.arange(3) if isinstance(x, ml.Ref) else np.arange(3))],
]


@pytest.mark.parametrize("view", VIEWS)
def test_views(view):
    x = np.arange(144, dtype=np.float32).reshape(3, 6, 8)
    assert_array_equal(read(x, view=view), view(x))


def test_gathers_and_scatters():
    @mgpu.kernel
    def move(x, rows, out):
        out[rows, ::2] = x[rows + 1, :4] + x[0, rows, None][:, :1]

    x, rows, out = np.arange(48).reshape(6, 8), np.uint8([4, 0, 2]), np.zeros((5, 8), int)
    expected = out.copy()
    move.__wrapped__(x, rows, expected)
    move(x, rows, out)
    assert_array_equal(out, expected)


def test_a_traced_slice_may_overhang_and_does_not_wrap():
    @mgpu.kernel
    def window(x, start, step):
        out = ml.output((2, 4), x.dtype)
        out[0], out[1] = x.padded(-1)[start : start + 4], x.padded(-1)[ml.ds(start, 4, step)]
        return out

    assert window(np.arange(5), -1, 2).tolist() == [[-1, 0, 1, 2], [-1, 1, 3, -1]]
    assert window(np.arange(5), 3, -1).tolist() == [[3, 4, -1, -1], [3, 2, 1, 0]]


def test_atomics_into_a_zeroed_output():
    @mgpu.kernel
    def histogram(x):
        counts, most = ml.output(7, ml.int32, zeroed=True), ml.output((), x.dtype, zeroed=True)
        i = ml.grid(x.tiles(0, 64))
        counts.clipped()[x.padded(99)[i]].atomic("add", 1)
        most.atomic("max", x.padded(0)[i].max())
        return counts, most

    x = (np.arange(300) % 7).astype(np.uint32)
    x[17] = 2**31 + 1
    counts, most = histogram(x)
    assert_array_equal(counts, np.bincount(x[x < 7]))
    assert most == 2**31 + 1


@pytest.mark.parametrize("order", ["acquire_release", "relaxed"])
def test_the_last_block_sees_the_others_only_by_an_ordered_atomic(order):
    @mgpu.kernel
    def total(x):
        parts, done, out = ml.output(3, x.dtype), ml.output((), ml.int32, zeroed=True), ml.output((), x.dtype)
        i = ml.grid(3)
        parts[i] = x[i].sum()

        @ml.when(done.atomic("add", 1, order=order) == 2)
        def _():
            out[...] = parts.sum()

        return out

    if order == "relaxed":
        with pytest.raises(mgpu.Fault, match="race"):
            total(np.ones((3, 200), np.float32))
    else:
        assert total(np.ones((3, 200), np.float32)) == 600


def test_compare_and_swap():
    @mgpu.kernel
    def swap(x):
        x[1] = x[0].compare_and_swap(5, 9)

    swap(x := np.int32([[5, 6], [0, 0]]))
    assert x.tolist() == [[9, 6], [5, 6]]


def test_shared_memory():
    @mgpu.kernel
    def transposed(x):
        out, buffer = ml.output((16, 8), x.dtype), ml.alloc((8, 16), x.dtype)
        x.padded(0)[ml.ds(0, 8), ml.ds(0, 16)].copy_to(buffer)
        out[...] = buffer.T
        return out

    x = np.arange(60, dtype=np.float32).reshape(5, 12)
    assert_array_equal(transposed(x), np.pad(x, [(0, 3), (0, 4)]).T)


def test_regions_carry_trees_refs_and_tiles():
    @mgpu.kernel
    def work(x, y, flag):
        out = ml.output(3, ml.float32)
        source = ml.if_else(flag, lambda: x, lambda: y)

        @ml.fold(source.tiles(0, 8), {"sum": ml.zeros(8), "last": [ml.Tile(0, 8), 0]})
        def state(i, state):
            return {"last": [i, state["last"][1] + i.mask.sum()], "sum": state["sum"] + source.padded(0)[i]}

        out[...] = ml.stack([state["sum"].sum(), state["last"][0].start, state["last"][1]])
        return out

    x, y = np.ones(20, np.float32), np.full(3, 2, np.float32)
    assert work(x, y, True).tolist() == [20, 16, 20]
    assert work(x, y, False).tolist() == [6, 0, 3]


def test_a_persistent_loop_visits_each_tile_once():
    @mgpu.kernel
    def count(x):
        rows, columns = x.tiles(0, 2), x.tiles(1, 4)

        @ml.for_each(ml.persistent(rows.count * columns.count))
        def _(number):
            place = ml.banded_tile(number, rows, columns, 2)
            x.clipped()[place] = x.padded(0)[place] + 1

    count(x := np.zeros((9, 10), np.int32), grid=4)
    assert (x == 1).all()


def test_printing(capfd):
    @mgpu.kernel
    def show(x):
        ml.print("{} and {}", x[0], x[1] * 0.5)

    show(np.uint8([200, 3]))
    assert "200 and 1.5" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("format", "line"),
    [
        ("{}: {}", "[1, 2] 1: 5"),
        ("{{#}} {}: {}", "[1, 2] {#} 1: 5"),
        ("x{}[{#}] = {}", "x1[1, 2] = 5"),
        ("{#}; {} {} ({#})", "1, 2; 1 5 (1, 2)"),
    ],
)
def test_a_format_places_the_coordinates(capfd, format, line):
    mgpu.kernel(lambda x: ml.print(format, x[0, 1], x))(np.arange(6, dtype=np.int32).reshape(2, 3))
    lines = capfd.readouterr().out.splitlines()
    assert line in lines
    assert len(lines) == 6


def test_an_augmented_assignment_stores_or_is_refused():
    def indexed(x):
        x[:2] += 1
        row = x[1]
        row[...] *= 3
        x[2, 1:] <<= 2

    def whole(x):
        x += 1

    def named(x):
        row = x[0]
        row *= 2
        x[1] = row

    def listed(x):
        rows = [x[0]]
        rows[0] -= 1

    x, expected = np.ones((2, 3, 4), np.int32)
    mgpu.kernel(indexed)(x)
    indexed(expected)
    assert_array_equal(x, expected)
    for function, line in (whole, 1), (named, 2), (listed, 2):
        with pytest.raises(mgpu.CompileError, match="for a new value, or .* to store") as caught:
            mgpu.kernel(function)(x)
        assert caught.value.diagnostics[0].line == function.__code__.co_firstlineno + line


SLICES = [lambda x, n: x[-n:], lambda x, n: x[:-n], lambda x, n: x[n::-2], lambda x, n: x[1 : x.shape[0] // 2 + n]]


@pytest.mark.parametrize("part", SLICES)
def test_bounds_from_arguments_are_numpy_s(part):
    @mgpu.kernel
    def take(x, n):
        return read_slice(part(x, n), key=slice(None))

    x = np.arange(7, dtype=np.int32)
    for n in -20, -7, -3, 0, 3, 7, 20:
        assert_array_equal(take(x, n), part(x, n))


@mgpu.kernel
def doubled(x):
    out, flat = ml.output_like(x), x.reshape(-1)
    i = ml.grid(flat.tiles(0, 16))
    out.reshape(x.size).clipped()[i] = 2 * flat.padded(0)[i]
    return out


def test_a_contiguous_array_of_any_rank_is_flattened():
    for shape in (), (5,), (3, 7), (1, 40), (9, 1), (0, 3), (2, 3, 5), (2, 1, 3, 4):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        x.flags.writeable = False
        assert_array_equal(doubled(x), 2 * x)
    assert doubled.mlir(np.ones((3, 7))) == doubled.mlir(np.ones((8, 2)))
    with pytest.raises(mgpu.ArgumentError, match="stride"):
        doubled(np.ones((4, 6), np.float32)[:, :3])


def test_a_flattened_array_keeps_its_bounds_and_wide_accesses():
    with pytest.raises(mgpu.Fault, match="index 12 is outside a dimension of extent 12"):
        mgpu.kernel(lambda x, i: x.reshape(-1)[i].store(1))(np.ones((3, 4)), 12)

    @mgpu.kernel
    def clear(x):
        flat = x.reshape(-1)
        flat.clipped()[ml.grid(flat.tiles(0, 1024))] = 0

    assert "st.global.v" in clear.ptx(np.ones((63, 64), np.float32))


def test_a_frontend_flattens_dense_arrays():
    with ml.Builder("flat") as builder:
        x, y = builder.array([3, 4], ml.int32), builder.array([None, None], ml.int32)
        y.reshape(-1)[ml.ds(0, 12)] = x.reshape(12)
    mgpu.compile(builder.mlir).kernel(
        np.arange(12, dtype=np.int32).reshape(3, 4), y := np.zeros((2, 6), np.int32), grid=1
    )
    assert y.ravel().tolist() == list(range(12))
