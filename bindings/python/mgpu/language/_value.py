"""Scalars and tiles, with NumPy's operators and methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from mgpu.language import _formulas
from mgpu.language._dtypes import DType
from mgpu.language._formulas import Formula
from mgpu.language._trace import refuse

if TYPE_CHECKING:
    from mgpu._native import Token

Operand: TypeAlias = "Operators | int | float"
# An extent or a position: a Python integer, or one that is known only at run time.
Size: TypeAlias = "int | Value"
Shape: TypeAlias = "Size | Sequence[Size]"
Axes: TypeAlias = "int | Sequence[int] | None"

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def _binary(name: str) -> tuple[Any, Any]:
    """An operator, and its reflection."""
    return (
        lambda self, other: getattr(_arithmetic, name)(self, other),
        lambda self, other: getattr(_arithmetic, name)(other, self),
    )


class Operators:
    """What values and refs share. A ref is loaded where it is computed with."""

    dtype: DType

    def load(self) -> Value:
        raise NotImplementedError

    if TYPE_CHECKING:

        def _operator(self, other: Operand, /) -> Value: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _operator
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = _operator
    else:
        __add__, __radd__ = _binary("add")
        __sub__, __rsub__ = _binary("subtract")
        __mul__, __rmul__ = _binary("multiply")
        __truediv__, __rtruediv__ = _binary("divide")
        __floordiv__, __rfloordiv__ = _binary("floor_divide")
        __mod__, __rmod__ = _binary("remainder")
        __pow__, __rpow__ = _binary("power")
        __and__, __rand__ = _binary("bitwise_and")
        __or__, __ror__ = _binary("bitwise_or")
        __xor__, __rxor__ = _binary("bitwise_xor")
        __lshift__, __rlshift__ = _binary("left_shift")
        __rshift__, __rrshift__ = _binary("right_shift")
        __lt__, __gt__ = _binary("less")
        __le__, __ge__ = _binary("less_equal")

        def __matmul__(self, other):
            return _products.matmul(self, other)

        def __rmatmul__(self, other):
            return _products.matmul(other, self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _arithmetic.equal(self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _arithmetic.not_equal(self, other)

    def __divmod__(self, other: Operand) -> tuple[Value, Value]:
        return self // other, self % other

    def __neg__(self) -> Value:
        return _arithmetic.negative(self)

    def __pos__(self) -> Value:
        return self.load()

    def __abs__(self) -> Value:
        return _arithmetic.absolute(self)

    def __invert__(self) -> Value:
        return _arithmetic.invert(self)

    def __bool__(self) -> NoReturn:  # noqa: PLE0304
        refuse(
            "Python's `if`, `while`, `assert`, `and`, `or`, `not`, `min` and `max` cannot take a traced value",
            "branch with `when` or `if_else`, loop with `while_loop`, assert with `check`, and compute with `where`, "
            "`&`, `|`, `~`, `minimum` and `maximum`; a keyword-only parameter is a constant, and so is `static(size)`",
        )

    def __iter__(self) -> NoReturn:
        refuse("Python's `for` cannot go through a traced value", "loop with `for_each` or `fold`, and index it")

    def __index__(self) -> NoReturn:  # noqa: PLE0305
        refuse(
            "Python needs a number here, as `range` and `math` do, and this value is traced",
            "loop with `for_each` or `fold` over `steps(...)`, and compute with the functions of `mgpu.language`; "
            "a keyword-only parameter is a constant, and so is `static(size)`",
        )

    __int__ = __float__ = __index__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: object) -> Value:
        """NumPy's element-wise functions, and with them the operators of its scalars, are ours of the same name."""
        name = _MIRRORED.get(ufunc.__name__, ufunc.__name__)
        function = _products.matmul if name == "matmul" else getattr(_arithmetic, name, None)
        if function is None or method != "__call__" or options:
            refuse(f"NumPy cannot apply `{ufunc.__name__}` to a traced value in this way", "use `mgpu.language`")
        # A scalar may arrive as an array of rank 0.
        given = [it[()] if type(it).__name__ == "ndarray" else it for it in operands]
        result: Value = function(*(reversed(given) if ufunc.__name__ in _MIRRORED else given))
        return result

    def __array__(self, *args: object, **options: object) -> NoReturn:
        refuse("NumPy cannot take a traced value", "use the function of `mgpu.language` that has this name")

    def astype(self, dtype: object) -> Value:
        """Converts each element. Integers wrap; floats round to nearest, and go to integers towards zero."""
        return _conversions.astype(self, dtype)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `sum`."""
        return _reductions.sum(self, axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `prod`."""
        return _reductions.prod(self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `mean`."""
        return _reductions.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `max`."""
        return _reductions.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `min`."""
        return _reductions.min(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `any`."""
        return _reductions.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """See `all`."""
        return _reductions.all(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        """See `argmax`."""
        return _reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        """See `argmin`."""
        return _reductions.argmin(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Value:
        """See `cumsum`."""
        return _reductions.cumsum(self, axis)


class Value(Operators):
    """A scalar, or a tile of static shape in registers. It never changes."""

    def __init__(self, token: Token, dtype: DType, formula: Formula | None = None, *, is_weak: bool = False) -> None:
        self._token, self.dtype = token, dtype
        self.shape: tuple[int, ...] = tuple(token.shape)
        self._formula = _formulas.opaque() if formula is None else formula
        # A Python float that is known only at run time. Like a literal, it takes the type of the float beside it.
        self._is_weak = is_weak
        # For a product from zero: its region, and how to make it again on top of a sum.
        self._product: tuple[list[object], Any] | None = None

    def load(self) -> Value:
        """This value itself, so that code can take a value or a ref."""
        return self

    def view(self, dtype: object) -> Value:
        """The same bits as another type. Where the widths differ, the last dimension grows or shrinks."""
        return _conversions.bitcast(self, dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Value:
        """The dimensions in reverse order."""
        return self.transpose()

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        """Dimension `i` of the result is dimension `axes[i]`."""
        return _shapes.transpose(self, _shapes.spread(axes) or None)

    def reshape(self, *shape: Shape) -> Value:
        """The same elements in row-major order. One extent may be -1."""
        return _shapes.reshape(self, _shapes.spread(shape))

    def __len__(self) -> int:
        return self.shape[0] if self.shape else refuse("a scalar has no length", "test `ndim` first")

    def __getitem__(self, key: object) -> Value:
        return _shapes.pick(self, key)

    def __setitem__(self, key: object, part: object) -> NoReturn:
        refuse("a value cannot be changed", "make a new one with `where` or `update`, or store into a ref")

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.shape)})"


# They build on the classes above.
from mgpu.language import _arithmetic, _conversions, _products, _reductions, _shapes
