"""Joins a backward kernel to a custom op, by the names of its parameters."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu._torch_overloads import WRITTEN, Overload, as_list


def _parameters(backward: Any) -> dict[str, bool]:
    """Each name, with whether it may be left out."""
    if hasattr(backward, "_parameters"):
        return {name: optional for name, kind, optional in backward._parameters if kind not in WRITTEN}
    declared = inspect.signature(backward).parameters.values()
    return {
        it.name: it.default is not it.empty for it in declared if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    }


def register(forward: Overload, backward: Callable[..., Any], gradients: Sequence[str] | None) -> None:
    wanted, name = _parameters(backward), forward.name
    arrays = [key for key, kind, _ in forward.parameters if kind in ("input", "operand")]
    inputs = [key for key, _, _ in forward.parameters]
    for key in gradients or ():
        if key not in arrays:
            raise ArgumentError(f"{name}: `gradients` names `{key}`; expected some of {', '.join(arrays)}")

    def set_up(ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: dict[str, Any] | None = None) -> None:
        values, results = forward.values(inputs, keyword_only_inputs or {}), as_list(output)
        tensors = {key: value for key, value in values.items() if isinstance(value, torch.Tensor)}
        ctx.given = gradients or [key for key, tensor in tensors.items() if tensor.is_floating_point()]
        for key, tensor in tensors.items():
            if tensor.requires_grad and key not in ctx.given:
                raise ArgumentError(f"{name}: `{key}` requires grad, and `backward` gives none: pass its `detach()`")
        outputs = forward.outputs or [key for key, _, _ in forward.describe(values)]
        if len(outputs) != len(results):
            raise ArgumentError(f"{name} returns {len(results)} arrays: give each a name in `outputs`")
        save(ctx, values, dict(zip(outputs, results, strict=True)))

    def save(ctx: Any, values: dict[str, Any], outputs: dict[str, Any]) -> None:
        incoming = {"grad": 0} | {f"grad_{key}": position for position, key in enumerate(outputs)}
        known = [*inputs, *outputs, *incoming]
        for key, optional in wanted.items():
            if known.count(key) > 1 or key not in known and not optional:
                expected = ", ".join(it for it in known if known.count(it) == 1)
                raise ArgumentError(f"{name}: `backward` takes `{key}`; expected one of {expected}")
        ctx.incoming = {key: position for key, position in incoming.items() if key in wanted}
        if not ctx.incoming:
            raise ArgumentError(f"{name}: `backward` takes no gradient; expected some of {', '.join(incoming)}")
        taken = ctx.incoming.values()
        ctx.mark_non_differentiable(*(it for position, it in enumerate(outputs.values()) if position not in taken))
        kept = {key: value for key, value in (values | outputs).items() if key in wanted}
        ctx.saved_names = [key for key, value in kept.items() if isinstance(value, torch.Tensor)]
        ctx.save_for_backward(*(kept.pop(key) for key in ctx.saved_names))
        ctx.constants = {key: None for key in inputs if key in wanted and not wanted[key]} | kept

    def run(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        arrived = grads[0] if forward.count is None else grads
        # The gradient of a sum has strides of 0, which a kernel's types may not take.
        incoming = {key: arrived[position].contiguous() for key, position in ctx.incoming.items()}
        saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        results = as_list(backward(**(ctx.constants | saved | incoming)))
        if len(results) != len(ctx.given):
            raise ArgumentError(
                f"{name}: `backward` returned {len(results)} gradients, for {', '.join(ctx.given)}: "
                "name those that it returns in `gradients`"
            )
        found = dict(zip(ctx.given, results, strict=True))
        needed = zip(forward.positional, ctx.needs_input_grad, strict=False)
        return tuple(found.get(key) if is_needed else None for key, is_needed in needed)

    forward.op.register_autograd(run, setup_context=set_up)
