"""The chart of all rows: a bar for mgpu and a mark for each peer, as shares of the ceiling."""

from html import escape
from itertools import cycle

from results import OURS, Result, best_peer, peers, speedup

# In pixels: where the bars and the notes start, the width of 100%, the whole width, and the height of a row.
BARS, NOTES, SCALE, WIDTH, LINE = 450, 846, 380, 1010, 17
BAR_COLOUR = "#b8d4e8"
COLOURS = ["#009e73", "#cc79a7", "#e69f00", "#0072b2", "#555555", "#d55e00", "#7b4fb5", "#8a6d00", "#00a6c4"]
# Around (0, 0), so that peers differ by more than their colours.
SHAPES = ["M-4-4h8v8h-8z", "M0-5l5 5l-5 5l-5-5z", "M0-5l5 9h-10z", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{style and " "}{style}>{escape(words)}</text>'


def mark(x: float, y: float, look: tuple[str, str]) -> str:
    return f'<path transform="translate({x:.1f} {y})" d="{look[0]}" fill="none" stroke="{look[1]}" stroke-width="1.5"/>'


def line_of(result: Result, y: int, looks: dict[str, tuple[str, str]]) -> list[str]:
    times = result["microseconds"]
    parts, whole = [text(BARS - 8, y + 13, result["title"], 'text-anchor="end"')], result.get("ceiling")
    whole = whole or min(times.values(), default=0)
    if OURS in times:
        size = f'width="{SCALE * whole / times[OURS]:.1f}" height="{LINE - 3}"'
        parts.append(f'<rect x="{BARS}" y="{y + 2}" {size} fill="{BAR_COLOUR}"/>')
    parts += [mark(BARS + SCALE * whole / time, y + 9, looks[peer]) for peer, time in peers(result).items()]
    ratio, peer = speedup(result), best_peer(result)
    if ratio and peer:
        colour = "#1b7a55" if ratio > 1.02 else "#c0391b" if ratio < 0.98 else "#555555"
        parts.append(text(NOTES, y + 13, f"{ratio:.2f}x {peer[1]}", f'fill="{colour}"'))
    return parts


def section(heading: str, results: list[Result], top: int, looks: dict[str, tuple[str, str]]) -> list[str]:
    """It takes two lines more than it has rows."""
    first, has_ceiling = top + 2 * LINE, any(result.get("ceiling") for result in results)
    parts = [text(8, first - 4, heading, 'font-weight="bold"')]
    for percent in range(0, 101, 25):
        x, label = BARS + SCALE * percent / 100, f"{percent}%"
        if percent == 100:
            label = "ceiling" if has_ceiling else "fastest"
        colour = "#333333" if percent == 100 else "#dddddd"
        parts.append(f'<path d="M{x:.0f} {first}v{LINE * len(results) + 1}" stroke="{colour}"/>')
        parts.append(text(x, first - 4, label, 'text-anchor="middle" font-size="10" fill="#555555"'))
    return parts + [part for i, result in enumerate(results) for part in line_of(result, first + LINE * i, looks)]


def draw(sections: dict[str, list[Result]]) -> str:
    names = [peer for results in sections.values() for result in results for peer in peers(result)]
    looks = dict(zip(dict.fromkeys(names), zip(cycle(SHAPES), cycle(COLOURS))))
    parts = [f'<rect x="8" y="8" width="24" height="12" fill="{BAR_COLOUR}"/>', text(38, 18, OURS)]
    x, y = 100, 18
    for peer, look in looks.items():
        room = 36 + 7 * len(peer)
        x, y = (100, y + LINE) if x + room > WIDTH else (x, y)
        parts += [mark(x, y - 4, look), text(x + 10, y, peer)]
        x += room
    y += LINE + 6
    bold = 'font-weight="bold"'
    parts += [
        text(BARS, y, "Share of the ceiling's speed; longer is faster", bold),
        text(NOTES, y, "Over the best peer", bold),
    ]
    y -= 8
    for heading, results in sections.items():
        parts += section(heading, results, y, looks)
        y += LINE * (len(results) + 2)
    frame = f'viewBox="0 0 {WIDTH} {y + 10}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *parts, "</svg>\n"])
