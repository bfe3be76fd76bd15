"""The package beside others that carry their own LLVM."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import mgpu
import pytest
from mgpu import _native

ALL_THREE_COMPILE = """
import {imports}
import torch
import triton.language as tl
from programs import shift

@triton.jit
def double(x):
    at = x + tl.arange(0, 4)
    tl.store(at, 2 * tl.load(at))

x = torch.zeros(4, device="cuda")
shift()(jax.jit(lambda v: v + 1)(jax.numpy.zeros(4)), x, 2.0, grid=1)
double[(1,)](x)
shift()(x, x, 1.0, grid=1)
on_cpu = jax.jit(lambda v: v * 3)(jax.device_put(x.cpu().numpy(), jax.devices("cpu")[0]))
print(on_cpu.tolist())
"""


def symbols(which: str) -> list[str]:
    command = ["nm", "--dynamic", which, "--format=posix", _native.__file__]
    return [line.split()[0] for line in subprocess.check_output(command, text=True).splitlines()]


def test_no_symbol_of_llvm_is_exported_or_imported() -> None:
    assert symbols("--defined-only") == ["PyInit__native"]
    assert [name for name in symbols("--undefined-only") if "llvm" in name.lower() or "mlir" in name.lower()] == []


@pytest.mark.parametrize("imports", ["mgpu, triton, jax", "jax, triton, mgpu"])
def test_beside_triton_and_jax(cuda: str, triton: Any, jax_gpu: Any, tmp_path: Path, imports: str) -> None:
    script = tmp_path / "all_three.py"
    script.write_text(ALL_THREE_COMPILE.format(imports=imports))
    folders = [str(Path(mgpu.__file__).parent.parent), str(Path(__file__).parent)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.splitlines()[-1] == str([21.0] * 4)
