# mypy: disable-error-code="import-not-found"
"""A pytest plugin that runs JAX's own tests of Pallas on mgpu. docs/pallas.md has the commands."""

import contextlib
import importlib.util
import inspect
import json
import random
import re
import sys
import types
import unittest
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import mgpu.pallas
import pytest

# What a test says when it examines JAX's compiler, and not a kernel's results.
ASSERTS_TEXT = re.compile(
    r"MOSAIC_GPU_DUMP|\b(ptx|sass)\b|as_text\(|print_layout|mlir_module|MockLoc|format_exc|mock\.patch|^ {4}with self\.assertRaises",
    re.MULTILINE,
)
BEYOND_ONE_HOPPER = re.compile(r"tcgen05|tmem|multimem|signal_multicast|cluster_cancel|^async_load$|wait_gmem_to_smem")


class Reached(Exception):
    """While the list is frozen, a case ends at its first kernel."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--jax", type=Path, required=True, help="a checkout of JAX, for its tests' helpers")
    parser.addoption("--freeze", type=Path, help="run no kernel, and list the cases that count in this file")
    parser.addoption("--cases", type=Path, help="run only the cases of such a list")
    parser.addoption("--sample", type=int, help="and only this many of them")
    parser.addoption("--seed", type=int, default=0, help="of the sample")
    parser.addoption("--outcomes", type=Path, help="append each case's outcome to this file")


def pytest_configure(config: pytest.Config) -> None:
    import jax
    from jax._src import config as flags

    flags.jax_pallas_use_mosaic_gpu = flags.bool_state("jax_pallas_use_mosaic_gpu", False, help="")
    if jax.default_backend() == "cpu":
        pose_as_hopper()
    for name in "hypothesis_test_util", "pallas.pallas_test_util":
        load(f"jax._src.{name}", config.option.jax)
    mgpu.pallas.enable()
    if config.option.freeze:
        config.pluginmanager.register(Census(config.option.freeze))


def load(name: str, checkout: Path) -> None:
    """JAX's packages leave these modules out."""
    spec = importlib.util.spec_from_file_location(name, checkout / f"{name.replace('.', '/')}.py")
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    package, _, own = name.rpartition(".")
    setattr(sys.modules[package], own, module)


def pose_as_hopper() -> None:
    import jax
    from jax._src import lib, test_util

    def version(text: str) -> list[int]:
        return [int(part) for part in text.split(".")]

    test_util.device_under_test = lambda: "gpu"
    test_util.is_device_cuda = lambda: True
    test_util.is_cuda_compute_capability_at_least = lambda least: version(least) <= [9, 0]
    test_util.is_cuda_compute_capability_equal = lambda exact: version(exact) == [9, 0]
    test_util.is_cuda_version_at_least = lambda major, minor: (major, minor) <= (13, 0)
    test_util.CudaArchSpecificTest.skip_unless_tcgen05 = lambda case: case.skipTest("needs Blackwell")
    extension = types.SimpleNamespace(__file__=__file__, _sync_all_devices=jax.effects_barrier)
    lib.mosaic_gpu = types.SimpleNamespace(_mosaic_gpu_ext=extension)


@contextlib.contextmanager
def without_pytest() -> Iterator[None]:
    """Some cases skip themselves if it has been imported."""
    sys.modules.pop("pytest", None)
    try:
        yield
    finally:
        sys.modules["pytest"] = pytest


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, Any]:
    with without_pytest():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, Any, Any]:
    with without_pytest():
        return (yield)


def name_of(nodeid: str) -> str:
    return re.sub(r"^[^:]*/", "", nodeid)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.cases:
        frozen = {json.loads(line)["case"] for line in config.option.cases.read_text().splitlines()}
        items[:] = [item for item in items if name_of(item.nodeid) in frozen]
    if config.option.tbstyle == "no":
        # pytest would still parse the whole file for each failure.
        for item in items:
            item.repr_failure = lambda excinfo, style=None: excinfo.exconly()  # type: ignore[method-assign]
    if config.option.sample:
        drawn = set(random.Random(config.option.seed).sample(items, min(config.option.sample, len(items))))
        items[:] = [item for item in items if item in drawn]


def append(path: Path, **record: object) -> None:
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if item.config.option.outcomes and (report.when == "call" or not report.passed):
        error = "" if report.passed or not call.excinfo else call.excinfo.exconly()
        outcome = (
            "refused" if report.failed and "CompileError" in error and "internal error" not in error else report.outcome
        )
        record = {"outcome": outcome, "seconds": round(report.duration, 2), "error": error[:600]}
        append(item.config.option.outcomes, case=name_of(item.nodeid), **record)
    return report


class Census:
    """Finds the cases that run a kernel on one Hopper GPU, and assert none of JAX's messages. No kernel reaches mgpu."""

    def __init__(self, path: Path) -> None:
        from jax._src.interpreters import mlir
        from jax._src.pallas import mpmd, pallas_call

        self.path, self.primitives, self.expects_error = path, set[str](), False
        for primitive in pallas_call.pallas_call_p, mpmd.mpmd_map_p:
            for platform in "cpu", "cuda":
                mlir.register_lowering(primitive, self.lower, platform=platform)

    def lower(self, ctx: object, *args: object, **params: Any) -> None:
        from jax.extend.core import jaxprs_in_params

        waiting = [] if params["interpret"] or self.expects_error else list(jaxprs_in_params(params))
        self.primitives |= {"kernel"} if waiting else set()
        while waiting:
            for equation in waiting.pop().eqns:
                self.primitives.add(equation.primitive.name)
                waiting += jaxprs_in_params(equation.params)
        raise Reached

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, Any, Any]:
        def expect_error(*args: object, **keywords: object) -> Any:
            self.expects_error = True
            raise Reached

        self.primitives, self.expects_error = set(), False
        with pytest.MonkeyPatch.context() as patch:
            for name in "assertRaises", "assertRaisesRegex":
                patch.setattr(unittest.TestCase, name, expect_error)
            result = yield
        source = inspect.getsource(inspect.unwrap(item.function))
        if (
            self.primitives
            and not ASSERTS_TEXT.search(source)
            and not any(map(BEYOND_ONE_HOPPER.search, self.primitives))
        ):
            append(self.path, case=name_of(item.nodeid), primitives=sorted(self.primitives - {"kernel"}))
        return result
