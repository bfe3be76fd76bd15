"""Inline code in Pallas: the bodies of `inline_mgpu`, and Triton's assembly."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import mgpu
import mgpu.pallas
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SHAPE = (128, 64)
X = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
COUNTED = np.arange(X.size, dtype=np.int32).reshape(SHAPE)
LAYOUTS = {
    "wgmma": lambda p: p.gpu.Layout.WGMMA,
    "transposed": lambda p: p.gpu.Layout.WGMMA_TRANSPOSED,
    "upcast": lambda p: p.gpu.Layout.WGMMA_UPCAST_2X,
    "strided": lambda p: p.gpu.Layout.WG_STRIDED(SHAPE, vec_size=4),
}


@pytest.fixture(scope="module")
def enabled() -> Iterator[None]:
    yield
    mgpu.pallas.disable()


@pytest.fixture
def p(jax: Any, enabled: None) -> Any:
    """JAX's modules, with the back end on."""
    if jax.__version__ not in mgpu.pallas.JAX_VERSIONS:
        pytest.skip("the back end does not support this JAX")
    from jax.experimental import pallas
    from jax.experimental.mosaic import gpu as mosaic
    from jax.experimental.pallas import mosaic_gpu
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith, gpu, memref, nvvm

    mgpu.pallas.enable()
    dialects = {"ir": ir, "arith": arith, "gpu_ops": gpu, "memref": memref, "nvvm": nvvm}
    return SimpleNamespace(jax=jax, pl=pallas, gpu=mosaic_gpu, mosaic=mosaic, Array=mosaic.FragmentedArray, **dialects)


def run(p: Any, kernel: Any, like: Any, *inputs: Any, **settings: Any) -> Any:
    return np.asarray(
        p.gpu.kernel(kernel, out_type=p.jax.ShapeDtypeStruct(like.shape, like.dtype), **settings)(*inputs)
    )


def mapped(p: Any, body: Any, x: Any, like: Any, layout: Any, result_layout: Any = None) -> Any:
    """`body(x)` as inline code."""
    result = p.gpu.ShapeDtypeStruct(like.shape, like.dtype, result_layout or layout)

    def kernel(x_ref, y_ref):
        y_ref[...] = p.gpu.inline_mgpu(arg_types=(layout,), return_type=result)(lambda _, x: body(x))(x_ref[...])

    return run(p, kernel, like, x)


# JAX's own iota is wrong in the transposed layout.
@pytest.mark.parametrize("name", ["wgmma", "upcast", "strided"])
def test_each_register_holds_the_element_that_jax_says(p, name):
    layout = LAYOUTS[name](p)

    def body(x):
        row, column = (p.Array.broadcasted_iota(x.mlir_dtype, SHAPE, dim, x.layout, is_signed=True) for dim in (0, 1))
        return x * row + column

    rows, columns = np.indices(SHAPE)
    assert_array_equal(mapped(p, body, COUNTED, COUNTED, layout), COUNTED * rows + columns)


