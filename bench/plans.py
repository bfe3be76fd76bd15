# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Checks and times plain programs under several plans, quickly: in one process, and without Triton.

    python3 bench/plans.py plain_matmul 'stages = 3' 'stages = 4, cluster = 1' 'mlp|swiglu' stock_block other.mlir

Each regular expression selects rows, which run with the default plan. A word with `=` after it adds a plan for them, as
between the braces of `mgpu.plan`. A path that ends in `.mlir` adds another program with the same arguments and grid.
Without a GPU the rows are small, and are only checked, in the simulator.
"""

import argparse
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import plain
import plain_chains
import plain_products
import plain_rows
import results
import torch
from plain import Program
from row import Bench, Row
from trial import Contender, Trial, as_tensors

ROUNDS = 3


class Plans(Trial):
    def __init__(self, bench: Bench, row: Row, words: list[str], libraries: bool) -> None:
        super().__init__(bench, replace(row, peers={}, libraries=row.libraries if libraries else {}), tune=False)
        assert isinstance(row.ours, Program)
        self.programs = {results.OURS: row.ours}
        for word in words:
            is_source = word.endswith(".mlir")
            self.programs[word] = replace(row.ours, source=Path(word)) if is_source else replace(row.ours, plan=word)
        self.contenders[1:1] = [self.ours(word, self.programs[word]) for word in words]
        self.inputs = row.inputs()
        self.results = as_tensors(row.formula(*self.inputs))
        self.remarks: dict[str, list[str]] = {}

    def compile(self, contender: Contender) -> None:
        if program := self.programs.get(contender.column):
            with self.attempt(contender):
                remarks = plain.kernel(program.source, program.plan).remarks(*self.inputs, *self.outputs(self.results))
                self.remarks[contender.column] = [remark.message for remark in remarks]

    def report(self, recorded: results.Result | None, remarks: str | None) -> None:
        self.check(self.inputs, self.results)
        times = {} if self.bench.small else dict(self.time(self.inputs, self.results, ROUNDS))
        peer = recorded and results.best_peer(recorded)
        for column in (contender.column for contender in self.contenders):
            time = times.get(column)
            speed = f"{peer[0] / time:6.3f}x recorded {peer[1]}" if time and peer else ""
            print(f"{self.row.name:26}{f'{time:9.1f} µs' if time else 'checked'} {speed:24} {column}")
            for remark in self.remarks.get(column, []):
                if remarks is not None and re.search(remarks, remark):
                    print(f"    {remark}")
        for error in self.errors:
            print(f"{self.row.name:26}FAILED {error}")
        sys.stdout.flush()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="ROWS|PLAN|FILE")
    parser.add_argument("--libraries", action="store_true", help="time cuBLAS or cuDNN too, where they apply")
    parser.add_argument("--remarks", metavar="REGEX", help="print the compiler's remarks that match")
    parser.add_argument("--results", type=Path, default=results.RESULTS, metavar="FILE", help="the peers' times")
    flags = parser.parse_intermixed_args()

    on_gpu = torch.cuda.is_available()
    bench = Bench("cuda" if on_gpu else "cpu", small=not on_gpu)
    if on_gpu:
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream())
    rows = [row for family in (plain_products, plain_chains, plain_rows) for row in family.rows(bench)]
    chosen: list[tuple[Row, list[str]]] = []
    words: list[str] = []
    for word in flags.words:
        if chosen and ("=" in word or word.endswith(".mlir")):
            words.append(word)
        elif matching := [row for row in rows if re.search(word, row.name)]:
            words = []
            chosen += [(row, words) for row in matching]
        else:
            parser.error(f"no row's name matches {word!r}")

    trials = [Plans(bench, row, words, flags.libraries) for row, words in chosen]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Plans.compile, *zip(*[(trial, each) for trial in trials for each in trial.contenders])))
    for trial in trials:
        trial.report(results.read(flags.results).get(trial.row.name), flags.remarks)
    return not any(trial.errors for trial in trials)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
