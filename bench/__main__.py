"""Checks each kernel of the library against a reference, then times it and its peers on a GPU."""

import argparse
import os
import re
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import counters
import report
import results
import sweep_report
from results import RESULTS, Result
from worker import Worker, WorkerError

HERE = Path(__file__).resolve().parent
# Each holds a CUDA context and one row's tensors while they all compile.
MOST_WORKERS = 15
SWEEP_CALLS = 270
# JAX keeps all the memory that it has ever used, so its kernels have fewer workers, after the others have ended.
OF_JAX, MOST_JAX_WORKERS = "(compile_)?shipped_", 6
BEGAN = time.monotonic()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that selects rows by name")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--tune", action="store_true", help="time mgpu's own tuning options, without peers")
    mode.add_argument("--check", action="store_true", help="only check, at small sizes; without a GPU, on the CPU")
    mode.add_argument("--counters", action="store_true", help="print Nsight Compute's counters for mgpu's kernels")
    parser.add_argument("--against", metavar="FOLDER", help="time the `mgpu` package in FOLDER in place of the peers")
    mode.add_argument(
        "--render", action="store_true", help="only write the table and the chart, after adding --results"
    )
    parser.add_argument("--sweep", action="store_true", help="draw calls of all entries, in place of the rows")
    parser.add_argument("--seed", type=int, metavar="N", help="of the sweep's draw; 0 without this")
    parser.add_argument("--count", type=int, metavar="N", help=f"the sweep's calls; {SWEEP_CALLS} without this")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE", help="another JSON file to update")
    parser.add_argument("--workers", type=int, default=min(MOST_WORKERS, len(os.sched_getaffinity(0))), metavar="N")
    parser.add_argument("--patience", type=float, default=600, metavar="SECONDS", help="for compiling, and for a row")
    flags = parser.parse_args()
    try:
        re.compile(flags.rows)
    except re.error as error:
        parser.error(f"{flags.rows!r} is no regular expression: {error}")
    if flags.workers < 1:
        parser.error("--workers must be at least 1")
    if flags.sweep and (flags.tune or flags.counters or flags.against):
        parser.error("--sweep goes with none of --tune, --counters and --against")
    if not flags.sweep and (flags.seed, flags.count) != (None, None):
        parser.error("--seed and --count need --sweep")
    if flags.count is not None and flags.count < 1:
        parser.error("--count must be at least 1")
    return flags


def say(message: str) -> None:
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {message}", flush=True)


def summary(name: str, result: Result, tune: bool) -> str:
    times = result["microseconds"]
    listed = [f"{column} {times[column]:.1f}" for column in (sorted(times, key=times.__getitem__) if tune else times)]
    figures = [report.number(results.gigabytes_per_second(result), 0, " GB/s")]
    figures += [report.number(results.teraflops(result), 0, " TFLOP/s")]
    figures += [] if tune else [report.number(results.speedup(result), 3, "x")]
    line = " | ".join(filter(None, [*figures, *listed])).replace("tile_", "") or "checked"
    return "\n    FAILED ".join([f"{name}: {line}", *result["errors"]])


def measure(flags: argparse.Namespace, rows: str, count: int, stack: ExitStack) -> Iterator[tuple[str, Result | None]]:
    """All workers compile at once. Then one at a time has the GPU, for one row with all its contenders."""

    def start(pattern: str, share: int, shares: int) -> Worker:
        worker = Worker("sweep" if flags.sweep else "catalogue")
        stack.callback(worker.stop)
        how = (flags.check, flags.seed or 0, flags.count or SWEEP_CALLS) if flags.sweep else (flags.tune, flags.check)
        worker.ask("take", pattern, share, shares, *how)
        worker.ask("warm_up")
        return worker

    workers = [start(rows, share, count) for share in range(count)]
    shares: list[list[str]] = [worker.answer(flags.patience) for worker in workers]
    queue = [(own[i], worker) for i in range(len(shares[0])) for own, worker in zip(shares, workers) if i < len(own)]
    if not queue:
        return
    say(f"compiling {len(queue)} rows")
    lost, deadline = set(), time.monotonic() + flags.patience
    for worker in workers:
        try:
            worker.answer(deadline - time.monotonic())
        except WorkerError as error:
            say(f"a worker failed while it compiled: {error}")
            worker.stop()
            lost.add(worker)
    say("compiled")

    def run(name: str, worker: Worker) -> Result | None:
        try:
            if worker in lost:
                # Starting takes longer than a call of the sweep, so one process takes all that the lost one left.
                heirs = [i for i, (_, owner) in enumerate(queue) if owner is worker and flags.sweep]
                worker = start(f"^({'|'.join(map(re.escape, [name, *(queue[i][0] for i in heirs)]))})$", 0, 1)
                for i in heirs:
                    queue[i] = queue[i][0], worker
                worker.answer(flags.patience)
                worker.answer(flags.patience)
            worker.ask("run", name)
            result: Result = worker.answer(flags.patience)
        except WorkerError as error:
            say(f"{name}: FAILED {error}")
            worker.stop()
            lost.add(worker)
            return None
        return result

    # A row whose worker is lost must wait for a new one, so it goes last.
    while queue:
        name, worker = queue.pop(next((i for i, (_, worker) in enumerate(queue) if worker not in lost), 0))
        yield name, run(name, worker)


def measure_all(flags: argparse.Namespace) -> Generator[tuple[str, Result | None]]:
    batches = [(f"^(?!{OF_JAX}).*?(?:{flags.rows})", flags.workers)]
    batches += [] if flags.sweep else [(f"^(?={OF_JAX}).*?(?:{flags.rows})", min(flags.workers, MOST_JAX_WORKERS))]
    found = False
    for rows, count in batches:
        with ExitStack() as stack:
            for outcome in measure(flags, rows, count, stack):
                found = True
                yield outcome
    if not found:
        raise WorkerError(f"no row's name matches {flags.rows!r}")


def render(flags: argparse.Namespace) -> None:
    results.update(RESULTS, results.read(flags.results))
    report.write(results.read(RESULTS), HERE.parent / "docs")


def main(flags: argparse.Namespace) -> bool:
    if flags.render:
        render(flags)
        return True
    if flags.counters:
        print(counters.measure(flags.rows))
        return True
    if flags.against:
        os.environ[results.AGAINST] = flags.against
    # A part of a sweep must not take the place of a whole one on the page.
    all_well, records = True, not (flags.tune or flags.check or flags.against or (flags.sweep and flags.rows))
    swept: dict[str, Result] = {}
    with closing(measure_all(flags)) as outcomes:
        for name, result in outcomes:
            all_well &= result is not None and not result["errors"]
            if result is not None:
                say(summary(f"{name}, {result['title']}" if flags.sweep else name, result, flags.tune))
                swept |= {name: result} if flags.sweep else {}
                if records or flags.results != RESULTS:
                    results.update(flags.results, swept or {name: result})
    if swept and not flags.check:
        print(f"\n{sweep_report.summary(swept)}")
    if records and flags.results == RESULTS:
        render(flags)
    return all_well


if __name__ == "__main__":
    try:
        sys.exit(0 if main(parse()) else 1)
    except (WorkerError, OSError, ValueError) as error:
        sys.exit(f"bench: {error}")
