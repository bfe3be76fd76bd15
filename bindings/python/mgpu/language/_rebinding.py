"""A body runs once, whatever its loop or branch does on the GPU, so it may rebind no name from outside."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


@lru_cache(maxsize=256)
def _assigned_globals(code: CodeType) -> set[str]:
    return {it.argval for own in nested_codes(code) for it in dis.get_instructions(own) if it.opname == "STORE_GLOBAL"}


def outer_names(frames: list[FrameType]) -> dict[tuple[int, str], Any]:
    """What the names hold that a body could rebind with `nonlocal` or `global`, by the number of their frame."""
    found: dict[tuple[int, str], Any] = {}
    for number, frame in enumerate(frames):
        code = frame.f_code
        shared = code.co_cellvars + code.co_freevars
        scope: Mapping[str, Any] = frame.f_locals if shared else {}
        found |= {(number, name): scope.get(name) for name in shared}
        found |= {(number, name): frame.f_globals.get(name) for name in _assigned_globals(code)}
    return found
