"""Custom ops under `torch.vmap` and the rest of `torch.func`, whose tensors wrap others and have no memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError

NO_TANGENT = "has a tangent, and an op gives none: use reverse mode, or a `torch.autograd.Function` with a `jvp`"


def looped(name: str, call: Callable[..., Any], info: Any, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
    """A rule for `vmap`, which makes the call once for each element of the batch."""
    if not info.batch_size:
        raise ArgumentError(f"{name}: `vmap` calls it for each element of the batch, and there is none")
    pairs = list(zip(args, dims, strict=False))
    each = [call(*(arg if dim is None else arg.select(dim, i) for arg, dim in pairs)) for i in range(info.batch_size)]
    if isinstance(each[0], torch.Tensor):
        return torch.stack(each), 0
    stacked = [None if parts[0] is None else torch.stack(parts) for parts in zip(*each, strict=True)]
    return type(each[0])(stacked), type(each[0])(None if it is None else 0 for it in stacked)


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    """PyTorch hands the `forward` of such a class plain tensors."""

    def jvp(*_: object) -> NoReturn:
        raise ArgumentError(f"{name}: an argument {NO_TANGENT}")

    def vmap(info: Any, dims: Sequence[int | None], *args: Any) -> Any:
        return looped(name, made.apply, info, dims, *args)

    methods.update(jvp=jvp, vmap=vmap)
    made: Any = type(name, (torch.autograd.Function,), {key: staticmethod(it) for key, it in methods.items()})
    return made


def differentiable(
    name: str, op: Callable[..., Any], set_up: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., tuple[Any, ...]]:
    """`op` for `torch.func`, which refuses the rule that `register_autograd` makes. It gives a tuple of results.

    `backward(ctx, grads, needed, call)` makes its launches by `call(function, **values)`.
    """

    def again(*_: object) -> NoReturn:
        raise ArgumentError(f"{name} has no second derivative under `torch.func`")

    once = _function(name, forward=lambda call, *args: tuple(call(*args)), setup_context=_ignore, backward=again)

    def unwrapped(function: Callable[..., Any], /, **values: Any) -> Any:
        return once.apply(lambda *args: function(**dict(zip(values, args, strict=True))), *values.values())

    def forward(call: Any, *args: Any) -> tuple[Any, ...]:
        results = call(*args)
        return (results,) if isinstance(results, torch.Tensor) else tuple(results)

    function = _function(
        name,
        forward=forward,
        setup_context=lambda ctx, inputs, output: set_up(ctx, inputs[1:], output, inputs[0].keywords),
        backward=lambda ctx, *grads: (None, *backward(ctx, grads, ctx.needs_input_grad[1:], unwrapped)),
    )
    return lambda *args, **options: function.apply(partial(op, **options), *args)


def _ignore(ctx: object, inputs: object, output: object) -> None:
    pass
