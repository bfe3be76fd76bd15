"""What a function can read besides its arguments, so that a trace is used only while all of that is unchanged."""

from __future__ import annotations

import dis
import enum
import functools
import numbers
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from mgpu._native import Guards
from mgpu.language._dtypes import DType

# Their functions and classes depend on their arguments alone, as far as a trace can tell.
_LIBRARIES = {"mgpu", "numpy", "ml_dtypes", "torch", "jax", "jaxlib", "cupy", *sys.stdlib_module_names}
_UNCHANGING = (str, bytes, range, slice, numbers.Number, type(None), type(...), enum.Enum, DType, CodeType)
# Of the guards of one trace, and of the bytes of an array that is compared. Past them, tracing again is quicker.
_MOST_GUARDS, _MOST_BYTES = 4096, 1 << 16
_IMPORT = dis.opmap["IMPORT_NAME"]
_IS_IMMUTABLE_TYPE = 1 << 8


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


class _Walk:
    def __init__(self) -> None:
        self.guards = Guards()
        self.seen: dict[int, object] = {}
        self.waiting: list[object] = []
        # Any code may read these attributes of any module.
        self.names: set[str] = set()
        self.modules: list[tuple[ModuleType, set[str]]] = []

    def item(self, holder: dict[str, Any], name: str) -> None:
        self.guards.item(holder, name)
        self.waiting.append(holder.get(name))

    def attribute(self, holder: object, name: str) -> None:
        self.guards.attribute(holder, name)
        try:
            self.waiting.append(getattr(holder, name))
        except (AttributeError, ValueError):
            pass

    def function(self, function: FunctionType) -> None:
        for name in "__code__", "__defaults__", "__kwdefaults__":
            self.attribute(function, name)
        for cell in function.__closure__ or ():
            self.attribute(cell, "cell_contents")
        if vars(function):
            self.waiting.append(vars(function))
        globals_read = set()
        for code in _codes(function.__code__):
            self.names.update(code.co_names, (constant for constant in code.co_consts if isinstance(constant, str)))
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    globals_read.add(instruction.argval)
                elif instruction.opcode == _IMPORT:
                    for name in {instruction.argval, instruction.argval.partition(".")[0]}:
                        self.item(sys.modules, name)
        if "globals" in globals_read or "eval" in globals_read:
            self.guards.never()
        for name in globals_read:
            self.item(function.__globals__, name)

    def instance(self, value: Any) -> None:
        kind = type(value)
        if hasattr(value, "__array_interface__") and value.nbytes <= _MOST_BYTES and not value.dtype.hasobject:
            before = value.shape, value.dtype, value.tobytes()
            self.guards.call(lambda: (value.shape, value.dtype, value.tobytes()) == before)
        elif any(base.__flags__ & _IS_IMMUTABLE_TYPE or _is_foreign(base) for base in kind.__mro__[:-1]):
            # Its state is in C, where we cannot see it, as that of an iterator or a tensor is.
            self.guards.never()
        else:
            self.waiting += [kind, getattr(value, "__dict__", None)]
            for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
                self.attribute(value, name)

    def visit(self, value: Any) -> None:
        if isinstance(value, _UNCHANGING) or type(value).__name__ in ("dtype", "ufunc") or hasattr(type(value), "isnative"):
            return
        if isinstance(value, ModuleType):
            if not value.__name__.startswith("mgpu.") and value.__name__ != "mgpu":
                self.modules.append((value, set()))
        elif isinstance(value, type):
            if not _is_library(value.__module__):
                own = dict(vars(value))
                self.guards.call(lambda: len(vars(value)) == len(own) and all(own[k] is vars(value).get(k) for k in own))
                self.waiting += [*value.__bases__, *(it for name, it in own.items() if _is_members(name, it))]
        elif isinstance(value, FunctionType):
            if not _is_library(value.__globals__.get("__name__")):
                self.function(value)
            elif "os" == value.__module__ or hasattr(value, "__wrapped__"):
                self.waiting.append(getattr(value, "__wrapped__", sys.modules["os"].environ))
        elif isinstance(value, MethodType | BuiltinFunctionType):
            owner = value.__self__
            self.waiting += [getattr(value, "__func__", None), None if isinstance(owner, ModuleType) else owner]
        elif isinstance(value, property):
            self.waiting.append(value.fget)
        elif isinstance(value, functools.partial):
            self.waiting += [value.func, value.args, value.keywords]
        elif isinstance(value, dict | list):
            self.guards.contents(value)
            self.waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, tuple | frozenset):
            self.waiting += [*value, type(value)]
        elif isinstance(value, set | bytearray):
            before = value.copy()
            self.guards.call(lambda: value == before)
        elif hasattr(value, "__wrapped__"):
            self.waiting.append(value.__wrapped__)
        elif type(value).__name__ == "SimpleNamespace":
            self.waiting.append(vars(value))
        elif not (callable(value) and _is_library(type(value).__module__) and not hasattr(value, "forward")):
            self.instance(value)

    def run(self) -> None:
        while self.waiting:
            value = self.waiting.pop()
            if len(self.guards) > _MOST_GUARDS:
                return self.guards.never()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self.visit(value)
            for module, guarded in self.modules if not self.waiting else ():
                for name in (self.names & vars(module).keys()) - guarded:
                    guarded.add(name)
                    self.item(vars(module), name)


def _is_foreign(base: type) -> bool:
    return base.__module__ in ("torch._C", "_random") or base.__module__.startswith("jaxlib")


def _is_members(name: str, value: object) -> bool:
    """Whether an entry of a class is its author's, and not Python's bookkeeping."""
    is_special = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
    return not is_special and not type(value).__name__.endswith(("_descriptor", "_tuplegetter"))


def guards_of(*roots: object) -> Guards:
    """They hold while nothing that `roots` can reach has changed. Where that cannot be told, they never hold."""
    walk = _Walk()
    walk.waiting += roots
    walk.run()
    return walk.guards