@pytest.mark.parametrize(
    ("dtype", "body", "expected"),
    [
        ("float32", lambda x: (x * x + 1).rsqrt(), lambda x: 1 / np.sqrt(x * x + 1)),
        ("float32", lambda x: x.exp(approx=True) + x.tanh(), lambda x: np.exp(x) + np.tanh(x)),
        (
            "float32",
            lambda x: (x > 0).select(x.abs().log(), x.max(-1)),
            lambda x: np.where(x > 0, np.log(abs(x)), np.maximum(x, -1)),
        ),
        ("float16", lambda x: x.tanh(approx=True) - x, lambda x: np.tanh(x) - x),
        ("int32", lambda x: (x // 3) ^ (x % 5), lambda x: (x // 3) ^ (x % 5)),
        ("uint16", lambda x: (x >> 1).min(x * x), lambda x: np.minimum(x >> 1, x * x)),
    ],
)
def test_arithmetic(p, dtype, body, expected):
    x = (X if "float" in dtype else COUNTED).astype(dtype)
    assert_allclose(mapped(p, body, x, x, p.gpu.Layout.WGMMA), expected(x), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["wgmma", "upcast"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int8", "bfloat16"),
        ("int4", "bfloat16"),
        ("int4", "int8"),
        ("float32", "float8_e4m3fn"),
        ("float8_e5m2", "float16"),
        ("float32", "bfloat16"),
    ],
)
def test_conversions(p, name, source, target):
    x = p.jax.numpy.asarray(COUNTED * 7 % 15 - 7).astype(source)
    to, utils = x.astype(target), p.mosaic.utils

    def body(x):
        return x.astype(utils.dtype_to_ir_type(to.dtype), is_signed=utils.is_signed(to.dtype))

    assert_array_equal(mapped(p, body, x, to, LAYOUTS[name](p)), to)


def test_lanes_exchange_elements(p):
    wgmma = p.gpu.Layout.WGMMA
    for how, expected in ("add", X.sum(1)), ("max", X.max(1)):
        found = mapped(p, lambda x, how=how: x.reduce(how, 1), X, expected, wgmma, wgmma.reduce(1))
        assert_allclose(found, expected, atol=1e-5)
    halves, transposed = X.astype(np.float16), p.gpu.Layout.WGMMA_TRANSPOSED
    assert_array_equal(
        mapped(p, lambda x: x.to_layout(transposed.to_mgpu()), halves, halves, wgmma, transposed), halves
    )


def test_a_row_with_copies_is_broadcast(p):
    wgmma = p.gpu.Layout.WGMMA
    found = mapped(p, lambda x: x.broadcast_in_dim(SHAPE, [1], wgmma.to_mgpu()), X[0], X, wgmma.reduce(0), wgmma)
    assert_array_equal(found, np.broadcast_to(X[0], SHAPE))


def test_a_body_prints(p, capfd):
    def body(x):
        x.debug_print("{}")
        return x

    x = np.arange(128, dtype=np.int32) + 1000
    mapped(p, body, x, x, p.gpu.Layout.WG_STRIDED((128,), vec_size=1))
    mgpu.synchronize()
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(f"[{at}]: {at + 1000}" for at in range(128))


def test_a_splat_must_be_one(p):
    splat, same = p.gpu.Layout.WG_SPLAT((128,)), np.full(128, 3, np.float32)
    assert_array_equal(mapped(p, lambda x: x + x, same, same, splat), 2 * same)
    # On a GPU, only the wait reports it.
    with contextlib.suppress(p.jax.errors.JaxRuntimeError):
        mapped(p, lambda x: x + x, X[:, 0], same, splat)
    with pytest.raises(mgpu.Fault, match="different elements"):
        mgpu.synchronize()


@pytest.mark.parametrize("name", LAYOUTS)
def test_refs_are_loaded_and_stored(p, name):
    layout, ref = LAYOUTS[name](p), p.gpu.RefType()

    @p.gpu.inline_mgpu(arg_types=(ref,), return_type=p.gpu.ShapeDtypeStruct(SHAPE, X.dtype, layout))
    def load_second(_, x):
        x = p.mosaic.memref_slice(x, 1)
        if name == "strided":
            return p.Array.load_strided(x, vec_size=4)
        return p.Array.load_untiled(x, layout=layout.to_mgpu(), optimized=False)

    def kernel(x_ref, y_ref):
        total = load_second(x_ref.at[:, :, 64:]) + x_ref[0, :, :64]
        store = p.gpu.inline_mgpu(arg_types=(layout, ref))(lambda _, array, y: array.store_untiled(y, optimized=False))
        store(total, y_ref.transpose((1, 0)))

    x = np.random.default_rng(1).normal(size=(2, 128, 128)).astype(X.dtype)
    assert_array_equal(run(p, kernel, X.T, x).T, x[1, :, 64:] + x[0, :, :64])


def test_tiled_buffers_are_seen_in_tiles(p):
    transforms = p.gpu.TilingTransform((8, 32)), p.gpu.SwizzleTransform(128)

    def kernel(x_ref, y_ref, buffer):
        @p.gpu.inline_mgpu(arg_types=(p.gpu.RefType(transforms), p.gpu.RefType()))
        def negate_half(context, tiles, y):
            assert tiles.type.shape == [16, 2, 8, 32]
            lower = p.mosaic.memref_slice(tiles, slice(8, 16))
            (-p.Array.load_tiled(lower, swizzle=128)).store_tiled(lower, swizzle=128)
            p.mosaic.commit_shared()
            context.async_copy(src_ref=tiles, dst_ref=y, swizzle=128, gmem_transform=p.mosaic.TileTransform((8, 32)))
            context.await_async_copy(0)

        buffer[...] = x_ref[...]
        negate_half(buffer, y_ref)

    found = run(p, kernel, X, X, scratch_types=[p.gpu.SMEM(SHAPE, X.dtype, transforms=transforms)])
    assert_array_equal(found, np.vstack([X[:64], -X[64:]]))


def test_warps_sum_through_a_buffer(p):
    wgmma = p.gpu.Layout.WGMMA
    sums = p.gpu.ShapeDtypeStruct((64,), X.dtype, wgmma.reduce(0))

    def kernel(x_ref, y_ref, scratch):
        add = p.gpu.inline_mgpu(arg_types=(wgmma, p.gpu.RefType()), return_type=sums)
        y_ref[...] = add(lambda _, x, scratch: x.reduce("add", 0, scratch))(x_ref[...], scratch)

    assert_allclose(run(p, kernel, X[0], X, scratch_types=[p.gpu.SMEM((256,), X.dtype)]), X.sum(0), atol=1e-4)


def test_one_lane_of_each_warp_stores_a_scalar(p):
    def kernel(y_ref):
        @p.gpu.inline_mgpu(arg_types=(p.gpu.RefType(), p.gpu.Layout.WG_SPLAT))
        def store(_, y, number):
            p.mosaic.utils.inline_ptx("fence.acq_rel.cta;")
            with p.mosaic.utils.single_thread(p.mosaic.ThreadSubset.WARP):
                p.memref.store(number.registers.item(), y, [])

        p.gpu.warp_map(lambda warp: store(y_ref.at[warp], warp * 10))

    assert_array_equal(run(p, kernel, COUNTED[0, :4]), [0, 10, 20, 30])


def test_barriers_and_positions(p):
    strided = p.gpu.Layout.WG_STRIDED((128,), vec_size=1)

    @p.gpu.inline_mgpu(return_type=p.gpu.ShapeDtypeStruct((128,), np.int32, strided))
    def last_of_warp(_):
        i32, utils = p.ir.IntegerType.get_signless(32), p.mosaic.utils
        p.gpu_ops.barrier()
        p.nvvm.barrier()
        p.nvvm.barrier(barrier_id=p.mosaic.c(7, i32), number_of_threads=p.mosaic.c(128, i32))
        p.nvvm.barrier_arrive(p.mosaic.c(128, i32), barrier_id=p.mosaic.c(8, i32))
        last = utils.redux(utils.thread_idx(), p.mosaic.c(-1, i32), p.nvvm.ReductionKind.MAX)
        total = p.arith.addi(last, p.arith.index_cast(i32, utils.cluster_idx()))
        return p.Array.splat(total, (128,), strided.to_mgpu(), is_signed=True)

    def kernel(y_ref):
        y_ref[p.jax.lax.axis_index("c")] = last_of_warp()

    expected = (np.arange(128, dtype=np.int32) | 31) + np.int32([[0], [1]])
    assert_array_equal(run(p, kernel, expected, cluster=(2,), cluster_names=("c",)), expected)


def _raw(p, _, x, tiles):
    p.memref.load(tiles, [p.mosaic.c(0, p.ir.IndexType.get())] * 4)
    return x


def _address(p, _, x, tiles):
    p.mosaic.utils.memref_ptr(tiles)
    return x


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda p, _, x, tiles: x.astype(p.ir.F16Type.get()), "has the dtype f16, and is declared with f32"),
        (lambda p, _, x, tiles: x[:64], r"has the shape \(64, 64\)"),
        (lambda p, _, x, tiles: p.Array.splat(p.mosaic.c(0, x.mlir_dtype), SHAPE), "has the layout WGSplat"),
        (lambda p, _, x, tiles: (x, x), "is declared to return"),
        (lambda p, _, x, tiles: p.Array.load_tiled(tiles, swizzle=64), "the swizzle 64 of a ref with the swizzle 128"),
        (lambda p, _, x, tiles: x.store_tiled(tiles, swizzle=128, atomic="add"), "with `atomic`"),
        (lambda p, context, x, tiles: context.async_prefetch(), "the launch context's `async_prefetch`"),
        (lambda p, _, x, tiles: x._pointwise(lambda it: p.arith.addf(it, it, roundingmode=1)), "a rounding mode"),
        (_raw, "raw contents of a swizzled buffer"),
        (_address, "the address of a ref"),
    ],
)
def test_refusals_name_the_line(p, body, message):
    wgmma, transforms = p.gpu.Layout.WGMMA, (p.gpu.TilingTransform((8, 32)), p.gpu.SwizzleTransform(128))
    types = {
        "arg_types": (wgmma, p.gpu.RefType(transforms)),
        "return_type": p.gpu.ShapeDtypeStruct(SHAPE, X.dtype, wgmma),
    }

    def kernel(x_ref, y_ref, buffer):
        y_ref[...] = p.gpu.inline_mgpu(**types)(lambda *args: body(p, *args))(x_ref[...], buffer)

    with pytest.raises(mgpu.CompileError, match=message) as error:
        run(p, kernel, X, X, scratch_types=[p.gpu.SMEM(SHAPE, X.dtype, transforms=transforms)])
    assert f"{__file__}:{inspect.getsourcelines(kernel)[1] + 1}:" in str(error.value)


