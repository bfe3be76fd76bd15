"""Functions under `@mgpu.kernel` as custom ops, and their plain calls under PyTorch's tracers."""

import os
import re
import runpy
import subprocess
import sys
from operator import pos
from pathlib import Path
from typing import Any

import mgpu
import mgpu.language as ml
import pytest

ROOT = Path(__file__).parents[3]


@mgpu.kernel
def affine(x, scale, bias=None, shift=0.0, *, tile=128, finish=None):
    out, i = ml.output_like(x), ml.grid(x.tiles(0, tile))
    y = x.padded(0)[i] * scale + shift
    y = y if bias is None else y + bias.padded(0)[i]
    out.clipped()[i] = y if finish is None else finish(y)
    return out


@mgpu.kernel
def head(x: ml.Ref, count: int) -> ml.Ref:
    out = ml.output((count,), x.dtype)
    i = ml.grid(out.tiles(0, 128))
    out.clipped()[i] = x.padded(0)[i]
    return out


@mgpu.kernel
def add_into(total: ml.Ref, x: ml.Ref, *, keep: bool = False):
    """With `keep`, it also returns the old total."""
    i = ml.grid(x.tiles(0, 128))
    old = total.padded(0)[i].load()
    total.clipped()[i] = old + x.padded(0)[i]
    if keep:
        kept = ml.output_like(total)
        kept.clipped()[i] = old
        return total, kept
    return None


@mgpu.kernel
def softmax(x: ml.Ref) -> ml.Ref:
    """The width of a row is a constant of its trace."""
    out, row = ml.output_like(x), ml.grid(x.shape[0])
    powers = ml.exp(x[row] - x[row].max())
    out[row] = powers / powers.sum()
    return out


def test_cross_entropy_trains(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    example = runpy.run_path(str(ROOT / "examples/python/cross_entropy.py"))
    forward, backward = example["cross_entropy"], example["cross_entropy_gradient"]
    op = custom_op("mgpu_test::cross_entropy", forward, backward=backward, outputs=["loss", "log_total"])

    class Loss(torch.nn.Module):
        def forward(self, logits: Any, labels: Any) -> Any:
            return op(2 * logits, labels)[0].mean()

    def batch(rows: int) -> tuple[Any, Any]:
        return torch.randn(rows, 50, device=device, requires_grad=True), torch.randint(50, (rows,), device=device)

    rows = torch.export.Dim("rows")
    exported = torch.export.export(Loss(), batch(3), dynamic_shapes=[{0: rows}, {0: rows}])
    for run in Loss(), compiled(Loss(), dynamic=True), exported.module():
        for step, (logits, labels) in enumerate([batch(4), batch(7)]):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                loss = run(logits, labels)
            expected = torch.nn.functional.cross_entropy(2 * logits, labels)
            torch.testing.assert_close(loss, expected)
            torch.testing.assert_close(torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits))
    torch.library.opcheck(torch.ops.mgpu_test.cross_entropy.default, batch(4))


