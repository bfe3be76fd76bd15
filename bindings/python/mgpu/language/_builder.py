"""Builds one kernel with the arguments that its author declares, as a frontend does."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Self

from mgpu import _native
from mgpu._errors import CompileError
from mgpu.language._dtypes import as_dtype
from mgpu.language._ref import Ref, declare_array
from mgpu.language._trace import OPEN, Place, Trace, emit, here
from mgpu.language._value import Value


class Builder:
    """Within its `with` block, the functions of `mgpu.language` add to one kernel. `mlir` then has its text."""

    mlir: str

    def __init__(
        self,
        name: str,
        *,
        semantics: str = "block",
        threads: int | None = None,
        cluster: int | Sequence[int] | None = None,
        resident_blocks: int | None = None,
        plan: Mapping[str, int] | None = None,
        location: Place | None = None,
    ) -> None:
        """`location` is the file, line and column at which the kernel itself is reported."""
        blocks = [cluster] if isinstance(cluster, int) else cluster
        shape = None if blocks is None else [*blocks, *[1] * (3 - len(blocks))]
        self._settings = location or here(), name, semantics, threads, shape, resident_blocks, plan
        self._trace = Trace()

    def __enter__(self) -> Self:
        _native.begin_kernel(*self._settings)
        self._trace.opener = sys._getframe(1)
        OPEN.traces.append(self._trace)
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        OPEN.traces.pop()
        self._trace.opener = None
        if kind is not None:
            return _native.abandon_kernel()
        try:
            self._trace.check_complete()
        except CompileError:
            _native.abandon_kernel()
            raise
        self.mlir = _native.finish_kernel()

    def scalar(self, dtype: object) -> Value:
        """Declares the next argument: a scalar."""
        to = as_dtype(dtype)
        return Value(emit("scalar", to.element), to)

    def array(self, shape: Sequence[int | None], dtype: object, strides: Sequence[int | None] | None = None) -> Ref:
        """Declares the next argument: an array, which is dense unless it has `strides`, in elements.

        `None` stands for an extent or a stride that each call gives.
        """
        return declare_array(shape, as_dtype(dtype), strides)
