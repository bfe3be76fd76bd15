from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, Self, SupportsIndex, TypeAlias, final, type_check_only

from mgpu._errors import Diagnostic

@type_check_only
class _HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

_Stream: TypeAlias = int | _HasCudaStream
_Grid: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | list[int]
_Kind: TypeAlias = Literal["input", "operand", "output", "workspace", "bool", "int", "float", "str", "dtype"]
# A name, a kind, and whether it may be left out.
_Parameter: TypeAlias = tuple[str, _Kind, bool]
# A name, a shape, and NumPy's name for a dtype.
_Output: TypeAlias = tuple[str, tuple[Any, ...], str]

__version__: str

@final
class Kernel:
    """A kernel, with the variants of it that have been compiled."""

    @property
    def name(self) -> str: ...
    @property
    def _parameters(self) -> list[_Parameter]: ...
    def _to_bytes(self) -> bytes: ...
    @property
    def variants(self) -> int:
        """How many variants have been compiled, or how many its artefact holds."""

    def __call__(self, *args: object, grid: _Grid, stream: _Stream | None = None) -> Any:
        """Enqueues the kernel on the arrays' GPU and does not wait. On host arrays, runs it in the simulator.

        It returns `None`, except that it returns a new array for each JAX array that the kernel writes.
        """

    def load(self, *args: object, grid: _Grid | None = None) -> None:
        """Compiles and loads the variant that a call with these arguments runs, so that the call does not wait."""

    def ptx(self, *args: object, grid: _Grid | None = None) -> str:
        """The PTX of the variant that a call with these arguments runs."""

    def remarks(self, *args: object, grid: _Grid | None = None) -> tuple[Diagnostic, ...]:
        """What the compiler chose for that variant, and why."""

    def plan(self, *args: object, grid: _Grid | None = None) -> dict[str, int]:
        """The choices of that variant's plan."""

    def tune(self, *args: object, grid: _Grid, stream: _Stream | None = None) -> Tuning:
        """Finds the fastest plan for this call, which later calls of its size then take. The arrays do not change."""

@final
class Tuning:
    """What `Kernel.tune` found."""

    @property
    def plan(self) -> dict[str, int]:
        """The fastest plan, with all its choices."""

    @property
    def pins(self) -> dict[str, int]:
        """The pins that lead the compiler to it. Empty if the default plan won."""

    @property
    def time(self) -> float:
        """The seconds of one launch under that plan."""

    @property
    def default_time(self) -> float:
        """The seconds of one launch under the default plan."""

    @property
    def timed(self) -> int:
        """How many plans were timed, the default included."""

@final
class Module:
    """The kernels of one source or artefact."""

    @property
    def kernel(self) -> Kernel:
        """The kernel of a module that has just one."""

    @property
    def kernels(self) -> tuple[Kernel, ...]: ...
    def __getitem__(self, name: str, /) -> Kernel: ...
    def save(self, path: str | PathLike[str]) -> None:
        """Writes an artefact, with a typical and a general variant of each kernel."""

@final
class Profiler:
    """Times the ranges of each kernel that this thread calls within its `with` block. Each call then waits.

    At the end of the block it writes a trace to `path`. `str` gives a table of the cycles in each range.
    """

    def __new__(cls, path: str | PathLike[str] | None = None, *, blocks: int = ..., ranges: int = ...) -> Self:
        """Of each launch it records the first `blocks` blocks, which share room for `ranges` ranges."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    @property
    def dropped_events(self) -> int:
        """The beginnings and ends of ranges that found no room."""

    def to_json(self) -> str:
        """The trace so far, in Chrome's format."""

