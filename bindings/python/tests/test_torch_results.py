"""Custom ops that return their results and have gradients, and plain calls under PyTorch's tracers."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import mgpu
import pytest
from mgpu import kernels
from programs import blocks, shift


def softmax_gradient(out: Any, grad: Any) -> Any:
    return kernels.binary(out, grad - (grad * out).sum(-1, keepdim=True), op="mul")


def test_an_entry_returns_its_results(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    binary, reduce = custom_op("mgpu_test::binary", kernels.binary), custom_op("mgpu_test::reduce", kernels.reduce)
    work = compiled(lambda x: reduce(binary(x, y=len(x), op="mul"), op="sum", dtype=torch.float64), dynamic=True)
    for run, rows in enumerate([3, 5]):
        x = torch.ones(rows, 40, device=device)
        with torch.compiler.set_stance("fail_on_recompile" if run else "default"):
            torch.testing.assert_close(work(x), (rows * x).sum(1).double())
    torch.library.opcheck(torch.ops.mgpu_test.binary.returning, (x, x[0]), {"op": "add"})
    with pytest.raises(mgpu.ArgumentError, match="`x` requires grad"):
        binary(x.requires_grad_(), 2, op="mul")
    with pytest.raises(mgpu.ArgumentError, match="all of its outputs or none"):
        reduce(x, workspace=x[0], op="sum")


def test_a_kernel_returns_what_is_allocated_for_it(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    def grid(x: Any, y: Any, by: float) -> int:
        return blocks(len(y))

    def like(x: Any, by: float) -> Any:
        return torch.empty_like(x)

    # Any function of `grad` and `by` shows that both arrive.
    backward = custom_op("mgpu_test::unshift", shift(), grid=grid, allocate=lambda grad, by: like(grad, by))
    shifted = custom_op("mgpu_test::shifted", shift(), grid=grid, allocate=like, backward=backward)
    x = torch.arange(300.0, device=device, requires_grad=True)
    for run in shifted, compiled(lambda x, by: shifted(x, by=by)):
        assert torch.equal(y := run(x, 0.5), x + 0.5)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1.5] * 300
    torch.library.opcheck(torch.ops.mgpu_test.shifted.default, (x, 0.5))


def test_a_backward_may_make_plain_calls(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    softmax = custom_op("mgpu_test::softmax_with_gradient", kernels.softmax, backward=softmax_gradient)
    x, weights = torch.randn(3, 20, device=device, requires_grad=True), torch.randn(3, 20, device=device)
    [gradient] = torch.autograd.grad(x.softmax(1), x, weights)
    for run in softmax, compiled(lambda x: softmax(x)):
        torch.testing.assert_close(torch.autograd.grad(run(x), x, weights)[0], gradient)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(mgpu.ArgumentError, match="has a tangent"):
        softmax(torch.autograd.forward_ad.make_dual(weights, weights))


def test_no_gradient_is_lost(torch: Any, custom_op: Any) -> None:
    x = torch.ones(4, requires_grad=True)
    for number, (options, problem) in enumerate(
        [
            ({"backward": lambda grad: grad}, "returned 1 gradients, for x, y"),
            ({"backward": lambda grad: grad, "gradients": ["x"]}, "`y` requires grad, and `backward` gives none"),
            ({"backward": lambda grad, z: (grad, grad)}, "`backward` takes `z`; expected one of x, y, "),
            ({"backward": lambda x, y: (x, y)}, "takes no gradient"),
            ({"backward": lambda grad: grad, "gradients": ["z"]}, "`gradients` names `z`"),
            ({"backward": shift()}, "an op with `grid` and `allocate`"),
        ]
    ):
        with pytest.raises(mgpu.ArgumentError, match=problem):
            custom_op(f"mgpu_test::lossy{number}", kernels.binary, **options)(x, x, op="add").sum().backward()
    with pytest.raises(mgpu.ArgumentError, match="give it `allocate`"):
        custom_op("mgpu_test::lossy", shift(), grid=1, backward=lambda grad: grad)


def test_plain_calls_compile_and_export(torch: Any, device: str, compiled: Any) -> None:
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            doubled = kernels.binary(x, 2.0, op="mul")
            _, scale = kernels.quantize_fp8(doubled)
            return kernels.softmax(doubled, doubled) + scale[:, None]

    x, other = torch.randn(3, 32, device=device), torch.randn(7, 32, device=device)
    exported = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    for run in compiled(Model(), dynamic=True), exported.module(), exported.run_decompositions().module():
        torch.testing.assert_close(run(other), (2 * other).softmax(1) + other.abs().amax(1, keepdim=True) / 224)


def test_an_optional_output_compiles(torch: Any, device: str, compiled: Any) -> None:
    q = torch.ones(1, 1, 4, 32, device=device).half()
    out, lse = compiled(lambda q: kernels.attention(q, q, q, causal=1, scale=0, return_lse=True))(q)
    assert torch.equal(out, q)
    assert lse.exp().round().tolist() == [[[1, 2, 3, 4]]]


def test_a_graph_of_inductor_has_its_scratch(torch: Any, cuda: str) -> None:
    work = torch.compile(lambda x: kernels.reduce(x + 1, op="sum") * 2, fullgraph=True, mode="reduce-overhead")
    for value in range(4):
        assert work(torch.full((1 << 20,), float(value), device=cuda)).item() == (value + 1) << 21


def test_a_model_that_holds_ops_is_copied_and_saved(torch: Any, custom_op: Any, tmp_path: Path) -> None:
    model = torch.nn.Identity()
    model.kernel, model.entry = shift(), kernels.binary
    model.op = custom_op("mgpu_test::saved", shift(), grid=1)
    assert copy.deepcopy(model).op is model.op
    torch.save(model, file := tmp_path / "model.pt")
    program = f"""import torch
