"""Hand-written schedules and lane code in `mgpu.language`."""

import mgpu
import mgpu.language as ml
import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.arange(7 * 256, dtype=np.float32).reshape(7, 256)


def test_a_pipeline_in_one_warpgroup():
    @mgpu.kernel(semantics="warpgroup")
    def total(x):
        out = ml.output(256, x.dtype)

        @ml.pipeline(ml.Stages(3, ml.Buffer(256, x.dtype)), x.shape[0], lambda step: [x[step]], ml.zeros(256))
        def result(step, buffers, result):
            return result + buffers[0]

        out[...] = result
        return out

    assert_array_equal(total(X), X.sum(0))


@pytest.mark.parametrize("releases", [True, False])
def test_rings_and_roles(releases):
    @mgpu.kernel(semantics="warpgroup", threads=256)
    def doubled(x):
        out, ring = ml.output_like(x), ml.Ring(ml.Stages(2, ml.Buffer(256, x.dtype)), consumers=1)

        def consume(_):
            @ml.fold(x.shape[0], ring.before_first())
            def _(row, step):
                step = ring.after(step)
                out[row] = 2 * ring.take(step)[0]
                if releases:
                    ring.release(step)
                return step

        def produce(_):
            @ml.for_each(x.shape[0])
            def _(row):
                (buffer,), full = ring.acquire(row)
                ml.load_async(x[row], buffer, full)

        ml.roles(ml.Role(1, consume), ml.Role(1, produce))
        return out

    if releases:
        assert_array_equal(doubled(X), 2 * X)
    else:
        with pytest.raises(mgpu.Fault, match="deadlock") as caught:
            doubled(X)
        assert caught.value.file == __file__


def test_consumers_take_turns():
    @mgpu.kernel(semantics="warpgroup", threads=384)
    def pairs(x):
        out = ml.output((3, 256), x.dtype)

        def produce(producer):
            @ml.fold(3, producer)
            def _(pair, producer):
                producer.load(2, lambda step: [x[2 * pair + step]])
                return producer

        def consume(consumer):
            @ml.fold(3, consumer)
            def _(pair, consumer):
                @consumer.in_turn(2)
                def _(run):
                    out[pair] = run.fold(ml.zeros(256))(lambda step, buffers, total: total + buffers[0])

                return consumer

        ml.specialized_pipeline(ml.Stages(2, ml.Buffer(256, x.dtype)), produce, consume, taking_turns=True)
        return out

    assert_array_equal(pairs(X), X[:6].reshape(3, 2, 256).sum(1))


def test_a_cluster_shares_a_load_and_adds_its_stores():
    @mgpu.kernel(semantics="warpgroup", cluster=2)
    def both(x):
        out, buffer, loaded = ml.output(256, x.dtype, zeroed=True), ml.alloc(256, x.dtype), ml.Barriers(1)
        ml.grid(2)
        ml.load_async(x[1], buffer, loaded[0], multicast=(0, 1))
        loaded[0].wait()
        buffer[...] = buffer * (ml.cluster_rank() + 1)
        ml.store_async(buffer, out, reduce="add", commit=False)
        ml.commit_stores()
        ml.wait_stores()
        return out

    assert_array_equal(both(X), 3 * X[1])


def test_lane_semantics():
    @mgpu.kernel(semantics="lane", threads=64)
    def lanes(x):
        out, me = ml.output((4, 64), x.dtype), ml.thread_id()
        out[0, me] = ml.shuffle(x[me], "xor", 1)
        out[1, me] = ml.redux("max", x[me])
        out[2, me] = ml.redux("add", x[me], across=3)
        out[3, me] = ml.ptx("popc.b32 $0, $1;", "=r,r", x[me].load(), results=[x.dtype])[0]
        return out

    x = np.arange(64, dtype=np.uint32) << 26
    expected = [x[np.arange(64) ^ 1], x[[31, 63]].repeat(32), x.reshape(-1, 4).sum(1, np.uint32).repeat(4)]
    assert_array_equal(lanes(x), [*expected, np.bitwise_count(x)])


def test_a_block_kernel_refuses_lane_code():
    with pytest.raises(mgpu.CompileError, match="semantics"):
        mgpu.kernel(lambda x: x.store(ml.thread_id()))(np.zeros(4, int))


@pytest.mark.parametrize(
    ("part", "dtype"),
    [
        (lambda x: x, "int16"),
        (lambda x: x[::-1], "int64"),
        (lambda x: x.T, "float32"),
        (lambda x: x[1, 2], "float32"),
        (lambda x: x[ml.iota(2, 0) * 2], "uint8"),
        (lambda x: x.padded(0x3F800000)[ml.ds(2, 4)], "float32"),
    ],
)
def test_a_view_of_a_ref_reads_as_that_of_its_contents(part, dtype):
    @mgpu.kernel
    def both(x):
        values = part(x).view(dtype).load(), part(x).load().view(dtype)
        outputs = [ml.output(value.shape, dtype) for value in values]
        for output, value in zip(outputs, values, strict=True):
            output[...] = value
        return tuple(outputs)

    assert_array_equal(*both(np.arange(64, dtype=np.int32).reshape(4, 16) << 23))


