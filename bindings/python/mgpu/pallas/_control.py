# mypy: disable-error-code="import-not-found"
"""Calls, loops and branches, and what a kernel asks or tells of its run."""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _private
from mgpu.pallas._kernel import Keys, Step, rule, unsupported
from mgpu.pallas._linear import Linear
from mgpu.pallas._registers import Registers
from mgpu.pallas._shapes import update


@rule("jit", "closed_call", "core_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
def _call(step: Step, *args: Any, **params: Any) -> list[Any]:
    return step.kernel.run(params.get("jaxpr") or params["call_jaxpr"], args)


class State:
    """The refs in registers among an equation's operands. Its regions carry their contents."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._refs = list({id(it): it for it in args if isinstance(it, Registers)}.values())

    def get(self) -> list[Any]:
        return [ref.contents for ref in self._refs]

    def set(self, contents: Sequence[Any]) -> None:
        for ref, held in zip(self._refs, contents, strict=True):
            ref.contents = held


def counted(
    step: Step, args: Sequence[Any], start: Linear, stop: Linear, initial: Any, body: Callable[[Linear, Any], Any]
) -> Any:
    """A loop of `body(counter, carried)`."""
    state = State(args)

    @ml.fold(ml.steps(start.size(), stop.size()), (initial, state.get()))
    def last(counter: Value, carried: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        state.set(carried[1])
        return body(Linear.of(counter, start.low(), max(start.low(), stop.high() - 1)), carried[0]), state.get()

    state.set(last[1])
    return last[0]


def _increments(body: Any, first: int, count: int) -> dict[int, int]:
    """Of the `count` carried values from argument `first`: those that each trip changes by a constant, which may be 0."""
    sources = {equation.outvars[0]: equation for equation in body.eqns if equation.primitive.name == "add"}
    found = {}
    for position, (given, returned) in enumerate(zip(body.invars[first : first + count], body.outvars, strict=False)):
        if returned is given:
            found[position] = 0
        elif not isinstance(returned, Literal) and returned in sources and not given.aval.shape:
            x, y = sources[returned].invars
            if x is given and isinstance(y, Literal) and given.aval.dtype.name in ("int32", "int64"):
                found[position] = int(y.val)
    return found


class Carry:
    """A loop's carried values, of which those that follow from the trip's number are computed from it."""

    def __init__(self, step: Step, initial: Sequence[Any], increments: dict[int, int]) -> None:
        self._facts, self._initial, self._increments = step.facts, initial, increments

    def changing(self, values: Sequence[Any]) -> list[Any]:
        return [values[position] for position in range(len(self._initial)) if position not in self._increments]

    def after(self, trips: Linear, changing: Sequence[Any]) -> list[Any]:
        rest = iter(changing)

        def value(position: int, initial: Any) -> Any:
            increment = self._increments.get(position)
            if not increment:
                return next(rest) if increment is None else initial
            return self._facts.integer(self._facts.linear(initial) + trips * increment, initial.dtype)

        return [value(position, initial) for position, initial in enumerate(self._initial)]


def _blank(aval: Any) -> Value | Keys | None:
    if 0 in aval.shape:
        return None
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return Keys(ml.zeros(aval.shape, ml.uint32), ml.zeros(aval.shape, ml.uint32))
    return ml.zeros(aval.shape, aval.dtype)


@rule("scan")
def _scan(step: Step, *args: Any, jaxpr: Any, length: int, reverse: bool, unroll: int, ft_in: Any, **_: object) -> Any:
    fixed, carried, _scanned = (len(group) for group in ft_in.unpack())
    consts, initial, scanned = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]
    if not all(isinstance(it, Value | Keys | None) for it in scanned):
        unsupported("`scan` over a ref", "index the ref in a `fori_loop`")
    carry = Carry(step, initial, _increments(jaxpr, fixed, carried))

    def trip(number: Linear, given: Any) -> Any:
        position = -number + (length - 1) if reverse else number
        parts = jax.tree.map(lambda it: it[position.size()], scanned)
        results = step.kernel.run(jaxpr, [*consts, *carry.after(number, given[0]), *parts])
        return carry.changing(results), jax.tree.map(
            lambda ys, y: update(ys, [position, *[Linear()] * y.ndim], y[None]), list(given[1]), results[carried:]
        )

    last = carry.changing(initial), [_blank(it.aval) for it in step.equation.outvars[carried:]]
    if unroll == 0 or unroll >= length:
        for number in range(length):
            last = trip(Linear(number), last)
    else:
        last = counted(step, args, Linear(), Linear(length), last, trip)
    return [*carry.after(Linear(length), last[0]), *last[1]]


def _bounds(step: Step, test: Any, args: Sequence[Any], increments: dict[int, int]) -> tuple[Value, Value] | None:
    """Those of a `while` that counts by 1 up to a fixed value. `increments` is by the test's arguments."""
    if len(test.eqns) != 1 or test.eqns[0].primitive.name != "lt" or test.outvars[0] is not test.eqns[0].outvars[0]:
        return None
    counter, stop = test.eqns[0].invars
    positions = {id(variable): position for position, variable in enumerate(test.invars)}
    if increments.get(positions.get(id(counter), -1)) != 1:
        return None
    if isinstance(stop, Literal):
        return args[positions[id(counter)]], step.kernel.constant(stop.val, stop.aval)
    is_fixed = increments.get(positions.get(id(stop), -1)) == 0
    return (args[positions[id(counter)]], args[positions[id(stop)]]) if is_fixed else None


@rule("while")
def _while(step: Step, *args: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    tested, consts = args[:cond_nconsts], args[cond_nconsts : cond_nconsts + body_nconsts]
    initial, run = args[cond_nconsts + body_nconsts :], step.kernel.run
    increments = _increments(body_jaxpr, body_nconsts, len(initial))
    of_test = dict.fromkeys(range(cond_nconsts), 0) | {cond_nconsts + at: by for at, by in increments.items()}
    if bounds := _bounds(step, cond_jaxpr, [*tested, *initial], of_test):
        carry, (start, stop) = Carry(step, initial, increments), map(step.facts.exact, bounds)

        def trip(counter: Linear, given: Any) -> Any:
            return carry.changing(run(body_jaxpr, [*consts, *carry.after(counter - start, given)]))

        last = counted(step, args, start, stop, carry.changing(initial), trip)
        return carry.after(Linear.of(ml.maximum((stop - start).emit(), 0), 0, math.inf), last)
    # Under `vmap` the condition is an array, and the carried values begin with its dimensions.
    state, batch = State(args), cond_jaxpr.outvars[0].aval.shape

    def test(carried: Any) -> Any:
        state.set(carried[1])
        holds = run(cond_jaxpr, [*tested, *carried[0]])[0]
        return ml.reduce("or", holds, range(len(batch))) if batch else holds

    @ml.while_loop(test, (list(initial), state.get()))
    def final(carried: Any) -> Any:
        state.set(carried[1])
        results = run(body_jaxpr, [*consts, *carried[0]])
        if batch:
            [holds] = run(cond_jaxpr, [*tested, *carried[0]])

            def chosen(new: Value, old: Value) -> Value:
                return ml.where(holds.reshape([*batch, *[1] * (new.ndim - len(batch))]), new, old)

            results = jax.tree.map(chosen, results, list(carried[0]))
        return results, state.get()

    state.set(final[1])
    return final[0]


@rule("cond")
def _cond(step: Step, index: Value, *args: Any, branches: Sequence[Any], **params: Any) -> Any:
    known = step.facts.constant(index)
    if platforms := params.get("branches_platforms"):
        known = next((at for at, names in enumerate(platforms) if names and "cuda" in names), len(branches) - 1)
    if known is not None:
        return step.kernel.run(branches[known if 0 <= known < len(branches) else -1], args)
    state = State(args)
    before = state.get()

    def branch(number: int) -> Any:
        state.set(before)
        return step.kernel.run(branches[number], args), state.get()

    def from_branch(number: int) -> Any:
        if number == len(branches) - 1:
            return branch(number)
        is_later = step.facts.condition(index) if number == 0 else index != number
        return ml.if_else(is_later, lambda: from_branch(number + 1), lambda: branch(number))

    results, contents = from_branch(0)
    state.set(contents)
    return results


@rule("platform_index")
def _platform_index(step: Step, **_: object) -> Value:
    """`cond` looks at the platforms itself."""
    return step.facts.integer(Linear())


@rule("program_id", "num_programs")
def _program(step: Step, *, axis: int) -> Value:
    if not 0 <= axis < len(step.kernel.programs):
        ml.refuse(f"the grid has no axis {axis}", "in a kernel over a mesh, use `lax.axis_index`")
    position, extent = step.kernel.programs[axis]
    return step.facts.integer(position if step.equation.primitive.name == "program_id" else extent)


@rule("axis_index")
def _axis_index(step: Step, *, axis_name: Any) -> Value:
    if axis_name not in step.kernel.named_axes:
        unsupported(f"`axis_index` of the devices' axis {axis_name!r} in a kernel", "pass it in as an argument")
    return step.facts.integer(step.kernel.named_axes[axis_name])


def _placeholder(value: Value) -> str:
    return "[{#}]: {}" if value.shape else "{}"


@rule("debug_print")
def _print(
    step: Step, *args: Value, fmt: str, in_tree: Any, static_args: Any, has_placeholders: bool, **__: Any
) -> None:
    step.kernel.prints = True
    given, named = _private.merge_callback_args(in_tree, args, static_args)
    text, position = "", 0
    values: list[Value] = []
    for literal, name, spec, conversion in string.Formatter().parse(fmt if has_placeholders else ""):
        text += literal.replace("{", "{{").replace("}", "}}")
        if name is not None:
            value = given[position] if not name else given[int(name)] if name.isdigit() else named[name]
            position += not name
            if not isinstance(value, Value):
                text += format(value, spec or "").replace("{", "{{").replace("}", "}}")
            elif spec or conversion:
                unsupported("formats such as `{:.2f}` in `debug_print`", "write `{}`")
            else:
                text, values = text + _placeholder(value), [*values, value]
    if not has_placeholders:
        text, values = " ".join([fmt.replace("{", "{{").replace("}", "}}"), *map(_placeholder, given)]), list(given)
    ml.print(text, *values)


@rule("check")
def _check(_: Step, *args: Value, err_tree: Any, debug: bool) -> None:
    if debug and not _private.debug_checks_enabled():
        return
    error = jax.tree.unflatten(err_tree, args)
    for effect, failed in error._pred.items():
        [tree] = error._metadata.values()
        ml.check(~failed, jax.tree.unflatten(tree, error._payload[effect]).fmt_string)


@rule("delay", "print_layout", "debug_barrier_p")
def _nothing(*_: object, **__: object) -> None:
    """A delay promises no time, layouts are the compiler's, and a block's accesses are in program order already."""
