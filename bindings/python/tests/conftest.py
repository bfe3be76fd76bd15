"""Fixtures that give an array library, or skip the test and say why."""

import importlib
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import mgpu
import pytest

# Otherwise JAX takes most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# No test may touch the user's compile cache, or pass because of it.
os.environ["MGPU_CACHE"] = "off"


def lacks_gpu(reason: str) -> None:
    if os.environ.get("MGPU_TEST_DEVICE") == "gpu":
        pytest.fail(reason)
    pytest.skip(reason)


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        lacks_gpu(f"{name} cannot be imported: {error}")


@pytest.fixture(autouse=True)
def no_fault_is_left() -> Iterator[None]:
    yield
    mgpu.synchronize()


@pytest.fixture
def torch() -> Any:
    return library("torch")


@pytest.fixture
def cuda(torch: Any) -> str:
    if not torch.cuda.is_available():
        lacks_gpu("PyTorch sees no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    return "cpu" if request.param == "cpu" else str(request.getfixturevalue("cuda"))


@pytest.fixture
def jax() -> Any:
    return library("jax")


@pytest.fixture
def jax_gpu(jax: Any) -> Any:
    if jax.default_backend() != "gpu":
        lacks_gpu("JAX sees no GPU")
    return jax


@pytest.fixture
def cupy() -> Any:
    cupy = library("cupy")
    if not cupy.is_available():
        lacks_gpu("CuPy sees no GPU")
    return cupy


@pytest.fixture
def triton() -> Any:
    return library("triton")


@pytest.fixture
def custom_op(torch: Any) -> Iterator[Any]:
    yield importlib.import_module("mgpu.torch").custom_op
    torch.compiler.reset()


@pytest.fixture
def compiled(torch: Any, device: str) -> Any:
    """On the host it only traces, since Inductor would need a C++ compiler there."""
    # The compilations of one device must not count against the other's limit.
    torch.compiler.reset()
    return partial(torch.compile, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")


@pytest.fixture
def pallas(jax: Any) -> Iterator[None]:
    """Pallas runs on mgpu meanwhile."""
    import mgpu.pallas

    with mgpu.pallas.enabled():
        yield
