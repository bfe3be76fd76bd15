"""Registers kernels as custom ops, and hands plain calls of entries to ops of their own."""

import functools
import importlib
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu._native import Kernel, gradient_objection
from mgpu._signatures import ARRAY_KINDS
from mgpu.language._dtypes import DType
from mgpu.language._function import Function
from mgpu.torch import _gradients, _plain_calls
from mgpu.torch._functions import Declared
from mgpu.torch._overloads import WRITTEN, Allocating, Launch, Overload, is_entry

if TYPE_CHECKING:
    from mgpu._native import _Callable, _Entry, _Grid

# By name. A registration lasts as long as its op.
_OPS: dict[str, "CustomOp"] = {}
# Set while a call is handed to an op, so that one which no op takes comes back as the refusal that it was.
_HANDING_OVER = threading.local()


def custom_op(
    name: str,
    kernel: "Function | _Entry | Kernel",
    *,
    grid: "_Grid | Callable[..., _Grid] | None" = None,
    allocate: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    gradients: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    mutates: Sequence[str] = (),
) -> "CustomOp":
    """Registers a traced function, an entry of the library or a `Kernel` as the op `name`, as in `namespace::op`.

    A `Kernel` needs a `grid`: a fixed one, or a function of its arguments. With `allocate`, which is a function of the
    others, the op allocates and returns the arrays that the kernel writes. `mutates` names the arguments that a traced
    function writes.

    `backward` gets what its parameters name: an input, an output, or as `grad_NAME` an output's gradient, with `grad`
    for that of the first. It returns the gradients of the inputs that `gradients` names, or else of all float arrays.
    `outputs` gives the outputs other names.
    """
    definition: dict[str, Any] = {
        "grid": grid,
        "allocate": allocate,
        "backward": backward,
        "gradients": gradients,
        "outputs": outputs,
    }
    _OPS[name] = CustomOp(name, kernel, definition | {"mutates": tuple(mutates)})
    return _OPS[name]


class CustomOp:
    """What `custom_op` gives. It returns the outputs that are left out, and nothing if it is passed them."""

    def __init__(self, name: str, kernel: Any, definition: dict[str, Any]) -> None:
        target = _target(kernel, definition["grid"], definition["allocate"], definition["mutates"])
        backward, outputs = definition["backward"], definition["outputs"]
        self.name, self._kernel, self._definition = name, kernel, definition
        self._parameters = parameters = tuple(target._parameters)
        self._positional = tuple(key for key, kind, optional in parameters if kind in ARRAY_KINDS or not optional)
        # A schema takes `None` for an argument that is left out.
        self._never_none: tuple[str, ...] = ()
        if isinstance(target, Declared):
            self._positional = tuple(target.positional)
            self._never_none = tuple(key for key, default in target.defaults.items() if default is not None)
        self._names = tuple(key for key, _, _ in parameters)
        self._floats = tuple(key for key, kind, _ in parameters if kind == "float")
        self._dtypes = tuple(key for key, kind, _ in parameters if kind == "dtype")
        self._written = tuple(key for key, kind, _ in parameters if kind in WRITTEN)
        self._outputs = tuple((key, optional) for key, kind, optional in parameters if kind == "output")

        can_return = is_entry(kernel) or not self._written
        if backward is None and definition["gradients"] is not None:
            raise ArgumentError(f"{name}: `gradients` names what a `backward` returns, and there is none")
        if backward is not None and not can_return:
            way_out = "give it `allocate`" if isinstance(kernel, Kernel) else "have it return its results"
            raise ArgumentError(f"{name}: an op that writes its arguments can have no `backward`: {way_out}")
        if outputs is None and isinstance(target, Allocating):
            outputs = target.outputs
        for overload in _OPS.pop(name)._overloads() if name in _OPS else ():
            overload.guard = None
        self._writing = self._returning = None
        if self._written and backward is None:
            self._writing = Overload(name, target, outputs, writes=True)
        if can_return:
            self._returning = Overload(name if self._writing is None else f"{name}.returning", target, outputs)
        if backward is None:
            for overload in self._overloads():
                overload.refuse_gradients()
        elif self._returning is not None:
            if isinstance(backward, Kernel):
                raise ArgumentError(f"{name}: make {backward!r} an op with `grid` and `allocate`, and pass that")
            if is_entry(backward):
                backward = custom_op(f"{name}_backward", cast("_Entry", backward))
            _gradients.register(self._returning, backward, definition["gradients"])

    def _overloads(self) -> list[Overload]:
        return [it for it in (self._writing, self._returning) if it is not None]

    def __call__(self, *args: object, **keywords: object) -> Any:
        values = self._bind(args, keywords)
        overload = self._choose(values)
        if overload is None:
            raise ArgumentError(f"{self.name}: pass all of its outputs or none, and none if it has a `backward`")
        return self._call(overload, values)

    def _bind(self, args: tuple[object, ...], keywords: dict[str, object]) -> dict[str, Any]:
        """The arguments by name, without those that are `None`."""
        if len(args) > len(self._positional):
            raise ArgumentError(f"{self.name}: expected up to {len(self._positional)} arguments; found {len(args)}")
        for key, value in (*zip(self._positional, args, strict=False), *keywords.items()):
            if value is None and key in self._never_none:
                raise ArgumentError(f"{self.name}: an op cannot tell `{key}=None` from its default: make that `None`")
        values = {key: value for key, value in zip(self._positional, args, strict=False) if value is not None}
        for key, value in keywords.items():
            if value is not None:
                if key not in self._names:
                    raise ArgumentError(f"{self.name}: there is no parameter `{key}`")
                if key in values:
                    raise ArgumentError(f"{self.name}: `{key}` is given by position and by name")
                values[key] = value
        return values

    def _choose(self, values: dict[str, Any]) -> Overload | None:
        if self._returning is None:
            return self._writing
        if not any(key in values for key in self._written):
            return self._returning
        is_whole = all(key in values or optional and not values.get(f"return_{key}") for key, optional in self._outputs)
        return self._writing if is_whole else None

    def _call(self, overload: Overload, values: dict[str, Any]) -> Any:
        # PyTorch turns a tensor into a number before the op sees it.
        for key in self._floats:
            if isinstance(values.get(key), torch.Tensor) and (objection := gradient_objection(values[key])):
                written = [values[out] for out, _ in self._outputs if out in values]
                if not written or any(out.is_floating_point() for out in written):
                    raise ArgumentError(f"{self.name}: `{key}` {objection}")
        for key in self._dtypes:
            if isinstance(values.get(key), DType):
                values[key] = getattr(torch, values[key].name)
        return overload.call(values)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        modules = [it.__module__ for it in self._definition.values() if hasattr(it, "__code__")]
        try:
            definition = pickle.dumps((self._kernel, self._definition))
        except (pickle.PicklingError, AttributeError):
            # It holds a lambda, so like a function it goes by its name and its module.
            definition = None
        return _restore, (self.name, definition, modules)

    def __repr__(self) -> str:
        return f"<mgpu.torch.CustomOp {self.name}({', '.join(self._positional)})>"


