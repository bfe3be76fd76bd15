"""Plain calls of functions under `@mgpu.kernel`, as ops that `torch.compile` and `torch.export` record.

What a function writes and returns depends on its arguments, so no schema fits all its calls. Two ops serve all
functions: they take lists of tensors, and JSON that names the function and says which argument is which.
"""

import functools
import json
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu._native import gradient_objection
from mgpu.language._dtypes import DType, as_dtype
from mgpu.language._function import Function
from mgpu.torch._functions import effects, new_arrays

# A graph holds only the name, so the function is kept here.
_FUNCTIONS: dict[str, Function] = {}
_NAMING = threading.Lock()
# A graph holds none of our types, so `(_OWN_DTYPE, name)` stands for one.
_OWN_DTYPE = "mgpu.language.DType"
_LITERALS = (type(None), bool, int, float, str, torch.dtype, torch.SymInt, torch.SymFloat, torch.SymBool)


def _find(name: str) -> Function:
    """A program that another process has exported finds the function in its module."""
    if name not in _FUNCTIONS:
        module, _, path = name.partition(":")
        found = functools.reduce(
            lambda scope, part: getattr(scope, part, None), path.split("."), sys.modules.get(module)
        )
        if not isinstance(found, Function):
            raise ArgumentError(f"the program calls the kernel `{path}` of `{module}`: import that module first")
        return found
    return _FUNCTIONS[name]


def _read(call: str, **lists: Sequence[Any]) -> tuple[Function, list[Any], dict[str, Any]]:
    def value(form: Any) -> Any:
        match form:
            case ["tuple" | "list" as kind, *items]:
                return (tuple if kind == "tuple" else list)(map(value, items))
            case ["dtype", name]:
                return getattr(torch, name)
            case ["own dtype", name]:
                return as_dtype(name)
            case [kind, position]:
                return lists[kind][position]
        return form

    name, args, keywords = json.loads(call)
    return _find(name), list(map(value, args)), {key: value(form) for key, form in keywords.items()}


def _run(inputs: list[Any], integers: list[int], call: str) -> list[Any]:
    return new_arrays(*_read(call, inputs=inputs, integers=integers))


def _fake(inputs: list[Any], integers: list[int], call: str) -> list[Any]:
    return _allocate(inputs[0], effects(*_read(call, inputs=inputs, integers=integers)).new)


def _run_writing(inputs: list[Any], written: list[Any], integers: list[int], call: str) -> None:
    """PyTorch lets no op that writes return a list, so any new arrays are copied into the last of `written`."""
    results = new_arrays(*_read(call, inputs=inputs, written=written, integers=integers))
    for result, into in zip(reversed(results), reversed(written), strict=False):
        into.copy_(result)


def _allocate(like: Any, new: Sequence[tuple[tuple[Any, ...], str]]) -> list[Any]:
    return [like.new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in new]


_RETURNING = torch.library.custom_op(
    "mgpu::call", _run, mutates_args=(), schema="(Tensor[] inputs, SymInt[] integers, str call) -> Tensor[]"
)
_RETURNING.register_fake(_fake)
_WRITING = torch.library.custom_op(
    "mgpu::call_writing",
    _run_writing,
    mutates_args=["written"],
    schema="(Tensor[] inputs, Tensor(a!)[] written, SymInt[] integers, str call) -> ()",
)


def _packed(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_packed(item) for item in value])
    return (_OWN_DTYPE, value.name) if isinstance(value, DType) else value


def _unpacked(value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return value
    if value and isinstance(value[0], str) and value[0] == _OWN_DTYPE:
        return as_dtype(value[1])
    return (tuple if isinstance(value, tuple) else list)(map(_unpacked, value))


def _record(name: str, /, *args: Any, **keywords: Any) -> Any:
    function, args, keywords = _FUNCTIONS[name], _unpacked(args), {key: _unpacked(it) for key, it in keywords.items()}
    found = effects(function, args, keywords)
    values = [*args, *(value for key, value in keywords.items() if key != "grid")]
    written = [values[position] for position in found.written]
    if not written and not found.new:
        problem = "writes no array, so a graph would drop the call: wrap it in `torch.compiler.disable`"
        raise ArgumentError(f"{function.__name__} {problem}")
    dtypes = [*(array.dtype for array in written), *(getattr(torch, dtype) for _, dtype in found.new)]
    for position, value in enumerate(values if any(dtype.is_floating_point for dtype in dtypes) else ()):
        if isinstance(value, torch.Tensor) and (objection := gradient_objection(value)):
            raise ArgumentError(f"{function._name_argument(len(args), keywords, position)} {objection}")

    lists: dict[str, list[Any]] = {"inputs": [], "written": [], "integers": []}

    def form(value: Any) -> Any:
        if isinstance(value, torch.Tensor | torch.SymInt):
            is_written = any(value is array for array in written)
            kind = "integers" if isinstance(value, torch.SymInt) else "written" if is_written else "inputs"
            lists[kind].append(value)
            return [kind, len(lists[kind]) - 1]
        if isinstance(value, tuple | list):
            return ["tuple" if isinstance(value, tuple) else "list", *map(form, value)]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        if isinstance(value, DType):
            return ["own dtype", value.name]
        return float(value) if type(value) is torch.SymFloat else bool(value) if type(value) is torch.SymBool else value

    call = json.dumps([name, list(map(form, args)), {key: form(value) for key, value in keywords.items()}])
    if written:
        new = _allocate(written[0].detach(), found.new)
        _WRITING(lists["inputs"], lists["written"] + new, lists["integers"], call)
    else:
        new = _RETURNING(lists["inputs"], lists["integers"], call)
    results = [[*values, *new][position] for position in found.returned]
    return tuple(results) if found.returns_tuple else results[0] if results else None


# Dynamo cannot follow a function's trace, so it leaves this to the tracer that comes after it.
torch.compiler.allow_in_graph(_record)
# Where a graph breaks at a call, PyTorch 2.11 would otherwise compile the frames of that trace.
Function._trace = torch.compiler.disable(Function._trace)  # type: ignore[method-assign]


def _is_literal(value: object) -> bool:
    if type(value) in (tuple, list):
        return all(_is_literal(item) for item in value)  # type: ignore[attr-defined]
    return type(value) in _LITERALS or isinstance(value, DType)


def stand_in(function: Function) -> Callable[..., Any]:
    """What a tracer follows in the place of a plain call. One that a graph cannot hold runs outside of the graph."""
    name = f"{function.__module__}:{getattr(function, '__qualname__', function.__name__)}"
    with _NAMING:
        name += f"#{len(_FUNCTIONS)}" if name in _FUNCTIONS else ""
        _FUNCTIONS[name] = function
    untraced = torch.compiler.disable(lambda *args, **keywords: function(*args, **keywords))

    def call(*args: object, **keywords: object) -> Any:
        others = [value for value in (*args, *keywords.values()) if not isinstance(value, torch.Tensor)]
        has_tensor = len(others) < len(args) + len(keywords)
        if has_tensor and keywords.get("stream") is None and _is_literal(others):
            return _record(
                name, *_packed(args), **{key: _packed(it) for key, it in keywords.items() if key != "stream"}
            )
        return untraced(*args, **keywords)

    return call
