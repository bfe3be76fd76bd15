"""Arrays in memory, and their views."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

from mgpu.language import _formulas
from mgpu.language._arithmetic import cdiv, clip, maximum, minimum
from mgpu.language._carried import Carried
from mgpu.language._conversions import as_size, astype, formula_of, plain, size_operand, stored
from mgpu.language._dtypes import DType, as_dtype, bool_, index
from mgpu.language._launch import static
from mgpu.language._reductions import by_sign
from mgpu.language._shapes import axes_of, axis_of, entries, gathered_first, is_gather, resolve_shape, spread, to_front
from mgpu.language._shapes import static_shape as _static_shape
from mgpu.language._tiles import Span, Tile, Tiles
from mgpu.language._trace import current, emit, here, refuse
from mgpu.language._value import Operand, Operators, Shape, Size, Value


def _least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else minimum(a, b)


def _most(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else maximum(a, b)


def _span(key: slice, extent: Size) -> Span:
    """Bounds that the host knows wrap and end with the ref, as in NumPy, unless the slice is a moving window."""
    step = 1 if key.step is None else static(key.step)
    if step == 0:
        refuse("the step of a slice is 0", "`ds(start, length, 0)` repeats an element")
    first, last = (0, extent) if step > 0 else (-1, extent - 1)

    ends = [None if end is None else as_size(end) for end in (key.start, key.stop)]
    formulas = [formula_of(end) for end in ends if isinstance(end, Value)]
    is_window = len(formulas) == 2 and _formulas.distance(*formulas) is not None

    def bound(position: Size | None, default: Size) -> Size:
        if position is None:
            return default
        if isinstance(position, Value):
            if is_window or not _formulas.is_for_host(position._formula):
                return position
            if not _formulas.is_never_negative(position._formula):
                position = maximum(position + extent * clip(-position, 0, 1), first)
            return minimum(position, last)
        if position < 0:
            return _most(extent + position, first)
        return 0 if position == 0 and step > 0 else _least(position, last)

    start, stop = bound(ends[0], first if step > 0 else last), bound(ends[1], last if step > 0 else first)
    low, high = (start, stop) if step > 0 else (stop, start)
    reach = _formulas.distance(formula_of(low), formula_of(high))
    length = _most(high - low if reach is None else reach, 0)
    return Span(start, length if abs(step) == 1 else cdiv(length, abs(step)), step)


def _ends(shape: Sequence[Size]) -> set[int]:
    """The products of leading static extents. A reshape that keeps all of them only splits dimensions."""
    return set(accumulate((extent for extent in shape if isinstance(extent, int)), mul, initial=1))


class _Array(NamedTuple):
    """An argument of the kernel."""

    token: Any
    is_dense: bool


class Ref(Operators, Carried):
    """An array in global or shared memory, or a view of one. It is indexed as NumPy's are, and loaded where it is used."""

    def __init__(self, token: Any, dtype: DType, shape: Sequence[Size | None] = ()) -> None:
        """`shape` has the run-time extents that are at hand."""
        self._token, self.dtype = token, dtype
        self._fill: object = None
        self._clips = False
        # What it is a view of, if that is known.
        self._array: _Array | None = None

        def extent(dim: int, known: int | None) -> Size:
            given = shape[dim] if shape else None
            return known if known is not None else Value(emit("extent", token, dim), index) if given is None else given

        # A Python integer where the extent is static, and a traced one elsewhere.
        self.shape: tuple[Size, ...] = tuple(extent(dim, known) for dim, known in enumerate(token.shape))

    def _with(self, token: Any, shape: Sequence[Size | None] = ()) -> Ref:
        view = Ref(token, self.dtype, shape)
        view._fill, view._clips, view._array = self._fill, self._clips, self._array
        return view

    def _traits(self) -> object:
        return self.dtype, id(self._fill) if isinstance(self._fill, Value) else repr(self._fill), self._clips

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_shared(self) -> bool:
        """Whether it lies in shared memory, and not in global memory."""
        return bool(self._token.is_shared)

    def stride(self, axis: int) -> Value:
        """The distance between neighbours along `axis`, in elements."""
        return Value(emit("stride", self._token, axis_of(axis, self.ndim)), index)

    def tiles(self, axis: int, extent: int) -> Tiles:
        """The tiles of `extent` elements that cover `axis`. The last may overhang."""
        return Tiles(self.shape[axis_of(axis, self.ndim)], extent)

    def padded(self, fill: Operand) -> Ref:
        """The same ref, whose views read `fill` where they overhang. Without it, that is a fault."""
        view = copy.copy(self)
        view._fill = plain(fill)
        return view

    def clipped(self) -> Ref:
        """The same ref, whose views skip what is written where they overhang. Without it, that is a fault."""
        view = copy.copy(self)
        view._clips = True
        return view

    def __getitem__(self, key: object) -> Ref:
        given = entries(key, self.ndim)
        front, indexers, extents = gathered_first(given), [], iter(self.shape)
        shape: list[Size] = []
        new_axes: list[int] = []
        for entry in given:
            if entry is None:
                new_axes.append(len(shape) + len(new_axes))
                continue
            indexer, length = _indexer(entry, next(extents))
            indexers.append(indexer)
            shape += [] if length is None else [length]
        view = self
        if any(indexer != ("all",) for indexer in indexers):
            view = self._with(emit("view", self._token, indexers), shape)
        if new_axes:
            for axis in new_axes:
                shape.insert(axis, 1)
            view = view._reshaped(shape)
        return view if front is None else view.transpose(to_front(front, view.ndim))

    def __setitem__(self, key: object, value: Operand) -> None:
        if current().unstored == here():
            current().unstored = None
        self[key].store(value)

    def __len__(self) -> int:
        if not self.shape or not isinstance(self.shape[0], int):
            refuse("`len` must give a Python integer, and this extent is traced", "use `shape[0]`")
        return self.shape[0]

    @property
    def T(self) -> Ref:
        """The view with the dimensions in reverse order."""
        return self.transpose()

    def transpose(self, *axes: int | Sequence[int]) -> Ref:
        """The view whose dimension `i` is dimension `axes[i]`."""
        order = axes_of(spread(axes), self.ndim) if axes else list(range(self.ndim))[::-1]
        return self._with(emit("transpose_ref", self._token, order), [self.shape[dim] for dim in order])

    def reshape(self, *shape: Shape) -> Ref:
        """A view of the same elements in row-major order. One extent may be -1.

        A function that merges dimensions of an argument takes only a contiguous array for it.
        """
        wanted = [as_size(extent) for extent in spread(shape)]
        if (merged := self._merged(wanted)) is not None:
            return merged
        kept = [extent for extent in wanted if any(extent is own for own in self.shape) and isinstance(extent, Value)]
        sizes = [own if any(own is extent for extent in kept) else static(own) for own in self.shape]
        others = [extent for extent in wanted if not any(extent is own for own in kept)]
        resolved = iter(resolve_shape(others, math.prod(size for size in sizes if isinstance(size, int))))
        new = [extent if any(extent is own for own in kept) else next(resolved) for extent in wanted]
        if not _ends(sizes) <= _ends(new):
            self._require_dense()
        return self._sized(sizes)._reshaped(new)

    def _require_dense(self) -> None:
        if self._array and not self._array.is_dense and (launch := current().launch):
            launch.make_dense(self._array.token)

    def _merged(self, wanted: Sequence[Size]) -> Ref | None:
        """The reshape, if it just merges leading dimensions of a whole array. Their extents then stay traced."""
        count = self.ndim - len(wanted) + 1
        if not self._array or self._array.token is not self._token or not 1 <= count <= self.ndim:
            return None
        shape = [math.prod(self.shape[:count]), *self.shape[count:]]
        (first, *rest), (total, *kept) = map(formula_of, wanted), map(formula_of, shape)
        if isinstance(shape[0], int) or first not in (-1, total) or rest != kept:
            return None
        if count == 1:
            return self
        self._require_dense()
        return self._with(emit("merge_leading", self._token, count), shape)

    def view(self, dtype: object) -> Ref:
        """The same bytes as elements of another type, as NumPy's `view`. It keeps `clipped`, and the bits of a fill.

        If their size differs, the last dimension must be contiguous, and is rescaled. Larger ones must be aligned.
        """
        to, shape = as_dtype(dtype), list(self.shape)
        token = emit("reinterpret", self._token, to.element)
        if shape and to.bits != self.dtype.bits:
            own, new = (8 if it is bool_ else it.bits for it in (self.dtype, to))
            shape[-1] = shape[-1] * (own // new) if own >= new else shape[-1] // (new // own)
        view = Ref(token, to, shape)
        if self._fill is not None:
            if to.bits != self.dtype.bits:
                refuse(f"a fill of {self.dtype} is no element of {to}", "load the ref first, or pad it afterwards")
            fill = Value(emit("full", self.dtype.element, (), stored(self._fill, self.dtype)), self.dtype)
            view = view.padded(fill.view(to))
        return view.clipped() if self._clips else view

    def _reshaped(self, shape: Sequence[Size]) -> Ref:
        return self._with(emit("reshape_ref", self._token, [n if isinstance(n, int) else None for n in shape]), shape)

    def _sized(self, shape: Sequence[Size]) -> Ref:
        """This view, with the extents that have become static in its type."""
        pairs = zip(self.shape, shape, strict=True)
        return self[tuple(slice(None) if type(own) is type(new) else Span(0, new, 1) for own, new in pairs)]

    def _whole(self) -> Any:
        """The token of this view with static extents, as a tile must have."""
        # Without a launch, the builder says that they are not.
        return (self._sized(_static_shape(self.shape)) if current().launch else self)._token

    def _origin(self) -> tuple[Any, Any]:
        return self._whole(), None if self._fill is None else stored(self._fill, self.dtype)

    def _destination(self) -> tuple[Any, bool]:
        return self._whole(), self._clips

    def load(self) -> Value:
        """Reads the whole view now. Computing with a ref does so too."""
        return Value(emit("load", self._origin()), self.dtype)

    def store(self, value: Operand) -> None:
        """`self[...] = value`. It broadcasts, and is converted to this ref's type, but a float not to an integer."""
        emit("store", self._destination(), stored(value, self.dtype))

    def atomic(self, how: str, value: Operand, *, order: str = "relaxed") -> Value:
        """Combines each element into the view atomically, and gives the old contents.

        `how` is "add", "min", "max", "and", "or", "xor" or "exchange". `order` is "relaxed", "acquire", "release" or
        "acquire_release", and the scope is the whole GPU.
        """
        token = emit("atomic", self._destination(), by_sign(how, self.dtype), stored(value, self.dtype), order)
        return Value(token, self.dtype)

    def compare_and_swap(self, expected: Operand, value: Operand, *, order: str = "relaxed") -> Value:
        """Writes `value` atomically where the memory has the bits of `expected`, and gives the old contents."""
        old = emit("full", self.dtype.element, _static_shape(self.shape), stored(expected, self.dtype))
        return Value(emit("compare_and_swap", self._destination(), old, stored(value, self.dtype), order), self.dtype)

    def copy_to(self, to: Ref) -> None:
        """Copies between global and shared memory, by TMA where it can. The copy is complete when this returns."""
        check_copy(self, to)
        emit("copy", self._origin(), to._destination())

    def prefetch(self) -> None:
        """A hint to bring this view of global memory into the L2 cache. It never faults."""
        emit("prefetch", self._whole())

    def signal(self, amount: Size = 1) -> None:
        """Adds to this semaphore, one `int32` in global memory. Whoever awaits the sum sees all that came before."""
        emit("signal", self._token, size_operand(amount))

    def await_at_least(self, least: Size) -> None:
        """Waits until this semaphore holds `least`. The blocks that signal it must be able to run meanwhile."""
        emit("await_at_least", self._token, size_operand(least))

    def peer(self, rank: Size) -> Ref:
        """The same shared buffer in the block of the cluster that has this rank."""
        return self._with(emit("peer", self._token, size_operand(rank)), self.shape)

    def __repr__(self) -> str:
        return f"Ref({self.dtype}[{', '.join(str(n) if isinstance(n, int) else '?' for n in self.shape)}])"


def _augmented(name: str) -> Any:
    def operator(self: Ref, other: Operand) -> Any:
        result = getattr(self, f"__{name}__")(other)
        # Python stores it next in `x[i] += 1`, and only rebinds the name in `v += 1`.
        current().unstored = here()
        return result

    return operator


for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift":
    setattr(Ref, f"__i{_name}__", _augmented(_name))


def declare_array(shape: Sequence[int | None], dtype: DType, strides: Sequence[int | None] | None) -> Ref:
    """The kernel's next argument."""
    ref = Ref(emit("array", dtype.element, shape, strides), dtype)
    ref._array = _Array(ref._token, strides is None)
    return ref


def check_copy(source: object, to: object) -> None:
    if not isinstance(source, Ref) or not isinstance(to, Ref) or source.dtype.kind != to.dtype.kind:
        refuse(f"a copy joins two refs of one type, found {source!r} and {to!r}", "assign a value to convert it")


def _indexer(entry: Any, extent: Size) -> tuple[tuple[Any, ...], Size | None]:
    """The builder's indexer for one entry of an index, and the extent that it leaves."""
    if isinstance(entry, slice):
        if entry.start is None and entry.stop is None and entry.step is None:
            return ("all",), extent
        entry = _span(entry, extent)
    if isinstance(entry, Span):
        return ("slice", *map(size_operand, (entry.start, entry.step, entry.length))), entry.length
    if isinstance(entry, Tile):
        return ("tile", entry._token, entry.extent), entry.extent
    if is_gather(entry):
        return ("gather", (astype(entry, index) if entry.dtype.kind == "unsigned" else entry)._token), entry.size
    position = as_size(entry)
    return ("at", size_operand(extent + position if isinstance(position, int) and position < 0 else position)), None


def alloc(shape: Shape, dtype: object, *, tiling: str | None = None, over: Ref | None = None, offset: int = 0) -> Ref:
    """A buffer in the block's shared memory, whose contents start undefined.

    `tiling` pins how it is stored: "row_major", "panels16", "swizzle32", "swizzle64" or "swizzle128". With `over` it
    starts `offset` bytes into that buffer, a multiple of 128. If both are "row_major", each reads the bytes that the
    other wrote. Otherwise a write to either leaves the other undefined, unless they do not overlap.
    """
    to, under = as_dtype(dtype), None if over is None else over._token
    return Ref(emit("alloc", to.element, _static_shape(shape), tiling, under, offset), to)
