"""The summary of a sweep, as Markdown."""

from collections.abc import Sequence
from html import escape
from statistics import geometric_mean

from results import EAGER, OURS, Result, speedup

WORST = 12
# A call under this speed is counted as slow.
SLOW = 0.9


def line(label: str, results: Sequence[Result]) -> list[str]:
    speeds = [speed for speed in map(speedup, results) if speed]
    figures = [f"{summarise(speeds):.2f}x" if speeds else "" for summarise in (min, geometric_mean)]
    counts = [sum(speed < SLOW for speed in speeds), sum(bool(result["errors"]) for result in results)]
    return [label, str(len(results)), *figures, *(str(count or "") for count in counts)]


def table(headings: Sequence[str], lines: Sequence[Sequence[str]], labels: int) -> str:
    rules = ["---"] * labels + ["--:"] * (len(headings) - labels)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [headings, rules, *lines])


def summary(calls: dict[str, Result]) -> str:
    """Each kind, each family and all calls, and then the calls that failed or were slowest."""
    results, lines = list(calls.values()), []
    for family in dict.fromkeys(result["family"] for result in results):
        own = [result for result in results if result["family"] == family]
        for kind in dict.fromkeys(result["kind"] for result in own):
            lines.append(line(f"`{kind}`", [result for result in own if result["kind"] == kind]))
        lines.append(line(f"**all of {family}**", own))
    lines.append(line("**all**", results))
    kinds = table(["kind", "calls", "least speed", "geometric mean", f"under {SLOW}x", "failed"], lines, 1)

    def described(name: str) -> list[str]:
        result, speed = calls[name], speedup(calls[name])
        times = [f"{result['microseconds'][column]:.1f}" if speed else "" for column in (OURS, EAGER)]
        return [f"`{name}`", escape(result["title"], quote=False), *times, f"{speed:.2f}x" if speed else "failed"]

    ranked = sorted(calls, key=lambda name: speedup(calls[name]) or 0)
    worst = ranked[: WORST + sum(bool(result["errors"]) for result in results)]
    return "\n".join([kinds, table(["slowest calls", "work", OURS, EAGER, "speed"], [*map(described, worst)], 2)])


def section(calls: dict[str, Result]) -> str:
    seed = next(iter(calls.values()))["seed"]
    return f"""\
## Sweep

`python3 bench --sweep --seed {seed} --count {len(calls)}` draws calls of every entry: two thirds from the shapes of public models, and
the rest from random sizes. Each goes through Python with default arguments, is checked against eager PyTorch, and is timed
beside it in CUDA graphs. A name after the flags, such as `'^linear_'`, runs only those calls. Products are M x N x K.

{summary(calls)}"""
