"""Entries that allocate and return their outputs, and take arrays by name, numbers and `None`."""

from types import SimpleNamespace
from typing import Any

import mgpu
import numpy as np
import pytest
from mgpu import kernels

RANDOM = np.random.default_rng(0)
X = np.arange(60, dtype=np.float32).reshape(6, 10)


def normal(*shape: int, dtype: Any = np.float16) -> Any:
    return RANDOM.standard_normal(shape).astype(dtype)


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def assert_same(found: Any, expected: Any) -> None:
    np.testing.assert_array_equal(found, expected, strict=True)


def test_shapes_and_types_are_numpys() -> None:
    integers = X.astype(np.int8)
    assert_same(kernels.copy(X[::-1]), X[::-1])
    assert_same(kernels.transpose(X), X.T)
    assert_same(kernels.unary(X, op="neg"), -X)
    assert_same(kernels.binary(X[:, :1], X[0], op="sub"), X[:, :1] - X[0])
    assert_same(kernels.binary(X[:1], X[:0], op="sub"), X[:0])
    assert_same(kernels.reduce(integers, op="sum", axis=0), integers.sum(0))
    assert_same(kernels.reduce(integers[0], op="max"), np.array(9, np.int8))
    assert_same(kernels.argmax(X, axis=0), X.argmax(0))
    assert_same(kernels.cumsum(integers, axis=1), integers.cumsum(1))
    assert_same(kernels.paged_gather(X, table := np.array([[5], [0]], np.int32)), X[table])


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("float16"), "float16", "f16"])
def test_another_type(dtype: Any) -> None:
    assert_same(kernels.copy(X, dtype=dtype), X.astype(np.float16))


def test_unsigned_integers_stay_so_when_they_are_moved() -> None:
    x = np.array([[200, 1, 2]], np.uint8)
    assert_same(kernels.transpose(x), x.T)
    for call in (
        lambda: kernels.copy(x, dtype="int8"),
        lambda: kernels.copy(X, dtype="uint8"),
        lambda: kernels.copy(1, x),
    ):
        with pytest.raises(mgpu.ArgumentError, match="is unsigned"):
            call()


def test_arrays_by_name_and_none() -> None:
    out, bias = np.zeros_like(X), X[1]
    assert kernels.binary(y=X[0], out=out, x=X, op="sub") is out
    assert_same(out, X - X[0])
    normed = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(kernels.layer_norm(X), normed, atol=1e-5)
    np.testing.assert_allclose(kernels.layer_norm(X, None, bias), normed + bias, atol=1e-5)
    np.testing.assert_allclose(kernels.layer_norm(X, weight=bias, bias=None), normed * bias, atol=1e-4)
    np.testing.assert_allclose(kernels.rms_norm(X, eps=0), X / np.sqrt((X * X).mean(1, keepdims=True)), rtol=1e-5)


def test_numbers_as_operands() -> None:
    for number in 2.0, 3, np.float64(0.5), np.int8(-4), True:
        assert_same(kernels.binary(X, number, op="mul"), X * np.float32(number))
    assert_same(kernels.binary(7, X.astype(np.int16), op="sub"), 7 - X.astype(np.int16))
    assert_same(kernels.copy(1.5, np.zeros((3, 5), np.float16)), np.full((3, 5), 1.5, np.float16))
    # The number is past the range of the array's type, and the result is not.
    assert_same(kernels.binary(np.float16([2**-10]), 2.0**20, op="mul"), np.float16([1024]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.binary(X.astype(np.int8), 200, op="max"), "`y` is 200; expected -128 to 127"),
        (lambda: kernels.binary(X.astype(np.int8), 2.0, op="mul"), "`y` is 2.0; expected an integer"),
        (lambda: kernels.binary(X, 1e60, op="mul"), "`y` is out of range"),
        (lambda: kernels.binary(X, np.complex64(1j), op="mul"), "`y` is of type `complex64`"),
        (lambda: kernels.binary(1, 2, X.copy(), op="mul"), "are both numbers"),
        (lambda: kernels.binary(X, X[:, 0], op="mul"), "`y` has shape 6, which does not broadcast"),
        (lambda: kernels.binary(X, op="mul"), "without `y`"),
        (lambda: kernels.copy(1.0), "`x` is a number, which gives no shape"),
        (lambda: kernels.softmax(1.0), "`x` is of type `float`"),
        (lambda: kernels.softmax(X, x=X), "`x` is given by position and by name"),
        (lambda: kernels.copy(X, X.copy(), dtype="f16"), "`dtype` is f16, but `out` holds f32"),
        (lambda: kernels.copy(X, dtype=complex), "`dtype` is <class 'complex'>"),
        (lambda: kernels.matmul(X[0, 0, ...], X), "`a` has 0 dimensions"),
        (lambda: kernels.reduce(X, op="sum", axis=2), "`axis` is 2"),
    ],
)
def test_wrong_calls(call: Any, message: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match=message):
        call()


def test_a_product_with_a_bias_by_name() -> None:
    a, b, bias = normal(5, 32), normal(32, 8), normal(8)
    out = kernels.matmul(a, b, bias=bias, dtype=np.float32)
    np.testing.assert_allclose(out, a.astype("f") @ b.astype("f") + bias, atol=1e-4)


def test_numbers_as_scales(torch: Any, device: str) -> None:
    a, b = (torch.randint(-2, 3, shape, device=device).to(torch.float8_e4m3fn) for shape in [(5, 32), (8, 32)])
    out = kernels.scaled_matmul(a, b.T, 0.5, torch.tensor(4.0, device=device))
    assert torch.equal(out, (2 * a.float() @ b.T.float()).bfloat16())


