# mypy: disable-error-code="import-not-found"
"""The sweep's attention and decoding. PyTorch chooses its own back end, and gets a paged cache as a dense one."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from draw import MOST_ELEMENTS, MOST_OPERATIONS, Call, Draw, backward, kind
from mgpu import kernels
from torch import Tensor
from torch.nn import functional


def of_torch(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def shape_of_heads(d: Draw) -> str:
    return f"H{d.model.heads}/{d.model.kv_heads} D{d.model.width}"


def projected(d: Draw, batch: int, queries: int, keys: int) -> list[Tensor]:
    """Queries, keys and values as [batch, head, token, width], which lie token by token as a projection leaves them."""
    shapes = [(queries, d.model.heads), *[(keys, d.model.kv_heads)] * 2]
    return [d.normal(batch, *shape, d.model.width).transpose(1, 2) for shape in shapes]


def prompts(d: Draw) -> tuple[int, int]:
    """A batch, and the tokens of each sequence."""
    model, columns = d.model, d.model.heads * d.model.width
    is_fixed = d.is_public and not model.is_causal
    tokens = d.shrink(model.context) if is_fixed else d.size(32, min(model.context, 8192))
    return d.batch(min(MOST_OPERATIONS // (4 * columns * tokens**2), MOST_ELEMENTS // (columns * tokens))), tokens


def cached(d: Draw, multiple: int | None = None) -> tuple[int, int]:
    """A batch, and the tokens in the cache of each sequence."""
    tokens = d.size(64, min(d.model.context, 32768), multiple)
    return d.batch(MOST_ELEMENTS // (tokens * d.model.kv_heads * d.model.width)), tokens


def paged(d: Draw, batch: int, tokens: int, page_size: int) -> list[Tensor]:
    """Two caches and their table, in which the pages are shuffled."""
    pages = batch * -(-tokens // page_size)
    table = torch.randperm(pages, dtype=torch.int32, device=d.device).view(batch, -1)
    return [*(d.normal(pages, page_size, d.model.kv_heads, d.model.width) for _ in "kv"), table]


@kind(weight=3)
def attention(d: Draw) -> Call:
    (batch, tokens), causal = prompts(d), d.model.is_causal
    title = f"B{batch} {shape_of_heads(d)} S{tokens}" + ", causal" * causal
    inputs = partial(projected, d, batch, tokens, tokens)
    return Call(title, inputs, partial(kernels.attention, causal=causal), partial(of_torch, causal=causal))


@kind("attention", weight=2)
def static_cache(d: Draw) -> Call:
    (batch, tokens), queries = cached(d), d.among(1, 1, 1, 4)
    title = f"B{batch} {shape_of_heads(d)}, {queries} on {tokens} tokens"
    return Call(
        title, lambda: [x.contiguous() for x in projected(d, batch, queries, tokens)], kernels.attention, of_torch
    )


@kind(weight=2)
def attention_backward(d: Draw) -> Call:
    (batch, tokens), causal = prompts(d), d.model.is_causal

    def arguments(q: Tensor, k: Tensor, v: Tensor, grad: Tensor) -> list[Tensor]:
        return [q, k, v, *kernels.attention(q, k, v, causal=causal, return_lse=True), grad]

    title = f"B{batch} {shape_of_heads(d)} S{tokens}" + ", causal" * causal
    inputs, ours = partial(projected, d, batch, tokens, tokens), partial(kernels.attention_backward, causal=causal)
    return backward(title, inputs, 3, partial(of_torch, causal=causal), ours, arguments)


def packed(d: Draw) -> tuple[str, Callable[[], list[Tensor]], Callable[..., Tensor]]:
    """A title, the inputs, and PyTorch's attention on sequences that lie end to end."""
    (batch, longest), causal = prompts(d), d.model.is_causal
    bounds = [0, *itertools.accumulate([longest, *(d.random.randint(1, longest) for _ in range(batch - 1))])]

    def inputs() -> list[Tensor]:
        return [*(x[0].transpose(0, 1) for x in projected(d, 1, bounds[-1], bounds[-1])), *[d.integers(bounds)] * 2]

    def eager(*inputs: Tensor) -> Tensor:
        if d.device == "cuda":
            return torch.ops.aten._flash_attention_forward(*inputs, longest, longest, 0.0, causal, False)[0]
        parts = ([x[None, start:end].transpose(1, 2) for x in inputs[:3]] for start, end in itertools.pairwise(bounds))
        return torch.cat([of_torch(q, k, v, causal)[0].transpose(0, 1) for q, k, v in parts])

    title = f"{batch} x up to {longest} tokens, {shape_of_heads(d)}" + ", causal" * causal
    return title, inputs, eager


@kind()
def packed_attention(d: Draw) -> Call:
    title, inputs, eager = packed(d)
    return Call(title, inputs, partial(kernels.packed_attention, causal=d.model.is_causal), eager)


