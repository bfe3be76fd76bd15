"""What a traced function asks of the host: its grid, its outputs, its checks, and the sizes that it is specialised on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NoReturn

from mgpu._errors import ArgumentError
from mgpu.language import _formulas
from mgpu.language._conversions import as_size, formula_of
from mgpu.language._dtypes import DType
from mgpu.language._formulas import Formula
from mgpu.language._trace import current, refuse
from mgpu.language._value import Size


class Retrace(BaseException):
    """An extent or density has become part of its array's type, so the trace starts again. None may catch it."""


@dataclass(frozen=True)
class Output:
    shape: tuple[Formula, ...]
    dtype: DType
    zeroed: bool


@dataclass
class Launch:
    # Those of the call that is being traced. Formulas count among these.
    arguments: list[Any] = field(default_factory=list)
    # The trace holds for the calls in which each of these formulas has this value.
    pins: dict[Formula, int] = field(default_factory=dict)
    # The arrays among `refs` that are declared dense, so that their dimensions can be merged.
    dense: set[int] = field(default_factory=set)
    # The kernel's last arguments.
    outputs: list[Output] = field(default_factory=list)
    # The token of each argument and output, by which a returned ref is known.
    refs: list[Any] = field(default_factory=list)
    grid: tuple[Formula, ...] | None = None
    asks_for_blocks: bool = False

    def require(self, condition: Formula, message: str) -> None:
        """A later call that fails it is traced again, and so comes here."""
        if not (value := int(self.evaluate(condition))):
            raise ArgumentError(message)
        self.pins[condition] = value

    def strides(self, rank: int) -> list[None] | None:
        """Those with which the next array is declared."""
        return None if len(self.refs) in self.dense else [None] * rank

    def make_dense(self, token: Any) -> NoReturn:
        self.dense.add(self.refs.index(token))
        raise Retrace

    def evaluate(self, formula: Formula) -> Any:
        try:
            return _formulas.evaluate(formula, self.arguments)
        except ZeroDivisionError:
            raise ArgumentError("a size of this kernel is a quotient by zero") from None


def for_host(size: Size, what: str) -> tuple[Launch, Formula]:
    """The formula by which the host computes `size` for each call."""
    launch, formula = current().launch, formula_of(as_size(size))
    if launch is None:
        refuse(f"{what} needs a kernel that is traced for its arguments", "give a Python integer, or use `mgpu.kernel`")
    if not _formulas.is_for_host(formula):
        refuse(
            f"{what} must be known before the kernel starts, and this one is not",
            "compute it from extents and integer arguments; `ds(start, length)` is a slice of a fixed length",
        )
    return launch, formula


def static(size: Size) -> int:
    """`size` as a Python integer. The function is traced again for each other value that it has.

    It may be computed from the arrays' extents and from integer arguments.
    """
    if isinstance(known := as_size(size), int):
        return known
    if (constant := _formulas.distance(0, known._formula)) is not None:
        return constant
    launch, formula = for_host(known, "a static size")
    is_new = formula not in launch.pins
    value = launch.pins[formula] = int(launch.evaluate(formula))
    if is_new and isinstance(formula, tuple) and formula[0] == "extent":
        raise Retrace
    return value