def test_several_outputs_are_a_tuple(torch: Any, device: str) -> None:
    x = torch.randn(3, 64, device=device)
    out, scale = kernels.quantize_fp8(x)
    assert (out.dtype, out.device, scale.shape) == (torch.float8_e4m3fn, x.device, (3,))
    torch.testing.assert_close(out.float() * scale[:, None], x, rtol=0.07, atol=0.01)
    assert kernels.quantize_fp8(x, scale=scale)[1] is scale


def test_rows_that_nothing_covers_are_defined_in_a_new_output(torch: Any, device: str) -> None:
    def soil(*shapes: tuple[int, ...]) -> None:
        """The allocator will hand this memory out again."""
        [torch.full(shape, 3.0, device=device, dtype=dtype) for shape in shapes for dtype in (torch.half, torch.float)]

    a, b = torch.ones(9, 32, device=device).half(), torch.ones(2, 32, 8, device=device).half()
    ends = torch.tensor([2, 5], device=device)
    soil((9, 8))
    assert kernels.grouped_matmul(a, b, ends).tolist() == [[32] * 8] * 5 + [[0] * 8] * 4
    assert kernels.grouped_matmul(a, b, ends, a.new_ones(9, 8))[:, 0].tolist() == [32] * 5 + [1] * 4

    q = a.view(9, 1, 32)
    soil((9, 1, 32), (1, 9))
    out, lse = kernels.packed_attention(q, q, q, ends, ends, scale=0, return_lse=True)
    assert out[:, 0, 31].tolist() == [0, 0, 1, 1, 1, 0, 0, 0, 0]
    assert lse.exp().round().tolist() == [[0, 0, 3, 3, 3, 0, 0, 0, 0]]


def test_decode_attention_splits_without_a_workspace() -> None:
    q, k, v = normal(1, 2, 64), normal(32, 16, 1, 64), normal(32, 16, 1, 64)
    arrays = q, k, v, np.arange(32, dtype=np.int32)[None], np.array([500], np.int32)
    with mgpu.Profiler() as profiler:
        out = kernels.paged_attention(*arrays, tile_tokens=16)
    assert "merge" in str(profiler)
    keys, values = (cache.reshape(-1, 64)[:500].astype("f") for cache in (k, v))
    np.testing.assert_allclose(out[0], softmax(q[0] @ keys.T / 8) @ values, atol=2e-3)


def test_outputs_follow_from_shapes_alone() -> None:
    def like(*shape: object, dtype: str = "bfloat16") -> object:
        return SimpleNamespace(shape=shape, dtype=dtype)

    q = like("batch", 4, "tokens", 64)
    assert kernels.attention._outputs(q, q, q, return_lse=True) == [
        ("out", ("batch", 4, "tokens", 64), "bfloat16"),
        ("lse", ("batch", 4, "tokens"), "float32"),
    ]
    assert kernels.binary._outputs(like("m", 1), like("n"), op="add") == [("out", ("m", "n"), "bfloat16")]
    assert kernels.binary._outputs(np.float64(2), like("n"), op="add") == [("out", ("n",), "bfloat16")]
    assert kernels.int4_matmul._outputs(like("m", 64), like(32, "n"), like(1, "n"))[0][1] == ("m", "n")
    assert kernels.softmax._outputs(q, q) == []


def test_remarks_need_no_output() -> None:
    remarks = kernels.transpose.remarks(np.zeros((256, 256), np.float32))
    assert remarks
    assert all(remark.severity == "remark" for remark in remarks)


def test_a_jax_array_is_refused_as_an_output(jax: Any) -> None:
    out = jax.numpy.zeros(X.shape)
    for x in X, jax.numpy.ones(X.shape):
        with pytest.raises(mgpu.ArgumentError, match=r"`out` is JAX's.*leave it out"):
            kernels.copy(x, out)
    assert not out.any()


def test_a_result_is_an_ordinary_tensor(torch: Any, device: str) -> None:
    x = torch.nn.Parameter(torch.ones(4, device=device))
    with pytest.raises(mgpu.ArgumentError, match="requires grad"):
        kernels.copy(x)
    with torch.no_grad():
        out = kernels.copy(x, dtype=torch.bfloat16)
    assert (type(out), out.dtype, out.requires_grad) == (torch.Tensor, torch.bfloat16, False)
    assert out.resize_(8)[:4].tolist() == [1] * 4
    with torch.inference_mode():
        assert kernels.copy(x).is_inference()


def test_a_graph_captures_outputs_and_scratch(torch: Any, cuda: str) -> None:
    x, graph = torch.zeros(1 << 22, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = kernels.reduce(kernels.binary(x, 2, op="mul"), op="sum")
    for value in 1, 2:
        x.fill_(value)
        graph.replay()
        assert total.item() == value << 23


def test_memory_belongs_to_the_stream_of_the_call(torch: Any, cuda: str) -> None:
    x, side = torch.ones(1 << 22, device=cuda), torch.cuda.Stream()
    kernels.reduce(x, op="sum")
    torch.cuda.synchronize()
    total = kernels.reduce(x, op="sum", stream=side)
    side.synchronize()
    segments = torch.cuda.memory_snapshot()
    [segment] = [it for it in segments if 0 <= total.data_ptr() - it["address"] < it["total_size"]]
    assert (total.item(), segment["stream"]) == (1 << 22, side.cuda_stream)


def test_cupy_gets_its_own_arrays(cupy: Any) -> None:
    x, side = cupy.ones(1 << 22, cupy.float32), cupy.cuda.Stream()
    cupy.cuda.Device().synchronize()
    for stream in None, side.ptr:
        total = kernels.reduce(x, op="sum", stream=stream)
        side.synchronize()
        assert (type(total), total.item()) == (cupy.ndarray, 1 << 22)
