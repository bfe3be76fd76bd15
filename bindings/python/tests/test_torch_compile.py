"""Kernels as PyTorch's custom ops."""

from typing import Any

import mgpu
import pytest
from programs import blocks, pick, shift
from test_torch import STALL


@pytest.fixture
def shifted(custom_op: Any) -> Any:
    return custom_op("mgpu_test::shift", shift(), grid=lambda x, y, by: blocks(len(y)))


def test_pytorch_finds_the_registration_sound(torch: Any, device: str, custom_op: Any, shifted: Any) -> None:
    x, w = torch.randn(64, 64, device=device), torch.randn(64, 64, device=device)
    torch.library.opcheck(torch.ops.mgpu_test.shift.default, (x[0], w[1], 0.5))
    custom_op("mgpu_test::binary", mgpu.kernels.binary)
    torch.library.opcheck(torch.ops.mgpu_test.binary.default, (x, w, torch.zeros_like(x)), {"op": "add"})


def test_every_entry_registers(torch: Any, custom_op: Any) -> None:
    for name, entry in mgpu._native.library():
        custom_op(f"mgpu_test::{name}", entry)
        arguments = getattr(torch.ops.mgpu_test, name).default._schema.arguments
        written = [argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write]
        assert written == [parameter for parameter, kind, _ in entry._parameters if kind in ("output", "workspace")]


def test_one_graph_serves_all_sizes(torch: Any, device: str, compiled: Any, custom_op: Any, shifted: Any) -> None:
    picked = custom_op("mgpu_test::pick", pick(), grid=1)

    @compiled(dynamic=True)
    def work(x: Any) -> Any:
        y, last = torch.empty_like(x), x.new_empty(())
        shifted(2 * x, y, 0.5)
        picked(y, last, len(y) - 1)
        return y + last

    for run, length in enumerate([300, 77, 1025]):
        x = torch.arange(float(length), device=device)
        with torch.compiler.set_stance("fail_on_recompile" if run else "default"):
            assert torch.equal(work(x), 2 * x + 2 * x[-1] + 1)


def test_writes_to_views_and_inputs_keep_their_order(torch: Any, device: str, compiled: Any, shifted: Any) -> None:
    @compiled
    def work(x: Any, y: Any) -> Any:
        before = y + 0
        shifted(x[::2], y[1::3], 1.0)
        shifted(y, y, 10.0)
        return before, 2 * y

    x, y = torch.arange(200.0, device=device), torch.zeros(300, device=device)
    expected = torch.full_like(y, 10)
    expected[1::3] += x[::2] + 1
    before, after = work(x, y)
    assert not before.any()
    assert torch.equal(y, expected)
    assert torch.equal(after, 2 * expected)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_entries_take_options_and_optional_arrays(torch: Any, cuda: str, custom_op: Any, mode: str) -> None:
    matmul = custom_op("mgpu_test::matmul", mgpu.kernels.matmul)

    @torch.compile(fullgraph=True, mode=mode)
    def work(x: Any, w: Any, bias: Any) -> Any:
        plain, fused = x.new_empty(len(x), len(w)), x.new_empty(len(x), len(w))
        matmul(x, w.T, plain)
        matmul(x, w.T, fused, bias, activation="relu")
        return plain + fused

    for _ in range(4):
        x, w, bias = (torch.randint(-1, 2, shape, device=cuda).bfloat16() for shape in [(200, 64), (128, 64), (128,)])
        assert torch.equal(work(x, w, bias), x @ w.T + (x @ w.T + bias).relu())


def test_an_output_may_be_optional(torch: Any, device: str, compiled: Any, custom_op: Any) -> None:
    reduce = custom_op("mgpu_test::reduce", mgpu.kernels.reduce)

    def work(x: Any) -> Any:
        sums = x.new_empty(len(x))
        reduce(x, sums, op="sum", axis=1)
        return sums

    x = torch.arange(600.0, device=device).view(6, 100)
    for run in work, compiled(work):
        assert torch.equal(run(x), x.sum(1))


def test_an_entry_works_in_place(torch: Any, device: str, compiled: Any, custom_op: Any, shifted: Any) -> None:
    softmax = custom_op("mgpu_test::softmax", mgpu.kernels.softmax)

    @compiled(dynamic=True)
    def work(x: Any) -> Any:
        y = x.new_empty(len(x))
        shifted(x * 2, y, 0.0)
        softmax(y, y)
        return y + 1

    x = torch.randn(500, device=device)
    torch.testing.assert_close(work(x), (x * 2).softmax(0) + 1)


def test_a_cuda_graph_replays_without_python(torch: Any, cuda: str, custom_op: Any) -> None:
    launches = []

    def grid(x: Any, y: Any, by: float) -> int:
        launches.append(len(y))
        return blocks(len(y))

    shifted = custom_op("mgpu_test::counted", shift(), grid=grid)

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def work(x: Any) -> Any:
        y = torch.empty_like(x)
        shifted(x * 3, y, 1.0)
        return y * 2

    for run in range(8):
        assert work(torch.full((700,), float(run), device=cuda)).tolist() == [6 * run + 2] * 700
    assert len(launches) < 4


def test_an_op_follows_the_current_stream(torch: Any, cuda: str, shifted: Any) -> None:
    work = torch.compile(lambda x, y: shifted(x, y, 1.0), fullgraph=True)
    x, y, side = torch.zeros(512, device=cuda), torch.zeros(512, device=cuda), torch.cuda.Stream()
    for value, stall in (1, 1), (5, STALL):
        with torch.cuda.stream(side):
            side.wait_stream(torch.cuda.default_stream())
            torch.cuda._sleep(stall)
            x.fill_(value)
            work(x, y)
        side.synchronize()
        assert y.tolist() == [value + 1] * 512


def test_autograd_notices_a_write(torch: Any, device: str, shifted: Any) -> None:
    w, x = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    loss = (w * x).sum()
    shifted(x, x, 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_misuse_is_refused(torch: Any, custom_op: Any, shifted: Any) -> None:
    idle = mgpu.compile('func.func @k(%x: memref<?xf32>) attributes {mgpu.semantics = "lane"} { return }').kernel
    for kernel, grid, problem in [
        (shift(), None, "needs a `grid`"),
        (mgpu.kernels.copy, 1, "its own grid"),
        (idle, 1, "writes no array"),
        (print, 1, "is neither"),
    ]:
        with pytest.raises(mgpu.ArgumentError, match=problem):
            custom_op("mgpu_test::refused", kernel, grid=grid)
    with pytest.raises(mgpu.ArgumentError, match="has elements of type f64"):
        shifted(torch.zeros(4).double(), torch.zeros(4), 1.0)
