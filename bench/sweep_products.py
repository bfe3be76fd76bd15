# mypy: disable-error-code="import-not-found"
"""The sweep's matrix products. Weights are stored as `torch.nn.Linear` stores them, unless a title says otherwise."""

import math

import torch
from draw import MOST_ELEMENTS, Call, Draw, kind
from mgpu import kernels
from torch import Tensor
from torch.nn import functional

FP8 = torch.float8_e4m3fn
INT4_GROUP = 128
MX_GROUP = 32
E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def weights(d: Draw, *shape: int) -> Tensor:
    """They keep the sums along the last dimension near 1."""
    return d.normal(*shape, deviation=shape[-1] ** -0.5)


@kind("matmul", weight=5)
def linear(d: Draw) -> Call:
    title, m, n, k = d.product()
    return Call(title, lambda: [d.normal(m, k), weights(d, n, k).T], kernels.matmul, torch.matmul)


@kind("matmul", weight=2)
def linear_gradient(d: Draw) -> Call:
    """Either product of a linear layer's backward pass."""
    title, m, n, k = d.product()
    if d.chance(1 / 2):
        return Call(
            f"of the input of {title}", lambda: [weights(d, m, n), d.normal(n, k)], kernels.matmul, torch.matmul
        )
    return Call(
        f"of the weights of {title}", lambda: [weights(d, m, n).T, d.normal(m, k)], kernels.matmul, torch.matmul
    )


@kind("matmul")
def linear_with_bias(d: Draw) -> Call:
    (title, m, n, k), has_gelu = d.product(), d.chance(1 / 2)

    def ours(x: Tensor, weight: Tensor, bias: Tensor) -> object:
        return kernels.matmul(x, weight.T, bias=bias, activation="gelu" if has_gelu else None)

    def eager(*inputs: Tensor) -> Tensor:
        return functional.gelu(functional.linear(*inputs)) if has_gelu else functional.linear(*inputs)

    return Call(title + ", GELU" * has_gelu, lambda: [d.normal(m, k), weights(d, n, k), d.normal(n)], ours, eager)


@kind()
def scaled_matmul(d: Draw) -> Call:
    title, m, n, k = d.product(multiple=16)

    def inputs() -> list[Tensor]:
        scales = [torch.tensor(scale, device=d.device) for scale in (0.5, k**-0.5)]
        return [d.normal(m, k).to(FP8), d.normal(n, k).to(FP8).T, *scales]

    return Call(title, inputs, kernels.scaled_matmul, lambda *xs: torch._scaled_mm(*xs, out_dtype=torch.bfloat16))


@kind()
def int4_matmul(d: Draw) -> Call:
    """PyTorch multiplies by the same weights in 16 bits."""
    title, m, n, k = d.product(multiple=INT4_GROUP)

    def inputs() -> list[Tensor]:
        packed = torch.randint(-128, 128, (n, k // 2), dtype=torch.int8, device=d.device)
        scales = d.normal(k // INT4_GROUP, n, deviation=k**-0.5 / 4)
        whole = torch.stack([packed << 4 >> 4, packed >> 4], 2).view(n, -1, INT4_GROUP) * scales.T[..., None]
        return [d.normal(m, k), packed.T, scales, whole.reshape(n, k)]

    return Call(title, inputs, lambda *xs: kernels.int4_matmul(*xs[:3]), lambda x, *ws: functional.linear(x, ws[2]))


@kind()
def grouped_matmul(d: Draw) -> Call:
    """The experts of a mixture, each with a random share of the tokens."""
    d.dtype, groups = torch.bfloat16, 3 if d.small else d.among(8, 16, 64)
    k = -(-d.model.hidden // 8) * 8
    n = d.size(64, min(d.model.inner, 2 * MOST_ELEMENTS // (groups * k)), 8)
    n, k = d.among((n, k), (k, n))
    m = max(d.tokens(), groups)
    ends = [*sorted(d.random.sample(range(m), groups - 1)), m]
    return Call(
        f"{m}x{n}x{k} in {groups} groups",
        lambda: [d.normal(m, k), weights(d, groups, n, k).mT, d.integers(ends)],
        kernels.grouped_matmul,
        torch._grouped_mm,
    )


@kind()
def mxfp4_matmul(d: Draw) -> Call:
    """PyTorch multiplies by the same weights in 16 bits."""
    d.dtype, (title, m, n, k) = torch.bfloat16, d.product(multiple=MX_GROUP)

    def inputs() -> list[Tensor]:
        packed = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=d.device)
        least = 124 - int(math.log2(k)) // 2
        codes = torch.randint(least, least + 3, (n, k // MX_GROUP), dtype=torch.uint8, device=d.device)
        pairs = torch.tensor([(low, high) for high in E2M1 for low in E2M1], dtype=d.dtype, device=d.device)
        whole = pairs[packed.int()].view(n, -1, MX_GROUP).mul_(torch.exp2(codes - 127.0)[..., None])
        return [d.normal(m, k), packed.view(torch.int8).T, codes.view(torch.float8_e8m0fnu).T, whole.view(n, k)]

    return Call(title, inputs, lambda *xs: kernels.mxfp4_matmul(*xs[:3]), lambda x, *ws: functional.linear(x, ws[2]))


@kind("matmul")
def linear_in_f32(d: Draw) -> Call:
    """True f32 is some twenty times slower, so it gets fewer rows."""
    d.dtype, (_, m, n, k) = torch.float32, d.product()
    m, n = -(-m // 8), min(n, MOST_ELEMENTS // k)
    inputs = lambda: [d.normal(m, k), weights(d, n, k).T]
    return Call(f"{m}x{n}x{k}", inputs, kernels.matmul, torch.matmul, tolerance=1e-4)


@kind("matmul")
def batched_matmul(d: Draw) -> Call:
    m, n, k = (d.size(16, 2048) for _ in range(3))
    batch = d.batch(MOST_ELEMENTS // max(m * n, m * k, n * k))
    inputs = lambda: [weights(d, batch, m, k), d.normal(batch, k, n)]
    return Call(f"{batch} of {m}x{n}x{k}", inputs, kernels.matmul, torch.matmul)


@kind("matmul")
def gated_linear(d: Draw) -> Call:
    """The first half of a SwiGLU layer."""
    title, m, n, k = d.product()
    return Call(
        title,
        lambda: [d.normal(m, k), weights(d, n, k).T, weights(d, n, k).T],
        lambda x, up, gate: kernels.matmul(x, up, gate=gate, activation="silu"),
        lambda x, up, gate: functional.silu(x @ gate) * (x @ up),
    )


@kind("matmul")
def linear_with_residual(d: Draw) -> Call:
    title, m, n, k = d.product()
    return Call(
        title,
        lambda: [d.normal(m, n), d.normal(m, k), weights(d, n, k).T],
        lambda residual, x, weight: kernels.matmul(x, weight, residual=residual),
        torch.addmm,
    )
