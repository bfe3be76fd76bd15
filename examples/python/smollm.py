# mypy: disable-error-code="import-not-found"
"""Generates text with SmolLM2 and takes training steps on it, on mgpu's kernels, and checks both against PyTorch's.

    python examples/python/smollm.py [--model NAME_OR_FOLDER] [--tokens N] [--steps N]

Without a GPU the kernels run in the simulator, where the linear layers would take hours. So they stay PyTorch's there.
"""

import argparse
import copy
from functools import partial
from typing import Any

import mgpu.torch.transformers  # noqa: F401
import torch
from mgpu.torch import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = ["The capital of France is", "Gravity is"]
IGNORED = -100


def on_mgpu(model: Any, linear_layers: bool) -> Any:
    """A copy of a Llama whose attention, norms, gates and, if asked, linear layers are mgpu's."""

    def linear(layer: Any, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, layer.weight, layer.bias)

    def norm(layer: Any, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, layer.weight.shape, layer.weight, layer.variance_epsilon)

    def mlp(layer: Any, x: torch.Tensor) -> Any:
        return layer.down_proj(functional.swiglu(layer.gate_proj(x), layer.up_proj(x)))

    model = copy.deepcopy(model)
    model.set_attn_implementation("mgpu")
    forwards = {"LlamaRMSNorm": norm, "LlamaMLP": mlp} | ({"Linear": linear} if linear_layers else {})
    for layer in model.modules():
        if forward := forwards.get(type(layer).__name__):
            layer.forward = partial(forward, layer)
    return model


def generate(ours: Any, theirs: Any, batch: Any, tokens: int) -> torch.Tensor:
    """Greedy decoding of a batch that is padded on the left. PyTorch's model must rate each token about as high as its best."""
    with torch.no_grad(), torch.autocast(ours.device.type, torch.bfloat16):
        text: torch.Tensor = ours.generate(**batch, max_new_tokens=tokens, do_sample=False, eos_token_id=None)
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, tokens), value=1)
    with torch.no_grad():
        logits = theirs(text, mask, position_ids=(mask.cumsum(1) - 1).clamp(0)).logits[:, -tokens - 1 : -1]
    shortfall = logits.amax(2) - logits.gather(2, text[:, -tokens:, None])[..., 0]
    assert shortfall.max() < 0.03 * logits.abs().max(), shortfall
    return text


def train(model: Any, cross_entropy: Any, batch: Any, steps: int) -> tuple[list[float], torch.Tensor]:
    """The losses under autocast, and the first gradient."""
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=1e-3), list[float]()
    is_predicted = batch["attention_mask"][:, :-1].bool() & batch["attention_mask"][:, 1:].bool()
    labels = batch["input_ids"][:, 1:].where(is_predicted, IGNORED).flatten()
    for _ in range(steps):
        optimiser.zero_grad()
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = cross_entropy(model(**batch).logits[:, :-1].flatten(0, 1), labels, ignore_index=IGNORED)
        loss.backward()
        if not losses:
            gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        optimiser.step()
        losses.append(loss.item())
    return losses, gradient


def compare_training(ours: Any, theirs: Any, batch: Any, steps: int) -> None:
    losses, gradient = train(ours, functional.cross_entropy, batch, steps)
    expected_losses, expected = train(theirs, torch.nn.functional.cross_entropy, batch, steps)
    error = ((gradient - expected).norm() / expected.norm()).item()
    print(f"losses: {losses}\nPyTorch's: {expected_losses}\nthe first gradients differ by {error:.1%}")
    torch.testing.assert_close(losses, expected_losses, rtol=2e-2, atol=2e-2)
    assert error < 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2)
    flags, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(flags.model, padding_side="left")
    theirs = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32).to(device)
    ours, batch = on_mgpu(theirs, device == "cuda"), tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device)
    for line in tokenizer.batch_decode(generate(ours, theirs, batch, flags.tokens), skip_special_tokens=True):
        print(repr(line))
    compare_training(ours, theirs, batch, flags.steps)


if __name__ == "__main__":
    main()
