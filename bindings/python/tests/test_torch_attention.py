"""Attention in `mgpu.torch.functional`, against PyTorch's, and in a model of transformers."""

import importlib
import runpy
from pathlib import Path

import mgpu
import pytest
from conftest import library


@pytest.fixture
def ours(torch):
    torch.manual_seed(0)
    return importlib.import_module("mgpu.torch.functional")


def compare(torch, function, reference, tensors, tolerance=4e-3):
    """Results and gradients, against those in twice the bits."""
    wide = [it.detach().to(torch.float64 if it.itemsize == 4 else torch.float32).requires_grad_() for it in tensors]
    found, expected = function(*[it.requires_grad_() for it in tensors]), reference(*wide)
    assert (found.shape, found.dtype) == (expected.shape, tensors[0].dtype)
    grad = torch.randn_like(found)
    gradients = zip(torch.autograd.grad(found, tensors, grad), torch.autograd.grad(expected, wide, grad.to(expected)))
    for own, other in [(found, expected), *gradients]:
        torch.testing.assert_close(own.to(other), other, rtol=0, atol=tolerance * other.abs().max().item())


def draw(torch, device, shapes):
    return [torch.randn(shape, device=device).half() for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 2, 9, 16)] * 3, {}),
        ([(1, 2, 5, 16), (1, 2, 9, 16), (1, 2, 9, 8)], {"is_causal": True, "scale": 0.5}),
        ([(9, 16), (5, 16), (5, 16)], {"is_causal": True}),
        ([(4, 9, 16), (2, 9, 16), (2, 9, 16)], {"enable_gqa": True}),
        ([(1, 4, 9, 16), (1, 2, 9, 16), (1, 1, 9, 16)], {"enable_gqa": True}),
        ([(2, 1, 2, 9, 16), (3, 1, 9, 16), (9, 16), (2, 1, 1, 9, 9)], {}),
        ([(2, 2, 9, 16)] * 3 + [(2, 1, 9)], {}),
    ],
)
def test_the_signature_of_pytorch(torch, device, ours, shapes, options):
    plain = torch.nn.functional
    functions = [lambda *it, f=f: f.scaled_dot_product_attention(*it, **options) for f in (ours, plain)]
    compare(torch, *functions, draw(torch, device, shapes))


def test_float32_keeps_its_digits(torch, device, ours):
    tensors = [torch.randn(2, heads, 9, 24, device=device) for heads in (4, 2, 2)]
    plain, options = torch.nn.functional, {"is_causal": True, "enable_gqa": True}
    functions = [lambda *it, f=f: f.scaled_dot_product_attention(*it, **options) for f in (ours, plain)]
    compare(torch, *functions, tensors, 4e-6)


def test_a_mask_that_hides_a_whole_row(torch, device, ours):
    mask = torch.rand(2, 1, 9, 9, device=device) < 0.5
    mask[0, 0, 3] = False
    functions = [lambda *it, f=f: f.scaled_dot_product_attention(*it, mask) for f in (ours, torch.nn.functional)]
    compare(torch, *functions, draw(torch, device, [(2, 2, 9, 16)] * 3))


def test_the_result_lies_as_the_queries_do(torch, device, ours):
    q = torch.randn(2, 9, 3, 16, device=device).transpose(1, 2)
    with torch.autocast(device, torch.bfloat16):
        out = ours.scaled_dot_product_attention(q, q, q)
    assert out.dtype == torch.bfloat16 and out.transpose(1, 2).is_contiguous()


def test_dropout_follows_the_generator(torch, device, ours):
    q, v = torch.zeros(1, 1, 16, 16, device=device).half(), torch.eye(16, device=device).half().requires_grad_()
    runs = [(torch.manual_seed(seed), ours.scaled_dot_product_attention(q, q, v, None, 0.5))[1] for seed in (1, 1, 2)]
    assert torch.equal(runs[0], runs[1]) and not torch.equal(runs[0], runs[2])
    assert set(runs[0].flatten().tolist()) == {0, 0.125}
    assert torch.equal(torch.autograd.grad(runs[2].sum(), v)[0][:, 0], runs[2].sum((0, 1, 2)))


def test_formulas_in_a_graph(torch, device, ours, compiled):
    slopes, position = torch.tensor([0.5, 0.25], device=device), torch.arange(9, device=device)
    options = {"causal": True, "window": 4, "bias_formula": "table[head] * (key - query)"}
    function = compiled(lambda *it: ours.attention(*it, bias_table=slopes, scale=0.25, **options), dynamic=True)
    distance = position - position[:, None]
    bias = (slopes[:, None, None] * distance).where((distance <= 0) & (distance > -4), -torch.inf)
    reference = torch.nn.functional.scaled_dot_product_attention
    compare(torch, function, lambda *it: reference(*it, bias), draw(torch, device, [(1, 2, 9, 16)] * 3))


def test_packed_sequences(torch, device, ours):
    def reference(*tensors):
        parts = zip(*[it.transpose(0, 1).split([3, 6], 1) for it in tensors])
        attend = torch.nn.functional.scaled_dot_product_attention
        return torch.cat([attend(*part, is_causal=True) for part in parts], 1).transpose(0, 1)

    starts, tensors = torch.tensor([0, 3, 9], device=device), draw(torch, device, [(9, 2, 16)] * 3)
    compare(torch, lambda *it: ours.packed_attention(*it, starts, starts, causal=True), reference, tensors)


def test_what_is_not_supported_is_refused(torch, ours):
    q = torch.zeros(1, 4, 3, 16)
    with pytest.raises(mgpu.ArgumentError, match="`query` is torch.float64; expected float16, bfloat16 or float32"):
        ours.scaled_dot_product_attention(*[q.double()] * 3)
    with pytest.raises(mgpu.ArgumentError, match="enable_gqa"):
        ours.scaled_dot_product_attention(q.half(), q[:, :2].half(), q[:, :2].half())
    with pytest.raises(mgpu.ArgumentError, match="`mask` is a `ndarray`; expected a tensor"):
        ours.attention(*[q.half()] * 3, mask=torch.eye(3, dtype=torch.bool).numpy())
    with pytest.raises(mgpu.ArgumentError, match="`bias_table` requires grad"):
        ours.attention(*[q.half()] * 3, bias_formula="table[head]", bias_table=torch.ones(4, requires_grad=True))


def test_a_llama_generates_and_trains_on_a_padded_batch(torch, device):
    transformers = library("transformers")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/python/smollm.py"))
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, initializer_range=0.2, **sizes)
    theirs = transformers.LlamaForCausalLM(config).to(device)
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]], device=device)
    ours, batch = (
        example["on_mgpu"](theirs, True),
        {"input_ids": torch.randint_like(mask, 3, 64), "attention_mask": mask},
    )
    assert ours.config._attn_implementation == "mgpu" != theirs.config._attn_implementation
    assert example["generate"](ours, theirs, batch, 3).shape == (2, 9)
    example["compare_training"](ours, theirs, batch, 2)
