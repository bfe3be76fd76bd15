"""Autograd loses no gradient to a kernel, and sees what it writes."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import mgpu
import pytest
from programs import shift, whole

Copy = Callable[[Any, Any], None]


@pytest.fixture(params=["kernel", "entry", "op", "registered op"])
def copy(request: pytest.FixtureRequest, torch: Any) -> Copy:
    if request.param == "kernel":
        return lambda x, y: shift()(x, y, 0.0, grid=1)
    if request.param == "entry":
        return mgpu.kernels.copy
    op: Copy = importlib.import_module("mgpu.torch").custom_op("mgpu_autograd::copy", mgpu.kernels.copy)
    return op if request.param == "op" else torch.ops.mgpu_autograd.copy


def test_tensors_that_require_grad_are_refused(torch: Any, device: str, copy: Copy) -> None:
    leaf, plain = torch.ones(4, device=device, requires_grad=True), torch.zeros(4, device=device)
    for x, y in (leaf, plain), (leaf * 2, plain), (plain, leaf), (plain, leaf * 2), (plain[:2], (leaf * 2)[2:]):
        with pytest.raises(mgpu.ArgumentError, match="requires grad"):
            copy(x, y)
    assert (leaf.tolist(), plain.tolist()) == ([1] * 4, [0] * 4)


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_parameters_pass_where_no_gradient_is_recorded(torch: Any, device: str, copy: Copy, mode: str) -> None:
    x, y = (torch.nn.Parameter(torch.full((4,), value, device=device)) for value in (1.0, 2.0))
    with getattr(torch, mode)():
        copy(x, y)
    assert y.tolist() == [1] * 4


def test_integer_results_have_no_gradient_to_lose(torch: Any, device: str) -> None:
    x, y = torch.full((32,), 2.5, device=device, requires_grad=True), torch.zeros(32, dtype=torch.int32, device=device)
    whole("32", "f32", "i32", "fptosi")(x, y, grid=1)
    assert y.tolist() == [2] * 32


def test_a_function_gives_a_kernel_its_gradients(torch: Any, device: str, copy: Copy) -> None:
    def copied(_context: Any, x: Any) -> Any:
        copy(x, y := torch.empty_like(x))
        return y

    methods = {name: staticmethod(copied) for name in ("forward", "backward", "jvp")}
    function: Any = type("Copy", (torch.autograd.Function,), methods)
    x, forward_ad = torch.ones(4, device=device, requires_grad=True), torch.autograd.forward_ad
    (3 * function.apply(x)).sum().backward()
    assert x.grad.tolist() == [3] * 4
    with forward_ad.dual_level():
        dual = function.apply(forward_ad.make_dual(x.detach(), 5 * x.detach()))
        assert forward_ad.unpack_dual(dual).tangent.tolist() == [5] * 4


def test_tangents_are_refused(torch: Any, device: str, copy: Copy) -> None:
    forward_ad, (x, y) = torch.autograd.forward_ad, torch.ones(2, 4, device=device)
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(x.clone(), x.clone())
        for pair in (dual, y), (x, dual):
            with pytest.raises(mgpu.ArgumentError, match="has a tangent"):
                copy(*pair)
        copy(2 * x, y)
    assert y.tolist() == [2] * 4


def test_tangents_are_seen_from_within_any_custom_op(torch: Any) -> None:
    forward_ad, x, y = torch.autograd.forward_ad, torch.ones(4), torch.zeros(4)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.clone(), x.clone())
        with torch._C._AutoDispatchBelowADInplaceOrView():
            mgpu.kernels.copy(x, y)
            with pytest.raises(mgpu.ArgumentError, match="has a tangent"):
                mgpu.kernels.copy(dual, y)
    assert y.tolist() == [1] * 4


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap"])
def test_transforms_are_refused(torch: Any, device: str, copy: Copy, transform: str) -> None:
    def work(x: Any) -> Any:
        copy(x, y := torch.zeros_like(x))
        return (x + y).sum()

    x = torch.ones(4, device=device)
    run = {
        "grad": partial(torch.func.grad(work), x),
        "jvp": partial(torch.func.jvp, work, (x,), (x,)),
        "vmap": partial(torch.func.vmap(work), x.repeat(2, 1)),
    }
    with pytest.raises((mgpu.ArgumentError, RuntimeError)):
        run[transform]()


def test_compiling_does_not_hide_a_gradient(torch: Any, device: str) -> None:
    op = importlib.import_module("mgpu.torch").custom_op("mgpu_autograd::compiled", mgpu.kernels.copy)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def work(x: Any) -> Any:
        op(x, y := torch.empty_like(x))
        return x + y

    assert work(torch.ones(4, device=device)).tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="requires grad"):
        work(torch.ones(4, device=device, requires_grad=True))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_write_through_any_view_is_noticed(torch: Any, device: str, dtype: str) -> None:
    w, saved = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    loss = (w * saved).sum()
    view = saved.detach().view(getattr(torch, dtype))[2:]
    mgpu.kernels.copy(torch.zeros_like(view), view)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_a_call_that_ran_changes_versions_and_only_of_its_outputs(torch: Any, device: str, copy: Copy) -> None:
    x, y = torch.ones(4, device=device), torch.zeros(4, device=device)
    with pytest.raises(mgpu.ArgumentError):
        mgpu.kernels.copy(x[:3], y)
    assert y._version == 0
    copy(x, y)
    assert x._version == 0 < y._version


def test_inference_tensors_are_written(torch: Any, device: str, copy: Copy) -> None:
    with torch.inference_mode():
        x, y = torch.ones(4, device=device), torch.zeros(4, device=device)
        copy(x, y)
    mgpu.kernels.copy(y[:2] + 1, x[:2])
    assert x.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("as_op", [False, True])
def test_an_option_loses_no_gradient(torch: Any, device: str, as_op: bool) -> None:
    norm: Any = mgpu.kernels.rms_norm
    if as_op:
        norm = importlib.import_module("mgpu.torch").custom_op("mgpu_autograd::norm", norm)
    x, y, eps = torch.ones(1, 2, device=device), torch.zeros(1, 2, device=device), torch.nn.Parameter(torch.tensor(3.0))
    with pytest.raises(mgpu.ArgumentError, match="`eps` requires grad"):
        norm(x, x[0], y, eps=eps)
    assert y.tolist() == [[0, 0]]
    with torch.no_grad():
        norm(x, x[0], y, eps=eps)
    assert y[0].tolist() == pytest.approx([0.5, 0.5])


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", ["jit", "make_fx", "pre_dispatch"])
def test_no_tracer_drops_a_call(torch: Any, device: str, tracer: str) -> None:
    def traced(copy: Copy) -> Any:
        def copied(x: Any) -> Any:
            copy(x, y := torch.zeros_like(x))
            return y

        if tracer == "jit":
            return torch.jit.trace(copied, torch.ones(4, device=device), check_trace=False)
        make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx
        return make_fx(copied, pre_dispatch=tracer == "pre_dispatch")(torch.ones(4, device=device))

    for plain in mgpu.kernels.copy, lambda x, y: shift()(x, y, 0.0, grid=1):
        with pytest.raises(mgpu.ArgumentError, match="custom_op"):
            traced(plain)
    op = importlib.import_module("mgpu.torch").custom_op("mgpu_autograd::traced", mgpu.kernels.copy)
    assert traced(op)(torch.full((4,), 5.0, device=device)).tolist() == [5] * 4


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_jit_records_a_function_whole(torch: Any, device: str) -> None:
    def copied(_context: Any, x: Any) -> Any:
        mgpu.kernels.copy(x, y := torch.zeros_like(x))
        return y

    function: Any = type("Copied", (torch.autograd.Function,), {"forward": staticmethod(copied)})
    ones = torch.ones(4, device=device)
    traced = torch.jit.trace(lambda x: function.apply(x), ones, check_trace=False)
    assert traced(5 * ones).tolist() == [5] * 4
    for mode in torch.no_grad, torch.inference_mode:
        with mode(), pytest.raises(mgpu.ArgumentError, match="custom_op"):
            torch.jit.trace(lambda x: copied(None, x), ones, check_trace=False)
