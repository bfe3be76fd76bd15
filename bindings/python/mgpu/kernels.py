"""The kernel library. Each entry takes its inputs, then its outputs, then named options, which its `__doc__` lists."""

from mgpu._native import library as _library

globals().update(_library())
