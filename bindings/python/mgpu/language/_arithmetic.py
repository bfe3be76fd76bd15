"""NumPy's operators and element-wise functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import overload

from mgpu.language import _formulas
from mgpu.language._conversions import Plain, astype, common_type, constant, converted, formula_of, plain
from mgpu.language._dtypes import DType, bool_, float32, index, promote
from mgpu.language._trace import current, emit, refuse
from mgpu.language._value import Operand, Size, Value

# The calls that have another form for unsigned integers.
_BY_SIGN = ("div", "rem", "shr", "lt", "le", "gt", "ge")
_TRUTHS = ("eq", "ne", "lt", "le", "gt", "ge", "is_nan", "is_finite")


def _apply(call: str, *given: Operand, floats: bool = False, how: str = "", formula: str = "") -> Value:
    """`how` is the operation of a `combine`, and `formula` the name under which the host can repeat the call."""
    operands = [plain(operand) for operand in given]
    dtype, is_weak = common_type(operands, floats=floats)
    if call in _TRUTHS and dtype.is_integer and any(type(it) is int and not dtype.holds(it) for it in operands):
        dtype = promote(dtype, index)
    first, *rest = (converted(operand, dtype) for operand in operands)
    if not isinstance(operands[0], Value):
        first = constant(operands[0], dtype)._token
    is_unsigned = dtype.kind == "unsigned"
    if how:
        rest.insert(0, f"u{how}" if is_unsigned else how)
    token = emit(f"unsigned_{call}" if is_unsigned and call in _BY_SIGN else call, first, *rest)
    if call in _TRUTHS:
        return _with_formula(Value(token, bool_), dtype, formula, operands)
    return _with_formula(Value(token, dtype, is_weak=is_weak), dtype, formula, operands)


def _with_formula(result: Value, dtype: DType, operation: str, operands: list[Plain]) -> Value:
    if operation and not result.shape and (dtype is index or dtype is bool_):
        result._formula = _formulas.apply(operation, *map(formula_of, operands))
    return result


def add(x: Operand, y: Operand) -> Value:
    left, right = plain(x), plain(y)
    for product, other in (right, left), (left, right):
        # The tensor cores add to a sum for free. Where nothing else uses the first product, it is dropped.
        if isinstance(product, Value) and product._product and isinstance(other, Value):
            regions, again = product._product
            if regions == current().regions and (other.dtype, other.shape) == (product.dtype, product.shape):
                return Value(again(other._token), product.dtype)
    return _apply("add", left, right, formula="add")


def subtract(x: Operand, y: Operand) -> Value:
    return _apply("sub", x, y, formula="sub")


def multiply(x: Operand, y: Operand) -> Value:
    return _apply("mul", x, y, formula="mul")


def divide(x: Operand, y: Operand) -> Value:
    return _apply("div", x, y, floats=True)


def floor_divide(x: Operand, y: Operand) -> Value:
    left, right = plain(x), plain(y)
    dtype, _ = common_type([left, right])
    if not dtype.is_float:
        return _apply("div" if dtype.kind == "unsigned" else "div_floor", left, right, formula="floordiv")
    # The floor of the rounded quotient could be one too large.
    truncated = _apply("rem", left, right)
    quotient = round((left - truncated) / right)
    quotient = where(_opposes(truncated, right), quotient - 1, quotient)
    return where(isnan(truncated) & equal(right, 0), divide(left, right), quotient)


def _opposes(truncated: Value, divisor: Plain) -> Value:
    """Whether the remainder of a division towards zero differs from that of one that rounds down."""
    if isinstance(divisor, Value):
        return (truncated != 0) & ((truncated < 0) != (divisor < 0))
    return truncated < 0 if divisor > 0 else truncated > 0


def remainder(x: Operand, y: Operand) -> Value:
    left, right = plain(x), plain(y)
    dtype, is_weak = common_type([left, right])
    if dtype.is_integer and isinstance(right, int) and right > 0 and right & (right - 1) == 0:
        result = _apply("bitand", left, right - 1)
    else:
        result = _apply("rem", left, right)
        if dtype.kind != "unsigned":
            result = where(_opposes(result, right), result + right, result)
    return _with_formula(Value(result._token, result.dtype, is_weak=is_weak), dtype, "mod", [left, right])


def trunc_divide(x: Operand, y: Operand) -> Value:
    """The quotient rounded towards zero, as that of integers is in C."""
    return trunc(_apply("div", x, y))


def fmod(x: Operand, y: Operand) -> Value:
    """The remainder with the sign of `x`, as in C."""
    return _apply("rem", x, y)


@overload
def cdiv(x: int, y: int) -> int: ...  # type: ignore[overload-overlap]
@overload
def cdiv(x: Operand, y: Operand) -> Value: ...
def cdiv(x: Operand, y: Operand) -> Size:
    """The quotient of integers, rounded up."""
    if isinstance(x, int) and isinstance(y, int):
        return -(-x // y)
    left, right = plain(x), plain(y)
    if common_type([left, right])[0].kind == "unsigned":
        return floor_divide(left, right) + not_equal(remainder(left, right), 0)
    return _apply("div_ceil", left, right, formula="cdiv")


def power(x: Operand, y: Operand) -> Value:
    base = plain(x)
    if isinstance(base, Value) and type(y) is int and y == 2:
        return base * base
    if type(y) is int and y < 0 and common_type([base])[0].is_integer:
        refuse("an integer has no negative power", "convert it to a float with `astype` first")
    exponent = plain(y)
    dtype, _ = common_type([base, exponent])
    if dtype.kind != "unsigned" or isinstance(exponent, int) and exponent < 1 << dtype.bits - 1:
        return _apply("pow", base, exponent)
    # The dialect reads an exponent as signed, and half of it never has the top bit.
    base, exponent = astype(base, dtype), astype(exponent, dtype)
    return _apply("pow", base * base, exponent >> 1) * where(exponent & 1, base, 1)


def bitwise_and(x: Operand, y: Operand) -> Value:
    return _apply("bitand", x, y, formula="and")


def bitwise_or(x: Operand, y: Operand) -> Value:
    return _apply("bitor", x, y, formula="or")


def bitwise_xor(x: Operand, y: Operand) -> Value:
    return _apply("bitxor", x, y)


def _shift(call: str, x: Operand, y: Operand) -> Value:
    """A count that is negative, or the width or more, shifts all bits out. The dialect leaves that undefined."""
    value, count = plain(x), plain(y)
    dtype, _ = common_type([value, count])
    if not dtype.is_integer or isinstance(count, int) and 0 <= count < dtype.bits:
        return _apply(call, value, count)
    count = astype(count, dtype)
    fits = Value(emit("unsigned_lt", count._token, dtype.bits), bool_)
    if call == "shr" and dtype.kind == "signed":
        return _apply(call, value, where(fits, count, dtype.bits - 1))
    return where(fits, _apply(call, value, count), 0)


def left_shift(x: Operand, y: Operand) -> Value:
    return _shift("shl", x, y)


def right_shift(x: Operand, y: Operand) -> Value:
    return _shift("shr", x, y)


def equal(x: Operand, y: Operand) -> Value:
    return _apply("eq", x, y, formula="eq")


def not_equal(x: Operand, y: Operand) -> Value:
    return _apply("ne", x, y, formula="ne")


def less(x: Operand, y: Operand) -> Value:
    return _apply("lt", x, y, formula="lt")


def less_equal(x: Operand, y: Operand) -> Value:
    return _apply("le", x, y, formula="le")


def negative(x: Operand) -> Value:
    value = plain(x)
    result = _apply("neg", value)
    return _with_formula(result, result.dtype, "sub", [0, value])


def invert(x: Operand) -> Value:
    return _apply("not", x)


def absolute(x: Operand) -> Value:
    """The absolute value."""
    value = plain(x)
    return value if isinstance(value, Value) and value.dtype.kind in ("unsigned", "bool") else _apply("abs", value)


def sign(x: Operand) -> Value:
    """-1, 0 or 1; NaN for NaN."""
    value = plain(x)
    positive = where(less(0, value), 1, value)
    return positive if positive.dtype.kind == "unsigned" else where(less(value, 0), -1, positive)


def where(condition: Operand, yes: Operand, no: Operand) -> Value:
    """`yes` where `condition` is true, and `no` elsewhere."""
    choices, test = [plain(yes), plain(no)], astype(condition, bool_)
    dtype, is_weak = common_type(choices)
    if is_weak and test.shape:
        dtype, is_weak = float32, False
    first, second = astype(choices[0], dtype)._token, converted(choices[1], dtype)
    return Value(emit("select", test._token, first, second), dtype, is_weak=is_weak)


def minimum(x: Operand, y: Operand) -> Value:
    """The smaller of the two; NaN if either is."""
    return _apply("combine", x, y, how="min", formula="min")


def maximum(x: Operand, y: Operand) -> Value:
    """The larger of the two; NaN if either is."""
    return _apply("combine", x, y, how="max", formula="max")


def fmin(x: Operand, y: Operand) -> Value:
    """The smaller of two floats; the other if one is NaN."""
    return _apply("combine", x, y, floats=True, how="fmin")


def fmax(x: Operand, y: Operand) -> Value:
    """The larger of two floats; the other if one is NaN."""
    return _apply("combine", x, y, floats=True, how="fmax")


def clip(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Value:
    """`x`, limited to the bounds that are given."""
    value = plain(x) if low is None else maximum(x, low)
    return minimum(value, value if high is None else high)


def fma(x: Operand, y: Operand, z: Operand) -> Value:
    """`x * y + z`, rounded once."""
    return _apply("mul_add", x, y, z, floats=True)


def copysign(x: Operand, y: Operand) -> Value:
    """The magnitude of `x` with the sign of `y`."""
    return _apply("copysign", x, y, floats=True)


def arctan2(y: Operand, x: Operand) -> Value:
    """The angle of the point `(x, y)`."""
    return _apply("atan2", y, x, floats=True)


def isinf(x: Operand) -> Value:
    """Whether each element is infinite."""
    value = plain(x)
    return ~(isfinite(value) | isnan(value))


def _function(call: str, doc: str, *, floats: bool = True) -> Callable[[Operand], Value]:
    def function(x: Operand, /) -> Value:
        return _apply(call, x, floats=floats)

    function.__doc__ = doc
    return function


def _rounding(call: str, doc: str) -> Callable[[Operand], Value]:
    def function(x: Operand, /) -> Value:
        value = plain(x)
        return value if isinstance(value, Value) and not value.dtype.is_float else _apply(call, value, floats=True)

    function.__doc__ = doc
    return function


floor = _rounding("floor", "Rounds down.")
ceil = _rounding("ceil", "Rounds up.")
trunc = _rounding("trunc", "Rounds towards zero.")
round = _rounding("round_ties_even", "Rounds to the nearest integer, and ties to even.")
round_away = _rounding("round", "Rounds to the nearest integer, and ties away from zero.")
isnan = _function("is_nan", "Whether each element is NaN.")
isfinite = _function("is_finite", "Whether each element is neither infinite nor NaN.")
sqrt = _function("sqrt", "The square root.")
rsqrt = _function("rsqrt", "One over the square root.")
cbrt = _function("cbrt", "The cube root.")
exp = _function("exp", "e to this power.")
exp2 = _function("exp2", "2 to this power.")
expm1 = _function("exp_m1", "`exp(x) - 1`, accurate near zero.")
log = _function("ln", "The natural logarithm.")
log1p = _function("ln_1p", "`log(1 + x)`, accurate near zero.")
log2 = _function("log2", "The logarithm to base 2.")
log10 = _function("log10", "The logarithm to base 10.")
sin = _function("sin", "The sine, of radians.")
cos = _function("cos", "The cosine, of radians.")
tan = _function("tan", "The tangent, of radians.")
arcsin = _function("asin", "The inverse sine.")
arccos = _function("acos", "The inverse cosine.")
arctan = _function("atan", "The inverse tangent.")
sinh = _function("sinh", "The hyperbolic sine.")
cosh = _function("cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "The hyperbolic tangent.")
arcsinh = _function("asinh", "The inverse hyperbolic sine.")
arccosh = _function("acosh", "The inverse hyperbolic cosine.")
arctanh = _function("atanh", "The inverse hyperbolic tangent.")
erf = _function("erf", "The error function.")
erfc = _function("erfc", "`1 - erf(x)`, accurate for large values.")
count_ones = _function("count_ones", "The number of bits that are set.", floats=False)
leading_zeros = _function("leading_zeros", "The number of zero bits above the highest one.", floats=False)
trailing_zeros = _function("trailing_zeros", "The number of zero bits below the lowest one.", floats=False)
