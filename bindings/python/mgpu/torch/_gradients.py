"""Joins a backward kernel to a custom op, by the names of its parameters."""

import inspect
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu.torch._overloads import WRITTEN, Overload, as_list, is_entry
from mgpu.torch._transforms import differentiable


def _parameters(backward: Any) -> dict[str, bool]:
    """Each name, with whether it may be left out."""
    if hasattr(backward, "_parameters"):
        return {name: optional for name, kind, optional in backward._parameters if kind not in WRITTEN}
    declared = inspect.signature(backward).parameters.values()
    return {
        it.name: it.default is not it.empty for it in declared if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    }


def _left_out(forward: Overload, backward: Any) -> dict[str, Any]:
    """What `backward` must be told of inputs that a call leaves out: their defaults, which for an entry are `None`."""
    defaults = dict.fromkeys(key for key, _, _ in forward.parameters) | forward.defaults
    own = {} if hasattr(backward, "_parameters") else inspect.signature(backward).parameters
    # A graph cannot hold every constant, so one that both have is not passed.
    return {key: value for key, value in defaults.items() if key not in own or own[key].default is not value}


def _output_names(forward: Overload, wanted: Iterable[str]) -> Sequence[str]:
    """Those that some call may have. Only a trace tells how many arrays a function returns."""
    if forward.outputs:
        return forward.outputs
    if is_entry(forward.target):
        return [key for key, kind, _ in forward.target._parameters if kind == "output"]
    names = (key.removeprefix("grad_") for key in wanted)
    return list(dict.fromkeys(["out", *(key for key in names if re.fullmatch(r"out\d+", key))]))


def register(forward: Overload, backward: Callable[..., Any], gradients: Sequence[str] | None) -> None:
    wanted, name = _parameters(backward), forward.name
    arrays = [key for key, kind, _ in forward.parameters if kind in ("input", "operand")]
    inputs = dict.fromkeys([*(key for key, _, _ in forward.parameters), *forward.defaults])
    left_out = _left_out(forward, backward)
    for key in gradients or ():
        if key not in arrays:
            raise ArgumentError(f"{name}: `gradients` names `{key}`; expected some of {', '.join(arrays)}")

    def incoming_among(outputs: Sequence[str]) -> dict[str, int]:
        """The gradients that `backward` takes, each with the position of its output."""
        incoming = {"grad": 0} | {f"grad_{key}": position for position, key in enumerate(outputs)}
        known = [*inputs, *outputs, *incoming]
        for key, optional in wanted.items():
            if known.count(key) > 1 or key not in known and not optional:
                expected = ", ".join(it for it in known if known.count(it) == 1)
                raise ArgumentError(f"{name}: `backward` takes `{key}`; expected one of {expected}")
        if not incoming.keys() & wanted:
            raise ArgumentError(f"{name}: `backward` takes no gradient; expected some of {', '.join(incoming)}")
        return {key: position for key, position in incoming.items() if key in wanted}

    incoming_among(_output_names(forward, wanted))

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
        ctx.incoming = incoming_among(list(outputs))
        taken = ctx.incoming.values()
        ctx.mark_non_differentiable(*(it for position, it in enumerate(outputs.values()) if position not in taken))
        kept = {key: value for key, value in (left_out | values | outputs).items() if key in wanted}
        ctx.saved_names = [key for key, value in kept.items() if isinstance(value, torch.Tensor)]
        ctx.save_for_backward(*(kept.pop(key) for key in ctx.saved_names))
        ctx.constants = kept

    def launch(**values: Any) -> list[Any]:
        return as_list(backward(**values))

    def run(ctx: Any, arrived: Sequence[Any], needs: Sequence[bool], call: Callable[..., Any]) -> tuple[Any, ...]:
        # The gradient of a sum has strides of 0, which a kernel's types may not take.
        incoming = {key: arrived[position].contiguous() for key, position in ctx.incoming.items()}
        saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        results = call(launch, **(ctx.constants | saved | incoming))
        if len(results) != len(ctx.given):
            raise ArgumentError(
                f"{name}: `backward` returned {len(results)} gradients, for {', '.join(ctx.given)}: "
                "name those that it returns in `gradients`"
            )
        found = dict(zip(ctx.given, results, strict=True))
        needed = zip(forward.positional, needs, strict=False)
        return tuple(found.get(key) if is_needed else None for key, is_needed in needed)

    def rule(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return run(ctx, grads[0] if forward.count is None else grads, ctx.needs_input_grad, operator.call)

    forward.op.register_autograd(rule, setup_context=set_up)
    forward.refuse_tangents()
    forward.differentiable = differentiable(name, forward.op, set_up, run)
