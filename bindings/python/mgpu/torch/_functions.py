"""A function under `@mgpu.kernel` as PyTorch sees it: what a call reads, writes and returns, and its op's parameters."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu.language._dtypes import as_dtype
from mgpu.language._function import Function

if TYPE_CHECKING:
    from mgpu._native import _Kind, _Output, _Parameter

_SYMBOLIC: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_KINDS: "dict[str | None, _Kind]" = {
    "Ref": "input",
    "Value": "operand",
    "bool": "bool",
    "int": "int",
    "float": "float",
    "str": "str",
    "DType": "dtype",
    "dtype": "dtype",
}


class Effects(NamedTuple):
    """Positions count the arguments by position and then those by keyword, without `grid`."""

    written: list[int]
    # The shape and dtype of each new array that the call returns.
    new: list[tuple[tuple[Any, ...], str]]
    # Each result's position among the arguments followed by the new arrays.
    returned: list[int]
    returns_tuple: bool


def _fixed(value: Any) -> Any:
    """Reading a symbol ties the graph to its value, as a constant of the kernel must."""
    if type(value) in (tuple, list):
        return type(value)(map(_fixed, value))
    return _SYMBOLIC[type(value)](value) if type(value) in _SYMBOLIC else value


def effects(function: Function, args: Sequence[Any], keywords: Mapping[str, Any]) -> Effects:
    """Traces the call if need be. Symbolic extents stay so, unless the function asks for their values."""
    names = [name for name in keywords if name != "grid"]
    values = [*args, *(keywords[name] for name in names)]
    arrays = [position for position, value in enumerate(values) if isinstance(value, torch.Tensor)]
    if torch._guards.active_fake_mode() is None:
        traced, _, _, shapes = function._prepare(*args, **{name: keywords[name] for name in names})
    else:
        declared = inspect.signature(function).parameters
        for position, name in enumerate([*[None] * len(args), *names]):
            is_constant = name and (name not in declared or declared[name].kind is inspect.Parameter.KEYWORD_ONLY)
            if is_constant or type(values[position]) not in _SYMBOLIC:
                values[position] = _fixed(values[position])
        traced = function._trace(values, names, arrays)
        assert traced is not None, "tensors are no values of another trace"
        shapes = [tuple(map(traced.launch.evaluate, output.shape)) for output in traced.launch.outputs]
    given, kinds = traced.operands, [kind for _, kind, _ in traced.kernel._parameters]
    new = list(dict.fromkeys(number - len(given) for number in traced.returned if number >= len(given)))
    return Effects(
        [position for position, kind in zip(given, kinds, strict=False) if kind == "output"],
        [(shapes[number], traced.launch.outputs[number].dtype.name) for number in new],
        [given[it] if it < len(given) else len(values) + new.index(it - len(given)) for it in traced.returned],
        traced.returns_tuple,
    )


def new_arrays(function: Function, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """Makes the call. An op may return neither an argument nor one array twice."""
    results = function(*args, **keywords)
    results = [] if results is None else results if isinstance(results, tuple) else [results]
    given = {id(value) for value in (*args, *keywords.values())}
    return list({id(result): result for result in results if id(result) not in given}.values())


def _type_name(parameter: inspect.Parameter) -> str | None:
    """A schema is fixed before any call, so it goes by the annotation, or else by the default."""
    annotation, default = parameter.annotation, parameter.default
    if annotation is not parameter.empty:
        # It may be text that names what only a type checker imports.
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        names = {name.rpartition(".")[2] for name in re.findall(r"[\w.]+", text)} - {"None", "Optional"}
        return names.pop() if len(names) == 1 else None
    if default is parameter.empty:
        return "Value"
    if default is None:
        return None if parameter.kind is parameter.KEYWORD_ONLY else "Ref"
    return type(default).__name__


class Declared:
    """A function with the parameters of its op. It takes the required ones by position, and the others by name."""

    def __init__(self, function: Function, grid: Any, mutates: Sequence[str]) -> None:
        self.function, self.grid, self.mutates = function, grid, mutates
        self._parameters: list[_Parameter] = []
        self.positional: list[str] = []
        declared = inspect.signature(function).parameters
        self.defaults = {name: it.default for name, it in declared.items() if it.default is not it.empty}
        # A schema carries them as PyTorch's.
        self.own_dtypes = [name for name, it in declared.items() if _type_name(it) == "DType"]
        for name, parameter in declared.items():
            kind, is_optional = _KINDS.get(_type_name(parameter)), name in self.defaults
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or not kind and not is_optional:
                raise ArgumentError(
                    f"{function!r}: an op takes only tensors, numbers, strings and dtypes, and so no `{name}`: "
                    "annotate it as one, or supply it from another kernel that calls this one"
                )
            if name in mutates and kind in ("input", "operand"):
                kind = "output"
            if kind and not (kind == "operand" and is_optional):
                self._parameters.append((name, kind, is_optional))
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    self.positional.append(name)
        for name in set(mutates) - {name for name, kind, _ in self._parameters if kind == "output"}:
            raise ArgumentError(f"{function!r}: `mutates` names `{name}`, which is none of its arrays")
        self.required = [name for name, _, is_optional in self._parameters if not is_optional]
        self.leading = len(set(self.required) & set(self.positional))

    def _sort(self, args: Sequence[Any], options: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any], Effects]:
        keywords = dict(zip(self.required, args, strict=True)) | dict(options)
        keywords |= {name: as_dtype(keywords[name]) for name in self.own_dtypes if name in keywords}
        leading = [keywords.pop(name) for name in self.required[: self.leading]]
        found = effects(self.function, leading, keywords)
        for position in found.written:
            if (name := [*self.required, *options][position]) not in self.mutates:
                raise ArgumentError(f"{self.function.__name__} writes `{name}`: name that in the op's `mutates`")
        return leading, keywords, found

    def _outputs(self, *args: Any, **options: Any) -> "list[_Output]":
        new = self._sort(args, options)[2].new
        return [("out" if len(new) == 1 else f"out{number}", *array) for number, array in enumerate(new)]

    def __call__(self, *args: Any, **options: Any) -> list[Any]:
        leading, keywords, _ = self._sort(args, options)
        grid = self.grid(*leading, **keywords) if callable(self.grid) else self.grid
        return new_arrays(self.function, leading, keywords | {"grid": grid})