def test_an_op_takes_what_its_function_does(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    op, first = custom_op("mgpu_test::affine", affine), custom_op("mgpu_test::head", head)

    def work(x: Any) -> Any:
        return op(x, 2), op(x, 0.5, x, 1.0, tile=256), op(x, shift=3.0, scale=len(x)), first(x, len(x) // 2)

    x = torch.arange(300.0, device=device)
    for run in work, compiled(work, dynamic=True):
        torch.testing.assert_close(run(x), (2 * x, 1.5 * x + 1, 300 * x + 3, x[:150]))
    torch.library.opcheck(torch.ops.mgpu_test.head.default, (x, 7))
    with pytest.raises(mgpu.ArgumentError, match="`x` requires grad"):
        op(x.requires_grad_(), 2)


def test_an_op_declares_what_it_writes(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    op = custom_op("mgpu_test::add_into", add_into, mutates=["total"])
    total, x = torch.zeros(200, device=device), torch.ones(200, device=device)
    assert op(total, x) is None
    compiled(lambda total, x: op(total, 2 * x))(total, x)
    torch.library.opcheck(torch.ops.mgpu_test.add_into.default, (total, x))
    with pytest.raises(mgpu.ArgumentError, match="writes `total`: name that in the op's `mutates`"):
        custom_op("mgpu_test::undeclared", add_into)(total, x)
    assert total.tolist() == [3] * 200


def test_misuse_is_refused(custom_op: Any) -> None:
    def shaped(x: ml.Ref, *, shape: tuple[int, int]) -> None: ...

    for kernel, options, problem in [
        (add_into, {"mutates": ["keep"]}, "`mutates` names `keep`"),
        (add_into, {"mutates": ["total"], "backward": head}, "have it return its results"),
        (head, {"backward": lambda x, dy: dy}, "takes `dy`; expected one of x, count, out, grad, grad_out"),
        (head, {"backward": lambda x: x}, "takes no gradient"),
        (head, {"allocate": print}, "declares its own outputs"),
        (mgpu.kernels.copy, {"mutates": ["out"]}, "leave `mutates` out"),
        (mgpu.kernel(shaped), {}, "and so no `shape`"),
    ]:
        with pytest.raises(mgpu.ArgumentError, match=problem):
            custom_op("mgpu_test::refused", kernel, **options)


def test_plain_calls_compile_and_export(torch: Any, device: str, compiled: Any) -> None:
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            total = affine(x, 2.0, bias=x, tile=256)
            add_into(total, x)
            same, old = add_into(total, head(x, x.shape[0]), keep=True)
            return same + 10 * old

    x = torch.arange(300.0, device=device)
    exported = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("length")}])
    for run in compiled(Model(), dynamic=True), exported.module(), exported.run_decompositions().module():
        for step, length in enumerate([300, 77]):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                assert torch.equal(run(x[:length].clone()), 45 * x[:length])


def test_a_graph_is_tied_to_its_kernel_and_its_constants(torch: Any, device: str, compiled: Any) -> None:
    def plus(number: float) -> Any:
        return mgpu.kernel(lambda x: affine(x, 1, shift=number))

    apply, x = compiled(lambda kernel, x: kernel(x), dynamic=True), torch.zeros(5, device=device)
    firsts = [apply(kernel, x)[0].item() for kernel in (plus(1.0), plus(2.0), mgpu.kernels.softmax)]
    assert firsts == pytest.approx([1, 2, 0.2])
    for width in 8, 20:
        torch.testing.assert_close(apply(softmax, rows := torch.randn(3, width, device=device)), rows.softmax(1))


def test_a_call_that_no_graph_can_hold_runs_outside(torch: Any) -> None:
    work = torch.compile(lambda x: affine(x + 1, 2, finish=ml.sqrt) + 1, backend="aot_eager")
    assert work(torch.ones(4)).tolist() == [3] * 4


def test_compiling_hides_no_gradient(torch: Any) -> None:
    work = torch.compile(lambda x: affine(x, 2), backend="aot_eager")
    with pytest.raises(Exception, match="affine: `x` requires grad"):
        work(torch.ones(4, requires_grad=True))


def test_a_graph_of_inductor_replays_a_function(torch: Any, cuda: str) -> None:
    work = torch.compile(lambda x: affine(x + 1, 2.0) * 2, fullgraph=True, mode="reduce-overhead")
    for value in range(4):
        assert work(torch.full((300,), float(value), device=cuda)).tolist() == [4 * value + 4] * 300


def test_an_exported_program_runs_in_another_process(torch: Any, tmp_path: Path) -> None:
    class Model(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return mgpu.kernels.binary(head(x, 3), 2.0, op="mul")

    torch.export.save(torch.export.export(Model(), (torch.ones(5),)), file := tmp_path / "model.pt2")
    program = f"""import torch, mgpu.torch, {__name__}
assert torch.export.load({str(file)!r}).module()(torch.arange(5.0)).tolist() == [0, 2, 4]"""
    folders = os.pathsep.join([str(Path(mgpu.__file__).parents[1]), str(Path(__file__).parent)])
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": folders}, check=True, timeout=120)


def test_the_examples_of_the_manual(torch: Any, custom_op: Any, tmp_path: Path, monkeypatch: Any) -> None:
    """Each checks its own results. A function's source must be in a file for `torch.compile`."""
    text = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL))
    if not torch.cuda.is_available():
        text = text.replace('"cuda"', '"cpu"').replace("fullgraph=True", 'fullgraph=True, backend="aot_eager"')
    (file := tmp_path / "manual.py").write_text(text)
    monkeypatch.chdir(ROOT)
    assert runpy.run_path(str(file))["x"].grad is not None


