"""The page of the documentation, with a section for each family of rows."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import NamedTuple

import chart
import sweep_report
from results import BY_CUPTI, OURS, UNCHECKED, Result, gigabytes_per_second, separate, speedup, teraflops

# The row whose best time gives the bandwidth of a copy.
COPY = "copy"

PAGE = """\
# Benchmarks

{settings}

`python3 bench` measures every row and writes this page; [kernels.md](kernels.md#the-benchmark) has the method.
Times are in µs unless a section says otherwise, and the best of each row is bold.

- **speed** is the best peer's time over mgpu's. Gaps under 2% are ties.
- **Pallas by CUPTI** is JAX's own measure of the same launches, without the gaps between them. It is not compared.
- **ceiling** is the time of the row's bytes at the memory bus's peak, or of its operations at the tensor cores' peak,
  whichever is longer. [No kernel reaches either](kernels.md#ceilings).
- **of copy** is mgpu's bandwidth over that of the fastest copy of 1 GiB. Rows that only read can pass 100%.

![Each contender's share of the ceiling, and the speed of mgpu over the best peer](benchmarks.svg)
"""


class Section(NamedTuple):
    heading: str
    note: str = ""
    # The microseconds in the unit of its times.
    unit: float = 1


# By the module that has the rows.
SECTIONS = {
    "plain_products": Section(
        "Plain programs: products",
        "These three sections time the block programs of `examples/plain` and `examples/stock` with the compiler's default\n"
        "plan. Triton runs the same program with the same tiles, in the best of its schedules. Shapes are M x N x K.",
    ),
    "plain_chains": Section(
        "Plain programs: arithmetic between products", "H, S and D are the heads, the tokens and a head's width."
    ),
    "plain_rows": Section("Plain programs: reductions, scans and element-wise work"),
    "outlined": Section(
        "Outlined kernels",
        "These are the [`gpu.func` kernels](upstream.md#outlined-kernels) of `examples/outlined`, in f32 and with bounds checks.\n"
        "CUDA C++ is the same kernel, statement for statement, with `int` positions, `__restrict__` and no checks, compiled by NVRTC.",
    ),
    "traced": Section(
        "Kernels written in Python",
        'These are the kernels of `examples/python`. "as text" is the same program in MLIR, from `examples/plain`.',
    ),
    "shipped": Section(
        "JAX's Pallas kernels, unchanged",
        "These are the kernels of `jax.experimental.pallas.ops.gpu`, under [`mgpu.pallas`](pallas.md) and under JAX's own back ends.\n"
        "Both times include the operations that XLA runs around a kernel.",
    ),
    "attention": Section(
        "Attention",
        "B, H, S and D are the batch, the heads (of queries/of keys), the tokens and a head's width. Causal rows count\n"
        "half the operations. cuDNN and FlashAttention 2 are PyTorch's backends, and FlashAttention 4 runs with its\n"
        "defaults where it is installed. Pallas's kernel takes only f16.",
    ),
    "training": Section(
        "Attention: gradients, windows and caps",
        "The backward pass counts five products, and only visible pairs count.",
    ),
    "llama": Section(
        "Four layers of Llama-3-8B and its head",
        "The weights are random, and the head takes each sequence's last token. Every contender joins the three\n"
        "projections of attention into one product, and fills a static cache.",
    ),
    "decode": Section("Decode attention over a paged cache"),
    "products": Section(
        "Matrix products", "Shapes are M x N x K. Eager PyTorch is cuBLAS. Pallas takes only whole tiles."
    ),
    "movement": Section("Data movement", '"unchecked" is mgpu without bounds checks.'),
    "reductions": Section("Reductions and scans"),
    "normalisation": Section("Softmax, norms and quantisation"),
    "warps": Section("Warp reductions", "`mgpu.redux` against a tree of five shuffles, on every lane of the chip."),
    "launches": Section("Launches", "The host's time for a call on 1024 elements."),
    "compiles": Section(
        "Cold compilation",
        "In ms, from source to first result in a warm process, with caches off. For JAX's kernels the source is the traced function.",
        1e3,
    ),
}


def number(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "" if value is None else f"{value:.{digits}f}{unit}"


def table(results: list[Result], unit: float, copy_rate: float | None) -> str:
    """With only the columns that these rows use."""

    def time(microseconds: float | None) -> str:
        return number(microseconds and microseconds / unit)

    def contender(column: str) -> Callable[[Result], str]:
        def cell(result: Result) -> str:
            times = result["microseconds"]
            if column not in times:
                return "failed" if any(error.startswith(f"{column}:") for error in result["errors"]) else ""
            text = time(times[column])
            best = min(own for name, own in times.items() if not name.endswith(BY_CUPTI))
            return f"**{text}**" if text == time(best) and not column.endswith(BY_CUPTI) else text

        return cell

    def part(name: str) -> Callable[[Result], str]:
        return lambda result: time(result.get("parts", {}).get(name))

    def share_of_copy(result: Result) -> str:
        rate = gigabytes_per_second(result)
        return number(100 * rate / copy_rate, 0, "%") if rate and copy_rate else ""

    failed = [error.split(":")[0] for result in results for error in result["errors"]]
    timed = [column for result in results for column in result["microseconds"]]
    columns: dict[str, Callable[[Result], str]] = {
        "work": lambda result: escape(result["title"], quote=False).replace("|", "\\|"),
        **{column: contender(column) for column in [OURS, UNCHECKED, *timed, *failed]},
        "ceiling": lambda result: time(result.get("ceiling")),
        "speed": lambda result: number(speedup(result), 2, "x"),
        "TFLOP/s": lambda result: number(teraflops(result), 0),
        "GB/s": lambda result: number(gigabytes_per_second(result), 0),
        "of copy": share_of_copy,
        **{f"of mgpu: {name}": part(name) for result in results for name in result.get("parts", {})},
    }
    used = {heading: cell for heading, cell in columns.items() if any(map(cell, results))}
    lines = [list(used), ["---", *["--:"] * (len(used) - 1)], *([cell(r) for cell in used.values()] for r in results)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def write(everything: dict[str, Result], docs: Path) -> None:
    results, sweep = separate(everything)
    families: dict[str, list[Result]] = {family: [] for family in SECTIONS}
    for result in results.values():
        families[result["family"]].append(result)
    sections = {SECTIONS[family]: rows for family, rows in families.items() if rows}
    copy = results.get(COPY)
    copy_rate = copy["bytes"] / min(copy["microseconds"].values()) / 1e3 if copy and copy["bytes"] else None

    settings = dict.fromkeys(result["setting"] for result in everything.values())
    parts = [PAGE.format(settings=escape("\n".join(f"Measured on {setting}." for setting in settings)))]
    parts += [sweep_report.section(sweep)] if sweep else []
    for (heading, note, unit), rows in sections.items():
        parts += [f"## {heading}\n", *([f"{note}\n"] if note else []), table(rows, unit, copy_rate)]
    (docs / "benchmarks.md").write_text("\n".join(parts), "utf-8")
    (docs / "benchmarks.svg").write_text(chart.draw({s.heading: rows for s, rows in sections.items()}), "utf-8")
