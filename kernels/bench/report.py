"""The table and the chart of the documentation."""

import math
from html import escape
from pathlib import Path

from results import OURS, UNCHECKED, Result, best_peer, gigabytes_per_second, speedup

PAGE = """\
# Benchmarks

Measured on {settings}. `python3 kernels/bench` writes this page; [kernels.md](kernels.md#the-benchmark) has the method.

![The speed of mgpu over the best peer](benchmarks.svg)

Times are in µs. "unchecked" is mgpu without bounds checks, and "speed" is the best peer's time over mgpu's. Gaps under
2% are ties.

{table}
"""

# The chart's measures, in pixels.
LABELS, BARS, NOTES, LINE, TOP = 320, 400, 170, 20, 44


def number(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "" if value is None else f"{value:.{digits}f}{unit}"


def table(results: list[Result]) -> str:
    found = [column for result in results for column in result["microseconds"]]
    columns = list(dict.fromkeys([OURS, UNCHECKED, *found]))
    lines = [["work", *columns, "speed", "GB/s"], ["---", *["--:"] * (len(columns) + 2)]]
    for result in results:
        failed = {error.split(":")[0] for error in result["errors"]}
        times = [number(result["microseconds"].get(c)) or ("failed" if c in failed else "") for c in columns]
        figures = [number(speedup(result), 2, "x"), number(gigabytes_per_second(result), 0)]
        lines.append([escape(result["title"]).replace("|", "\\|"), *times, *figures])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(results: list[Result]) -> str:
    bars = [(r["title"], ratio, peer[1]) for r in results if (ratio := speedup(r)) and (peer := best_peer(r))]
    top = math.ceil(2 * max([1, *(ratio for _, ratio, _ in bars)])) / 2
    width, height, scale = LABELS + BARS + NOTES, TOP + LINE * len(bars) + 12, BARS / top
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{LABELS}" y="18" font-weight="bold">The speed of mgpu over the best peer</text>',
    ]
    for position, (title, ratio, peer_name) in enumerate(bars):
        y, end = TOP + LINE * position, LABELS + ratio * scale
        colour = "#2a7f62" if ratio > 1.02 else "#c1502e" if ratio < 0.98 else "#8a949e"
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 14}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{LABELS}" y="{y + 3}" width="{ratio * scale:.1f}" height="{LINE - 6}" fill="{colour}"/>',
            f'<text x="{max(end, LABELS + scale) + 6:.1f}" y="{y + 14}">{ratio:.2f}x {escape(peer_name)}</text>',
        ]
    parts += [
        f'<path d="M{LABELS + scale:.1f} {TOP - 4}V{height - 8}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{LABELS + scale:.1f}" y="{TOP - 8}" text-anchor="middle">1x</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)


def write(results: list[Result], docs: Path) -> None:
    settings = "; ".join(dict.fromkeys(result["setting"] for result in results))
    (docs / "benchmarks.md").write_text(PAGE.format(settings=escape(settings), table=table(results)), "utf-8")
    (docs / "benchmarks.svg").write_text(chart(results), "utf-8")