def test_a_fill_keeps_its_width():
    with pytest.raises(mgpu.CompileError, match="a fill of int32 is no element of int8"):
        mgpu.kernel(lambda x: x.padded(1).view("int8").load())(np.zeros(4, np.int32))


def test_bytes_are_read_as_another_type():
    @mgpu.kernel(semantics="warpgroup")
    def halves(x):
        direct, overlaid = ml.output(512, np.uint16), ml.output(256, np.uint16)
        direct[...] = x.view(np.uint16)[1, ml.ds(0, 512)]
        buffer = ml.alloc(256, x.dtype, tiling="row_major")
        buffer[...] = x[2, ml.ds(0, 256)]
        overlaid[...] = ml.alloc(256, np.uint16, tiling="row_major", over=buffer, offset=384)
        return direct, overlaid

    direct, overlaid = halves(X)
    assert_array_equal(direct, X[1].view(np.uint16))
    assert_array_equal(overlaid, X[2].view(np.uint16)[192:448])


def test_a_barrier_is_tested():
    @mgpu.kernel(semantics="warpgroup")
    def seen(out):
        ready = ml.Barriers(1)[0]
        out[0] = ready.test()
        ready.arrive()
        out[1], out[2] = ready.test(), ready.test()

    seen(out := np.full(3, 7, np.int32))
    assert list(out) == [0, 1, 0]


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float64])
@pytest.mark.parametrize("columns", [32, 5])
def test_one_warp_loads_and_another_stores(dtype, columns):
    @mgpu.kernel(semantics="warpgroup")
    def relay(x, y, numbers):
        buffer, full = ml.alloc((8, columns), x.dtype), ml.Barriers(1)[0]

        @ml.each_warp
        def _(warp):
            numbers[3 - warp] = warp
            ml.when(warp == 0)(lambda: ml.load_async(x[:8, :columns], buffer, full))

            @ml.when(warp == 1)
            def _():
                full.wait()
                ml.store_async(buffer, y[:8, :columns])

    x = (np.arange(8 * columns).reshape(8, columns) % 7).astype(dtype)
    relay(x, y := np.zeros_like(x), numbers := np.zeros(4, np.int32))
    assert_array_equal(y, x)
    assert list(numbers) == [3, 2, 1, 0]


def test_a_warp_has_no_tiles():
    @mgpu.kernel(semantics="warpgroup")
    def fill(y):
        @ml.each_warp
        def _(warp):
            y[:4] = warp

    with pytest.raises(mgpu.CompileError, match=r"test_language_schedules.py:\d+.*in code that single warps run"):
        fill(np.zeros(4, np.int32))


@pytest.mark.parametrize("pitch", [64, 65])
def test_a_warp_multicasts_while_a_product_is_in_flight(pitch):
    @mgpu.kernel(semantics="warpgroup", cluster=(2, 1, 1))
    def squares(x, y):
        first, second = (ml.alloc((64, 64), ml.float16) for _ in range(2))
        full = ml.Barriers(1)[0]
        first[...] = x[:64, :64]
        started = ml.Accumulator(ml.zeros((64, 64), ml.float32)).wgmma(first, first)
        ml.each_warp(lambda warp: ml.when(warp == 2)(lambda: ml.load_async(x[:64, :64], second, full, multicast=0)))
        full.wait()
        y[ml.grid(2), :64, :64] = started.wgmma(second, second).wait()

    x = (np.arange(64 * pitch).reshape(64, pitch) % 5).astype(np.float16)[:, :64]
    squares(x, y := np.zeros((2, 64, 64), np.float32))
    assert_array_equal(y, [2 * (x.astype(np.float32) @ x)] * 2)


PICK = """func.func @pick(%own: vector<2xf32>, %last: memref<f32, strided<[], offset: ?>>, %n: i32) -> vector<4xf32> {
  %read = memref.load %last[] : memref<f32, strided<[], offset: ?>>
  %more = vector.broadcast %read : f32 to vector<1xf32>
  %0 = llvm.inline_asm has_side_effects "fence.acq_rel.cta;", "" : () -> !llvm.void
  %all = vector.shuffle %own, %more [1, 2, 0, 0] : vector<2xf32>, vector<1xf32>
  return %all : vector<4xf32>
}"""


def pasting(text):
    @mgpu.kernel(semantics="warpgroup")
    def pick(x, y):
        operands = [(x[0, :256].load(), 2), (x[6, 255], "uniform"), (ml.full((), 1, ml.int32), "uniform")]
        (y[:512],) = ml.inline_mlir(text, operands, [(512, ml.float32, 4)])

    pick(X, y := np.zeros(512, np.float32))
    return y


