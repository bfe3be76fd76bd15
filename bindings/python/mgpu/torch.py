"""Kernels as PyTorch's custom ops, which `torch.compile` can trace. `import mgpu` does not import this module."""

from collections.abc import Callable
from typing import TYPE_CHECKING, overload

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu._native import Kernel, gradient_objection

if TYPE_CHECKING:
    from mgpu._native import _Entry, _Grid

__all__ = ["custom_op"]

_ARRAYS = ("input", "operand", "output", "workspace")
# A symbolic integer lets one graph serve all values, such as the sizes of dynamic shapes.
_TYPES = {
    "input": "Tensor",
    "operand": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "dtype": "ScalarType",
}
# By the op's name. A registration lasts as long as its library.
_GUARDS: dict[str, object] = {}


@overload
def custom_op(name: str, kernel: Kernel, *, grid: "_Grid | Callable[..., _Grid]") -> Callable[..., None]: ...
@overload
def custom_op(name: str, kernel: "_Entry") -> Callable[..., None]: ...
def custom_op(
    name: str, kernel: "Kernel | _Entry", *, grid: "_Grid | Callable[..., _Grid] | None" = None
) -> Callable[..., None]:
    """Registers a kernel, or an entry of the library, as the op `name`, which has the form `namespace::op`.

    The op takes the arguments of the kernel, or the arrays and options of the entry, and returns nothing. A kernel
    needs a `grid`: a fixed one, or a function of the op's arguments, which is called for each launch.
    """
    launch = _launcher(kernel, grid)
    written = [parameter for parameter, kind, _ in kernel._parameters if kind in ("output", "workspace")]
    if not written:
        raise ArgumentError(f"{kernel!r} writes no array, so torch.compile would drop every call of it")
    _GUARDS.pop(name, None)
    op = torch.library.custom_op(name, launch, mutates_args=written, schema=_schema(kernel))
    op.register_fake(lambda *args, **options: None)
    _GUARDS[name] = _guard_gradients(name, op, kernel)
    # PyTorch mishandles a mutated argument that has a default, so arrays that are left out are passed as None.
    absent = tuple(None for _, kind, _ in kernel._parameters if kind in _ARRAYS)
    kinds = [(parameter, kind) for parameter, kind, _ in kernel._parameters]
    floats = [(position, parameter) for position, (parameter, kind) in enumerate(kinds) if kind == "float"]

    def call(*args: object, **options: object) -> None:
        # PyTorch turns a tensor into a number before the op sees it.
        for position, parameter in floats:
            number = args[position] if position < len(args) else options.get(parameter)
            if isinstance(number, torch.Tensor) and (objection := gradient_objection(number)):
                outputs = (arg for (_, kind), arg in zip(kinds, args, strict=False) if kind == "output")
                if any(isinstance(out, torch.Tensor) and out.is_floating_point() for out in outputs):
                    raise ArgumentError(f"{name}: `{parameter}` {objection}")
        op(*args, *absent[len(args) :], **options)

    return call


def _guard_gradients(name: str, op: Callable[..., None], kernel: "Kernel | _Entry") -> object:
    """Has the op refuse what a plain call does. PyTorch hides gradients from the call that it makes."""
    parameters = kernel._parameters

    def guard(*args: object, **options: object) -> None:
        floats = [
            (parameter, kind, arg)
            for (parameter, kind, _), arg in zip(parameters, args, strict=False)
            if isinstance(arg, torch.Tensor) and arg.is_floating_point()
        ]
        if any(kind == "output" for _, kind, _ in floats):
            for parameter, _, tensor in floats:
                if objection := gradient_objection(tensor):
                    raise ArgumentError(f"{name}: `{parameter}` {objection}")
        with torch._C._AutoDispatchBelowAutograd():
            op(*args, **options)

    namespace, short = name.split("::")
    library = torch.library.Library(namespace, "IMPL")
    for key in "AutogradCPU", "AutogradCUDA":
        library.impl(short, torch.compiler.disable(guard), key)
    return library


def _launcher(kernel: "Kernel | _Entry", grid: "_Grid | Callable[..., _Grid] | None") -> Callable[..., None]:
    if isinstance(kernel, Kernel):
        if grid is None:
            raise ArgumentError(f"{kernel!r} needs a `grid`: a fixed one, or a function of its arguments")
        return lambda *args: kernel(*args, grid=grid(*args) if callable(grid) else grid)
    if not hasattr(kernel, "_parameters"):
        raise ArgumentError(f"{kernel!r} is neither an `mgpu.Kernel` nor an entry of `mgpu.kernels`")
    if grid is not None:
        raise ArgumentError(f"{kernel!r} chooses its own grid: leave `grid` out")
    return lambda *arrays, **options: (kernel(*arrays, **options), None)[1]


def _schema(kernel: "Kernel | _Entry") -> str:
    positional: list[str] = []
    options: list[str] = []
    for position, (name, kind, optional) in enumerate(kernel._parameters):
        spelt = f"Tensor(a{position}!)" if kind in ("output", "workspace") else _TYPES[kind]
        if optional and kind not in _ARRAYS:
            options.append(f"{spelt}? {name}=None")
        else:
            positional.append(f"{spelt}{'?' if optional else ''} {name}")
    return f"({', '.join([*positional, '*', *options] if options else positional)}) -> ()"
