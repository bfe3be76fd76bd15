"""Kernels and entries as custom calls of XLA, on JAX's default device."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import mgpu
import numpy as np
import pytest
from mgpu import kernels
from numpy.testing import assert_allclose, assert_array_equal
from programs import PICK_LINE, blocks, copy, pick, shift, vector_source, whole

X = np.arange(300, dtype=np.float32)
ROWS = np.random.default_rng(0).normal(size=(2, 3, 40)).astype(np.float32)


@pytest.fixture
def jnp(jax: Any) -> Any:
    return jax.numpy


def like(x: Any) -> Any:
    import jax

    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def shifted(x: Any, by: Any, element: str = "f32") -> Any:
    return shift(element)(x, like(x), by, grid=blocks(len(x)))


@cache
def add_into(shape: str = "8", layout: str = "") -> mgpu.Kernel:
    """y += x. It clears y on the way, which shows if x shares that memory."""
    ref, vector = f"memref<{shape}xf32{layout}>", f"vector<{shape}xf32>"
    return mgpu.compile(f"""
        func.func @add_into(%x: {ref}, %y: {ref}) attributes {{mgpu.semantics = "warpgroup"}} {{
          %old = "mgpu.load"(%y) : ({ref}) -> {vector}
          %zero = arith.constant dense<0.0> : {vector}
          "mgpu.store"(%zero, %y) : ({vector}, {ref}) -> ()
          %more = "mgpu.load"(%x) : ({ref}) -> {vector}
          %sum = arith.addf %old, %more : {vector}
          "mgpu.store"(%sum, %y) : ({vector}, {ref}) -> ()
          return
        }}""").kernel


def softmax(x: np.ndarray) -> np.ndarray:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def launched(profiler: mgpu.Profiler) -> list[str]:
    return [event["name"] for event in json.loads(profiler.to_json())["traceEvents"] if event["ph"] == "X"]


def test_a_kernel_returns_what_it_writes(jax: Any, jnp: Any) -> None:
    assert_array_equal(shifted(jnp.asarray(X), 0.5), X + 0.5)
    assert_array_equal(jax.jit(lambda x: shifted(2 * x, 1) + 1)(X), 2 * X + 2)


def test_a_long_program_is_right_on_each_run(jax: Any, jnp: Any) -> None:
    """On a GPU, XLA captures it in a graph, which it then updates and replays."""

    @jax.jit
    def steps(x: Any) -> Any:
        for _ in range(6):
            x = kernels.unary(shifted(x, 1) * 2, op="neg")
        return jax.lax.fori_loop(0, 3, lambda _, x: shifted(x, 7), x)

    results = [steps(X + run) for run in range(5)]
    for run, result in enumerate(results):
        assert_array_equal(result, 64 * (X + run) + 42 + 21)


def test_an_array_gives_the_initial_contents_and_stays(jax: Any, jnp: Any) -> None:
    x = jnp.asarray(X[:8])
    assert_array_equal(add_into()(x, x, grid=1), 2 * X[:8])
    assert_array_equal(x, X[:8])
    assert_array_equal(jax.jit(lambda x: add_into()(y := x + 1, y, grid=1))(x), 2 * X[:8] + 2)
    assert_array_equal(jax.jit(lambda x: add_into()(x, x, grid=1), donate_argnums=0)(x + 0), 2 * X[:8])


def test_a_donated_buffer_is_updated_in_place(jax: Any, jnp: Any) -> None:
    x, y = jnp.ones(8), jnp.asarray(X[:8]) + 0
    address = y.unsafe_buffer_pointer()
    result = jax.jit(lambda x, y: add_into()(x, y, grid=1), donate_argnums=1)(x, y)
    assert (result.unsafe_buffer_pointer(), result.tolist()) == (address, (X[:8] + 1).tolist())


@pytest.mark.parametrize("strides", ["1, 4", "?, 4", "16, 1", "?, 3", "-8, -1", "8, 5"])
def test_strides_that_the_type_fixes(jnp: Any, strides: str) -> None:
    x = X[:32].reshape(4, 8)
    kernel = add_into("4x8", f", strided<[{strides}], offset: ?>")
    assert_array_equal(kernel(jnp.asarray(x), jnp.asarray(100 * x), grid=1), 101 * x)


def test_strides_that_overlap_are_refused(jnp: Any) -> None:
    x = jnp.ones((4, 8))
    with pytest.raises(mgpu.ArgumentError, match="argument 0 .* overlap itself"):
        add_into("4x8", ", strided<[0, 1], offset: ?>")(x, x, grid=1)


@pytest.mark.parametrize(
    ("dtype", "element", "conversion"),
    [
        ("bool_", "i1", "uitofp"),
        ("int4", "i4", "sitofp"),
        ("uint8", "i8", "uitofp"),
        ("bfloat16", "bf16", "extf"),
        ("float8_e4m3fn", "f8E4M3FN", "extf"),
        ("float8_e5m2", "f8E5M2", "extf"),
    ],
)
def test_element_types(jax: Any, jnp: Any, dtype: str, element: str, conversion: str) -> None:
    host = (np.arange(128) % 7).reshape(8, 16).astype(getattr(jnp, dtype).dtype)
    x = jax.device_put(host)
    wide = whole("8x16", element, "f32", conversion)(x, jax.ShapeDtypeStruct(x.shape, np.float32), grid=1)
    assert_array_equal(wide, host.astype(np.float32))
    assert_array_equal(whole("8x16", element, element)(x, like(x), grid=1).astype(np.float32), wide)


def test_bytes_hold_pairs_of_i4(jax: Any, jnp: Any) -> None:
    pairs = jnp.full((8, 8), 0x21, np.uint8)
    result = whole("8x16", "i4", "f32", "sitofp")(pairs, jax.ShapeDtypeStruct((8, 16), np.float32), grid=1)
    assert result.tolist() == [[1, 2] * 8] * 8


def test_subnormal_numbers_survive(jax: Any) -> None:
    tiny = np.full(8, 1e-40, np.float32)
    assert_array_equal(np.asarray(jax.jit(lambda x: shifted(x, 2e-40))(tiny)), tiny + np.float32(2e-40))


def test_empty_arrays_and_grids(jnp: Any) -> None:
    assert shifted(jnp.zeros(0), 1).shape == (0,)
    assert_array_equal(add_into()(jnp.ones(8), jnp.asarray(X[:8]), grid=0), X[:8])
    assert kernels.reduce(jnp.zeros((3, 0)), op="sum", axis=1).tolist() == [0, 0, 0]


def test_traced_numbers(jax: Any, jnp: Any) -> None:
    assert_array_equal(jax.jit(shifted)(X, 0.25), X + 0.25)
    assert_array_equal(jax.jit(shifted)(X, -3), X - 3)
    at = jax.jit(lambda x, i: pick()(x, jax.ShapeDtypeStruct((), x.dtype), i + 1, grid=1))
    assert [at(X, i) for i in range(4)] == [1, 2, 3, 4]
    with pytest.raises(mgpu.ArgumentError, match="argument 2 .* expected an integer"):
        at(X, 1.0)
    with pytest.raises(mgpu.ArgumentError, match="300 does not fit i8"):
        shifted(jnp.zeros(4, np.int8), jnp.int32(300), "i8")


def test_eager_calls_stop_compiling(jax: Any, jnp: Any, caplog: pytest.LogCaptureFixture) -> None:
    module, x = mgpu.compile(vector_source("f32", params=", %unused: i64")), jnp.asarray(X)
    for step in range(5):
        module.kernel(x, like(x), step, grid=2)
    with jax.log_compiles():
        for step in range(20):
            assert_array_equal(module.kernel(x, like(x), step, grid=2), X)
    assert caplog.text == "" and module.kernel.variants == 1
    assert [float(shifted(x, step / 8)[0]) for step in range(8)] == [step / 8 for step in range(8)]
    assert [float(kernels.binary(x, step / 8, op="add")[0]) for step in range(8)] == [step / 8 for step in range(8)]


def test_wrong_arguments_are_refused_while_tracing(jax: Any, jnp: Any) -> None:
    x = jnp.asarray(X)
    for call, message in [
        (lambda x: shift("f16")(x, like(x), 1, grid=1), "argument 0 of `shift`"),
        (lambda x: shift()(like(x), like(x), 1, grid=1), "only reads it"),
        (lambda x: shift()(x, like(x), x, grid=1), "argument 2 .* is an array"),
        (lambda x: shift()(x, like(x), "1", grid=1), "argument 2 .* `str`"),
        (lambda x: shift()(x, like(x), 1, grid=x[0]), "the grid is"),
        (lambda x: shifted(x.astype(np.complex64), 1), "complex64, which mgpu lacks"),
        (lambda x: kernels.binary(x, x[:7], op="add"), "binary: "),
        (lambda x: kernels.unary(x.astype(np.uint8), op="neg"), "unsigned"),
    ]:
        with pytest.raises(mgpu.ArgumentError, match=message):
            jax.eval_shape(call, x)


def test_entries(jax: Any, jnp: Any) -> None:
    x = jnp.asarray(ROWS)
    assert_allclose(jax.jit(kernels.softmax)(x), softmax(ROWS), rtol=1e-5)
    assert_array_equal(kernels.argmax(x, axis=1), ROWS.argmax(1))
    assert_array_equal(kernels.reduce(jnp.arange(9), op="sum"), 36)
    assert kernels.copy(x, dtype=jnp.bfloat16).dtype == jnp.bfloat16
    doubled = jax.jit(lambda x, by: kernels.binary(x, by, op="mul"))(x.astype(np.float16), 2.0)
    assert_array_equal(doubled, 2 * ROWS.astype(np.float16))
    _, scale = kernels.quantize_fp8(x)
    assert_allclose(scale.reshape(2, 3), abs(ROWS).max(-1) / 448, rtol=1e-6)


def test_products_between_ops_of_xla(jax: Any, jnp: Any) -> None:
    """They use TMA, and may start before the op ahead of them has ended."""
    size = 64 if jax.default_backend() == "cpu" else 2048

    @jax.jit
    def layers(x: Any, weights: Any) -> Any:
        for _ in range(3):
            x = kernels.matmul(kernels.matmul(x + 1, weights), weights)
        return x

    rotate = jnp.roll(jnp.eye(size, dtype=jnp.bfloat16), 1, 1)
    for run in range(1 if size == 64 else 5):
        x = np.random.default_rng(run).integers(100, size=(size, size))
        assert_array_equal(layers(jnp.asarray(x, jnp.bfloat16), rotate).astype(int), np.roll(x, 6, 1) + 3)


def test_64_bit_types(jax: Any, jnp: Any) -> None:
    with jax.enable_x64():
        assert shifted(jnp.arange(3), 2**40, "i64").tolist() == [2**40, 2**40 + 1, 2**40 + 2]
        assert kernels.argmax(jnp.asarray(ROWS)).dtype == np.int64


def test_rows_of_no_group_are_cleared(jax: Any, jnp: Any) -> None:
    a, b = jnp.ones((16, 16), np.float16), jnp.ones((1, 16, 16), np.float16)
    result = jax.jit(lambda a: kernels.grouped_matmul(a * 3, b, jnp.array([5])))(a)
    assert result[:, 0].tolist() == [48] * 5 + [0] * 11


def test_the_workspace_comes_from_xla(jnp: Any) -> None:
    with mgpu.Profiler(blocks=1) as profiler:
        assert kernels.reduce(jnp.ones(1 << 17), op="sum") == 1 << 17
    assert launched(profiler) == ["reduce", "reduce"]


def test_an_entry_that_cannot_do_without_a_workspace(jnp: Any) -> None:
    loss, total_weight, *_ = kernels.cross_entropy(jnp.ones((3, 8)), jnp.array([1, -100, 7]))
    assert (float(loss), float(total_weight)) == pytest.approx((np.log(8), 2))


def test_vmap(jax: Any, jnp: Any) -> None:
    by = np.array([1, 2, 3], np.float32)
    assert_array_equal(jax.vmap(jax.vmap(shifted), (0, None))(ROWS, by), ROWS + by[:, None])
    assert_array_equal(jax.vmap(lambda x: shifted(x, 1), 1, 1)(ROWS[0]), ROWS[0] + 1)
    onto_one = jax.vmap(lambda x, y: add_into()(x, y, grid=1), (0, None))
    assert_array_equal(onto_one(ROWS[0, :, :8], jnp.asarray(X[:8])), ROWS[0, :, :8] + X[:8])
    assert jax.vmap(lambda x: shifted(x, 1))(ROWS[0, :0]).shape == (0, 40)


def test_vmap_of_a_row_wise_entry_is_one_launch(jax: Any, jnp: Any) -> None:
    with mgpu.Profiler(blocks=1) as profiler:
        assert_allclose(jax.vmap(jax.vmap(kernels.softmax))(ROWS), softmax(ROWS), rtol=1e-5)
    assert launched(profiler) == ["softmax"]
    for axis in 0, -1:
        sums = jax.vmap(lambda x, axis=axis: kernels.cumsum(x, axis=axis), 1)(ROWS)
        assert_allclose(sums, ROWS.transpose(1, 0, 2).cumsum(axis + (axis >= 0)), atol=1e-5)
    assert_allclose(jax.vmap(lambda x: kernels.reduce(x, op="max"))(ROWS[0]), ROWS[0].max(-1))
    row = ROWS[0, 0]
    normed = jax.vmap(lambda weight: kernels.rms_norm(jnp.asarray(row), weight, eps=0.0))(ROWS[1])
    assert_allclose(normed, row / np.sqrt((row**2).mean()) * ROWS[1], rtol=1e-5)


def test_gradients(jax: Any) -> None:
    for call in kernels.softmax, lambda x: shifted(x, 1):
        with pytest.raises(mgpu.ArgumentError, match="has no gradient.*jax.custom_vjp"):
            jax.grad(lambda x, call=call: call(x).sum())(X)
    assert_array_equal(jax.grad(lambda x: (x * shifted(jax.lax.stop_gradient(x), 1)).sum())(X), X + 1)


def test_a_fault_keeps_its_line(jax: Any, jnp: Any) -> None:
    def beyond(x: Any) -> Any:
        return pick()(x, jax.ShapeDtypeStruct((), x.dtype), 300, grid=1)

    for call in beyond, jax.jit(beyond):
        with pytest.raises(mgpu.Fault) as caught:
            try:
                call(jnp.asarray(X)).block_until_ready()
            except jax.errors.JaxRuntimeError as error:
                assert f"pick.mlir:{PICK_LINE}:" in str(error)
            mgpu.synchronize()
        assert (caught.value.file, caught.value.line) == ("pick.mlir", PICK_LINE)
        mgpu.synchronize()
    assert pick()(jnp.asarray(X), jnp.zeros(()), 5, grid=1) == 5


def test_an_eager_call_raises_a_finding_once(jax: Any) -> None:
    x = jax.device_put(X[:8], jax.devices("cpu")[0])
    with pytest.raises(mgpu.Fault, match="race"):
        add_into()(x, x, grid=2)
    mgpu.synchronize()


def test_the_examples_of_the_manual(jax: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    root, names = Path(__file__).parents[3], {}
    monkeypatch.chdir(root)
    for example in re.findall(r"```python\n(.*?)```", Path("docs/jax.md").read_text(), re.DOTALL):
        exec(example, names)  # noqa: S102
    x = np.linspace(0, 1, 3000, dtype=np.float32)
    assert_allclose(names["exported"].call(x), softmax(x[::2]), rtol=1e-5)
    assert_allclose(jax.jit(jax.vmap(jax.grad(lambda x: names["exp"](x).sum())))(ROWS), np.exp(ROWS), rtol=1e-5)


def test_a_fault_of_a_replayed_graph_is_raised(jax_gpu: Any) -> None:
    @jax_gpu.jit
    def steps(x: Any, table: Any) -> Any:
        for _ in range(6):
            x = kernels.paged_gather(x, table)[0] + 1
        return x

    x, table = jax_gpu.numpy.zeros((2, 16, 1, 8)), np.zeros((1, 2), np.int32)
    for _ in range(4):
        steps(x, table).block_until_ready()
    steps(x, table + 2).block_until_ready()
    with pytest.raises(jax_gpu.errors.JaxRuntimeError, match="past the cache's last page"):
        steps(x, table).block_until_ready()
    with pytest.raises(mgpu.Fault):
        mgpu.synchronize()


def test_a_profiler_sees_a_function_that_was_compiled_before(jax: Any) -> None:
    function = jax.jit(lambda x: copy("f32")(x, like(x), grid=2))
    function(X)
    with mgpu.Profiler(blocks=1) as profiler:
        for _ in range(3):
            function(X)
    function(X).block_until_ready()
    assert launched(profiler) == ["copy"] * 3


def test_a_lowering_rule(jax: Any) -> None:
    import mgpu.jax
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    ref, vector = "memref<8xf32>", "vector<8xf32>"
    kernel = mgpu.compile(f"""
        func.func @step(%x: {ref}, %copy: {ref}, %sum: {ref}, %zeros: {ref})
            attributes {{mgpu.semantics = "warpgroup"}} {{
          %a = "mgpu.load"(%x) : ({ref}) -> {vector}
          %b = "mgpu.load"(%sum) : ({ref}) -> {vector}
          %c = "mgpu.load"(%zeros) : ({ref}) -> {vector}
          %ab = arith.addf %a, %b : {vector}
          %abc = arith.addf %ab, %c : {vector}
          "mgpu.store"(%a, %copy) : ({vector}, {ref}) -> ()
          "mgpu.store"(%abc, %sum) : ({vector}, {ref}) -> ()
          "mgpu.store"(%abc, %zeros) : ({vector}, {ref}) -> ()
          return
        }}""").kernel
    step = Primitive("step")
    step.multiple_results = True
    step.def_abstract_eval(lambda total, x: [x, total])
    scratch = [like(X[:8])]
    mlir.register_lowering(
        step, lambda ctx, *operands: mgpu.jax.lower(ctx, kernel, operands, grid=1, aliases={0: 1}, scratch=scratch)
    )
    function = jax.jit(lambda total, x: step.bind(step.bind(total, x)[1], x))
    mesh, spec = jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Auto,)), jax.P("x")
    for call in function, function, jax.jit(jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec)):
        assert_array_equal(call(X[8:16], X[:8]), [X[:8], X[8:16] + 2 * X[:8]])
