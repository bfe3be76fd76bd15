"""What passes into and out of regions: values, refs and the like, in tuples, lists and dictionaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mgpu.language._conversions import as_strong, constant, plain
from mgpu.language._trace import refuse
from mgpu.language._value import Value


class Carried:
    """A handle other than a value that a region can carry."""

    _token: Any

    def _with(self, token: Any) -> Any:
        """The same thing under the name that a region has for it."""
        raise NotImplementedError

    def _traits(self) -> object:
        """What Python knows of it and the builder does not, which must be the same on every path."""
        return None


def _map(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _map(tree[key], change) for key in tree}
    if isinstance(tree, tuple | list):
        parts = [_map(part, change) for part in tree]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return None if tree is None else change(tree)


def settle(tree: Any) -> Any:
    """Makes scalars of Python's numbers."""
    return _map(tree, lambda leaf: leaf if isinstance(leaf, Carried) else as_strong(leaf))


def tokens(tree: Any) -> list[Any]:
    found: list[Any] = []
    _map(tree, lambda leaf: found.append(leaf._token))
    return found


def rebuild(like: Any, handles: Sequence[Any]) -> Any:
    rest = iter(handles)
    return _map(like, lambda leaf: Value(next(rest), leaf.dtype) if isinstance(leaf, Value) else leaf._with(next(rest)))


def _pairs(like: Any, given: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(like, dict) and isinstance(given, dict) and like.keys() == given.keys():
        for key in like:
            yield from _pairs(like[key], given[key])
    elif isinstance(like, tuple | list) and isinstance(given, tuple | list) and len(like) == len(given):
        for pair in zip(like, given, strict=True):
            yield from _pairs(*pair)
    elif any(part is None or isinstance(part, dict | tuple | list) for part in (like, given)):
        if like is not None or given is not None:
            refuse(f"the body gives {given!r}; expected the form of {like!r}", "return the same values on every path")
    else:
        yield like, given


def conform(like: Any, given: Any) -> list[Any]:
    """The tokens of what a region gives, which stands for `like`. The builder compares their shapes."""
    found = []
    for wanted, part in _pairs(like, given):
        if isinstance(wanted, Value):
            part = plain(part)
            if not isinstance(part, Value):
                part = constant(part, wanted.dtype, wanted.shape)
            elif part._is_weak and wanted.dtype.is_float:
                part = part.astype(wanted.dtype)
            agrees = part.dtype is wanted.dtype
        else:
            agrees = type(part) is type(wanted) and part._traits() == wanted._traits()
        if not agrees:
            refuse(
                f"the body gives {part!r} in the place of {wanted!r}",
                "a value has one type on every path: convert it with `astype`, or start from `full` with that type",
            )
        found.append(part._token)
    return found
