"""Compiles kernels of the mgpu MLIR dialect, and calls them on PyTorch, JAX, CuPy or NumPy arrays."""

from mgpu import kernels
from mgpu._errors import ArgumentError, CompileError, CompileWarning, Diagnostic, Error, Fault, GpuError, OutOfMemory
from mgpu._native import Kernel, Module, Profiler, Tuning, __version__, check, compile, compile_times, load, synchronize

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompileWarning",
    "Diagnostic",
    "Error",
    "Fault",
    "GpuError",
    "Kernel",
    "Module",
    "OutOfMemory",
    "Profiler",
    "Tuning",
    "__version__",
    "check",
    "compile",
    "compile_times",
    "kernels",
    "load",
    "synchronize",
]