def test_mlir_is_pasted():
    even, odd = X[0].reshape(128, 2).T
    assert_array_equal(pasting(PICK).reshape(128, 4).T, [odd, np.full(128, X[6, 255]), even, even])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%n: i32", "%n: i64", r"has the argument types `\(vector<2xf32>, .*, i64\)`; expected `\(.*, i32\)`"),
        (", %n: i32", "", "has the argument types"),
        ("vector<4xf32> {", "vector<4xf32> }", r"not valid MLIR[^$]*<inline_mlir>:1:"),
        ("%own, %more [1, 2,", "%own, %more [1, 3,", r"not valid MLIR[^$]*<inline_mlir>:5:"),
        ("func.func @pick", "func.func private @other()\nfunc.func @pick", "must be one `func.func`"),
        ("%0 = llvm", '"mgpu.commit_stores"() : () -> ()\n%0 = llvm', "is warpgroup-level, and this is lane code"),
        ('cta;", ""', 'cta;", "r"', "name 1 inputs"),
    ],
)
def test_pasted_mlir_is_checked(old, new, message):
    with pytest.raises(mgpu.CompileError, match=rf"test_language_schedules.py:\d+:\d+: error: .*{message}"):
        pasting(PICK.replace(old, new))


def test_a_layout_is_given_bit_by_bit():
    @mgpu.kernel(semantics="warpgroup")
    def holders(y):
        # Four neighbouring lanes hold copies, and the others go down the rows.
        layout = (None, None, *((0, 1 << bit) for bit in range(5)))
        y[:64, :3] = ml.inline(results=[((64, 3), layout)])(lambda: ml.thread_id() // 4 * 10 + ml.arange(6))

    holders(y := np.zeros((64, 3), np.int64))
    assert_array_equal(y, np.fromfunction(lambda row, column: row % 32 * 10 + row // 32 * 3 + column, (64, 3)))


@pytest.mark.parametrize("shape", [(), (3,), (3, 2)])
def test_a_shuffle_picks_rows(shape):
    ty, rows = f"vector<{''.join(f'{n}x' for n in shape)}f32>", [1, 0, 1] if not shape else [4, 0, 2]
    result, count = f"vector<3x{''.join(f'{n}x' for n in shape[1:])}f32>", int(np.prod(shape))
    total = 3 * int(np.prod(shape[1:]))
    text = f"""func.func @f(%a: vector<{count}xf32>, %b: vector<{count}xf32>) -> vector<{total}xf32> {{
      %0 = vector.shape_cast %a : vector<{count}xf32> to {ty}
      %1 = vector.shape_cast %b : vector<{count}xf32> to {ty}
      %2 = vector.shuffle %0, %1 {rows} : {ty}, {ty}
      %3 = vector.shape_cast %2 : {result} to vector<{total}xf32>
      return %3 : vector<{total}xf32>
    }}"""

    @mgpu.kernel(semantics="warpgroup")
    def pick(x, y):
        operands = [(x[i, : 128 * count].load(), count) for i in range(2)]
        (y[: 128 * total],) = ml.inline_mlir(text, operands, [(128 * total, ml.float32, total)])

    x = np.arange(2 * 128 * count, dtype=np.float32).reshape(2, -1)
    pick(x, y := np.zeros(128 * total, np.float32))
    assert_array_equal(y, np.concatenate(x.reshape(2, 128, *(shape or (1,))), axis=1)[:, rows].ravel())


def test_products_are_summed_in_float16():
    @mgpu.kernel(semantics="warpgroup")
    def square(x):
        tile = ml.alloc((64, 64), x.dtype)
        tile[...] = x[:64, :64]
        x[:64, :64] = ml.Accumulator(ml.full((64, 64), 2048, ml.float16)).wgmma(tile, tile).wait() - 2048

    # At 2048, neighbouring values of float16 are 2 apart.
    square(x := np.diag(np.arange(64) % 2 * 1.5 + 0.5).astype(np.float16))
    assert_array_equal(x, np.diag(np.arange(64) % 2 * 4))


@pytest.mark.parametrize("semantics", ["block", "warpgroup"])
def test_ptx_on_each_element(semantics):
    @mgpu.kernel(semantics=semantics)
    def counted(x):
        ones, wide = ml.output(x.shape, "uint8"), ml.output(x.shape, "float64")
        text = "popc.b32 $0, $2; cvt.rn.f64.u32 $1, $2;"
        ones[...], wide[...] = ml.elementwise_ptx(text, "=&r,=d,r", x, results=["uint8", "float64"])
        return ones, wide

    x = np.arange(231, dtype=np.uint8).reshape(3, 77)
    ones, wide = counted(x)
    assert_array_equal(ones, np.bitwise_count(x))
    assert_array_equal(wide, x)
