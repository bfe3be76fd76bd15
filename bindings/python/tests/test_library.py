"""How `mgpu.kernels` passes arrays and options on. The library's own tests check what its entries compute."""

import ast
import inspect
from pathlib import Path
from typing import Any

import mgpu
import numpy as np
import pytest
from mgpu import kernels

X = np.arange(60, dtype=np.float32).reshape(6, 10)


def test_views_and_a_named_option() -> None:
    out = np.zeros((3, 10), np.float32)
    kernels.binary(X[::-2], X[0], out, op="add", bounds_checks=False, band=None)
    np.testing.assert_array_equal(out, X[::-2] + X[0])


def test_numbers_as_options() -> None:
    sums, normed = np.zeros(10, np.float32), np.zeros_like(X)
    kernels.reduce(X, sums, op="sum", axis=np.int64(0))
    np.testing.assert_array_equal(sums, X.sum(0))
    kernels.rms_norm(X, np.ones(10, np.float32), normed, eps=100.5)
    np.testing.assert_allclose(normed, X / np.sqrt((X * X).mean(1, keepdims=True) + 100.5), rtol=1e-5)


def test_compile_times_grow_only_when_something_compiles() -> None:
    def phases_of_a_call() -> list[str]:
        before = mgpu.compile_times()
        kernels.unary(X, np.zeros_like(X), op="relu", tile_columns=256, bounds_checks=False)
        return [phase for phase, seconds in mgpu.compile_times().items() if seconds > before[phase]]

    assert phases_of_a_call() == ["builder", "parsing", "passes", "LLVM"]
    assert phases_of_a_call() == []


def test_unsigned_integers_are_only_moved() -> None:
    x, out = np.array([[200, 1, 2]], np.uint8), np.zeros((3, 1), np.uint8)
    kernels.transpose(x, out)
    np.testing.assert_array_equal(out, x.T)
    with pytest.raises(mgpu.ArgumentError, match="`x` is unsigned"):
        kernels.copy(x, np.zeros((1, 3), np.float32))
    with pytest.raises(mgpu.ArgumentError, match="`x` is unsigned"):
        kernels.binary(x, x, x.copy(), op="max")
    with pytest.raises(mgpu.ArgumentError, match="`out` is unsigned"):
        kernels.copy(X, np.zeros(X.shape, np.uint8))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((), {}, "expected the arrays x, out"),
        ((X, X.copy(), X), {}, "expected the arrays x, out; found 3"),
        ((X, X.copy(), 3), {}, "argument 2 is of type `int`"),
        ((X, np.broadcast_to(X, X.shape)), {}, "`out` is read-only"),
        ((X, X.copy()), {"bnad": 1}, "there is no option"),
        ((X, X.copy()), {"tile_rows": [1]}, r"`tile_rows` is \[1\]"),
    ],
)
def test_wrong_calls(arrays: Any, options: Any, message: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match=f"copy: {message}"):
        kernels.copy(*arrays, **options)


def test_a_fault_is_raised() -> None:
    with pytest.raises(mgpu.Fault):
        kernels.paged_gather(X, np.array([6], np.int32), np.zeros((1, 10), np.float32))


def test_an_entry_documents_itself() -> None:
    assert str(kernels.binary.__doc__).startswith("binary(x, y, out=None, ")
    assert "\nop: " in str(kernels.binary.__doc__)


def test_an_entry_has_a_signature() -> None:
    signature = inspect.signature(kernels.binary)
    assert str(signature).startswith("(x, y, out=None, *, op: Literal['add', ")
    assert signature.bind(X, y=2, op="mul").arguments.keys() == {"x", "y", "op"}


def test_the_stubs_have_each_entrys_parameters() -> None:
    """`scripts/stubs` writes them again."""
    stubs = ast.parse((Path(mgpu.__file__).parent / "kernels.pyi").read_text()).body
    calls = [node.body[-1].args for node in stubs if isinstance(node, ast.ClassDef)]
    for call, (name, entry) in zip(calls, mgpu._native.library(), strict=True):
        assert [it.arg for it in call.args[1:] + call.kwonlyargs] == list(inspect.signature(entry).parameters), name


def test_on_tensors(torch: Any, device: str) -> None:
    x = torch.arange(70 * 40.0, device=device).view(70, 40).bfloat16()
    out = x.new_zeros(40, 70)
    kernels.transpose(x, out)
    assert torch.equal(out, x.T)
