"""What the extension module raises and reports."""

import linecache
from dataclasses import dataclass, field
from typing import Literal

# Only these are read, since MLIR may name any file as a location.
TRACED_FILES: set[str] = set()


def traced_line(file: str, line: int) -> str | None:
    return (linecache.getline(file, line).rstrip() or None) if file in TRACED_FILES else None


@dataclass(frozen=True)
class Diagnostic:
    """One message of the compiler about one place. `str` gives it with its source line."""

    severity: Literal["error", "warning", "remark", "note"]
    file: str
    line: int
    column: int
    message: str
    help: str | None
    notes: tuple["Diagnostic", ...]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


class Error(Exception):
    """The base of the errors below. It is itself raised when the simulator cannot run a kernel."""


class CompileError(Error):
    """A source or an artefact was refused."""

    diagnostics: tuple[Diagnostic, ...]


class ArgumentError(Error, ValueError):
    """The arguments, the grid or the stream do not fit the kernel. Nothing was launched."""


class GpuError(Error):
    """The driver or the GPU is missing, or failed."""


class OutOfMemory(Error, MemoryError):
    """The host has too little memory for a simulation."""


class Fault(Error):
    """A kernel ran and misbehaved: one of its checks failed, or the simulator found a mistake such as a race."""

    file: str
    line: int
    column: int
    block: tuple[int, int, int]
    thread: int


class CompileWarning(UserWarning):
    """The compiler accepted something suspect."""

    diagnostic: Diagnostic
