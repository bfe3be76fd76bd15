# mypy: disable-error-code="import-not-found"
"""What a call of the sweep is made of, and the random choices that a kind of call makes it from."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from models import MODELS, Model
from torch import Tensor

# A call stays below these, so that the sweep takes little time and memory.
MOST_ELEMENTS = 1 << 27
MOST_OPERATIONS = 1 << 40

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    title: str
    # Gives fresh random tensors on each call. All three functions take them all, and return a tensor or a tuple.
    inputs: Callable[[], Sequence[Tensor]]
    ours: Callable[..., Any]
    eager: Callable[..., Any]
    # Where eager PyTorch's own result is too coarse to check against.
    reference: Callable[..., Any] | None = None
    # The error allowed, relative to the reference's norm and to its largest element.
    tolerance: float = 2e-2


def backward(
    title: str,
    inputs: Callable[[], Sequence[Tensor]],
    count: int,
    forward: Callable[..., Tensor],
    ours: Callable[..., Any],
    arguments: Callable[..., Sequence[Tensor]] = lambda *tensors: tensors,
) -> Call:
    """The gradients of the first `count` inputs of `forward`, which PyTorch takes by autograd.

    Outside the timing, `arguments` makes those of `ours` from the inputs and the gradient of the result.
    """

    def recorded() -> list[Tensor]:
        given = inputs()
        leaves = [x.detach().requires_grad_() for x in given[:count]]
        out = forward(*leaves, *given[count:])
        grad = torch.randn_like(out) if out.ndim else torch.ones_like(out)
        return [out, grad, *leaves, *arguments(*given, grad)]

    def eager(out: Tensor, grad: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.autograd.grad(out, others[:count], grad, retain_graph=True))

    return Call(title, recorded, lambda *tensors: ours(*tensors[2 + count :]), eager, tolerance=4e-2)


class Draw:
    """With `small`, sizes are drawn as usual and then shrunk to what the simulator runs in a moment."""

    def __init__(self, seed: str, device: str, small: bool) -> None:
        self.random, self.device, self.small = random.Random(seed), device, small
        self.dtype = self.among(torch.bfloat16, torch.bfloat16, torch.float16)
        public = self.among(*MODELS)
        self.is_public = self.chance(2 / 3)
        self.model = public if self.is_public else self.invented(public.is_causal)
        if small:
            self.model = self.shrunk(self.model)

    def invented(self, is_causal: bool) -> Model:
        kv_heads, width = self.size(1, 16, 1), 8 * self.random.randint(4, 32)
        heads, extents = kv_heads * self.among(1, 1, 2, 3, 4, 8), [self.size(64, 16384) for _ in range(3)]
        return Model("random", extents[0], extents[1], heads, kv_heads, width, extents[2], 16384, is_causal)

    def shrunk(self, model: Model) -> Model:
        kv_heads, hidden, inner, outputs = (
            min(model.kv_heads, 2),
            *map(self.shrink, (model.hidden, model.inner, model.outputs)),
        )
        heads = model.heads // model.kv_heads * kv_heads
        return replace(model, hidden=hidden, inner=inner, heads=heads, kv_heads=kv_heads, outputs=outputs)

    def shrink(self, extent: int) -> int:
        """It keeps the remainder by 16, and so the alignment."""
        return extent % 48 + 16 if self.small and extent > 64 else extent

    def among(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self, least: int, most: int, multiple: int | None = None) -> int:
        """Every order of magnitude is as likely. Without `multiple`, a third of the sizes are any number."""
        step = multiple or self.among(1, 8, 64)
        size = round(math.exp(self.random.uniform(math.log(least), math.log(max(most, least)))))
        return self.shrink(max(size // step * step, least))

    def batch(self, most: int) -> int:
        return min(self.among(1, 1, 2, 4, 8, 16, 32, 64, self.size(1, 256, 1)), 2 if self.small else max(most, 1))

    def tokens(self, most: int = 16384) -> int:
        """The rows of a layer's input: those of a step of decoding, of a prompt, or of a batch in training."""
        most = max(min(most, 16384), 1)
        return min(
            self.among(self.batch(most), self.size(16, most), self.shrink(2 ** self.random.randint(7, 14))), most
        )

    def matrix(self, least_columns: int = 1) -> tuple[int, int]:
        """A model's activations or logits, or else any shape, from one long row to one long column."""
        if self.is_public:
            model = self.model
            columns = self.among(model.hidden, model.hidden, model.inner, model.outputs)
            return self.tokens(MOST_ELEMENTS // columns), columns
        first = self.size(1, 1 << 22)
        second = self.size(max(1, 1024 // first), MOST_ELEMENTS // first)
        rows, columns = self.among((first, second), (second, first))
        return (rows, columns) if columns >= least_columns else (max(rows // least_columns, 1), least_columns)

    def product(self, multiple: int = 1) -> tuple[str, int, int, int]:
        """A title, and M, N and K of a linear layer. The last two are rounded up to a multiple."""
        layer, extents = self.among(*self.model.layers.items())
        n, k = (-(-self.shrink(extent) // multiple) * multiple for extent in extents)
        m = self.tokens(min(MOST_OPERATIONS // (2 * n * k), MOST_ELEMENTS // n))
        return f"{m}x{n}x{k}" + (f", {layer}" if self.is_public else ""), m, n, k

    def any_float(self) -> torch.dtype:
        self.dtype = self.among(self.dtype, self.dtype, torch.float32)
        return self.dtype

    def normal(self, *shape: int, deviation: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device).normal_(0, deviation)

    def integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)


@dataclass(frozen=True)
class Kind:
    name: str
    family: str
    # The entry of the library that it calls.
    entry: str
    # How many times as often as others it is drawn.
    weight: int
    make: Callable[[Draw], Call]


KINDS: list[Kind] = []


def kind(entry: str = "", weight: int = 1) -> Callable[[Callable[[Draw], Call]], None]:
    """Adds a function to the sweep, under its own name, which is also that of its entry unless one is given."""

    def add(make: Callable[[Draw], Call]) -> None:
        name, family = make.__name__, make.__module__.removeprefix("sweep_")
        KINDS.append(Kind(name, family, entry or name, weight, make))

    return add
