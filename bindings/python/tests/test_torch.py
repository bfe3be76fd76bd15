"""PyTorch's tensors, in the simulator and on a GPU."""

from typing import Any

import mgpu
import pytest
from programs import PICK_LINE, blocks, copy, pick, shift, shift_source, whole

# About half a second of a GPU's clock, in which a stream that holds it cannot finish.
STALL = 10**9


def test_views(torch: Any, device: str) -> None:
    x = torch.arange(2000.0, device=device)
    for view in x[:600], x[1:601], x[2::3], x[7:8].expand(300), x[:0]:
        y = torch.zeros(2 * len(view), device=device)
        shift()(view, y[1::2], 0.5, grid=blocks(len(view)))
        assert torch.equal(y[1::2], view + 0.5)
        assert not y[::2].any()
    y = torch.zeros(8, 16, device=device)
    whole("8x16", "f32", "f32")(x[:128].view(16, 8).T, y, grid=1)
    assert torch.equal(y, x[:128].view(16, 8).T)


def test_in_place_on_a_parameter(torch: Any, device: str) -> None:
    x = torch.nn.Parameter(torch.ones(300, device=device))
    with torch.no_grad():
        shift()(x, x, 2, grid=2)
    assert x.tolist() == [3] * 300


@pytest.mark.parametrize(
    ("dtype", "element", "conversion"),
    [
        ("bool", "i1", "uitofp"),
        ("uint8", "i8", "uitofp"),
        ("int64", "i64", "sitofp"),
        ("float8_e4m3fn", "f8E4M3FN", "extf"),
        ("float8_e5m2", "f8E5M2", "extf"),
        ("bfloat16", "bf16", "extf"),
        ("float16", "f16", "extf"),
    ],
)
def test_element_types(torch: Any, device: str, dtype: str, element: str, conversion: str) -> None:
    x, y = torch.arange(32.0, device=device).to(getattr(torch, dtype)), torch.zeros(32, device=device)
    whole("32", element, "f32", conversion)(x, y, grid=1)
    assert torch.equal(y, x.float())


@pytest.fixture(params=["current", "before 2.10"])
def make(request: pytest.FixtureRequest, torch: Any) -> Any:
    """Gives a tensor as it is, or in a class without DLPack's C functions."""
    older = type("Older", (torch.Tensor,), {"__dlpack_c_exchange_api__": None})
    return (lambda tensor: tensor) if request.param == "current" else (lambda tensor: tensor.as_subclass(older))


def test_parameters_and_views_of_any_version(torch: Any, device: str, make: Any) -> None:
    x = make(torch.nn.Parameter(torch.arange(256.0, device=device).bfloat16()))
    y = make(torch.zeros(8, 16, device=device))
    with torch.no_grad():
        whole("8x16", "bf16", "f32", "extf")(x[128:].view(16, 8).T, y, grid=1)
    assert torch.equal(y, x[128:].view(16, 8).T.float())


def test_tensors_whose_memory_is_not_their_values_are_refused(torch: Any, device: str, make: Any) -> None:
    y, pairs = torch.zeros(4, device=device), torch.ones(4, dtype=torch.complex64, device=device)
    freed = torch.zeros(4096, device=device)
    views = [make(freed[:4]), make(freed[4092:])]
    freed.untyped_storage().resize_(0)
    for x, problem in [
        (make(pairs.conj().imag), "negated"),
        (make(y.clone()._neg_view()), "negated"),
        (make(pairs.conj()), "complex64"),
        (make(y.to(torch.float8_e4m3fnuz)), "elements of type"),
        (make(y.to(torch.uint8).view(torch.uint4)), "one i4 in each byte"),
        (make(y.to(torch.uint8).view(torch.uint2)), "uint2"),
        (make(y.to("meta")), "meta"),
        (make(torch._efficientzerotensor(8, device=device)[4:]), "no memory"),
        (y.to_sparse(), "cannot be read"),
        *((view, "no memory") for view in views),
    ]:
        with pytest.raises(mgpu.ArgumentError, match=f"argument 0 .*{problem}"):
            copy("f32")(x, y, grid=1)


def test_a_storage_that_has_shrunk_is_refused(torch: Any, device: str) -> None:
    x = torch.zeros(64, device=device)
    views, inside = [x, x[60:]], x[:63]
    x.untyped_storage().resize_(252)
    for view in views:
        with pytest.raises(mgpu.ArgumentError, match="byte 256 of a storage that has only 252"):
            copy("f32")(torch.ones(len(view), device=device), view, grid=1)
    copy("f32")(torch.ones(63, device=device), inside, grid=1)
    assert inside.tolist() == [1] * 63


@pytest.mark.filterwarnings("ignore:The PyTorch API of")
def test_tensors_that_stand_for_others_are_refused(torch: Any, device: str) -> None:
    y = torch.zeros(4, device=device)
    fake = torch._subclasses.FakeTensorMode().from_tensor(torch.ones(8, device=device))[4:]
    nested = torch.nested.nested_tensor([y, y[:2]])
    for x in fake, torch.masked.masked_tensor(y, y > 0), nested, torch._to_functional_tensor(y.repeat(2)[4:]):
        with pytest.raises(mgpu.ArgumentError, match="argument 0"):
            copy("f32")(x, y, grid=1)