def test_a_splat_result_cannot_depend_on_the_lane(p):
    def body(x):
        return p.Array.splat(p.mosaic.utils.thread_idx(), (), is_signed=True)

    with pytest.raises(mgpu.CompileError, match="depends on the lane"):
        mapped(p, body, COUNTED, COUNTED[0, 0], p.gpu.Layout.WGMMA, p.gpu.Layout.WG_SPLAT)


def assembled(p: Any, text: str, constraints: str, pack: int, inputs: list[Any], dtypes: list[str]) -> Any:
    results = [p.jax.ShapeDtypeStruct(inputs[0].shape, dtype) for dtype in dtypes]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from jax.experimental.pallas import triton

        def kernel(*refs):
            args = [ref[...] for ref in refs[: len(inputs)]]
            values = triton.elementwise_inline_asm(
                text, args=args, constraints=constraints, pack=pack, result_shape_dtypes=results
            )
            for ref, value in zip(refs[len(inputs) :], values, strict=True):
                ref[...] = value

        return p.pl.pallas_call(kernel, out_shape=results)(*inputs)


@pytest.mark.parametrize("shape", [(), (3,), (5, 77), (512, 512)])
def test_assembly_takes_blocks_of_any_size(p, shape):
    x = np.random.default_rng(1).normal(size=shape).astype(np.float16)
    [found] = assembled(p, "neg.f16x2 $0, $1;", "=r,r", 2, [x], ["float16"])
    assert_array_equal(found, -x)


