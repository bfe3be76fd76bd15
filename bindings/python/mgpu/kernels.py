"""The kernel library. Each entry takes arrays and named options, which its `__doc__` lists, and returns its outputs."""

from mgpu._native import library as _library

globals().update(_library())
