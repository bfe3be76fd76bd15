"""Loops and branches. A body is a function, which runs once, while the kernel is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from mgpu.language import _carried, _formulas
from mgpu.language._conversions import as_size, as_strong, astype, plain, size_operand
from mgpu.language._dtypes import bool_, index
from mgpu.language._tiles import Loopable, Tiles
from mgpu.language._trace import AS_DECORATOR, current, emit, here, located, refuse, region
from mgpu.language._value import Operand, Size, Value

T = TypeVar("T")
Body = Callable[..., Any]


class Steps(Loopable):
    """What `steps` and `persistent` give."""

    def __init__(self, token: Any) -> None:
        self._token = token


class _Decorator:
    """A loop or a branch that awaits its body."""

    def __init__(self, apply: Callable[[Body], Any]) -> None:
        self._apply = apply
        current().bodiless[self] = here()

    def __call__(self, body: Body) -> Any:
        current().bodiless.pop(self, None)
        return self._apply(body)

    def _refuse(self, *_: object) -> NoReturn:
        refuse("Python's `with`, `if` and `for` cannot hold a traced body", AS_DECORATOR)

    __enter__ = __exit__ = __iter__ = __bool__ = _refuse


def steps(start: Size, stop: Size | None = None, step: Size = 1) -> Steps:
    """Python's `range` for a traced loop. Its step is positive."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return Steps(emit("steps", *map(size_operand, bounds)))


def _counting(over: object) -> tuple[Steps, Callable[[Value], Any]]:
    """The builder's steps, and what makes the body's counter of theirs."""
    if isinstance(over, Tiles):
        return steps(over.count), over.__getitem__
    if isinstance(over, range):
        over = steps(over.start, over.stop, over.step)
    return over if isinstance(over, Steps) else steps(as_size(over)), lambda counter: counter


@contextmanager
def at_body(body: Body) -> Iterator[None]:
    """A decorator is applied at its own line, but what its function returns is that function's mistake."""
    code = getattr(body, "__code__", None)
    with located(*(here() if current().place or code is None else (code.co_filename, code.co_firstlineno, 1))):
        yield


def carrying(initial: tuple[Any, ...], body: Body, call: Callable[[list[Any], Body], list[Any]], leading: Body) -> Any:
    """Makes a loop by `call`, from its initial tokens and its region. `leading` makes the body's first arguments."""
    like = _carried.settle(initial)

    def trip(*given: Any) -> list[Any]:
        carried = _carried.rebuild(like, given[-1])
        result = body(*leading(*given[:-1]), *carried)
        with at_body(body):
            return _carried.conform(_unpacked(carried), result)

    return _unpacked(_carried.rebuild(like, call(_carried.tokens(like), region(trip))))


def _unpacked(values: tuple[Any, ...]) -> Any:
    return None if not values else values[0] if len(values) == 1 else values


def fold(over: Tiles | Steps | range | Size, *initial: Any, independent: bool = False) -> Callable[[Body], Any]:
    """A decorator that makes a loop of `body(counter, *carried)`, which returns the carried values for the next trip.

    The function's name then holds the last of them. `independent` vouches that no two trips touch the same element,
    unless both only read it, so that loads may run ahead of earlier stores.
    """
    counted, counter = _counting(over)

    def loop(tokens: list[Any], trip: Body) -> Any:
        return emit("fold", counted._token, independent, tokens, trip)

    return _Decorator(lambda body: carrying(initial, body, loop, lambda token: [counter(Value(token, index))]))


def for_each(over: Tiles | Steps | range | Size, *, independent: bool = False) -> Callable[[Body], None]:
    """A decorator that makes a loop of `body(counter)`: a `fold` that carries nothing."""
    return fold(over, independent=independent)


def while_loop(condition: Callable[..., Operand], *initial: Any) -> Callable[[Body], Any]:
    """A decorator that repeats `body(*carried)` while `condition(*carried)` holds, and gives the last carried values."""

    def loop(tokens: list[Any], trip: Body) -> Any:
        def test(given: list[Any]) -> Any:
            return astype(condition(*_carried.rebuild(like, given)), bool_)._token

        return emit("while_loop", tokens, region(test), trip)

    like = _carried.settle(initial)
    return _Decorator(lambda body: carrying(like, body, loop, list))


def if_else(condition: Operand, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Runs one of two functions, by a scalar `condition`, and gives what it returns. Both return the same types."""
    test = plain(condition)
    if not isinstance(test, Value):
        return then() if test else otherwise()
    first: list[Any] = []

    def arm(is_first: bool) -> list[Any]:
        if is_first:
            first.append(_carried.settle(then()))
            return _carried.tokens(first)
        return _carried.conform(first[0], otherwise())

    results = emit("if_else", astype(test, bool_)._token, region(arm))
    chosen: T = _carried.rebuild(first[0], results)
    return chosen


def when(condition: Operand) -> Callable[[Callable[[], None]], None]:
    """A decorator that runs its function where the scalar `condition` holds."""

    def branch(body: Callable[[], object]) -> None:
        def then() -> None:
            if body() is not None:
                refuse("the function under `when` returns something", "use `if_else`, which has a value for both cases")

        if_else(condition, then, lambda: None)

    return _Decorator(branch)


def check(condition: Operand, message: str) -> None:
    """Asserts that every element of `condition` is true.

    Outside loops and branches, a condition on extents and integer arguments is checked before the launch, and raises
    `ArgumentError`. Any other is a fault, after which the kernel carries on.
    """
    test, trace = plain(condition), current()
    test = test if not isinstance(test, Value) or test.dtype is bool_ else test != 0
    formula = test._formula if isinstance(test, Value) else int(bool(test))
    if trace.launch and not trace.regions and _formulas.is_for_host(formula):
        trace.launch.require(formula, "{}:{}:{}: ".format(*here()) + message)
    else:
        emit("assert", astype(test, bool_)._token, message)


def print(format: str, *values: Operand) -> None:
    """Prints a line as the kernel runs, with the next of `values` for each `{}`.

    A tile gives a line for each element. Its coordinates stand in place of `{#}`, or else in brackets at the start.
    """
    loaded = [as_strong(value) for value in values]
    # The dialect prints integers as signed.
    widened = [astype(it, index) if it.dtype.kind == "unsigned" else it for it in loaded]
    emit("print", format, [value._token for value in widened])


@contextmanager
def profile(name: str) -> Iterator[None]:
    """Makes a `with` block a range that the profiler times. It costs nothing unless the kernel is profiled."""
    emit("begin_range", name)
    yield
    emit("end_range")
