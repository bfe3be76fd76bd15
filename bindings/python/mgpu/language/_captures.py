"""What a function can read besides its arguments, so that a trace is used only while all of that is unchanged."""

from __future__ import annotations

import dis
import enum
import functools
import numbers
import os
import re
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from mgpu._native import Guards
from mgpu.language._dtypes import DType
from mgpu.language._rebinding import nested_codes

# Their functions and classes depend on their arguments alone, as do those of Python's own library.
_LIBRARIES = {"mgpu", "numpy", "ml_dtypes", "torch", "jax", "jaxlib", "cupy"}
# But these have settings, which the functions with such names read.
_FRAMEWORKS = {"torch", "jax", "jaxlib", "cupy"}
_GETTERS = re.compile(
    r"_?(get|current|default|local|process)_?\w+|\w+_(enabled|count)|is_(available|initialized|compiling)"
    r"|devices|canonicalize_dtype|result_type"
)
# They take no argument and are quick, so each call asks them again.
_PLAIN_GETTERS = {
    "get_default_dtype",
    "get_float32_matmul_precision",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "are_deterministic_algorithms_enabled",
}
# With these, code can read an attribute whose name it computes.
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "attrgetter", "getmembers"}
_STANDARD = os.path.dirname(os.__file__)
_UNCHANGING = (str, bytes, range, slice, numbers.Number, type(None), type(...), enum.Enum, DType, CodeType)
# Of the guards of one trace, and of the bytes of an array that is compared. Past them, tracing again is quicker.
_MOST_GUARDS, _MOST_BYTES = 4096, 1 << 16
_IMPORT = dis.opmap["IMPORT_NAME"]
_IS_IMMUTABLE_TYPE = 1 << 8


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:
        # An author's own `trace.py` hides the standard module of that name.
        return (getattr(sys.modules.get(package), "__file__", None) or _STANDARD).startswith(_STANDARD)
    return package in _LIBRARIES


def _never_changes(value: object) -> bool:
    return isinstance(value, _UNCHANGING) or any(base.__name__ in ("dtype", "ufunc") for base in type(value).__mro__)


def _hides_its_state(kind: type) -> bool:
    """Whether its objects keep state in C, as iterators and tensors do."""
    return any(
        base.__flags__ & _IS_IMMUTABLE_TYPE or base.__module__.startswith(("torch._C", "_random", "jaxlib"))
        for base in kind.__mro__[:-1]
    )


def _is_own_member(name: str, value: object) -> bool:
    """Whether an entry of a class is its author's, and not Python's bookkeeping."""
    is_special = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
    return not is_special and not type(value).__name__.endswith(("_descriptor", "_tuplegetter"))


def _is_framework(module: object) -> bool:
    return str(module).partition(".")[0] in _FRAMEWORKS


def _reads_settings(value: object) -> bool:
    is_theirs = callable(value) and not isinstance(value, type) and _is_framework(getattr(value, "__module__", None))
    return is_theirs and bool(_GETTERS.fullmatch(str(getattr(value, "__name__", ""))))


def _has(holder: object, name: str) -> bool:
    try:
        return hasattr(holder, name)
    # Some of PyTorch's settings answer an unknown name so.
    except (AssertionError, RuntimeError):
        return False


