# mypy: disable-error-code="import-not-found,untyped-decorator"
"""The GPU's peak rates, and the versions of the software."""

import importlib.metadata
import subprocess
from functools import cache

import mgpu
import torch

# Of one Hopper multiprocessor's tensor cores in one cycle, on dense 8-bit factors. It halves with 16 bits.
OPERATIONS_PER_CYCLE = 8192


@cache
def peak_rates() -> tuple[float, float]:
    """The bytes and the 8-bit operations of one microsecond, at the highest clocks."""
    import cupy

    card = cupy.cuda.Device().attributes
    # The clocks are in kHz, and the bus moves data on both edges.
    return (
        2 * card["MemoryClockRate"] / 1e3 * card["GlobalMemoryBusWidth"] / 8,
        card["ClockRate"] / 1e3 * card["MultiProcessorCount"] * OPERATIONS_PER_CYCLE,
    )


def ceiling(traffic: int, operations: int, element_bytes: int) -> float:
    """The microseconds that the memory bus or the tensor cores need, whichever is more."""
    bytes_rate, operations_rate = peak_rates()
    return max(traffic / bytes_rate, operations * element_bytes / operations_rate)


def open_device(small: bool) -> str:
    """Readies this process for the GPU, or for small sizes without one for the CPU, and gives PyTorch's name of it."""
    if not torch.cuda.is_available():
        if not small:
            raise RuntimeError("PyTorch finds no GPU; --check and --render need none")
        return "cpu"
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    # This is slow the first time, and later the other workers would wait.
    setting()
    return "cuda"


def version(title: str, package: str) -> list[str]:
    """Nothing for a package that is not installed."""
    try:
        return [f"{title} {importlib.metadata.version(package)}"]
    except importlib.metadata.PackageNotFoundError:
        return []


@cache
def setting() -> str:
    parts = [f"mgpu {mgpu.__version__}", f"torch {torch.__version__}", *version("Triton", "triton")]
    if not torch.cuda.is_available():
        return ", ".join(["the simulator", *parts])
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, capture_output=True, check=True, text=True).stdout.split()[0]
    cudnn = torch.backends.cudnn.version()
    parts.append(f"cuDNN {cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}")
    parts += [*version("JAX", "jax"), *version("FlashAttention", "flash-attn-4")]
    return ", ".join([torch.cuda.get_device_name(), f"driver {driver}", *parts])
