"""Run with LLVM's lit, after `cargo build`:

    "$(llvm-config-22 --bindir)/lit" lit [--param bin=target/release] [--param llvm=DIR]

`bin` is the folder of mgpu-opt and mgpu, and `llvm` that of FileCheck, not and split-file.
"""

import os
import sys
from pathlib import Path
from typing import Any

import lit.formats  # type: ignore[import-not-found]

# lit puts these two into the globals of this file.
config: Any = globals()["config"]
lit_config: Any = globals()["lit_config"]

here = Path(__file__).resolve().parent
target = Path(os.environ.get("CARGO_TARGET_DIR", here.parent / "target"))
binaries = Path(lit_config.params.get("bin", target / "debug")).resolve()
llvm = Path(lit_config.params.get("llvm", Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22")) / "bin"))

for tool, remedy in (binaries / "mgpu-opt", "run `cargo build`"), (llvm / "FileCheck", "install llvm-22-tools"):
    if not tool.exists():
        lit_config.fatal(f"{tool} is missing; {remedy}")

config.name = "mgpu"
config.suffixes = [".mlir", ".test"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(here)
config.test_exec_root = str(binaries / "lit")
config.environment["PATH"] = os.pathsep.join([str(binaries), str(llvm), config.environment["PATH"]])
config.environment["MGPU_CACHE"] = "off"
config.substitutions.append(("%python", sys.executable))