def test_assembly_with_several_operands_and_results(p):
    text = """.reg .b32 t<4>;
    bfe.u32 t0, $5, 0, 8; bfe.u32 t1, $5, 8, 8; bfe.u32 t2, $5, 16, 8; bfe.u32 t3, $5, 24, 8;
    not.b32 $0, $5; add.s32 $1, t0, $6; add.s32 $2, t1, $7; add.s32 $3, t2, $8; add.s32 $4, t3, $9; // the sums"""
    low = (COUNTED * 7).astype(np.uint8)
    flipped, sums = assembled(p, text, "=&r,=&r,=&r,=&r,=&r,r,r,r,r,r", 4, [low, COUNTED], ["uint8", "int32"])
    assert_array_equal(flipped, ~low)
    assert_array_equal(sums, low + COUNTED)


def test_wrong_constraints_are_refused(p):
    with pytest.raises(mgpu.CompileError, match=r"test_pallas_inline.py.*the operands take registers of \[32\] bits"):
        assembled(p, "mov.b32 $0, $1;", "=r,h", 1, [X], ["float32"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_approximate_tanh_of_a_product(p, dtype):
    x = (X / 8).astype(np.float16)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from jax.experimental.pallas import triton

        def kernel(x_ref, y_ref):
            product = p.jax.numpy.dot(x_ref[...], x_ref[...].T, preferred_element_type="float32")
            y_ref[...] = triton.approx_tanh(product.astype(dtype)).astype("float32")

        found = p.pl.pallas_call(kernel, out_shape=p.jax.ShapeDtypeStruct((128, 128), "float32"))(x)
    assert_allclose(found, np.tanh(x.astype(np.float32) @ x.T), atol=1e-2)
