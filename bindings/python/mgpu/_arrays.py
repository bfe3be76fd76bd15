"""New arrays for the extension module. A library's pool orders memory by stream, so each is made on the call's own."""

import contextlib
import importlib
from typing import Any

# The handles of the default stream.
_DEFAULT = (0, 1)


def _dtype(name: str) -> Any:
    is_numpys = name not in ("bfloat16", "int4", "uint4") and not name.startswith(("float4", "float8"))
    return name if is_numpys else getattr(importlib.import_module("ml_dtypes"), name)


def numpy_dtype(name: str) -> Any:
    return importlib.import_module("numpy").dtype(_dtype(name))


def numpy_empty(shape: tuple[int, ...], dtype: str) -> object:
    return importlib.import_module("numpy").empty(shape, _dtype(dtype))


def cupy_empty(shape: tuple[int, ...], dtype: str, ordinal: int, stream: int | None) -> object:
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(ordinal):
        if stream is None:
            return cupy.empty(shape, _dtype(dtype))
        with cupy.cuda.Stream.null if stream in _DEFAULT else cupy.cuda.ExternalStream(stream):
            return cupy.empty(shape, _dtype(dtype))


def torch_empty(shape: tuple[int, ...], dtype: str, ordinal: int, stream: int | None) -> object:
    torch = importlib.import_module("torch")
    if stream is None:
        ordered = contextlib.nullcontext()
    elif stream in _DEFAULT:
        ordered = torch.cuda.stream(torch.cuda.default_stream(ordinal))
    else:
        ordered = torch.cuda.stream(torch.cuda.ExternalStream(stream, ordinal))
    with ordered:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=torch.device("cuda", ordinal))