@final
class Xla:
    """What `mgpu._jax` needs to emit custom calls."""

    @staticmethod
    def handlers() -> list[object]:
        """Capsules for a CPU, for a GPU, and for a GPU outside of graphs."""

    @staticmethod
    def identity(kernel: Kernel) -> int:
        """It is the same for all objects that stand for one kernel, as long as any of them lives."""

    @staticmethod
    def grid(grid: object) -> tuple[int, int, int]: ...
    @staticmethod
    def parameters(kernel: Kernel) -> list[tuple[str, list[int | None], bool, bool] | None]:
        """Of each array: its element, the strides that its type fixes, and whether it is read and written."""

    @staticmethod
    def refuse(kernel: Kernel, position: int, problem: str) -> Exception: ...
    @staticmethod
    def check(
        json: bytes, kernel: Kernel | None, types: list[tuple[int, str, tuple[int, ...]]], ordinal: int | None
    ) -> tuple[int, str, int] | None:
        """Checks a call on buffers of these types. It gives the position, dtype and length of a missing workspace."""

    @staticmethod
    def is_profiling() -> bool: ...
    @staticmethod
    def take_failure(message: str) -> Exception | None:
        """The error of a handler that XLA's `message` quotes. It is then kept no longer."""

def compile(
    source: str | bytes,
    *,
    name: str = "<string>",
    bounds_checks: bool = True,
    allow_conversions: bool = True,
    allow_copy_fallback: bool = True,
    plan: Mapping[str, int] | None = None,
    block: int | Sequence[int] | None = None,
    target: str | None = None,
) -> Module:
    """Verifies MLIR text or bytecode, or reads an artefact. Each kernel is compiled when it is first called."""

def load(
    path: str | PathLike[str],
    *,
    bounds_checks: bool = True,
    allow_conversions: bool = True,
    allow_copy_fallback: bool = True,
    plan: Mapping[str, int] | None = None,
    block: int | Sequence[int] | None = None,
    target: str | None = None,
) -> Module:
    """Like `compile`, from a file."""

def compile_times() -> dict[str, float]:
    """The seconds that this process has spent in each phase of compiling."""

def synchronize() -> None:
    """Waits for all work on each GPU that mgpu has used, and raises a `Fault` if a kernel recorded one."""

def check() -> None:
    """Raises a `Fault` if a kernel has recorded one so far. It waits only then."""

def gradient_objection(tensor: object) -> str | None:
    """Why a kernel that writes floats cannot take `tensor` now, if it cannot. It goes on from the argument's name."""

def print_faults() -> int:
    """Prints the faults that nobody has asked for, and gives the exit status that they call for."""

@type_check_only
class _Callable(Protocol):
    """What `mgpu.torch.custom_op` takes. `_outputs` describes the arrays that a call allocates and returns."""

    @property
    def _parameters(self) -> list[_Parameter]: ...
    def _outputs(self, *args: Any, **options: Any) -> list[_Output]: ...
    def __call__(self, *args: Any, **options: Any) -> Any: ...

@type_check_only
class _Entry(_Callable, Protocol):
    @property
    def _choices(self) -> list[tuple[str, list[str]]]: ...
    @property
    def __name__(self) -> str: ...
    def __hash__(self) -> int: ...
    def load(self, *args: Any, **options: Any) -> None: ...
    def remarks(self, *args: Any, **options: Any) -> tuple[Diagnostic, ...]: ...

def library() -> list[tuple[str, _Entry]]: ...

# What `mgpu.language` is built on. src/builder and src/function describe it.

class Token:
    element: str
    shape: list[Any]
    is_shared: bool

class Guards:
    def __len__(self) -> int: ...
    def item(self, holder: dict[str, Any], name: str) -> None: ...
    def attribute(self, holder: object, name: str) -> None: ...
    def contents(self, holder: dict[Any, Any] | list[Any]) -> None: ...
    def call(self, holds: Callable[[], object]) -> None: ...
    def never(self) -> None: ...

class Dispatcher:
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...
    def _allocate(self, *args: Any, **keywords: Any) -> list[Any]: ...
    def _prepare(self, *args: Any, **keywords: Any) -> tuple[Any, tuple[Any, ...], Any, list[tuple[int, ...]]]: ...

def begin_kernel(
    place: tuple[str, int, int],
    name: str,
    semantics: str,
    threads: int | None,
    cluster: list[int] | None,
    resident_blocks: int | None,
    plan: Mapping[str, int] | None,
) -> None: ...
def emit(place: tuple[str, int, int], liberties: list[str], name: str, args: tuple[object, ...]) -> Any: ...
def finish_kernel() -> str: ...
def abandon_kernel() -> None: ...
def mistake(place: tuple[str, int, int], message: str, help: str) -> Exception: ...