def _restore(name: str, definition: bytes | None, modules: list[str]) -> CustomOp:
    for module in modules if name not in _OPS else ():
        importlib.import_module(module)
    if name in _OPS:
        return _OPS[name]
    if definition is None:
        raise pickle.UnpicklingError(
            f"the op {name} is not registered, and it has a lambda or a local function, which a pickle cannot hold: "
            "register it before loading, or give it functions of a module"
        )
    kernel, options = pickle.loads(definition)
    return custom_op(name, kernel, **options)


def _target(kernel: Any, grid: Any, allocate: Callable[..., Any] | None, mutates: Sequence[str]) -> "_Callable":
    if isinstance(kernel, Function):
        if allocate is not None:
            raise ArgumentError(f"{kernel!r} declares its own outputs: leave `allocate` out")
        return Declared(kernel, grid, mutates)
    if mutates:
        raise ArgumentError(f"what {kernel!r} writes is known: leave `mutates` out")
    if isinstance(kernel, Kernel):
        if grid is None:
            raise ArgumentError(f"{kernel!r} needs a `grid`: a fixed one, or a function of its arguments")
        if not any(kind == "output" for _, kind, _ in kernel._parameters):
            raise ArgumentError(f"{kernel!r} writes no array, so torch.compile would drop every call of it")
        return Launch(kernel, grid) if allocate is None else Allocating(Launch(kernel, grid), allocate)
    if not is_entry(kernel):
        raise ArgumentError(f"{kernel!r} is neither a kernel of mgpu nor an entry of `mgpu.kernels`")
    if grid is not None or allocate is not None:
        raise ArgumentError(f"{kernel!r} chooses its own grid and outputs: leave `grid` and `allocate` out")
    return kernel  # type: ignore[no-any-return]


@functools.cache
def _stand_in(callee: "Function | _Entry") -> Callable[..., Any]:
    """What a tracer follows in the place of a plain call."""
    return _plain_calls.stand_in(callee) if isinstance(callee, Function) else _entry_as_op(callee)


def _entry_as_op(entry: "_Entry") -> Callable[..., Any]:
    """The same call of the op `mgpu::NAME`."""
    op = custom_op(f"mgpu::{entry.__name__}", entry)
    untraced = torch.compiler.disable(lambda *args, **keywords: entry(*args, **keywords))
    plain = (torch.Tensor, torch.dtype, torch.SymInt, torch.SymFloat, int, float, str)

    def call(*args: object, **keywords: object) -> Any:
        if keywords.get("stream") is not None or isinstance(keywords.get("dtype"), str):
            return untraced(*args, **keywords)
        values = op._bind(args, keywords)
        overload = op._choose(values)
        if overload is None or not all(isinstance(value, plain) for value in values.values()):
            return untraced(*args, **keywords)
        results = op._call(overload, values)
        given = [values[key] for key, _ in op._outputs if key in values]
        return results if not given else given[0] if len(given) == 1 else tuple(given)

    return call


def _call_traced(callee: "Function | _Entry", args: tuple[object, ...], keywords: dict[str, object] | None) -> Any:
    """A call on tensors without memory. `torch.export` and the tracer of backward passes make those in a fake mode."""
    if torch._guards.active_fake_mode() is None or getattr(_HANDING_OVER, "now", False):
        return NotImplemented
    _HANDING_OVER.now = True
    try:
        return _stand_in(callee)(*args, **(keywords or {}))
    finally:
        _HANDING_OVER.now = False


# An exported program names the entries' ops, and may be loaded where none has been traced.
for _entry in filter(is_entry, vars(kernels).values()):
    _stand_in(_entry)
