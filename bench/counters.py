# mypy: disable-error-code="import-not-found,untyped-decorator"
"""Nsight Compute's counters for one launch of ours in each row. As a program, this file makes those launches."""

import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Each metric's heading and unit, in the metric's base unit.
METRICS = {
    "gpu__time_duration.sum": ("µs", 1e3),
    "sm__cycles_elapsed.avg.per_second": ("MHz", 1e6),
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": ("DRAM %", 1),
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": ("tensor %", 1),
    "sm__issue_active.avg.pct_of_peak_sustained_elapsed": ("issue %", 1),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("occupancy %", 1),
    "launch__registers_per_thread": ("registers", 1),
    "lts__t_sectors.sum": ("L2 sectors, M", 1e6),
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": ("bank conflicts, k", 1e3),
}
# Starts the name of the NVTX range around a row's launch.
MARK = "bench_row_"


def launch_each(pattern: str) -> None:
    import catalogue
    import torch
    from row import Bench, Row
    from trial import Trial

    bench = Bench("cuda", small=False)
    for _, row in catalogue.matching(bench, pattern):
        if isinstance(row, Row) and not row.on_host:
            launch = Trial(bench, row, tune=True).launch_of_ours()
            with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(MARK + row.name):
                launch()
                torch.cuda.synchronize()


def table(log: str) -> str:
    """A line for each kernel in ncu's CSV."""
    kernels: dict[tuple[str, str], dict[str, str]] = {}
    for record in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        row = re.search(MARK + r"(\w+)", " ".join(record.values()))
        value = record["Metric Value"].replace(",", "")
        if row and value != "n/a":
            heading, unit = METRICS[record["Metric Name"]]
            kernels.setdefault((record["ID"], row[1]), {})[heading] = f"{float(value) / unit:.1f}"
    if not kernels:
        raise ValueError(f"Nsight Compute measured no kernel: {log.strip()[-500:]}")
    headings = [heading for heading, _ in METRICS.values()]
    lines = [("row", {heading: heading for heading in headings}), *((row, own) for (_, row), own in kernels.items())]
    return "\n".join(
        f"{row:26}" + "".join(own.get(h, "").rjust(max(len(h), 6) + 2) for h in headings) for row, own in lines
    )


def measure(pattern: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "counters.csv")
        options = ["--clock-control=none", "--profile-from-start=off", "--nvtx", "--csv", "--print-units=base"]
        command = ["ncu", *options, f"--metrics={','.join(METRICS)}", f"--log-file={log}"]
        status = subprocess.run([*command, sys.executable, __file__, pattern], check=False).returncode
        text = log.read_text("utf-8") if log.exists() else ""
    if status != 0:
        raise ValueError(f"Nsight Compute ended with status {status}: {text.strip()[-500:]}")
    return table(text)


if __name__ == "__main__":
    launch_each(sys.argv[1])
