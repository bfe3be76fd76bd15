# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Times several contenders by one method, in turns."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

ROUNDS = 11
RESTED_ROUNDS = 7
HOST_LAUNCHES = 200
# About 30 ms. Products without a pause reach the power limit, and the clocks then swing by more than contenders differ.
REST_CYCLES = 60_000_000
# About 2 ms.
HEAD_START_CYCLES = 4_000_000

# One launch for each set of tensors.
Launches = Sequence[Callable[[], object]]


@dataclass(frozen=True)
class Burst:
    """Several launches of one contender."""

    start: Callable[[], object]
    stream: torch.cuda.Stream


def turns(count: int, rounds: int = ROUNDS) -> list[int]:
    """Each round starts with another contender, so that none always inherits the same caches and clocks."""
    return [(start + offset) % count for start in range(rounds) for offset in range(count)]


def capture(launches: Launches, repeats: int) -> Burst:
    """The current stream must not be the default one."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # JAX's threads may call the driver meanwhile, which would end a capture in the global mode.
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for _ in range(repeats):
            # While results are alive they cannot share memory, so those that a contender allocates rotate too.
            results = [launch() for launch in launches]
            del results
    finally:
        graph.capture_end()
    return Burst(graph.replay, torch.cuda.current_stream())


def on_device(bursts: Sequence[Burst], rests: bool, rounds: int | None = None, head_start: bool = False) -> list[float]:
    """The median microseconds of each burst. Nothing waits until the end, so the GPU is never idle.

    Bursts that end sooner than the host can start the next need a `head_start` for that.
    """
    for burst in bursts:
        burst.start()
        torch.cuda.synchronize()
    events: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in bursts]
    previous = torch.cuda.current_stream()
    if head_start:
        torch.cuda._sleep(HEAD_START_CYCLES)
    for contender in turns(len(bursts), rounds or (RESTED_ROUNDS if rests else ROUNDS)):
        burst = bursts[contender]
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        burst.stream.wait_stream(previous)
        with torch.cuda.stream(burst.stream):
            if rests:
                torch.cuda._sleep(REST_CYCLES)
            start.record()
            burst.start()
            end.record()
        events[contender].append((start, end))
        previous = burst.stream
    torch.cuda.synchronize()
    return [statistics.median(start.elapsed_time(end) for start, end in own) * 1e3 for own in events]


def once(launch: Callable[[], object]) -> float:
    """The microseconds of one launch, with the host's part where that is longer."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    launch()
    end.record()
    end.synchronize()
    return max(float(start.elapsed_time(end)) * 1e3, 1.0)


def on_host(contenders: Sequence[Launches]) -> list[float]:
    """The median microseconds until one launch of each returns."""
    bursts: list[list[float]] = [[] for _ in contenders]
    for contender in turns(len(contenders)):
        launches = list(contenders[contender]) * (HOST_LAUNCHES // len(contenders[contender]))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for launch in launches:
            launch()
        bursts[contender].append((time.perf_counter() - start) * 1e6 / len(launches))
    return [statistics.median(own) for own in bursts]