class _Walk:
    def __init__(self) -> None:
        self.guards = Guards()
        self.seen: dict[int, object] = {}
        self.waiting: list[object] = []
        # Any code may read these attributes of any module, or of a framework's settings.
        self.names: set[str] = set()
        # And these, if it reflects.
        self.strings: set[str] = set()
        # Each with the names that have been looked up in it.
        self.namespaces: list[tuple[object, set[str]]] = []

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
        for code in nested_codes(function.__code__):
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

    def kind(self, kind: type) -> None:
        own = dict(vars(kind))
        self.guards.call(lambda: len(vars(kind)) == len(own) and all(own[k] is vars(kind).get(k) for k in own))
        self.waiting += [*kind.__bases__, *(member for name, member in own.items() if _is_own_member(name, member))]

    def instance(self, value: Any) -> None:
        kind = type(value)
        if hasattr(value, "__array_interface__") and value.nbytes <= _MOST_BYTES and not value.dtype.hasobject:
            before = value.shape, value.dtype, value.tobytes()
            self.guards.call(lambda: (value.shape, value.dtype, value.tobytes()) == before)
        elif _hides_its_state(kind):
            self.guards.never()
        else:
            self.settings(value)
            self.waiting += [kind, getattr(value, "__dict__", None)]
            for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
                self.attribute(value, name)

    def settings(self, value: object) -> None:
        if _is_framework(type(value).__module__):
            self.namespaces.append((value, set()))

    def getter(self, getter: Any) -> None:
        if getter.__name__ not in _PLAIN_GETTERS:
            return self.guards.never()
        before = getter()
        self.guards.call(lambda: getter() == before)

    def namespace(self, holder: Any, done: set[str]) -> None:
        reflects, own = self.names & _REFLECTION, vars(holder) if isinstance(holder, ModuleType) else {}
        names = self.names | self.strings if reflects else self.names
        if own and not _is_library(holder.__name__):
            names = names | {"__getattr__"}
            if reflects:
                names |= {name for name in own if not name.startswith("__")}
                if not done & _REFLECTION:
                    self.guards.contents(own)
        for name in names - done:
            done.add(name)
            if name in own:
                self.item(own, name)
            # Such objects compute their attributes.
            elif type(holder) is not ModuleType and not name.startswith("__") and _has(holder, name):
                self.attribute(holder, name)

    def visit(self, value: Any) -> None:
        match value:
            case ModuleType():
                if value.__name__.partition(".")[0] != "mgpu":
                    self.namespaces.append((value, set()))
            case _ if _reads_settings(value):
                self.getter(value)
            case type():
                if not _is_library(value.__module__):
                    self.kind(value)
            case FunctionType() if value is os.getenv:
                self.waiting.append(os.environ)
            case FunctionType() if not _is_library(value.__globals__.get("__name__")):
                self.function(value)
            case MethodType() | BuiltinFunctionType():
                owner = value.__self__
                self.waiting += [getattr(value, "__func__", None), None if isinstance(owner, ModuleType) else owner]
            case property() | functools.cached_property():
                self.waiting.append(value.fget if isinstance(value, property) else value.func)
            case functools.partial():
                self.waiting += [value.func, value.args, value.keywords]
            case dict() | list():
                self.guards.contents(value)
                self.waiting += value.values() if isinstance(value, dict) else value
            case tuple() | frozenset():
                self.waiting += [*value, type(value)]
            case set() | bytearray():
                before = value.copy()
                self.guards.call(lambda: value == before)
            case SimpleNamespace():
                self.waiting.append(vars(value))
            case _ if hasattr(value, "__wrapped__"):
                self.waiting.append(value.__wrapped__)
            # A library's callable object counts as a function, but a layer of PyTorch's has weights and settings.
            case _ if callable(value) and _is_library(type(value).__module__) and not hasattr(value, "forward"):
                self.settings(value)
            case _:
                self.instance(value)

    def run(self) -> None:
        while self.waiting:
            value = self.waiting.pop()
            if len(self.guards) > _MOST_GUARDS:
                return self.guards.never()
            if isinstance(value, str):
                self.strings.add(value)
            elif id(value) not in self.seen and not _never_changes(value):
                self.seen[id(value)] = value
                self.visit(value)
            for holder, done in self.namespaces if not self.waiting else ():
                self.namespace(holder, done)


def guards_of(*roots: object) -> Guards:
    """They hold while nothing that `roots` can reach has changed. Where that cannot be told, they never hold."""
    walk = _Walk()
    walk.waiting += roots
    walk.run()
    return walk.guards