@mgpu.kernel
def times(x: ml.Ref, factor: float = 2.0, *, more=(1,), finish=pos):
    out = ml.output_like(x)
    out[...] = finish(x * factor * more[0])
    return out


@mgpu.kernel
def times_gradient(grad: ml.Ref, factor: float = 1.0, *, more=(7,), finish=pos):
    return times(grad, factor, more=more, finish=finish)


@mgpu.kernel
def square(x: ml.Ref):
    return times(x, x)


def test_a_backward_gets_the_defaults_of_the_forward(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    for number, backward in enumerate([times_gradient, lambda grad, factor: grad * factor]):
        op = custom_op(f"mgpu_test::times{number}", times, backward=backward)
        x = torch.ones(3, device=device, requires_grad=True)
        for run in op, compiled(lambda *args, op=op: op(*args)):
            assert torch.autograd.grad(run(x).sum(), x)[0].tolist() == [2] * 3
            assert torch.autograd.grad(run(x, 0.5).sum(), x)[0].tolist() == [0.5] * 3
    for args in (x,), (x, 0.5):
        torch.library.opcheck(torch.ops.mgpu_test.times0.default, args)
    with pytest.raises(mgpu.ArgumentError, match="cannot tell `factor=None` from its default"):
        op(x, None)


def test_ops_under_transforms(torch: Any, device: str, custom_op: Any) -> None:
    backward = mgpu.kernel(lambda x, grad: times(x, 2 * grad))
    op = custom_op("mgpu_test::square", square, backward=backward, outputs=["y"])
    x, func = torch.arange(1.0, 7, device=device).reshape(2, 3), torch.func
    gradient = func.grad(lambda x: op(x).sum())
    for mapped in op, torch.ops.mgpu_test.square, custom_op("mgpu_test::no_backward", square):
        assert torch.equal(torch.vmap(mapped, 1)(x), x.T * x.T)
    for run in gradient, torch.vmap(gradient), func.grad(lambda x: torch.vmap(op)(x).sum()):
        assert torch.equal(run(x), 2 * x)
    assert torch.equal(func.jacrev(op)(x[0]), torch.diag(2 * x[0]))
    binary = custom_op("mgpu_test::mapped", mgpu.kernels.binary)
    assert torch.equal(torch.vmap(binary, (0, None))(x, x[0], op="add"), x + x[0])
    with pytest.raises(mgpu.ArgumentError, match="no second derivative"):
        func.grad(lambda x: gradient(x).sum())(x)
    for forward in op, torch.ops.mgpu_test.square, lambda x: torch.ops.mgpu_test.no_backward(x)[0]:
        for run in func.jacfwd(forward), lambda x, forward=forward: func.jvp(forward, (x,), (x,)):
            with pytest.raises(mgpu.ArgumentError, match="has a tangent"):
                run(x[0])
    with pytest.raises(mgpu.ArgumentError, match="`torch.func`.*custom_op"):
        torch.vmap(square)(x)
    with pytest.raises(mgpu.ArgumentError, match="writes an argument"):
        torch.vmap(custom_op("mgpu_test::add_into", add_into, mutates=["total"]))(x, x + 1)


def test_the_language_s_types_are_constants_of_a_graph(torch: Any, device: str, custom_op: Any, compiled: Any) -> None:
    @mgpu.kernel
    def width(x: ml.Ref, *, to: ml.DType = ml.float32):
        out = ml.output_like(x, to)
        out[...] = to.bits
        return out

    op, x = custom_op("mgpu_test::width", width), torch.ones(2, device=device)
    for result in compiled(lambda x: (width(x, to=ml.int16), op(x, to=ml.int16), op(x, to=torch.int16)))(x):
        assert (result.dtype, result.tolist()) == (torch.int16, [16, 16])
