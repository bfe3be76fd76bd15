"""Brings Python's numbers, refs and values to one element type."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from functools import reduce
from typing import Any

from mgpu.language import _dtypes
from mgpu.language._dtypes import DType, as_dtype, bool_, float32, float64, index, int32
from mgpu.language._formulas import Formula
from mgpu.language._trace import emit, refuse
from mgpu.language._value import Operand, Operators, Value

Plain = Value | int | float


def plain(given: object) -> Plain:
    """A value or a Python number. A NumPy scalar keeps its type."""
    if isinstance(given, Operators):
        return given.load()
    if type(given) in (bool, int, float):
        return given  # type: ignore[return-value]
    if getattr(given, "shape", None) == () and type(given).__module__ in ("numpy", "ml_dtypes"):
        scalar: Any = given
        if type(given).__name__ != "ndarray":
            return constant(scalar.item(), as_dtype(scalar.dtype))
    if isinstance(given, numbers.Real):
        return int(given) if isinstance(given, numbers.Integral) else float(given)
    if hasattr(given, "_refuse_arithmetic"):
        given._refuse_arithmetic()
    if hasattr(given, "shape"):
        refuse(f"a kernel cannot capture an array, here a `{type(given).__name__}`", "pass it as an argument")
    refuse(f"expected a value, a ref or a number, found {given!r}", "see the function's `help`")


def literal(number: float, dtype: DType) -> int | float:
    """The builder checks the rest, but does not know the sign."""
    if dtype.is_integer and isinstance(number, int) and not dtype.holds(number):
        refuse(f"{number} does not fit {dtype}", "convert the value to a wider type with `astype` first")
    return int(number) if isinstance(number, bool) and dtype is not bool_ else number


def constant(number: float, dtype: DType, shape: Sequence[int] = ()) -> Value:
    formula = int(number) if isinstance(number, int) and dtype is index and not shape else None
    return Value(emit("full", dtype.element, shape, literal(number, dtype)), dtype, formula)


def _default(number: float) -> DType:
    if isinstance(number, int):
        return bool_ if isinstance(number, bool) else int32 if int32.holds(number) else index
    return float32


def as_value(given: object) -> Value:
    """A number becomes a scalar of `bool`, `int32` or `float32`."""
    operand = plain(given)
    return operand if isinstance(operand, Value) else constant(operand, _default(operand))


def as_strong(given: object) -> Value:
    """As `as_value`, for what becomes a tile or is carried: a Python float then has 32 bits."""
    value = as_value(given)
    return astype(value, float32) if value._is_weak else value


def astype(x: Operand, dtype: object) -> Value:
    to, value = as_dtype(dtype), plain(x)
    if not isinstance(value, Value):
        return constant(value, to) if to.is_float or isinstance(value, int) else astype(constant(value, float64), to)
    source = value.dtype
    # Only a conversion that loses nothing keeps the formula.
    formula = value._formula if not source.is_float and to is index and source is not _dtypes.uint64 else None
    if source.element == to.element:
        return value if source is to and not value._is_weak else Value(value._token, to)
    is_unsigned = (to if source.is_float else source).kind == "unsigned"
    return Value(emit("unsigned_cast" if is_unsigned else "cast", value._token, to.element), to, formula)


def saturate(x: Operand, dtype: object) -> Value:
    """Narrows a float. What is too large, infinity included, becomes the largest finite value."""
    to = as_dtype(dtype)
    return Value(emit("saturate", as_value(x)._token, to.element), to)


def scaled_cast(x: Operand, scale: Operand, dtype: object) -> Value:
    """Widens a float and multiplies it by `scale`, or divides it by `scale` and narrows it, as the MX formats do.

    The scale is rounded to `float8_e8m0fnu`, a power of two.
    """
    to = as_dtype(dtype)
    return Value(emit("scaled_cast", as_strong(x)._token, as_strong(scale)._token, to.element), to)


def bitcast(x: Operand, dtype: object) -> Value:
    to = as_dtype(dtype)
    return Value(emit("bitcast", as_strong(x)._token, to.element), to)


def common_type(operands: Sequence[Plain], *, floats: bool = False) -> tuple[DType, bool]:
    """Gives the type, and whether it is weak. With `floats`, integers become floats."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    literals = [_default(operand) for operand in operands if not isinstance(operand, Value)]
    strong = [value.dtype for value in values if not value._is_weak]
    dtype = reduce(_dtypes.promote, strong or literals or [float32])
    if not values:
        return (float32 if floats else dtype), False
    if dtype.is_float and strong:
        return dtype, False
    if floats or len(strong) < len(values) or float32 in literals:
        # Arithmetic on sizes and on Python's floats is Python's own, in 64 bits.
        is_weak = all(value._is_weak or (value.dtype is index and not value.shape) for value in values)
        return (float64 if is_weak else float32), is_weak
    return (reduce(_dtypes.promote, literals, dtype) if dtype is bool_ else dtype), False


def converted(operand: Plain, dtype: DType) -> Any:
    """The operand as the builder takes it beside a value of `dtype`."""
    return astype(operand, dtype)._token if isinstance(operand, Value) else literal(operand, dtype)


def stored(given: object, dtype: DType) -> Any:
    """As `converted`, for an assignment. That makes no integer of a float, which the builder then refuses."""
    operand = plain(given)
    if isinstance(operand, Value) and not dtype.is_float and operand.dtype.is_float:
        return operand._token
    return converted(operand, dtype)


def as_size(given: object) -> int | Value:
    """A position or an extent: a Python integer, or a scalar of `index`."""
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return int(given)
    value = plain(given)
    if not isinstance(value, Value) or not value.dtype.is_integer or value.shape:
        refuse(f"expected an integer scalar, found {value!r}", "index it, or convert it with `astype`")
    return astype(value, index)


def size_operand(given: object) -> Any:
    size = as_size(given)
    return size._token if isinstance(size, Value) else size


def formula_of(size: Plain) -> Formula:
    return size._formula if isinstance(size, Value) else int(size)
