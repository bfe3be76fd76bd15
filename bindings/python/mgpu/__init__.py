"""Compiles kernels of the mgpu MLIR dialect, and calls them on PyTorch, JAX, CuPy or NumPy arrays."""

from mgpu import kernels, language
from mgpu._errors import ArgumentError, CompileError, CompileWarning, Diagnostic, Error, Fault, GpuError, OutOfMemory
from mgpu._native import Kernel, Module, Profiler, Tuning, __version__, check, compile, compile_times, load, synchronize
from mgpu.language._function import Function, kernel

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompileWarning",
    "Diagnostic",
    "Error",
    "Fault",
    "Function",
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
    "kernel",
    "kernels",
    "language",
    "load",
    "synchronize",
]
