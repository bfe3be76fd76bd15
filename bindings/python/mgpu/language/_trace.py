"""The kernel that this thread is building, and the line of the author's that each op belongs to."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from mgpu import _errors, _native
from mgpu.language._rebinding import outer_names

if TYPE_CHECKING:
    from mgpu.language._launch import Launch

Place = tuple[str, int, int]
T = TypeVar("T")

# The packages whose frames lie between the author's code and an op.
_BETWEEN = ("mgpu", "contextlib", "numpy")
AS_DECORATOR = "it is a decorator: write it after `@`, above a function that holds the body"


@dataclass
class Trace:
    # What the host does for a call. A kernel that `Builder` makes has none.
    launch: Launch | None = None
    liberties: list[str] = field(default_factory=list)
    # One object for each region that is open.
    regions: list[object] = field(default_factory=list)
    # A frontend's location, which stands in for Python's.
    place: Place | None = None
    # The frame that opened it.
    opener: FrameType | None = None
    # Of an augmented assignment to a ref, until its result is stored.
    unstored: Place | None = None
    # The loops and branches that have not been given a body, with their places.
    bodiless: dict[object, Place] = field(default_factory=dict)

    def check_stored(self) -> None:
        if self.unstored:
            raise _native.mistake(
                self.unstored,
                "an augmented assignment to a name that holds a ref could mean a store or a new value",
                "write `v = v + ...` for a new value, or `v[...] += ...` to store",
            )

    def check_complete(self) -> None:
        self.check_stored()
        for place in self.bodiless.values():
            raise _native.mistake(place, "this loop or branch is never given a body", AS_DECORATOR)


class _Open(threading.local):
    def __init__(self) -> None:
        self.traces: list[Trace] = []


OPEN = _Open()


@lru_cache(maxsize=256)
def _columns(code: CodeType, file: str) -> list[int | None]:
    """Of each instruction. Code objects of different files may be equal."""
    _errors.TRACED_FILES.add(file)
    return [column for _, _, column, _ in code.co_positions()]


def _is_between(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _BETWEEN


def here() -> Place:
    """The file, line and column that new ops get: those of `located`, or where the author's code calls ours."""
    if OPEN.traces and (place := OPEN.traces[-1].place):
        return place
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_between(frame):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return file, frame.f_lineno or 1, (_columns(frame.f_code, file)[frame.f_lasti // 2] or 0) + 1


def refuse(message: str, way_out: str) -> NoReturn:
    """Raises a `CompileError` at `here()`, as the builder does for a mistake."""
    raise _native.mistake(here(), message, way_out)


def current() -> Trace:
    if not OPEN.traces:
        refuse("this belongs in a kernel, and none is being traced", "call it from a function under `@mgpu.kernel`")
    return OPEN.traces[-1]


def emit(name: str, *args: object) -> Any:
    """Makes a call of the Rust builder."""
    trace = current()
    trace.check_stored()
    return _native.emit(here(), trace.liberties, name, args)


def _author_s_frames() -> list[FrameType]:
    """Those that are running within this trace."""
    frames, opener = [sys._getframe(1)], current().opener
    while frames[-1] is not opener and (caller := frames[-1].f_back):
        frames.append(caller)
    return [frame for frame in frames if not _is_between(frame)]


def region(body: Callable[..., T]) -> Callable[..., T]:
    """`body`, as the builder calls it for the ops of a region."""

    def enter(*args: Any) -> T:
        regions, frames = current().regions, _author_s_frames()
        before = outer_names(frames)
        regions.append(object())
        try:
            result = body(*args)
        finally:
            regions.pop()
        current().check_stored()
        for key, value in outer_names(frames).items():
            if value is not before[key]:
                refuse(
                    f"this body rebinds `{key[1]}`, but it runs just once, while the kernel is traced",
                    "carry the value with `fold` or `while_loop`, or return it from `if_else`",
                )
        return result

    return enter


@contextmanager
def located(file: str, line: int, column: int = 1) -> Iterator[None]:
    """Gives the ops of a `with` block a frontend's own location, for errors, faults and line tables."""
    trace = current()
    outer, trace.place = trace.place, (file, line, column)
    try:
        yield
    finally:
        trace.place = outer


@contextmanager
def _with_liberties(*names: str) -> Iterator[None]:
    trace = current()
    outer, trace.liberties = trace.liberties, [*trace.liberties, *names]
    try:
        yield
    finally:
        trace.liberties = outer


@contextmanager
def approximate() -> Iterator[None]:
    """Within this `with` block, functions and divisions are the hardware's approximations, and `a * b + c` is fused."""
    with _with_liberties("approximate", "fma"):
        yield


@contextmanager
def fused() -> Iterator[None]:
    """Within this `with` block, `a * b + c` may be rounded once."""
    with _with_liberties("fma"):
        yield


@contextmanager
def tf32() -> Iterator[None]:
    """Within this `with` block, products of float32 round their factors to tf32, for the tensor cores."""
    with _with_liberties("tf32"):
        yield


@contextmanager
def fast_accumulation() -> Iterator[None]:
    """Within this `with` block, products of fp8 keep their sums in about 14 bits for all of K."""
    with _with_liberties("fast_accumulation"):
        yield
