"""`mgpu.torch.functional` against PyTorch's own functions: results, gradients, autocast and graphs."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import mgpu
import pytest

Call = Callable[..., Any]


@pytest.fixture
def ours(torch: Any) -> Iterator[Any]:
    torch.manual_seed(0)
    yield importlib.import_module("mgpu.torch.functional")
    torch.compiler.reset()


class Theirs:
    """PyTorch's functions, and formulas for those that it lacks."""

    def __init__(self, torch: Any) -> None:
        self.torch, self.plain = torch, torch.nn.functional

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def swiglu(self, gate: Any, up: Any) -> Any:
        return self.silu(gate) * up

    def add_rms_norm(self, x: Any, residual: Any, *rest: Any) -> Any:
        return self.rms_norm(x + residual, x.shape[-1:], *rest), x + residual

    def add_layer_norm(self, x: Any, residual: Any, *rest: Any) -> Any:
        return self.layer_norm(x + residual, x.shape[-1:], *rest), x + residual

    def rope(self, x: Any, cos: Any, sin: Any, positions: Any = None, style: str = "pairs") -> Any:
        cos, sin = [(it if positions is None else it[positions]).unsqueeze(-2).to(x.dtype) for it in (cos, sin)]
        if style == "pairs":
            even, odd = x[..., ::2], x[..., 1::2]
            return self.torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)
        cos, sin = [it.tile(x.shape[-1] // it.shape[-1]) for it in (cos, sin)]
        first, second = x.chunk(2, -1)
        return x * cos + self.torch.cat([-second, first], -1) * sin


def classes(like: Any, count: int, *shape: int) -> Any:
    """Targets or positions. One in five is 2."""
    numbers = like.new_ones(shape).long().flatten().cumsum(0)
    return (numbers * 7919 % count).where(numbers % 5 != 1, 2).view(shape)


def wave(like: Any, *shape: int) -> Any:
    """Constants between 0.25 and 1.25, which every type holds."""
    return ((classes(like, 9, *shape) + 2) / 8).to(like.dtype)


# A call, and the shapes of the tensors that get gradients.
CASES: dict[str, tuple[Call, list[tuple[int, ...]]]] = {
    "linear": (lambda f, x, w, b: f.linear(x, w, b), [(2, 9, 32), (24, 32), (24,)]),
    "linear_of_vectors": (lambda f, x, w: f.linear(x, w), [(32,), (32,)]),
    "rms_norm": (lambda f, x, w: f.rms_norm(x, [100], w), [(3, 50, 100), (100,)]),
    "rms_norm_of_heads": (lambda f, x, w: f.rms_norm(x[:, :3], [16], w, 0.1), [(9, 5, 16), (16,)]),
    "layer_norm": (lambda f, x, w, b: f.layer_norm(x, (4, 6), w, b, 0.1), [(5, 4, 6), (4, 6), (4, 6)]),
    "layer_norm_with_a_bias": (lambda f, x, b: f.layer_norm(x, (24,), bias=b), [(24,), (24,)]),
    "add_rms_norm": (lambda f, x, r, w: f.add_rms_norm(x, r, w), [(5, 64), (5, 64), (64,)]),
    "add_layer_norm": (lambda f, x, r: f.add_layer_norm(x, r), [(5, 64), (5, 64)]),
    "softmax": (lambda f, x: f.softmax(x, -1), [(3, 4, 77)]),
    "softmax_across": (lambda f, x: f.softmax(x, 1), [(2, 5, 12)]),
    "swiglu": (lambda f, x: f.swiglu(*x.chunk(2, -1)), [(7, 80)]),
    "rope": (lambda f, x: f.rope(x, wave(x, 2, 5, 8), -wave(x, 2, 5, 8)), [(2, 5, 3, 16)]),
    "rope_on_halves": (
        lambda f, x: f.rope(x.transpose(1, 2), wave(x, 1, 5, 16), 1 - wave(x, 1, 5, 16), style="halves"),
        [(2, 3, 5, 16)],
    ),
    "rope_at_positions": (
        lambda f, x: f.rope(x, wave(x, 11, 10), 1 - wave(x, 11, 10), classes(x, 11, 2, 5), style="halves"),
        [(2, 5, 3, 20)],
    ),
    "cross_entropy": (lambda f, x: f.cross_entropy(x, classes(x, 50, 70), ignore_index=2), [(70, 50)]),
    "cross_entropy_of_one": (lambda f, x: f.cross_entropy(x, classes(x, 9), reduction="sum"), [(9,)]),
    "cross_entropy_smoothed": (
        lambda f, x: f.cross_entropy(x, classes(x, 7, 3, 5), wave(x, 7), None, 2, None, "none", 0.25),
        [(3, 7, 5)],
    ),
    "cross_entropy_weighted": (
        lambda f, x: f.cross_entropy(x, classes(x, 3000, 4), wave(x, 3000), ignore_index=2, label_smoothing=0.125),
        [(4, 3000)],
    ),
}


def outcome(torch: Any, call: Call, inputs: list[Any]) -> list[Any]:
    """The results, and then the gradients."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    results = call(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    return [*results, *torch.autograd.grad(results, inputs, [wave(it, *it.shape) - 0.5 for it in results])]


def assert_near(found: list[Any], expected: list[Any], tolerance: float) -> None:
    for own, other in zip(found, expected, strict=True):
        assert own.shape == other.shape
        assert (own.double() - other.double()).abs().max() <= tolerance * other.abs().max()


def case(torch: Any, name: str, device: str, dtype: Any) -> tuple[Call, list[Any]]:
    call, shapes = CASES[name]
    return call, [torch.randn(shape, device=device).to(dtype) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(torch: Any, ours: Any, device: str, name: str) -> None:
    dtype, tolerance = (torch.float16, 2e-3) if "linear" in name else (torch.float32, 1e-5)
    call, inputs = case(torch, name, device, dtype)
    found = outcome(torch, lambda *it: call(ours, *it), inputs)
    expected = outcome(torch, lambda *it: call(Theirs(torch), *it), [it.double() for it in inputs])
    assert_near(found, expected, tolerance)
    assert all(tensor.dtype == dtype for tensor in found)
    plain = call(ours, *inputs)
    assert torch.equal(plain[0] if isinstance(plain, tuple) else plain, found[0])


@pytest.mark.parametrize("name", ["linear", "rms_norm", "layer_norm", "softmax", "cross_entropy"])
def test_autocast_gives_the_types_of_pytorch(torch: Any, ours: Any, device: str, name: str) -> None:
    call, inputs = case(torch, name, device, torch.float32)
    inputs[0] = inputs[0].bfloat16()

    def under_autocast(functions: Any) -> list[Any]:
        return outcome(torch, torch.autocast(device, torch.bfloat16)(lambda *it: call(functions, *it)), inputs)

    found, expected = under_autocast(ours), under_autocast(Theirs(torch))
    assert [it.dtype for it in found] == [it.dtype for it in expected]
    assert_near(found, expected, 3e-2)


def test_a_compiled_layer_trains(torch: Any, ours: Any, device: str, compiled: Any) -> None:
    def loss(x: Any, gain: Any, up: Any, head: Any, bias: Any) -> Any:
        with torch.autocast(device, torch.bfloat16):
            normed, x = ours.add_rms_norm(x, x.sin(), gain)
            hidden = ours.swiglu(*ours.linear(normed, up).chunk(2, -1)).unflatten(-1, (2, 16))
            hidden = ours.rope(hidden, wave(x, x.shape[1], 8), wave(x, x.shape[1], 8), style="halves")
            x = ours.layer_norm(x + ours.softmax(hidden, -2).flatten(-2), [32], gain, gain * 2)
            logits = ours.linear(ours.rms_norm(x, [32]), head, bias).flatten(0, 1)
            return ours.cross_entropy(logits, classes(x, 40, len(logits)), label_smoothing=0.125)

    weights = [torch.randn(shape, device=device) / 4 for shape in [(32,), (64, 32), (40, 32), (40,)]]
    graph = compiled(loss, dynamic=True)
    for tokens in 5, 7:
        inputs = [torch.randn(3, tokens, 32, device=device), *weights]
        assert_near(outcome(torch, graph, inputs), outcome(torch, loss, inputs), 3e-2)
    with torch.no_grad():
        assert_near([graph(*inputs)], [loss(*inputs)], 3e-2)


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "softmax", "cross_entropy"])
def test_the_signature_is_pytorchs(torch: Any, ours: Any, name: str) -> None:
    own, other = (inspect.signature(getattr(it, name)).parameters.values() for it in (ours, torch.nn.functional))
    assert [(it.name, it.kind, it.default) for it in own] == [(it.name, it.kind, it.default) for it in other]


def test_nothing_to_average(torch: Any, ours: Any, device: str) -> None:
    for rows in 0, 3:
        x, gain = torch.randn(rows, 8, device=device, requires_grad=True), torch.ones(8, device=device).requires_grad_()
        loss = ours.cross_entropy(ours.layer_norm(x, [8], gain), torch.full([rows], -100, device=device))
        assert loss.isnan()
        assert not any(grad.any() for grad in torch.autograd.grad(loss, [x, gain]))


def test_softmax_casts_first(torch: Any, ours: Any, device: str) -> None:
    x = torch.randn(3, 40, device=device) * 20
    for given, dtype in (x, torch.bfloat16), (x.half(), torch.float32), (x.int(), torch.float64), (x[0, 0], None):
        torch.testing.assert_close(ours.softmax(given, -1, dtype=dtype), given.softmax(-1, dtype=dtype))


def test_what_is_not_supported_is_refused(torch: Any, ours: Any) -> None:
    x, target = torch.randn(4, 8, requires_grad=True), torch.zeros(4, dtype=torch.long)
    calls: dict[str, Call] = {
        "`attn_mask` is torch.int64": lambda: ours.scaled_dot_product_attention(*[x.half()] * 3, target),
        "probabilities": lambda: ours.cross_entropy(x, x.detach()),
        "`weight` requires grad": lambda: ours.cross_entropy(x, target, x[0]),
        "`reduction` is": lambda: ours.cross_entropy(x, target, reduction="avg"),
        "`label_smoothing` is 1.5": lambda: ours.cross_entropy(x, target, label_smoothing=1.5),
        "does not end in": lambda: ours.rms_norm(x, [4]),
        "`weight` has shape": lambda: ours.layer_norm(x, [4, 8], x.T),
        "in_features": lambda: ours.linear(x, x.T),
        "`dim` is 2": lambda: ours.softmax(x, 2),
        "`cos` requires grad": lambda: ours.rope(x[:, None], x[:, :4], x[:, :4]),
        "requires grad": lambda: torch.autograd.grad(ours.softmax(x, 1)[0, 0], x, create_graph=True),
    }
    for message, call in calls.items():
        with pytest.raises(mgpu.ArgumentError, match=message):
            call()
    with pytest.raises(mgpu.Fault, match="neither a class nor"):
        ours.cross_entropy(x, target + 8)