def test_a_function_mode_is_bypassed_and_kept(torch: Any) -> None:
    x, y, seen = torch.ones(4), torch.zeros(4), []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.append(function)
            return function(*args, **(kwargs or {}))

    copy("f32")(x, y, grid=1)
    with Watch():
        copy("f32")(x, y, grid=1)
        with pytest.raises(mgpu.ArgumentError):
            copy("f16")(x, y, grid=1)
        torch.neg(x)
    assert seen == [torch.neg]


def test_mixed_devices_are_refused(torch: Any, cuda: str) -> None:
    with pytest.raises(mgpu.ArgumentError, match="is on the host, but argument 0 is on GPU"):
        copy("f32")(torch.zeros(4, device=cuda), torch.zeros(4), grid=1)


@pytest.mark.parametrize("how", ["current", "object", "handle"])
def test_a_launch_follows_its_stream_and_does_not_wait(torch: Any, cuda: str, how: str) -> None:
    x, y, side = torch.zeros(512, device=cuda), torch.zeros(512, device=cuda), torch.cuda.Stream()
    # Loading any kernel waits for the GPU, so each one below is loaded first.
    shift().load(x, y, 0.0)
    x.fill_(1)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()

    with torch.cuda.stream(side):
        torch.cuda._sleep(STALL)
        x.fill_(5)
        if how == "current":
            shift()(x, y, 1.0, grid=2)
    if how != "current":
        shift()(x, y, 1.0, grid=2, stream=side if how == "object" else side.cuda_stream)
    mgpu.check()
    assert not side.query()
    mgpu.synchronize()
    assert side.query()
    assert y.tolist() == [6] * 512


def test_a_launch_follows_a_green_context(torch: Any, cuda: str) -> None:
    x, y = torch.zeros(2, 512, device=cuda)
    shift().load(x, y, 0.0)
    x.fill_(1)
    torch.cuda.synchronize()
    green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=x.device.index)
    green.set_context()
    try:
        torch.cuda._sleep(STALL)
        shift()(x.fill_(5), y, 1.0, grid=2)
        assert y.tolist() == [6] * 512
    finally:
        green.pop_context()


def test_a_graph_captures_even_the_first_launch(torch: Any, cuda: str) -> None:
    kernel = mgpu.compile(shift_source("f32").replace("@shift", "@captured")).kernel
    x, graph = torch.zeros(512, device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(x, x, 1.0, grid=2)
        kernel(x, x, 10.0, grid=2)
    assert not x.any()
    for _ in range(3):
        graph.replay()
    assert x.tolist() == [33] * 512


@pytest.mark.parametrize("noticed_by", ["synchronize", "check", "launch"])
def test_a_fault_is_raised_once_and_the_gpu_goes_on(torch: Any, cuda: str, noticed_by: str) -> None:
    x, y = torch.arange(10.0, device=cuda), torch.zeros((), device=cuda)
    pick()(x, y, 11, grid=1)
    if noticed_by != "synchronize":
        torch.cuda.synchronize()
    with pytest.raises(mgpu.Fault, match="index 11 is outside a dimension of extent 10") as raised:
        pick()(x, y, 3, grid=1) if noticed_by == "launch" else getattr(mgpu, noticed_by)()
    assert (raised.value.file, raised.value.line) == ("pick.mlir", PICK_LINE)
    pick()(x, y, 7, grid=1)
    mgpu.synchronize()
    assert y.item() == 7


def test_a_fault_in_a_graph_is_raised(torch: Any, cuda: str) -> None:
    x, y, graph = torch.zeros(10, device=cuda), torch.zeros((), device=cuda), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pick()(x, y, -1, grid=1)
    graph.replay()
    with pytest.raises(mgpu.Fault, match="index -1"):
        mgpu.synchronize()


def test_offsets_past_32_bits(torch: Any, cuda: str) -> None:
    length = 2**32 + 2**20 + 3
    # Random, so that an offset that wraps reads another value.
    x = torch.empty(length, dtype=torch.int8, device=cuda)
    for part in x.split(2**30):
        part.random_(-100, 100)

    y = torch.full_like(x, 127)
    shift("i8")(x, y, 1, grid=blocks(length))
    assert all(torch.equal(a + 1, b) for a, b in zip(x.split(2**30), y.split(2**30), strict=True))

    stepped = x[5 :: 2**19 + 1]
    copy("i8")(stepped, y[: len(stepped)], grid=blocks(len(stepped)))
    assert torch.equal(y[: len(stepped)], stepped)

    x[length - 1] = 111
    pick("i8")(x, y[0], length - 1, grid=1)
    assert y[0].item() == 111
    pick("i8")(x, y[0], length, grid=1)
    with pytest.raises(mgpu.Fault, match=f"index {length} is outside a dimension of extent {length}"):
        mgpu.synchronize()
