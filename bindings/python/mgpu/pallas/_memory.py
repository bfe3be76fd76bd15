# mypy: disable-error-code="import-not-found"
"""Loads, stores, atomics and semaphores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._access import Access
from mgpu.pallas._kernel import Step, rule, unsupported
from mgpu.pallas._registers import Registers
from mgpu.pallas._transforms import transformed
from mgpu.pallas._views import View


def _view(step: Step, ref: Any, transforms: Sequence[Any]) -> View:
    view = transformed(step.kernel, ref, transforms)
    if not isinstance(view.root, ml.Ref | Registers):
        unsupported(f"`{step.equation.primitive.name}` of a barrier")
    return view


def _load(step: Step, view: View, mask: Value | None = None, other: Value | None = None) -> Any:
    if 0 in view.shape:
        return None
    if isinstance(view.root, Registers):
        value = view.root.load(view)
    else:
        other = None if other is None else other.astype(view.root.dtype)
        if other is None or not other.shape:
            return Access.of(step.facts, view, mask).load(other)
        value = Access.of(step.facts, view, mask).load()
    return value if mask is None or other is None else ml.where(mask, value, other)


def _swap(step: Step, view: View, value: Value, mask: Value | None = None) -> Value | None:
    """Where the mask is false, the result is the new value."""
    if 0 in view.shape:
        return None
    old = _load(step, view, mask, value) if step.is_used else None
    if isinstance(view.root, Registers):
        view.root.store(view, value if mask is None else ml.where(mask, value, view.root.load(view)))
    else:
        Access.of(step.facts, view, mask).store(value)
    return old


@rule("get", "load")
def _get(step: Step, ref: Any, *leaves: Any, tree: Any, **_: object) -> Any:
    return _load(step, _view(step, ref, tree.unflatten(leaves)))


@rule("swap")
def _set(step: Step, ref: Any, value: Value, *leaves: Any, tree: Any) -> Value | None:
    return _swap(step, _view(step, ref, tree.unflatten(leaves)), value)


@rule("masked_load")
def _masked_load(step: Step, *leaves: Any, args_tree: Any, is_volatile: bool, **_: object) -> Any:
    ref, transforms, mask, other = args_tree.unflatten(leaves)
    view = _view(step, ref, transforms)
    if is_volatile and isinstance(view.root, ml.Ref):
        # Only an atomic is sure to see what other blocks write meanwhile.
        value = Access.of(step.facts, view, mask).atomic("max", ml.identity("max", (), view.root.dtype), "relaxed")
        return value if mask is None or other is None else ml.where(mask, value, other.astype(value.dtype))
    return _load(step, view, mask, other)


@rule("masked_swap")
def _masked_swap(step: Step, *leaves: Any, args_tree: Any, **_: object) -> Value | None:
    ref, transforms, value, mask = args_tree.unflatten(leaves)
    return _swap(step, _view(step, ref, transforms), value, mask)


def _atomic(step: Step, view: View, how: str, value: Value, order: str, mask: Value | None = None) -> Value:
    if isinstance(view.root, Registers):
        unsupported("an atomic on a ref in registers")
    return Access.of(step.facts, view, mask).atomic(how, value.astype(view.root.dtype), order)


@rule("addupdate")
def _add_update(step: Step, ref: Any, value: Value, *leaves: Any, tree: Any) -> None:
    view = _view(step, ref, tree.unflatten(leaves))
    if isinstance(view.root, Registers):
        view.root.store(view, view.root.load(view) + value)
    else:
        _atomic(step, view, "add", value, "relaxed")


@rule("atomic_rmw")
def _read_modify_write(step: Step, *leaves: Any, args_tree: Any, atomic_type: Any) -> Value:
    ref, transforms, value, mask = args_tree.unflatten(leaves)
    how = "exchange" if atomic_type.value == "xchg" else atomic_type.value
    return _atomic(step, _view(step, ref, transforms), how, value, "acquire_release", mask)


@rule("mgpu_atomic_store")
def _atomic_store(step: Step, *leaves: Any, args_tree: Any, atomic_type: Any, **_: object) -> None:
    ref, transforms, value = args_tree.unflatten(leaves)
    _atomic(step, _view(step, ref, transforms), atomic_type.value, value, "relaxed")


@rule("atomic_cas")
def _compare_and_swap(step: Step, ref: Any, expected: Value, value: Value) -> Value:
    return Access.of(step.facts, _view(step, ref, ())).compare_and_swap(expected, value, "acquire_release")


def _semaphore(step: Step, ref: Any, transforms: Sequence[Any], device: object = None) -> ml.Ref:
    if device is not None:
        unsupported("a semaphore on another device")
    return Access.of(step.facts, _view(step, ref, transforms)).ref


@rule("semaphore_signal", schedules=True)
def _signal(step: Step, *leaves: Any, args_tree: Any, **_: object) -> None:
    ref, transforms, amount, device, core = args_tree.unflatten(leaves)
    _semaphore(step, ref, transforms, core if device is None else device).signal(amount)


@rule("semaphore_signal_parallel", schedules=True)
def _signal_each(step: Step, *leaves: Any, args_tree: Any) -> None:
    for ref, transforms, amount, device in zip(*args_tree.unflatten(leaves), strict=True):
        _semaphore(step, ref, transforms, device).signal(amount)


@rule("semaphore_read", schedules=True)
def _read(step: Step, *leaves: Any, args_tree: Any) -> Value:
    return _semaphore(step, *args_tree.unflatten(leaves)).atomic("add", 0, order="acquire")


@rule("semaphore_wait", schedules=True)
def _wait(step: Step, *leaves: Any, args_tree: Any, **_: object) -> None:
    ref, transforms, amount, subtracts = args_tree.unflatten(leaves)
    semaphore = _semaphore(step, ref, transforms)
    if isinstance(subtracts, Value):
        known = step.facts.constant(subtracts)
        subtracts = subtracts if known is None else known

    def subtract() -> None:
        @ml.while_loop(lambda is_done: ~is_done, False)
        def _(_: Value) -> Any:
            # Another waiter may get there first.
            semaphore.await_at_least(amount)
            seen = semaphore.atomic("add", 0)
            wanted = ml.where(seen >= amount, seen - amount, seen)
            return (semaphore.compare_and_swap(seen, wanted, order="acquire_release") == seen) & (seen >= amount)

    ml.if_else(subtracts, subtract, lambda: semaphore.await_at_least(amount))
