# mypy: disable-error-code="import-not-found"
"""Attention's backward pass, and both passes under a window with a soft cap."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import attention
import flash4
import mgpu
import torch
from row import Bench, Library, Row
from torch import Tensor
from torch.nn.attention import SDPBackend, flex_attention
from trial import compare

WINDOW, CAP = 1024, 30.0
TOLERANCE = 1e-2


def reference(*tensors: Tensor, causal: bool, window: int | None = None, soft_cap: float | None = None) -> list[Tensor]:
    """In float32, a head at a time. With a fourth tensor, the result's gradient, it gives those of the first three."""
    position = torch.arange(tensors[0].shape[2], device=tensors[0].device)
    distance = position[:, None] - position
    hidden, results = (distance < 0) & causal | (distance >= (window or len(position))), []
    for parts in zip(*(tensor.flatten(0, 1) for tensor in tensors), strict=True):
        q, k, v = (part.float().requires_grad_(len(parts) > 3) for part in parts[:3])
        scores = q @ k.T * q.shape[1] ** -0.5
        scores = soft_cap * (scores / soft_cap).tanh() if soft_cap else scores
        out = scores.masked_fill(hidden, float("-inf")).softmax(1) @ v
        results.append(torch.autograd.grad(out, (q, k, v), parts[3].float()) if len(parts) > 3 else (out,))
    return [torch.stack(heads) for heads in zip(*results, strict=True)]


@cache
def flex(tokens: int, device: torch.device) -> Callable[..., Tensor]:
    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < WINDOW)

    def capped(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return CAP * torch.tanh(score / CAP)

    # The backward pass is run again and again.
    torch._functorch.config.donated_buffer = False
    mask = flex_attention.create_block_mask(sees, None, None, tokens, tokens, device)
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    return lambda q, k, v: compiled(q, k, v, capped, mask)


def of_flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return flex(q.shape[2], q.device)(q, k, v)


def backward_of(forward: Callable[..., Tensor]) -> Library:
    def arrange(*tensors: Tensor) -> Sequence[Tensor]:
        inputs = [tensor.detach().requires_grad_() for tensor in tensors[:3]]
        return forward(*inputs), tensors[3], *inputs

    return Library(lambda out, grad, *inputs: torch.autograd.grad(out, inputs, grad, retain_graph=True), arrange)


def row(bench: Bench, name: str, width: int, is_backward: bool, libraries: dict[str, Any], **options: Any) -> Row:
    batch, heads, tokens = bench.size(attention.BATCH, 1), bench.size(attention.HEADS, 2), bench.size(4096, 128)
    expected: list[Any] = [None]

    def check(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if expected[0] is not inputs:
            expected[:] = [inputs, *reference(*inputs, **options)]
        for found, wanted in zip(outputs, expected[1:], strict=True):
            compare(found.flatten(), found.flatten(), wanted.flatten(), TOLERANCE)

    def with_results(q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Sequence[Tensor]:
        return q, k, v, *mgpu.kernels.attention(q, k, v, return_lse=True, **options), *others

    if flash4.is_installed():
        # Its window counts the keys to the left and to the right of a query's own.
        limits = {"window_size": (WINDOW - 1, 0), "softcap": CAP} if "window" in options else {}
        libraries = libraries | {flash4.COLUMN: partial(flash4.attend, causal=options["causal"], **limits)}
    pairs = sum(min(query + 1, options.get("window", tokens)) for query in range(tokens))
    kind = "causal, window 1024, cap 30, " if "window" in options else "causal, " * options["causal"]
    return Row(
        name=name,
        title=f"{'backward' if is_backward else 'forward'}, {kind}bf16, B{batch} H{heads} S{tokens} D{width}",
        inputs=lambda: [bench.random(torch.bfloat16, batch, heads, tokens, width) for _ in range(3 + is_backward)],
        formula=lambda *tensors: tensors[:3] if is_backward else tensors[0],
        ours=partial(mgpu.kernels.attention_backward if is_backward else mgpu.kernels.attention, **options),
        arguments=with_results if is_backward else lambda *tensors: tensors,
        libraries={
            column: [backward_of(forward) if is_backward else Library(forward)]
            for column, forward in libraries.items()
            if bench.device == "cuda"
        },
        against_torch=False,
        check=check,
        part_read=None,
        operations=(10 if is_backward else 4) * batch * heads * width * (pairs if options["causal"] else tokens**2),
    )


def rows(bench: Bench) -> Iterator[Row]:
    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}
    for name, width, causal in ("backward", 128, False), ("backward_causal", 128, True), ("backward_d64", 64, True):
        libraries = {column: partial(attention.of_torch, causal=causal, backend=it) for column, it in backends.items()}
        yield row(bench, name, width, True, libraries, causal=causal)
    for name, is_backward in ("window", False), ("window_backward", True):
        yield row(bench, name, 128, is_backward, {"FlexAttention": of_flex}, causal=True, window=WINDOW, soft_cap=CAP)
