"""Another build of mgpu in the same process, so that the two can be timed in turns."""

import functools
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

from results import AGAINST
from row import Bench, Kernel

HERE = Path(__file__).resolve().parent


def is_wanted() -> bool:
    return AGAINST in os.environ


def uses_mgpu(name: str, module: ModuleType) -> bool:
    names = getattr(module, "__dict__", {})
    is_family = ("mgpu" in names or "rows" in names) and Path(names.get("__file__") or "/").parent == HERE
    return name.partition(".")[0] in ("mgpu", "catalogue") or is_family


@functools.cache
def catalogue() -> ModuleType:
    """A second copy of the catalogue and its families, in which `mgpu` is the other build."""
    folder = Path(os.environ[AGAINST]).resolve()
    importlib.import_module("catalogue")
    ours = {name: module for name, module in sys.modules.copy().items() if uses_mgpu(name, module)}
    for name in ours:
        del sys.modules[name]
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            if not Path(str(importlib.import_module("mgpu").__file__)).is_relative_to(folder):
                raise RuntimeError(f"{folder} holds no package `mgpu`")
            return importlib.import_module("catalogue")
    finally:
        sys.modules.update(ours)


def counterpart(bench: Bench, name: str) -> Kernel:
    """What the other build runs for the row of this name."""
    kernel: Kernel = next(row.ours for _, row in catalogue().matching(bench, "") if row.name == name)
    return kernel
