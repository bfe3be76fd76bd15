# mypy: disable-error-code="import-not-found"
"""Element-wise primitives, with XLA's results where the dialect leaves them open."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _private
from mgpu.pallas._kernel import Step, rule, unsupported

_DIRECT: dict[str, Callable[..., Value]] = {
    "abs": ml.absolute,
    "acos": ml.arccos,
    "acosh": ml.arccosh,
    "add": operator.add,
    "add_any": operator.add,
    "and": operator.and_,
    "asin": ml.arcsin,
    "asinh": ml.arcsinh,
    "atan": ml.arctan,
    "atan2": ml.arctan2,
    "atanh": ml.arctanh,
    "cbrt": ml.cbrt,
    "ceil": ml.ceil,
    "clz": ml.leading_zeros,
    "_copysign": ml.copysign,
    "cos": ml.cos,
    "cosh": ml.cosh,
    "eq": operator.eq,
    "erf": ml.erf,
    "erfc": ml.erfc,
    "exp": ml.exp,
    "expm1": ml.expm1,
    "floor": ml.floor,
    "is_finite": ml.isfinite,
    "log": ml.log,
    "log1p": ml.log1p,
    "log2": ml.log2,
    "ne": operator.ne,
    "neg": operator.neg,
    "not": operator.invert,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "or": operator.or_,
    "population_count": ml.count_ones,
    "pow": lambda x, y: x ** y.astype(x.dtype),
    "rsqrt": ml.rsqrt,
    "sign": ml.sign,
    "sin": ml.sin,
    "sinh": ml.sinh,
    "sqrt": ml.sqrt,
    "square": lambda x: x * x,
    "sub": operator.sub,
    "tan": ml.tan,
    "tanh": ml.tanh,
    "xor": operator.xor,
}


@rule(*_DIRECT)
def _direct(step: Step, *args: Value, **_: object) -> Value:
    return _DIRECT[step.equation.primitive.name](*args)


@rule("exp2")
def _exp2(_: Step, x: Value, **__: object) -> Value:
    """The approximation is as precise, but for denormal results, which JAX allows to be flushed."""
    with ml.approximate():
        return ml.exp2(x)


@rule("mul")
def _multiply(step: Step, x: Value, y: Value, **_: object) -> Value:
    return convert(x, step.result.dtype) * convert(y, step.result.dtype)


@rule("lt", "le", "gt", "ge", "min", "max")
def _ordered(step: Step, x: Value, y: Value) -> Value:
    name = step.equation.primitive.name
    if x.dtype is ml.bool_:
        x, y = x.astype(ml.int32), y.astype(ml.int32)
    function = {"min": ml.minimum, "max": ml.maximum}.get(name) or getattr(operator, name)
    return function(x, y).astype(step.result.dtype)


@rule("eq_to", "lt_to", "le_to")
def _totally_ordered(step: Step, x: Value, y: Value) -> Value:
    result: Value = getattr(operator, step.equation.primitive.name[:2])(total_order(x), total_order(y))
    return result


def total_order(x: Value) -> Value:
    """Integers in the order of floats, in which -0 comes before 0 and a NaN lies beyond the infinity of its sign."""
    if not x.dtype.is_float:
        return x
    bits = x.view(f"int{x.dtype.bits}")
    return ml.where(bits < 0, bits ^ ((1 << x.dtype.bits - 1) - 1), bits)


@rule("clamp")
def _clamp(_: Step, low: Value, x: Value, high: Value) -> Value:
    return ml.clip(x, low, high)


@rule("div", "rem")
def _divide(step: Step, x: Value, y: Value) -> Value:
    is_quotient = step.equation.primitive.name == "div"
    if x.dtype.is_float:
        # XLA's own division is this approximation on a GPU, and for constants on a CPU too. It shares the reciprocal.
        is_shared = y.size < x.size or isinstance(step.equation.invars[1], Literal)
        with ml.approximate() if is_shared else contextlib.nullcontext():
            return x / y if is_quotient else ml.fmod(x, y)
    function = ml.trunc_divide if is_quotient else ml.fmod
    if step.facts.within(y, 1, math.inf):
        if step.facts.within(x, 0, math.inf):
            unsigned = f"uint{x.dtype.bits}"
            return function(x.astype(unsigned), y.astype(unsigned)).astype(x.dtype)
        return function(x, y)
    # The one quotient that overflows is that of a negation.
    negates = y == -1 if x.dtype.kind == "signed" else False
    result = function(x, ml.where((y == 0) | negates, 1, y))
    if is_quotient:
        return ml.where(y == 0, ~ml.zeros((), x.dtype), ml.where(negates, -x, result))
    return ml.where(y == 0, x, result)


@rule("shift_left", "shift_right_logical", "shift_right_arithmetic")
def _shift(step: Step, x: Value, y: Value) -> Value:
    name, bits = step.equation.primitive.name, x.dtype.bits
    amount, is_narrow = y.astype(f"uint{bits}"), step.facts.within(y, 0, bits - 1)
    if name == "shift_right_arithmetic":
        amount = amount if is_narrow else ml.minimum(amount, bits - 1)
        return (x.astype(f"int{bits}") >> amount.astype(f"int{bits}")).astype(x.dtype)
    unsigned = x.astype(f"uint{bits}")
    shifted = unsigned << amount if name == "shift_left" else unsigned >> amount
    return (shifted if is_narrow else ml.where(amount < bits, shifted, 0)).astype(x.dtype)


@rule("integer_pow")
def _integer_power(_: Step, x: Value, *, y: int) -> Value:
    squares = [x]
    while 1 << len(squares) <= abs(y):
        squares.append(squares[-1] * squares[-1])
    factors = [square for bit, square in enumerate(squares) if abs(y) >> bit & 1] or [ml.ones(x.shape, x.dtype)]
    power: Value = functools.reduce(operator.mul, factors)
    return 1 / power if y < 0 else power


@rule("logistic")
def _logistic(_: Step, x: Value, **__: object) -> Value:
    wide = x if x.dtype.bits >= 32 else x.astype(ml.float32)
    return (1 / (1 + ml.exp(-wide))).astype(x.dtype)


@rule("reciprocal")
def _reciprocal(_: Step, x: Value, *, approx: bool, **__: object) -> Value:
    if not approx:
        return 1 / x
    with ml.approximate():
        return 1 / x


@rule("round")
def _round(_: Step, x: Value, *, rounding_method: Any) -> Value:
    return ml.round_away(x) if rounding_method == jax.lax.RoundingMethod.AWAY_FROM_ZERO else ml.round(x)


@rule("erf_inv")
def _inverse_error_function(step: Step, x: Value) -> Value:
    wide = x if x.dtype.bits >= 32 else x.astype(ml.float32)
    result: Value = step.compose(_private.erf_inv_lowering_helper, wide)
    return result.astype(x.dtype)


@rule("nextafter")
def _next_after(_: Step, x: Value, y: Value) -> Value:
    bits = x.view(f"int{x.dtype.bits}")
    neighbour = ml.where((x < y) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    smallest = ml.copysign(ml.full((), 1, bits.dtype).view(x.dtype), y)
    return ml.where(ml.isnan(x) | ml.isnan(y), x + y, ml.where(x == y, y, ml.where(x == 0, smallest, neighbour)))


@rule("select_n")
def _select(_: Step, which: Value, first: Value, *others: Value) -> Value:
    for number, case in enumerate(others, 1):
        first = ml.where(which if which.dtype is ml.bool_ else which >= number, case, first)
    return first


def convert(x: Value, dtype: Any) -> Value:
    """A float saturates on its way to an integer, and NaN becomes 0. A scale of e8m0 is NaN unless it is positive."""
    if dtype == ml.float8_e8m0fnu.dtype and x.dtype is not ml.float8_e8m0fnu:
        wide = x if x.dtype.is_float and x.dtype.bits >= 32 else x.astype(ml.float32)
        return ml.where(wide > 0, wide, float("nan")).astype(dtype)
    if not x.dtype.is_float or not jnp.issubdtype(dtype, jnp.integer):
        return x.astype(dtype)
    limits, wide = jnp.iinfo(dtype), x if x.dtype.bits >= 32 else x.astype(ml.float32)
    least, most = int(limits.min), int(limits.max)
    inside = ml.where(wide > float(least), wide.astype(dtype), ml.where(ml.isnan(wide), ml.zeros((), dtype), least))
    return ml.where(wide >= float(most + 1), most, inside)


@rule("convert_element_type")
def _convert(step: Step, x: Value, **_: object) -> Value:
    return convert(x, step.result.dtype)


@rule("bitcast_convert_type")
def _bitcast(step: Step, x: Value, **_: object) -> Value:
    is_same_width = x.shape == step.result.shape
    return (x if is_same_width or x.shape else x.reshape(1)).view(step.result.dtype).reshape(step.result.shape)


@rule("reduce_precision")
def _reduce_precision(_: Step, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    own = jnp.finfo(x.dtype.name)
    bits, dropped = x.view(f"uint{x.dtype.bits}"), own.nmant - mantissa_bits
    if dropped > 0:
        bits = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped << dropped
    rounded = bits.view(x.dtype)
    if exponent_bits < own.nexp:
        if exponent_bits < 2:
            unsupported("`reduce_precision` to one bit of exponent")
        bias, size = (1 << exponent_bits - 1) - 1, ml.absolute(rounded)
        limited = ml.where(size >= 2.0 ** (bias + 1), math.inf, ml.where(size < 2.0 ** (1 - bias), 0, size))
        rounded = ml.copysign(limited, rounded)
    return ml.where(ml.isnan(x), x, rounded)


# Layouts are inferred, and the other hints change no value.
@rule("copy", "stop_gradient", "name", "reshard", "relayout", "layout_cast", "sharding_constraint", "max_contiguous")
def _unchanged(_: Step, x: Value, **__: object) -> Value:
    return x


@rule("optimization_barrier", "pvary")
def _all_unchanged(step: Step, *args: Value, **_: object) -> Any:
    return args if step.equation.primitive.multiple_results else args[0]


@rule("multiple_of")
def _multiple_of(step: Step, x: Value, *, values: tuple[int, ...]) -> Value:
    """The compiler learns the alignment from the mask, which the check makes harmless."""
    alignment, linear = values[0] & -values[0] if values else 1, step.facts.linear(x)
    if x.shape or alignment <= 1 or all(it % alignment == 0 for it in (linear.constant, *linear.terms.values())):
        return x
    ml.check((x & (alignment - 1)) == 0, f"the operand of `multiple_of` is no multiple of {values[0]}")
    return x & ~ml.full((), alignment - 1, x.dtype)
