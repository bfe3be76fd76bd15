# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The rows that one process has taken. A new family of rows is a module with a `rows` function, named here."""

import re
import traceback
from collections.abc import Callable, Iterable

import attention
import card
import compiles
import decode
import launches
import llama
import movement
import normalisation
import outlined
import plain_chains
import plain_products
import plain_rows
import products
import reductions
import shipped
import torch
import traced
import training
import warps
from compiles import ColdTrial, Work
from results import Result
from row import Bench, Row
from shipped import Compilation, Run, ShippedTrial
from trial import Trial

AnyRow = Row | Work | Run | Compilation

FAMILIES: list[Callable[[Bench], Iterable[AnyRow]]] = [
    plain_products.rows,
    plain_chains.rows,
    plain_rows.rows,
    outlined.rows,
    traced.rows,
    shipped.rows,
    attention.rows,
    training.rows,
    llama.rows,
    decode.rows,
    products.rows,
    movement.rows,
    reductions.rows,
    normalisation.rows,
    warps.rows,
    launches.rows,
    compiles.rows,
]

trials: dict[str, Trial | ColdTrial | ShippedTrial] = {}
families: dict[str, str] = {}


def matching(bench: Bench, pattern: str) -> list[tuple[str, AnyRow]]:
    """Each row with the name of its module."""
    return [(rows.__module__, row) for rows in FAMILIES for row in rows(bench) if re.search(pattern, row.name)]


def take(pattern: str, share: int, shares: int, tune: bool, small: bool) -> list[str]:
    """Takes every `shares`-th row that matches, and gives their names."""
    bench = Bench(card.open_device(small), small)
    if bench.device == "cuda":
        # It is slow the first time too.
        card.peak_rates()
    wanted = [(f, row) for f, row in matching(bench, pattern) if not tune or isinstance(row, Row) and row.sweep]
    chosen = wanted[share::shares]
    for family, row in chosen:
        families[row.name] = family
        if isinstance(row, Work | Compilation):
            families[row.name], trials[row.name] = "compiles", ColdTrial(family, row.name, row.title)
        else:
            trials[row.name] = Trial(bench, row, tune) if isinstance(row, Row) else ShippedTrial(bench, row)
    return list(trials)


def warm_up() -> None:
    for trial in trials.values():
        try:
            trial.warm_up()
        except Exception:  # noqa: BLE001
            # The row compiles what it still lacks when it runs, or reports the failure then.
            traceback.print_exc(limit=-3)
        torch.cuda.empty_cache()


def run(name: str) -> Result:
    try:
        result = trials.pop(name).run()
        result["family"] = families[name]
        return result
    finally:
        torch.cuda.empty_cache()
