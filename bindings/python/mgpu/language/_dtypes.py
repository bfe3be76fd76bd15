"""Element types. The dialect's integers have no sign, so these add it, and NumPy's promotions."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from mgpu._arrays import numpy_dtype
from mgpu.language._trace import refuse

if TYPE_CHECKING:
    from mgpu.language._value import Operand, Value


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of an element. Wherever one is asked for, NumPy's, PyTorch's or JAX's will do, or its name."""

    name: str
    # As MLIR names it.
    element: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    bits: int

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return as_dtype, (self.name,)

    def __eq__(self, other: object) -> builtins.bool:
        return _named(other) is self

    def __hash__(self) -> int:
        return hash(self.name)

    def __call__(self, x: Operand) -> Value:
        """A number or a value, converted to this type."""
        from mgpu.language._conversions import astype

        return astype(x, self)

    @property
    def dtype(self) -> Any:
        """NumPy's type, by which `np.finfo` and the like take this one."""
        return numpy_dtype("int64" if self is index else self.name)

    @property
    def is_float(self) -> builtins.bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> builtins.bool:
        return self.kind in ("signed", "unsigned")

    def holds(self, number: int) -> builtins.bool:
        least = -(1 << self.bits - 1) if self.kind == "signed" else 0
        return least <= number < least + (1 << self.bits)


bool_ = DType("bool", "i1", "bool", 1)
int4, int8, int16, int32, int64 = (DType(f"int{bits}", f"i{bits}", "signed", bits) for bits in (4, 8, 16, 32, 64))
uint4, uint8, uint16, uint32, uint64 = (DType(f"uint{n}", f"i{n}", "unsigned", n) for n in (4, 8, 16, 32, 64))
# Of positions, extents and Python's integers. It has 64 bits, and the compiler narrows it where it can.
index = DType("index", "index", "signed", 64)
float4_e2m1fn = DType("float4_e2m1fn", "f4E2M1FN", "float", 4)
float8_e8m0fnu = DType("float8_e8m0fnu", "f8E8M0FNU", "float", 8)
float8_e4m3fn = DType("float8_e4m3fn", "f8E4M3FN", "float", 8)
float8_e5m2 = DType("float8_e5m2", "f8E5M2", "float", 8)
float16 = DType("float16", "f16", "float", 16)
bfloat16 = DType("bfloat16", "bf16", "float", 16)
float32 = DType("float32", "f32", "float", 32)
float64 = DType("float64", "f64", "float", 64)

ALL = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
_OF_PYTHON: dict[object, DType] = {builtins.bool: bool_, int: index, float: float32}


def _named(given: object) -> DType | None:
    if isinstance(given, DType):
        return given
    if isinstance(given, type):
        return _OF_PYTHON.get(given) or ALL.get(given.__name__.rstrip("_"))
    return ALL.get(str(given).removeprefix("torch."))


def as_dtype(given: object) -> DType:
    return _named(given) or refuse(f"{given!r} is no element type", f"use one of {', '.join(ALL)}")


def promote(first: DType, second: DType) -> DType:
    """The type in which the two are computed with. It is NumPy's, but that an integer beside a float becomes that float."""
    narrow, wide = sorted((first, second), key=lambda dtype: (dtype.is_float, dtype.bits, dtype is index))
    if narrow is wide or narrow is bool_ or narrow.is_float != wide.is_float:
        return wide
    if float8_e8m0fnu in (narrow, wide):
        return wide if wide in (bfloat16, float64) else float32
    if wide.is_float:
        return wide if wide.bits > narrow.bits else ALL[f"float{2 * wide.bits}"]
    if narrow.kind == wide.kind or (wide.kind == "signed" and wide.bits > narrow.bits):
        return wide
    if wide.bits == 64:
        refuse(f"no integer holds both {first} and {second}", "convert one side with `astype`")
    return ALL[f"int{2 * wide.bits}"]
