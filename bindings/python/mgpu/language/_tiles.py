"""The indices that NumPy lacks: tiles, and slices of a fixed length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from mgpu.language._arithmetic import cdiv
from mgpu.language._carried import Carried
from mgpu.language._conversions import as_size, astype, size_operand
from mgpu.language._dtypes import bool_, index
from mgpu.language._launch import static
from mgpu.language._shapes import iota
from mgpu.language._trace import emit, refuse
from mgpu.language._value import Size, Value


class Tile(Carried):
    """An index that takes `extent` elements from `number * extent`. It is no number, so it is never mistaken for a position."""

    def __init__(self, number: Size, extent: Size, length: Size | None = None) -> None:
        """Vouches that `number` counts tiles. `length` is the extent that the tiles cover, for `mask`."""
        self.number: Value = astype(as_size(number), index)
        self.extent, self._length, self._token = static(extent), length, self.number._token

    @property
    def start(self) -> Value:
        """The position of its first element."""
        return self.number * self.extent

    @property
    def positions(self) -> Value:
        """The position of each of its elements."""
        return self.start + iota(self.extent, 0, index)

    @property
    def mask(self) -> Value:
        """Which of its elements lie within the extent that the tiles cover."""
        if self._length is None:
            refuse("this tile does not know what extent it is a tile of", "compare its `positions` with that extent")
        return Value(emit("mask", self._token, size_operand(self._length), self.extent), bool_)

    def _with(self, token: Any) -> Tile:
        return Tile(Value(token, index), self.extent)

    def _traits(self) -> int:
        return self.extent

    def _refuse_arithmetic(self, *_: object) -> NoReturn:
        refuse("a tile is an index, and no number", "compute with its `number`, `start` or `positions`")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = _refuse_arithmetic

    def __repr__(self) -> str:
        return f"Tile(extent={self.extent})"


class Loopable:
    """What a traced loop goes through."""

    def __iter__(self) -> NoReturn:
        refuse("Python's `for` cannot go through traced steps", "put the body under `@for_each(...)` or `@fold(...)`")


class Tiles(Loopable):
    """The tiles of `extent` elements that cover `length`, for `grid`, `for_each` and `fold`. The last may overhang."""

    def __init__(self, length: Size, extent: Size) -> None:
        self.length, self.extent = as_size(length), static(extent)
        if self.extent <= 0:
            refuse(f"a tile has {self.extent} elements", "give it at least one")
        self.count: Size = cdiv(self.length, self.extent)

    def __getitem__(self, number: Size) -> Tile:
        """The tile of this number."""
        return Tile(number, self.extent, self.length)


@dataclass(frozen=True, eq=False)
class Span:
    start: Size
    length: Size
    step: Size


def ds(start: Size, length: Size, step: Size = 1) -> Span:
    """An index that takes `length` elements, of which number `j` is at `start + j * step`.

    Unlike a slice it neither wraps nor ends with the ref, so it may overhang at either end.
    """
    return Span(as_size(start), as_size(length), as_size(step))
