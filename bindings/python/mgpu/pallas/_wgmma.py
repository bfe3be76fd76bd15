"""Products in flight, and the registers that they take."""

from __future__ import annotations

from typing import Any

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas._kernel import Step, rule
from mgpu.pallas._registers import Registers
from mgpu.pallas._transforms import sliced, take, transformed


@rule("wgmma_ref", schedules=True)
def _wgmma(step: Step, total: Registers, *operands: Any, **params: Any) -> None:
    rest = iter(operands[2:])
    view = transformed(step.kernel, total, take(rest, params["acc_transforms_tree"]))
    x, y = (
        it if isinstance(it, Value) else sliced(transformed(step.kernel, it, take(rest, params[tree])), "`wgmma`")
        for it, tree in zip(operands, ("a_transforms_tree", "b_transforms_tree"), strict=False)
    )
    assert isinstance(y, ml.Ref)
    truncate = y.dtype is ml.float32
    if view.is_whole and isinstance(total.contents, ml.Accumulator):
        total.contents = total.contents.wgmma(x, y, truncate=truncate)
        # Pallas promises that only the latest product is still running.
        ml.wait_wgmma(1)
    else:
        total.store(view, ml.Accumulator(total.load(view)).wgmma(x, y, truncate=truncate).wait())


@rule("wgmma_wait", schedules=True)
def _wait(step: Step, *given: Value, **params: Any) -> None:
    ml.wait_wgmma((step.facts.constant(given[0]) if given else params["n"]) or 0)


@rule("wgmma_accumulator_deref_p", schedules=True)
def _read(_: Step, total: Registers, *, wait_n: int | None) -> Value:
    # Without a count the author has waited, and no more than one product is ever in flight.
    return total.read(1 if wait_n is None else wait_n)


@rule("wgmma_accumulator_store_p", schedules=True)
def _write(_: Step, total: Registers, value: Value) -> None:
    total.read()
    total.write(value)


@rule("set_max_registers_p", schedules=True)
def _set_registers(step: Step, *given: Value, **params: Any) -> None:
    ml.set_registers(step.facts.constant(given[0]) or 0 if given else params["n"])
