# mypy: disable-error-code="import-not-found"
"""The Pallas kernels that ship with JAX and run on Hopper, each with its arguments and a reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.gpu import (
    attention,
    attention_mgpu,
    decode_attention,
    hopper_matmul_mgpu,
    hopper_mixed_type_matmul_mgpu,
    layer_norm,
    paged_attention,
    ragged_dot_mgpu,
    rms_norm,
    softmax,
    transposed_ragged_dot_mgpu,
)

Function = Callable[..., Any]
Size = Callable[[int, int], int]


@dataclass(frozen=True)
class Shipped:
    name: str
    title: str
    function: Function
    # It gets floats as f32.
    reference: Function
    # A shape and a type for a random array, or the array itself.
    arguments: Sequence[Any]

    def inputs(self, seed: int) -> list[Any]:
        def draw(key: Any, shape: Sequence[int], dtype: Any) -> Any:
            numbers = jax.random.normal(key, shape, jnp.float32)
            return (numbers if jnp.issubdtype(dtype, jnp.floating) else 20 * numbers).astype(dtype)

        keys = jax.random.split(jax.random.key(seed, impl="rbg"), len(self.arguments))
        pairs = zip(keys, self.arguments, strict=True)
        return [draw(key, *it) if isinstance(it, tuple) else jnp.asarray(it) for key, it in pairs]

    def expected(self, inputs: Sequence[Any]) -> Any:
        return jax.jit(self.reference)(
            *(x.astype("float32") if jnp.issubdtype(x.dtype, jnp.floating) else x for x in inputs)
        )


def gradients(function: Function) -> Function:
    """Takes the result's gradient as a further argument, and gives the result and the arguments' gradients."""

    def both(*arrays: Any) -> Any:
        result, backward = jax.vjp(function, *arrays[:-1])
        return result, backward(arrays[-1].astype(result.dtype))

    return both


def products(size: Size) -> Iterator[Shipped]:
    m, k, n = size(4096, 256), size(4096, 128), size(8192, 256)
    hopper, mixed = hopper_matmul_mgpu, hopper_mixed_type_matmul_mgpu
    for name, cluster in ("", None), ("_cluster", hopper.MatmulDimension.M):
        config = hopper.TuningConfig(128, 128, 64, 4, grid_tile_width=8, cluster_dimension=cluster)
        title = f"hopper_matmul_mgpu{', in clusters' if name else ''}, f16, {m}x{n}x{k}"
        arguments = [((m, k), "float16"), ((k, n), "float16")]
        yield Shipped(f"matmul{name}", title, partial(hopper.matmul, c=None, config=config), jnp.matmul, arguments)
    config = mixed.TuningConfig(128, 128, 64, 4, grid_tile_width=8, wg_dimension=mixed.MatmulDimension.M)
    yield Shipped(
        "mixed_matmul",
        f"hopper_mixed_type_matmul_mgpu, i8 by bf16, {m}x{n}x{k}",
        partial(mixed.mixed_matmul_kernel, out_dtype=jnp.bfloat16, config=config),
        jnp.matmul,
        [((m, k), "int8"), ((k, n), "bfloat16")],
    )
    rows, width, groups = size(16384, 384), size(2048, 128), size(16, 3)
    edges = np.concatenate([[0], np.sort(np.random.default_rng(0).integers(0, rows, groups - 1)), [rows]])
    spans, sizes = list(pairwise(edges)), np.diff(edges).astype(np.int32)
    tiles = {"block_m": 128, "block_n": 128, "block_k": 64, "max_concurrent_steps": 4, "grid_block_n": size(8, 1)}
    yield Shipped(
        "ragged_dot",
        f"ragged_dot_mgpu, f16, {rows}x{2 * width}x{width} in {groups} groups",
        lambda x, y, counts: ragged_dot_mgpu.ragged_dot(x, y, group_sizes=counts, **tiles),
        lambda x, y, _: jnp.concatenate([x[start:stop] @ y[at] for at, (start, stop) in enumerate(spans)]),
        [((rows, width), "float16"), ((groups, width, 2 * width), "float16"), sizes],
    )
    yield Shipped(
        "transposed_ragged_dot",
        f"transposed_ragged_dot_mgpu, f16, {width}x{width}x{rows} in {groups} groups",
        lambda x, y, counts: transposed_ragged_dot_mgpu.transposed_ragged_dot(x, y, group_sizes=counts, **tiles),
        lambda x, y, _: jnp.stack([x[start:stop].T @ y[start:stop] for start, stop in spans]),
        [((rows, width), "float16"), ((rows, width), "float16"), sizes],
    )


def attend(q: Any, k: Any, v: Any, scale: float, causal: bool) -> Any:
    """One head of keys at a time, so that the scores take little memory."""

    def head(arrays: Sequence[Any]) -> Any:
        return jax.nn.dot_product_attention(*arrays, scale=scale, is_causal=causal, implementation="xla")

    heads = [jnp.moveaxis(x.reshape(*x.shape[:2], k.shape[2], -1, x.shape[3]), 2, 0) for x in (q, k, v)]
    return jnp.moveaxis(jax.lax.map(jax.checkpoint(head), heads), 0, 2).reshape(q.shape)


def attentions(size: Size) -> Iterator[Shipped]:
    batch, tokens, heads = size(2, 1), size(4096, 256), size(16, 1)
    backward = {"block_q_dkv": 64, "block_kv_dkv": 64, "block_q_dq": 64, "block_kv_dq": 64}
    for width, causal in (128, False), (128, True), (64, False):
        name = f"attention{'_causal' if causal else ''}{'_64' if width == 64 else ''}"
        sizes = f"{'causal, ' if causal else ''}f16, B{batch} H{heads} S{tokens} D{width}"
        array, scale = ((batch, tokens, heads, width), "float16"), width**-0.5
        config = attention_mgpu.TuningConfig(64, size(128, 64), 2, causal=causal, compute_wgs_bwd=2, **backward)

        def mosaic(q: Any, k: Any, v: Any, config: Any = config) -> Any:
            return attention_mgpu.attention(q, k, v, config)

        flavours: list[tuple[str, str, Function, float]] = [
            (name, "attention_mgpu", mosaic, 1.0),
            (
                f"triton_{name}",
                "attention",
                partial(attention.mha, segment_ids=None, sm_scale=scale, causal=causal),
                scale,
            ),
        ]
        if width == 128 and not causal:
            large = partial(flavours[1][2], block_sizes=attention.BlockSizes(128, 64, 64, 128, 128, 64), num_warps=8)
            flavours.append(("triton_attention_tuned", "attention with larger blocks", large, scale))
        for own, module, function, factor in flavours:
            reference = partial(attend, scale=factor, causal=causal)
            yield Shipped(own, f"{module}, {sizes}", function, reference, [array] * 3)
            # Mosaic GPU's has no causal backward pass.
            if not causal or function is not mosaic:
                title = f"{module} with gradients, {sizes}"
                yield Shipped(f"{own}_gradients", title, gradients(function), gradients(reference), [array] * 4)


def decoding(size: Size) -> Iterator[Shipped]:
    batch, tokens, heads, shared, width, page = size(16, 1), size(8192, 512), size(32, 8), size(8, 2), 128, 16
    sizes, splits = f"f16, B{batch} H{heads}/{shared} S{tokens} D{width}", size(16, 2)
    queries, cache = ((batch, heads, width), "float16"), ((batch, tokens, shared, width), "float16")
    yield Shipped(
        "decode",
        f"decode_attention, {sizes}",
        partial(decode_attention.gqa, k_splits=splits),
        lambda q, k, v: attend(q[:, None], k, v, width**-0.5, False)[:, 0],
        [queries, cache, cache],
    )
    count = batch * tokens // page
    tables = np.random.default_rng(0).permutation(count).astype(np.int32).reshape(batch, -1)
    pages = ((shared, count, page, width), "float16")

    def unpaged(q: Any, k: Any, v: Any, numbers: Any, _: Any) -> Any:
        k, v = (jnp.moveaxis(x[:, numbers].reshape(shared, batch, tokens, width), 0, 2) for x in (k, v))
        return attend(q[:, None], k, v, 1.0, False)[:, 0]

    yield Shipped(
        "paged",
        f"paged_attention, {sizes}",
        partial(paged_attention.paged_attention, k_splits=splits),
        unpaged,
        [queries, pages, pages, tables, np.full(batch, tokens, np.int32)],
    )


def row_kernels(size: Size) -> Iterator[Shipped]:
    def normalised(x: Any, weight: Any, bias: Any, centred: bool) -> Any:
        x = x - x.mean(-1, keepdims=True) if centred else x
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight + bias

    for rows, width in (size(4096, 16), size(4096, 512)), (size(16384, 8), size(1000, 200)):
        array, weights, sizes = ((4, rows, width), "bfloat16"), ((width,), "float32"), f"bf16, {4 * rows}x{width}"
        yield Shipped(f"softmax_{width}", f"softmax, {sizes}", softmax.softmax, jax.nn.softmax, [array])
        for name, function in ("layer_norm", layer_norm.layer_norm), ("rms_norm", rms_norm.rms_norm):
            reference, arguments = partial(normalised, centred=name == "layer_norm"), [array, weights, weights]
            yield Shipped(f"{name}_{width}", f"{name}, {sizes}", function, reference, arguments)
            yield Shipped(
                f"{name}_{width}_gradients",
                f"{name} with gradients, {sizes}",
                gradients(function),
                gradients(reference),
                [*arguments, array],
            )


def kernels(size: Size) -> Iterator[Shipped]:
    """`size` chooses between a full and a small extent."""
    for family in products, attentions, decoding, row_kernels:
        yield from family(size)


def compare(found: Any, expected: Any, tolerance: float = 1e-2) -> None:
    for ours, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if ours.shape != wanted.shape:
            raise ValueError(f"gave the shape {ours.shape} for {wanted.shape}")
        difference = jnp.abs(ours.astype("float32") - wanted)
        errors = (
            jnp.linalg.vector_norm(difference) / jnp.linalg.vector_norm(wanted),
            difference.max() / jnp.abs(wanted).max(),
        )
        if not (errors[0] <= tolerance and errors[1] <= 4 * tolerance):
            raise ValueError(
                f"the relative errors in the 2-norm and of the largest element are {errors[0]:.3g} and {errors[1]:.3g}"
            )
