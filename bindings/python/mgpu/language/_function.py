"""The decorator: traces a Python function into a kernel, for each kind of call."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, overload

from mgpu import _native
from mgpu._errors import ArgumentError, CompileError, Diagnostic
from mgpu.language import _grid
from mgpu.language._builder import Builder
from mgpu.language._captures import guards_of
from mgpu.language._carried import Carried
from mgpu.language._control import at_body
from mgpu.language._conversions import constant
from mgpu.language._dtypes import DType, as_dtype, bool_, float64, index
from mgpu.language._launch import Launch, Retrace
from mgpu.language._ref import Ref
from mgpu.language._trace import OPEN, approximate, current, here, refuse
from mgpu.language._value import Value

if TYPE_CHECKING:
    from mgpu._native import Guards, Kernel, Tuning

_OF_PYTHON: dict[type, DType] = {bool: bool_, int: index, float: float64}
_OF_THE_CALL = ("grid", "stream")
_OF_THE_COMPILER = ("bounds_checks", "allow_conversions", "allow_copy_fallback", "target")


@dataclass
class Traced:
    """One trace. `Dispatcher` reads it, and uses it for every call that it holds for."""

    mlir: str
    kernel: Kernel
    launch: Launch
    guards: Guards
    # The positions of the given arguments that the kernel takes. Its outputs follow them.
    operands: list[int]
    # Among the kernel's arguments.
    returned: list[int]
    returns_tuple: bool


class _Outline(NamedTuple):
    """All of an array that a trace may depend on."""

    shape: tuple[Any, ...]
    dtype: DType


class _Slot(NamedTuple):
    """Stands for the given argument at this position, while the call is bound to the parameters."""

    position: int


@functools.lru_cache(maxsize=1024)
def _compiled(mlir: str, name: str, options: tuple[tuple[str, object], ...]) -> Kernel:
    """A trace that gives the same text again keeps its compiled variants."""
    return _native.compile(mlir, name=f"<{name}>", **dict(options)).kernel  # type: ignore[arg-type]


def _scalar_type(value: object) -> DType | None:
    if type(value).__module__ in ("numpy", "ml_dtypes") and getattr(value, "shape", None) == ():
        return as_dtype(type(value)) if type(value).__name__ not in ("str_", "bytes_") else None
    symbolic = {"SymInt": index, "SymFloat": float64, "SymBool": bool_}
    return _OF_PYTHON.get(type(value)) or symbolic.get(type(value).__name__)


class Function(_native.Dispatcher):
    """A Python function under `@mgpu.kernel`. Call it with arrays of PyTorch, JAX, CuPy or NumPy."""

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", "kernel")
        self._options = dict(options)
        if taken := set(_OF_THE_CALL) & inspect.signature(function).parameters.keys():
            raise TypeError(
                f"`{taken.pop()}` belongs to the call, so a parameter of `{self.__name__}` needs another name"
            )

    def _trace(self, values: Sequence[Any], names: Sequence[str], arrays: Sequence[int]) -> Traced | None:
        """`values` are the arguments by position and then by keyword. Gives `None` within another function's trace."""
        if OPEN.traces and any(isinstance(value, Value | Carried) for value in values):
            return None
        signature = inspect.signature(self.__wrapped__)
        slots = [_Slot(position) for position in range(len(values))]
        count = len(values) - len(names)
        try:
            bound = signature.bind(*slots[:count], **dict(zip(names, slots[count:], strict=True)))
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        positional = [slot.position for slot in bound.args if isinstance(slot, _Slot)]
        positional += [
            slot.position
            for name, slot in bound.kwargs.items()
            if name in signature.parameters and signature.parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY
        ]
        scalars = [position for position in positional if position not in arrays and _scalar_type(values[position])]
        operands, pins, dense = sorted({*arrays, *scalars}), dict[Any, int](), set[int]()
        outlines = [_Outline(tuple(it.shape), as_dtype(it.dtype)) if i in arrays else it for i, it in enumerate(values)]
        while True:
            try:
                return self._trace_once(Launch(outlines, pins, dense), operands, bound)
            except Retrace:
                continue

    def _trace_once(self, launch: Launch, operands: list[int], bound: inspect.BoundArguments) -> Traced:
        options, name = dict(self._options), re.sub(r"\W", "_", self.__name__)
        of_compiler = tuple((option, options.pop(option)) for option in _OF_THE_COMPILER if option in options)
        is_approximate = options.pop("approximate", False)
        code = getattr(inspect.unwrap(self.__wrapped__), "__code__", None)
        place = (code.co_filename, code.co_firstlineno, 1) if code else here()
        with Builder(name, location=place, **options) as builder:
            current().launch = launch
            with at_body(self.__wrapped__):
                given = list(launch.arguments)
                for position in operands:
                    given[position] = _declare(builder, launch, position)
                    launch.refs.append(given[position]._token)
                args, keywords = _filled(bound, given)
            result = (approximate()(self.__wrapped__) if is_approximate else self.__wrapped__)(*args, **keywords)
            with at_body(self.__wrapped__):
                returned = _returned(result, launch)
        constants = [value for position, value in enumerate(launch.arguments) if position not in operands]
        guards, kernel = guards_of(self.__wrapped__, *constants), _compiled(builder.mlir, name, of_compiler)
        return Traced(builder.mlir, kernel, launch, guards, operands, returned, isinstance(result, tuple | list))

    def _inline(self, *args: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*args, **keywords)

    def _name_argument(self, count: int, keywords: Mapping[str, object] | None, position: int) -> str:
        """The first `count` arguments came by position."""
        parameters = inspect.signature(self.__wrapped__).parameters.values()
        named = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)][:count]
        names = dict([*enumerate(named), *enumerate((it for it in keywords or () if it not in _OF_THE_CALL), count)])
        return f"{self.__name__}: " + (f"`{names[position]}`" if position in names else f"argument {position}")

    def _zero(self, array: Any, stream: object) -> None:
        _fill_with_zeros(array.reshape(-1), stream=stream)

    def _call_under_jax(self, *args: Any, **keywords: Any) -> Any:
        from mgpu.language._under_jax import call, is_traced_number

        try:
            prepared = self._prepare(*args, **keywords)
        except CompileError as error:
            values = [*args, *(value for key, value in keywords.items() if key not in _OF_THE_CALL)]
            for position in (position for position, value in enumerate(values) if is_traced_number(value)):
                note = "is traced by JAX, so it arrives as an array; make it a constant with `static_argnames`"
                error.args = (f"{error}\n  note: {self._name_argument(len(args), keywords, position)} {note}",)
            raise
        return call(self.__name__, *prepared)

    def _on_kernel(self, method: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Calls a method of the `Kernel` that this call would launch."""
        traced, values, grid, shapes = self._prepare(*args, **keywords)
        given = [values[position] for position in traced.operands]
        if (jax := sys.modules.get("jax")) and any(isinstance(it, jax.Array) for it in given):
            dtypes = (output.dtype.name for output in traced.launch.outputs)
            outputs = list(map(jax.numpy.zeros, shapes, dtypes))
        else:
            outputs = self._allocate(*args, **keywords)
        if isinstance(grid, ArgumentError) and (method == "tune" or keywords.get("grid") is not None):
            raise grid
        rest = {"stream": keywords.get("stream")} if method == "tune" else {}
        return getattr(traced.kernel, method)(
            *given, *outputs, grid=None if isinstance(grid, ArgumentError) else grid, **rest
        )

    def mlir(self, *args: Any, **keywords: Any) -> str:
        """The text that a call with these arguments traces, which `mgpu.compile` and the commands also read."""
        text: str = self._prepare(*args, **keywords)[0].mlir
        return text

    def ptx(self, *args: Any, **keywords: Any) -> str:
        """The PTX that a call with these arguments runs."""
        return str(self._on_kernel("ptx", args, keywords))

    def remarks(self, *args: Any, **keywords: Any) -> tuple[Diagnostic, ...]:
        """What the compiler chose for that call, and why."""
        return tuple(self._on_kernel("remarks", args, keywords))

    def plan(self, *args: Any, **keywords: Any) -> dict[str, int]:
        """The choices of that call's plan."""
        return dict(self._on_kernel("plan", args, keywords))

    def load(self, *args: Any, **keywords: Any) -> None:
        """Traces, compiles and loads what that call runs, so that the call does not wait."""
        self._on_kernel("load", args, keywords)

    def tune(self, *args: Any, **keywords: Any) -> Tuning:
        """Finds the fastest plan for that call, which later calls of its size then take. It changes no array."""
        tuning: Tuning = self._on_kernel("tune", args, keywords)
        return tuning

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By its name, as a function is; or else with the function that it was made of."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        if isinstance(found, Function) and found.__wrapped__ is self.__wrapped__:
            return _with_options, (found, self._options)
        return Function, (self.__wrapped__, self._options)

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(f"declare the grid with `ml.grid`, or pass it by name: `{self.__name__}(..., grid=...)`")

    def __copy__(self) -> Function:
        return self

    def __deepcopy__(self, _: object) -> Function:
        return self

    def __repr__(self) -> str:
        return f"<mgpu.Function {self.__name__}{inspect.signature(self.__wrapped__)}>"


def _with_options(function: Function, options: Mapping[str, Any]) -> Function:
    return Function(function.__wrapped__, options)


def _declare(builder: Builder, launch: Launch, position: int) -> Ref | Value:
    given = launch.arguments[position]
    if not isinstance(given, _Outline):
        scalar = builder.scalar(_scalar_type(given))
        formula = ("scalar", position) if scalar.dtype in (index, bool_) else None
        return Value(scalar._token, scalar.dtype, formula, is_weak=type(given).__name__ in ("float", "SymFloat"))
    formulas = [("extent", position, dim) for dim in range(len(given.shape))]
    ref = builder.array([launch.pins.get(formula) for formula in formulas], given.dtype, launch.strides(len(formulas)))
    for extent, own in zip(ref.shape, formulas, strict=True):
        if isinstance(extent, Value):
            extent._formula = own
    return ref


def _filled(bound: inspect.BoundArguments, given: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The function's arguments. A number is a traced value, unless its parameter is keyword-only, even as a default."""
    call = inspect.BoundArguments(bound.signature, bound.arguments.copy())
    for name, parameter in bound.signature.parameters.items():
        dtype = _scalar_type(parameter.default)
        if dtype and name not in call.arguments and parameter.kind is not parameter.KEYWORD_ONLY:
            is_weak = type(parameter.default) is float
            number = parameter.default if type(parameter.default) in _OF_PYTHON else parameter.default.item()
            value = constant(number, dtype)
            call.arguments[name] = Value(
                value._token, dtype, int(number) if dtype in (index, bool_) else None, is_weak=is_weak
            )
    call.apply_defaults()

    def fill(argument: Any) -> Any:
        return given[argument.position] if isinstance(argument, _Slot) else argument

    return [fill(it) for it in call.args], {name: fill(it) for name, it in call.kwargs.items()}


def _returned(result: Any, launch: Launch) -> list[int]:
    parts = result if isinstance(result, tuple | list) else [] if result is None else [result]
    for part in parts:
        if not isinstance(part, Ref) or part._token not in launch.refs:
            refuse(
                f"a kernel returns whole arrays, and this one returns {part!r}",
                "declare an `output`, store into it, and return that",
            )
    return [launch.refs.index(part._token) for part in parts]


@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def kernel(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    semantics: str = "block",
    approximate: bool = False,
    plan: Mapping[str, int] | None = None,
    threads: int | None = None,
    cluster: int | Sequence[int] | None = None,
    resident_blocks: int | None = None,
    bounds_checks: bool = True,
    allow_conversions: bool = True,
    allow_copy_fallback: bool = True,
    target: str | None = None,
) -> Function | Callable[[Callable[..., Any]], Function]:
    """Makes a kernel of a function that is written with `mgpu.language`.

    Arrays arrive as refs, and numbers as traced scalars. Keyword-only parameters, and arguments of any other type, are
    constants. The function is traced once for each set of constants, element types and ranks.
    """
    options = {name: value for name, value in locals().items() if name != "function"}
    options["plan"] = None if plan is None else dict(plan)
    return functools.partial(Function, options=options) if function is None else Function(function, options)


@kernel
def _fill_with_zeros(flat: Ref) -> None:
    flat.clipped()[_grid.grid(flat.tiles(0, 4096))] = 0
