# mypy: disable-error-code="import-not-found"
"""Goes through a kernel's jaxpr, and lets each primitive's rule add its ops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

import mgpu.language as ml
from mgpu._errors import TRACED_FILES
from mgpu.pallas import _private
from mgpu.pallas._facts import Facts, Mask
from mgpu.pallas._linear import Linear

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
# The primitives by which an author schedules a kernel, which then has warpgroup semantics.
SCHEDULING: set[str] = set()
_LARGEST_CONSTANT = 256
# Those that take keys, and only move elements.
_MOVING = {"slice", "dynamic_slice", "squeeze", "reshape", "broadcast_in_dim", "transpose", "split", "unstack"}
_MOVING |= {"concatenate", "copy", "dynamic_update_slice", "gather", "rev", "select_n", "stack", "tile"}
_MOVING |= {"name", "reshard", "sharding_constraint", "stop_gradient"}


class Keys(NamedTuple):
    """An array of random keys, as an array for each of a key's two words."""

    first: ml.Value
    second: ml.Value


def rule(*names: str, schedules: bool = False) -> Callable[[Rule], Rule]:
    """Registers `function(step, *operands, **params)` for primitives."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        SCHEDULING.update(names if schedules else ())
        return function

    return register


def unsupported(what: str, way_out: str = "see docs/pallas.md for what runs") -> NoReturn:
    ml.refuse(f"mgpu does not support {what}", way_out)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those of inner jaxprs too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def location(equation: Any) -> tuple[str, int, int] | None:
    frame = _private.source_info_util.user_frame(equation.source_info.traceback)
    if frame is None:
        return None
    TRACED_FILES.add(frame.file_name)
    return frame.file_name, frame.start_line, frame.start_column + 1


@dataclass
class Kernel:
    """What the rules of one kernel share."""

    builder: ml.Builder
    facts: Facts = field(default_factory=Facts)
    # This block's position on each axis of the grid that its author sees, and the axis's extent.
    programs: list[tuple[Linear, Linear]] = field(default_factory=list)
    named_axes: dict[Hashable, Linear] = field(default_factory=dict)
    # The hardware's axis for each name of the cluster, and the cluster's shape on those.
    cluster_axes: dict[Hashable, int] = field(default_factory=dict)
    cluster: tuple[int, ...] = (1, 1, 1)
    warpgroups: int = 1
    thread_axis: Hashable = None
    grid: tuple[int, ...] = (1, 1, 1)
    # What was declared at the kernel's start for equations further in.
    declared: dict[Hashable, Any] = field(default_factory=dict)
    scratch: list[Any] = field(default_factory=list)
    # Whether anything has run yet, other than scopes that open.
    has_begun: bool = False
    prints: bool = False

    def constant(self, given: Any, aval: Any) -> Any:
        if 0 in aval.shape:
            return None
        array = np.asarray(given).astype(aval.dtype)
        numbers = array.reshape(-1)
        if not numbers.size or numbers.tobytes() == numbers[:1].tobytes() * numbers.size:
            number = numbers[0].item() if numbers.size else 0
            value = ml.full(aval.shape, number, aval.dtype)
            if isinstance(number, bool):
                return self.facts.note(value, Mask(() if number else (Linear(-1),)))
            return self.facts.note(value, Linear(number) if isinstance(number, int) else None)
        if numbers.size > _LARGEST_CONSTANT:
            unsupported(f"a constant array of over {_LARGEST_CONSTANT} elements", "pass it as an argument")
        return ml.stack([ml.full((), number.item(), aval.dtype) for number in numbers]).reshape(aval.shape)

    def run(self, jaxpr: Any, args: Sequence[Any], consts: Sequence[Any] | None = None) -> list[Any]:
        """`consts` stand in for the jaxpr's own. An array without elements is `None`."""
        if consts is None:
            pairs = zip(getattr(jaxpr, "consts", ()), jaxpr.constvars, strict=True)
            consts = [self.constant(given, variable.aval) for given, variable in pairs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))
        atoms = (*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars))
        used = {atom for atom in atoms if not isinstance(atom, Literal)}

        def read(atom: Any) -> Any:
            return self.constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            step = Step(self, equation, not used.isdisjoint(equation.outvars))
            if step.is_used or equation.effects or not equation.outvars or equation.primitive.name not in RULES:
                with ml.located(*(location(equation) or ml.here())):
                    results = step.apply([read(atom) for atom in equation.invars])
                values.update(zip(equation.outvars, results, strict=False))
        return [read(atom) for atom in jaxpr.outvars]


@dataclass
class Step:
    """One equation."""

    kernel: Kernel
    equation: Any
    is_used: bool

    @property
    def result(self) -> Any:
        """The shape and type of its first result."""
        return self.equation.outvars[0].aval

    @property
    def facts(self) -> Facts:
        return self.kernel.facts

    def apply(self, args: Sequence[Any]) -> Sequence[Any]:
        primitive, params = self.equation.primitive, self.equation.params
        if primitive.name not in RULES or not _private.is_of_jax(primitive):
            unsupported(f"the primitive `{primitive.name}`")
        self.kernel.has_begun |= primitive.name != "run_scoped"
        outputs = self.equation.outvars
        if outputs and not self.equation.effects and all(0 in it.aval.shape for it in outputs):
            return [None] * len(outputs)
        if any(isinstance(it, Keys) for it in args):
            if primitive.name in _MOVING and params.get("mode") != jax.lax.GatherScatterMode.FILL_OR_DROP:
                words = ([it[word] if isinstance(it, Keys) else it for it in args] for word in range(2))
                return list(map(Keys, *map(self.apply, words)))
            passes_on = primitive.multiple_results and primitive.name != "debug_print"
            if not passes_on and not primitive.name.startswith("random_"):
                unsupported(f"`{primitive.name}` of random keys", "apply it to `jax.random.key_data(keys)`")
        result = RULES[primitive.name](self, *args, **params)
        if primitive.multiple_results:
            return result or ()
        if isinstance(result, ml.Value):
            self.facts.infer(primitive.name, args, params, result)
        return [result]

    def compose(self, function: Callable[..., Any], *args: ml.Value) -> Any:
        """Applies a function of `jax.numpy`."""
        traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(it.shape, it.dtype.name) for it in args))
        results = self.kernel.run(traced, args)
        return results if self.equation.primitive.multiple_results else results[0]
