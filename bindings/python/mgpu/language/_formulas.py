"""How an integer scalar was computed, so that the host can compute it too, and slices can tell their lengths."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

# A number; ("extent", argument, dimension); ("scalar", argument); (operation, left, right); or ("opaque", identity)
# for what only the GPU knows. `Dispatcher` evaluates the same forms.
Formula: TypeAlias = "int | tuple[Any, ...]"

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}
# A formula that uses a part twice would otherwise double with each op.
_MOST_LEAVES = 64


def opaque() -> Formula:
    return ("opaque", object())


def leaves(formula: Formula) -> list[Formula]:
    if isinstance(formula, tuple) and formula[0] in OPERATIONS:
        return leaves(formula[1]) + leaves(formula[2])
    return [formula]


def apply(operation: str, left: Formula, right: Formula) -> Formula:
    formula = (operation, left, right)
    return formula if len(leaves(formula)) <= _MOST_LEAVES else opaque()


def is_for_host(formula: Formula) -> bool:
    return all(isinstance(leaf, int) or leaf[0] != "opaque" for leaf in leaves(formula))


def is_never_negative(formula: Formula) -> bool:
    match formula:
        case int():
            return formula >= 0
        case ("add" | "mul" | "floordiv" | "mod" | "cdiv" | "min" | "max", left, right):
            return is_never_negative(left) and is_never_negative(right)
    return bool(formula[0] == "extent")


def evaluate(formula: Formula, arguments: Sequence[Any]) -> Any:
    """The arguments' extents may be symbolic, as those of PyTorch's fake tensors are."""
    match formula:
        case ("extent", position, dimension):
            return arguments[position].shape[dimension]
        case ("scalar", position):
            return arguments[position]
        case (operation, left, right):
            return OPERATIONS[operation](evaluate(left, arguments), evaluate(right, arguments))
    return formula


def _terms(formula: Formula, factor: int, terms: Counter[Formula]) -> None:
    """Adds `factor * formula` to a sum of multiples, in which 1 stands for the constant."""
    match formula:
        case int():
            terms[1] += factor * formula
        case ("add" | "sub" as operation, left, right):
            _terms(left, factor, terms)
            _terms(right, factor if operation == "add" else -factor, terms)
        case ("mul", int() as number, other) | ("mul", other, int() as number):
            _terms(other, factor * number, terms)
        case _:
            terms[formula] += factor


def distance(start: Formula, stop: Formula) -> int | None:
    """`stop - start`, if that is the same for all values of the leaves."""
    terms: Counter[Formula] = Counter()
    _terms(("sub", stop, start), 1, terms)
    constant = terms.pop(1, 0)
    return None if any(terms.values()) else constant
