"""The kernels of `examples/python`, and the code of the manual's pages."""

import re
import runpy
from pathlib import Path

import mgpu
import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
BF16 = ml_dtypes.bfloat16
random = np.random.default_rng(0)


def example(file):
    return runpy.run_path(str(ROOT / "examples" / "python" / f"{file}.py"))


def softmax(x):
    shares = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/language.md", "docs/pallas.md"])
def test_the_code_of_a_page_runs(page, tmp_path, request):
    if "pallas" in page:
        request.getfixturevalue("pallas")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert any("assert" in block for block in blocks)
    (script := tmp_path / "page.py").write_text("\n".join(blocks))
    runpy.run_path(str(script))


def test_the_tutorial_s_schedule_races_without_its_delay(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    operands = "a = random.normal(size=(128, 640)).astype(np.float16)\nb = a.T.copy()\n"
    (script := tmp_path / "page.py").write_text(blocks[0] + operands + blocks[-1].replace(", delay_release=True", ""))
    with pytest.raises(mgpu.Fault, match="race") as caught:
        runpy.run_path(str(script))
    assert caught.value.file == str(script)


def test_add():
    x, out = np.arange(3000, dtype=np.float32), np.zeros(1500, np.float32)
    example("add")["add"](x[::2], x[:1500], out)
    assert (out == 3 * x[:1500]).all()


def test_matmul_and_its_fused_epilogue():
    kernels = example("matmul")
    x, weight, bias = (random.integers(-2, 3, shape).astype(BF16) for shape in [(130, 72), (260, 72), 260])
    product = x.astype(np.float32) @ weight.astype(np.float32).T
    assert (kernels["matmul"](x, weight.T) == product).all()
    z = product + bias
    expected = z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    np.testing.assert_allclose(kernels["linear_gelu"](x, weight, bias).astype(np.float32), expected, 1e-2, 1e-2)


def test_attention():
    q, (k, v) = random.normal(size=(2, 70, 64)).astype(BF16), random.normal(size=(2, 2, 256, 64)).astype(BF16)
    expected = softmax(q.astype(np.float32) @ k.swapaxes(1, 2) / 8) @ v.astype(np.float32)
    np.testing.assert_allclose(example("attention")["attention"](q, k, v).astype(np.float32), expected, atol=1e-2)


@pytest.mark.parametrize(("name", "shapes"), [("matmul", [(4096, 4096)] * 3), ("attention", [(8, 4096, 128)] * 4)])
def test_a_traced_program_has_the_plan_of_its_text(name, shapes):
    arrays, text = [np.empty(shape, BF16) for shape in shapes], mgpu.load(ROOT / f"examples/plain/{name}.mlir").kernel
    assert example(name)[name].plan(*arrays[:-1]) == text.plan(*arrays, grid=(32, 16 if name == "matmul" else 8))


def test_cross_entropy_and_its_gradient_over_50257_classes():
    kernels = example("cross_entropy")
    logits, labels, grad = (3 * random.normal(size=(2, 50257))).astype(BF16), np.array([50256, 7]), np.float32([2, -1])
    logits[0, :5000] = -np.inf
    loss, log_total = kernels["cross_entropy"](logits, labels)
    shares = softmax(logits)
    np.testing.assert_allclose(loss, -np.log(shares[[0, 1], labels]), rtol=1e-5)
    shares[[0, 1], labels] -= 1
    gradient = kernels["cross_entropy_gradient"](logits, labels, log_total, grad)
    np.testing.assert_allclose(gradient.astype(np.float32), shares * grad[:, None], rtol=1e-2)
    with pytest.raises(mgpu.Fault, match="out of bounds"):
        kernels["cross_entropy"](logits[:1, :300], np.array([300]))


def test_dropout_drops_its_share_by_the_seed_alone():
    dropout, x = example("dropout")["dropout"], np.full(20001, 3, np.float32)
    out = dropout(x, 0.25, 1)
    assert set(out) == {0, 4} and abs((out == 0).mean() - 0.25) < 0.015
    assert (dropout(x[:5000], 0.25, 1) == out[:5000]).all()
    assert abs((dropout(x, 0.25, 2) == out).mean() - 0.625) < 0.02


def test_sampling_draws_from_the_best_by_their_softmax():
    sample, row = example("sampling")["sample"], random.normal(size=301).astype(np.float32)
    row[[300, 5, 77]] = 9, 8, 7
    tokens = sample(np.broadcast_to(row, (300, 301)), 2.0, 1, k=3)
    shares = [(tokens == token).mean() for token in (300, 5, 77)]
    assert sum(shares) == pytest.approx(1)
    np.testing.assert_allclose(shares, softmax(np.array([9, 8, 7]) / 2), atol=0.09)
    logits = random.normal(size=(2, 50257)).astype(BF16)
    assert (sample(logits, 1.0, 1, k=1) == logits.argmax(1)).all()