@kind()
def packed_attention_backward(d: Draw) -> Call:
    (title, inputs, eager), causal = packed(d), d.model.is_causal

    def arguments(*xs: Tensor) -> list[Tensor]:
        return [*xs[:5], *kernels.packed_attention(*xs[:5], causal=causal, return_lse=True), xs[5]]

    return backward(title, inputs, 3, eager, partial(kernels.packed_attention_backward, causal=causal), arguments)


@kind(weight=2)
def paged_attention(d: Draw) -> Call:
    (batch, tokens), page_size = cached(d), d.among(16, 16, 32, 64, 256)

    def inputs() -> list[Tensor]:
        q, (k, v, table) = d.normal(batch, d.model.heads, d.model.width), paged(d, batch, tokens, page_size)
        dense = [cache[table].flatten(1, 2)[:, :tokens].transpose(1, 2).contiguous() for cache in (k, v)]
        return [q, k, v, table, d.integers([tokens] * batch), *dense]

    return Call(
        f"{batch} x {tokens} tokens, {shape_of_heads(d)}, pages of {page_size}",
        inputs,
        lambda *xs: kernels.paged_attention(*xs[:5]),
        lambda q, *xs: of_torch(q[:, :, None], xs[4], xs[5])[:, :, 0],
    )


@kind("paged_attention")
def speculative_decoding(d: Draw) -> Call:
    """Several queries, perhaps on fp8 and with a window. PyTorch is timed in 16 bits on the window alone, with no mask."""
    (batch, tokens), queries = cached(d), d.among(2, 4, 5, 8)
    window, stored = d.among(tokens, d.size(16, tokens)), d.among(d.dtype, torch.float8_e4m3fn)

    def inputs() -> list[Tensor]:
        *caches, table = paged(d, batch, tokens, 16)
        q, caches = d.normal(batch, queries, d.model.heads, d.model.width), [cache.to(stored) for cache in caches]
        dense = [cache.to(d.dtype)[table].flatten(1, 2)[:, :tokens].transpose(1, 2).contiguous() for cache in caches]
        return [q, *caches, table, d.integers([tokens] * batch), *dense]

    def attend(q: Tensor, dense: Sequence[Tensor], end: int) -> Tensor:
        k, v = (x[:, :, max(end - window, 0) : end] for x in dense)
        return of_torch(q.transpose(1, 2), k, v).transpose(1, 2)

    def reference(q: Tensor, *xs: Tensor) -> Tensor:
        return torch.cat([attend(q[:, [i]], xs[4:], tokens - queries + 1 + i) for i in range(queries)], 1)

    title = f"{batch} x {queries} on {window} of {tokens} tokens, {shape_of_heads(d)}" + ", fp8" * (stored != d.dtype)
    ours = partial(kernels.paged_attention, window=window if window < tokens else None)
    return Call(title, inputs, lambda *xs: ours(*xs[:5]), lambda q, *xs: attend(q, xs[4:], tokens), reference)


@kind()
def paged_append(d: Draw) -> Call:
    """PyTorch gets the slots, and caches of its own."""
    (batch, tokens), page_size = cached(d), d.among(16, 64)
    new = d.among(1, d.size(1, tokens))

    def inputs() -> list[Tensor]:
        k, v, table = paged(d, batch, tokens, page_size)
        places = torch.arange(tokens - new, tokens, device=d.device)
        slots = (table[:, places // page_size] * page_size + places % page_size).flatten()
        fresh = [d.normal(batch, new, *k.shape[2:]) for _ in "kv"]
        return [*fresh, k, v, table, d.integers([tokens - new] * batch), slots, k.clone(), v.clone()]

    def eager(*xs: Tensor) -> tuple[Tensor, ...]:
        for cache, fresh in zip(xs[7:], xs[:2], strict=True):
            cache.flatten(0, 1).index_copy_(0, xs[6], fresh.flatten(0, 1))
        return xs[7:]

    title = f"{batch} x {new} tokens, H{d.model.kv_heads} D{d.model.width}"
    return Call(title, inputs, lambda *xs: kernels.paged_append(*xs[:6]), eager, tolerance=0)


@kind()
def paged_gather(d: Draw) -> Call:
    """A look-up of embeddings, or of pages."""
    model = d.model
    pages, *page = d.among((model.outputs, model.hidden), (d.size(16, 2048), 16, model.kv_heads, model.width))
    count = d.tokens(MOST_ELEMENTS // torch.Size(page).numel())
    return Call(
        f"{count} of {pages} x {'x'.join(map(str, page))}",
        lambda: [d.normal(pages, *page), torch.randint(pages, (count,), device=d.device)],
        kernels.paged_gather,
        lambda cache, table: cache.index_select(0, table),
        tolerance=0,
    )