model, x = torch.load({str(file)!r}, weights_only=False), torch.zeros(4)
model.kernel(x, x, 1.0, grid=1), model.op(x, x, 2.0)
assert model.entry(x, 2, op="mul").tolist() == [6] * 4"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)

    model.op, stored = custom_op("mgpu_test::saved", shift(), grid=lambda *_: 1), io.BytesIO()
    torch.save(model, stored)
    assert torch.load(io.BytesIO(stored.getvalue()), weights_only=False).op is model.op


RANK = """
import sys, mgpu, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
x = torch.full((500,), rank + 1.0)

def compiles(work):
    before = mgpu.compile_times()["LLVM"]
    return work(), mgpu.compile_times()["LLVM"] > before

# Both compile one kernel at once, and race to store it.
dist.barrier()
doubled = mgpu.kernels.binary(x, 2, op="mul")
dist.all_reduce(doubled)
assert doubled.tolist() == [6] * 500

# Each finds in the cache what the other has compiled.
own, other = ["neg", "abs"][rank], ["abs", "neg"][rank]
assert compiles(lambda: mgpu.kernels.unary(x, op=own))[1]
dist.barrier()
result, has_compiled = compiles(lambda: mgpu.kernels.unary(x, op=other))
assert not has_compiled and result.tolist() == [[1, -2][rank]] * 500
dist.destroy_process_group()
"""


def test_two_ranks_share_the_cache(torch: Any, tmp_path: Path) -> None:
    environment = os.environ | {"MGPU_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    del environment["MGPU_CACHE"]
    store = (tmp_path / "store").as_uri()
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank), store], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_pytorch_switches_determinism_on(torch: Any, device: str) -> None:
    """By default, so small a result with so long a sum is split among blocks."""
    a, b = torch.randn(8, 4096, device=device).half(), torch.randn(4096, 16, device=device).half()

    def product(**options: Any) -> Any:
        return mgpu.kernels.matmul(a, b, dtype=torch.float32, **options)

    usual, repeatable = product(), product(deterministic=True)
    assert not torch.equal(usual, repeatable)
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(product(), repeatable)
        assert torch.equal(product(deterministic=False), usual)
    finally:
        torch.use_deterministic_algorithms(False)
