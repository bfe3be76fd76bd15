"""A back end for Pallas. After `enable()`, its kernels run on mgpu: on a GPU, or on a CPU in the simulator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from importlib import metadata

from mgpu._errors import Error

__all__ = ["JAX_VERSIONS", "disable", "enable", "enabled"]

JAX_VERSIONS = ("0.11.2",)
"""The releases of JAX that this back end supports. It reads JAX's private data, which changes between them."""

_undo: list[contextlib.ExitStack] = []


def enable() -> None:
    """Makes mgpu the back end of `pl.pallas_call`, `pl.kernel` and `plgpu.kernel`, and clears JAX's compiled functions."""
    if _undo:
        return
    try:
        found = metadata.version("jax")
    except metadata.PackageNotFoundError:
        found = "none"
    if found not in JAX_VERSIONS:
        raise Error(f"mgpu.pallas supports JAX {', '.join(JAX_VERSIONS)}, and the installed one is {found}")
    from mgpu.pallas import _hook

    _undo.append(_hook.install())


def disable() -> None:
    """Gives Pallas its own back ends again, and clears JAX's compiled functions."""
    while _undo:
        _undo.pop().close()


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """`enable` for a `with` block. It acts on the whole process, and not on one thread."""
    was_enabled = bool(_undo)
    enable()
    try:
        yield
    finally:
        if not was_enabled:
            disable()
