"""What is known of integers and masks as they are computed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mgpu.language as ml
from mgpu.pallas._linear import Linear, Symbol

# Each comparison `x ? y` as `sign * (x - y) - margin >= 0`.
_COMPARISONS = {"ge": (1, 0), "gt": (1, 1), "le": (-1, 0), "lt": (-1, 1)}


@dataclass(frozen=True)
class Mask:
    """True where none of `bounds` is negative."""

    bounds: tuple[Linear, ...]


def _range(dtype: ml.DType) -> tuple[int, int]:
    least = -(1 << dtype.bits - 1) if dtype.kind == "signed" else 0
    return least, least + (1 << dtype.bits) - 1


class Facts:
    def __init__(self) -> None:
        # Each entry keeps its value alive, and so its `id`.
        self._known: dict[int, tuple[ml.Value, Linear | Mask]] = {}

    def note(self, value: ml.Value, fact: Linear | Mask | None) -> ml.Value:
        if fact is not None:
            self._known.setdefault(id(value), (value, fact))
        return value

    def _of(self, value: ml.Value) -> Linear | Mask | None:
        return self._known[id(value)][1] if id(value) in self._known else None

    def integer(self, linear: Linear, dtype: object = ml.int32) -> ml.Value:
        """Emits a scalar, and remembers its form."""
        return self.note(linear.emit().astype(dtype), linear)

    def linear(self, value: ml.Value | int) -> Linear:
        """Of any integer. One with no known form is a symbol."""
        if not isinstance(value, ml.Value):
            return Linear(int(value))
        fact = self._of(value)
        if isinstance(fact, Linear):
            return fact
        made = Linear.of(value, *_range(value.dtype))
        if not value.shape:
            self.note(value, made)
        return made

    def mask(self, value: ml.Value) -> Mask | None:
        fact = self._of(value)
        if isinstance(fact, Mask):
            return fact
        return None if value.shape else Mask((Linear.of(value, 0, 1) - 1,))

    def constant(self, value: ml.Value) -> int | None:
        """The value of every element, if that is known."""
        fact = self._of(value)
        if isinstance(fact, Mask):
            if any(bound.high(value.shape) < 0 for bound in fact.bounds):
                return 0
            return 1 if all(bound.low(value.shape) >= 0 for bound in fact.bounds) else None
        return None if fact is None else fact.known

    def within(self, value: ml.Value, low: float, high: float) -> bool:
        linear = self.linear(value)
        least, most = _range(value.dtype)
        return max(low, least) <= linear.low(value.shape) and linear.high(value.shape) <= min(high, most)

    def condition(self, index: ml.Value) -> ml.Value:
        """`index != 0`, without the detour of a truth through an integer."""
        linear = self.linear(index)
        if not linear.constant and len(linear.terms) == 1:
            [term] = linear.terms
            if isinstance(term, Symbol) and term.value.dtype is ml.bool_:
                return term.value
        return index != 0

    def infer(self, name: str, args: Sequence[Any], params: Mapping[str, Any], result: ml.Value) -> None:
        if result.dtype.is_float or not all(isinstance(it, ml.Value) and not it.dtype.is_float for it in args):
            return
        if name in ("broadcast_in_dim", "reshape", "squeeze", "transpose", "broadcast_to"):
            fact = self._moved(args[0], _new_dims(name, args[0].shape, result.shape, params), result.shape)
        elif result.dtype is ml.bool_:
            fact = self._truth(name, args)
        else:
            fact = self._number(name, args, params, result)
            if fact is not None and (fact.tiles or not _is_exact(fact, result)):
                return
        self.note(result, fact)

    def _moved(self, value: ml.Value, dims: Sequence[int] | None, shape: Sequence[int]) -> Linear | Mask | None:
        fact = self.mask(value) if value.dtype is ml.bool_ else self.linear(value)
        forms = () if fact is None else fact.bounds if isinstance(fact, Mask) else (fact,)
        if fact is None or any(form.tiles or (dims is None and form.steps) for form in forms):
            return None
        positions = [Linear(0, {dim: 1}) for dim in dims or ()]
        moved = tuple(form.at(positions, shape) for form in forms)
        return Mask(moved) if isinstance(fact, Mask) else moved[0]

    def _truth(self, name: str, args: Sequence[ml.Value]) -> Mask | None:
        if name == "and":
            left, right = map(self.mask, args)
            return Mask(left.bounds + right.bounds) if left and right else None
        if name == "not":
            mask = self.mask(args[0])
            return Mask((-mask.bounds[0] - 1,)) if mask and len(mask.bounds) == 1 else None
        if name in _COMPARISONS and args[0].dtype.is_integer:
            sign, margin = _COMPARISONS[name]
            bound = (self.exact(args[0]) - self.exact(args[1])) * sign - margin
            return None if bound.tiles else Mask((bound,))
        return None

    def exact(self, value: ml.Value) -> Linear:
        """As `linear`, but a scalar that may have wrapped is taken as it is."""
        if value.shape or self.within(value, -math.inf, math.inf):
            return self.linear(value)
        return Linear.of(value, *_range(value.dtype))

    def _number(self, name: str, args: Sequence[ml.Value], params: Mapping[str, Any], result: ml.Value) -> Any:
        if name == "iota":
            return Linear.coordinate(params["dimension"], result.shape[params["dimension"]])
        if name == "convert_element_type":
            if args[0].dtype is ml.bool_:
                known = self.constant(args[0])
                return Linear.of(args[0], 0, 1) if known is None else Linear(known)
            keeps = args[0].dtype.kind == result.dtype.kind == "signed" and args[0].dtype.bits <= result.dtype.bits
            return self.linear(args[0]) if keeps or self.within(args[0], *_range(result.dtype)) else None
        if name == "neg":
            return -self.linear(args[0])
        if name == "select_n":
            chosen = self.constant(args[0])
            return None if chosen is None else self.linear(args[1 + max(0, min(chosen, len(args) - 2))])
        if name not in ("add", "sub", "mul", "div", "rem", "min", "max"):
            return None
        x, y = map(self.linear, args)
        if name in ("add", "sub"):
            return x + y if name == "add" else x - y
        if name == "mul":
            return x * y.known if y.known is not None else y * x.known if x.known is not None else None
        if result.shape or not all(self.within(it, -math.inf, math.inf) for it in args):
            return None
        if name in ("min", "max"):
            choose = min if name == "min" else max
            return Linear.of(result, choose(x.low(), y.low()), choose(x.high(), y.high()))
        if y.known is None or y.known <= 0 or x.low() < 0:
            return None
        if name == "div":
            return Linear.of(result, x.low() // y.known, x.high() // y.known)
        return (
            x if x.high() < y.known else Linear.of(result, 0, y.known - 1) if x.terms else Linear(x.constant % y.known)
        )


def _is_exact(form: Linear, value: ml.Value) -> bool:
    """Whether `value` has not wrapped, or is an index that depends on data and is taken not to."""
    least, most = _range(value.dtype)
    if least <= form.low(value.shape) and form.high(value.shape) <= most:
        return most < 1 << 63 or not form.terms or form.high(value.shape) < 1 << 63
    is_open = any(isinstance(term, Symbol) and term.high - term.low >= 1 << 30 for term in form.terms)
    is_small = all(abs(number) < 1 << 24 for number in (form.constant, *form.terms.values()))
    return value.dtype.kind == "signed" and value.dtype.bits >= 32 and is_open and is_small


def _new_dims(name: str, old: Sequence[int], new: Sequence[int], params: Mapping[str, Any]) -> Sequence[int] | None:
    """Where each dimension goes, unless some are split or merged."""
    if name == "broadcast_in_dim":
        return list(params["broadcast_dimensions"])
    if name == "broadcast_to":
        return range(len(new) - len(old), len(new))
    if name == "transpose":
        return [params["permutation"].index(dim) for dim in range(len(old))]
    if params.get("dimensions") is not None and name == "reshape":
        return None
    if [extent for extent in old if extent != 1] != [extent for extent in new if extent != 1]:
        return None
    targets = (dim for dim, extent in enumerate(new) if extent != 1)
    return [0 if extent == 1 else next(targets) for extent in old]
