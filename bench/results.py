"""The measurements, as JSON."""

import json
from pathlib import Path
from typing import NotRequired, TypedDict

RESULTS = Path(__file__).resolve().parent / "results.json"
OURS = "mgpu"
EAGER = "eager"
UNCHECKED = "unchecked"
PREVIOUS = "previous"
# The variable through which workers learn the folder of the build in that column.
AGAINST = "MGPU_BENCH_AGAINST"
# Ends the column of a peer's second measure.
BY_CUPTI = " by CUPTI"


class Result(TypedDict):
    title: str
    # The module that has the row. The catalogue adds it.
    family: NotRequired[str]
    # Only a call of the sweep has these two.
    kind: NotRequired[str]
    seed: NotRequired[int]
    # The device and the peers' versions.
    setting: str
    # The least that must move through memory, for a row that is bound by it.
    bytes: int | None
    # What the tensor cores must do.
    operations: NotRequired[int]
    # The microseconds that the bytes or the operations take at the card's peak rates.
    ceiling: NotRequired[float | None]
    # The best of each column's contenders.
    microseconds: dict[str, float]
    # The microseconds of parts of mgpu's time.
    parts: NotRequired[dict[str, float]]
    # What kept a contender out.
    errors: list[str]


def read(path: Path) -> dict[str, Result]:
    results: dict[str, Result] = json.loads(path.read_text("utf-8"))
    return results


def separate(results: dict[str, Result]) -> tuple[dict[str, Result], dict[str, Result]]:
    """The rows, and the calls of the sweep."""
    rows = {name: result for name, result in results.items() if "seed" not in result}
    return rows, {name: result for name, result in results.items() if name not in rows}


def update(path: Path, fresh: dict[str, Result]) -> None:
    """Replaces only these rows, or the whole sweep, and leaves a whole file even if the process is killed."""
    old = read(path) if path.exists() else {}
    results = (separate(old)[0] if separate(fresh)[1] else old) | fresh
    staged = path.with_suffix(".part")
    staged.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    staged.replace(path)


def peers(result: Result) -> dict[str, float]:
    """Without second measures, which cannot be compared with ours."""
    times = result["microseconds"]
    return {name: times[name] for name in times if name not in (OURS, UNCHECKED) and not name.endswith(BY_CUPTI)}


def best_peer(result: Result) -> tuple[float, str] | None:
    return min(((time, column) for column, time in peers(result).items()), default=None)


def speedup(result: Result) -> float | None:
    """Of mgpu over the best peer."""
    ours, peer = result["microseconds"].get(OURS), best_peer(result)
    return peer[0] / ours if ours and peer else None


def gigabytes_per_second(result: Result) -> float | None:
    ours = result["microseconds"].get(OURS)
    return result["bytes"] / ours / 1e3 if ours and result["bytes"] else None


def teraflops(result: Result) -> float | None:
    ours, operations = result["microseconds"].get(OURS), result.get("operations")
    return operations / ours / 1e6 if ours and operations else None
