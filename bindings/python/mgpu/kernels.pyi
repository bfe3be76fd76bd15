# scripts/stubs writes this file.

from typing import Any, Literal, Protocol, type_check_only

from mgpu._native import _Entry, _Stream

@type_check_only
class _Copy(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

copy: _Copy

@type_check_only
class _Transpose(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

transpose: _Transpose

@type_check_only
class _Unary(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        op: Literal["neg", "abs", "relu", "exp", "log", "sqrt", "tanh", "sigmoid", "silu", "gelu"],
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

unary: _Unary

@type_check_only
class _Binary(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        y: object,
        out: object = None,
        *,
        op: Literal["add", "sub", "mul", "div", "min", "max"],
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

binary: _Binary

@type_check_only
class _Rope(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        cos: object,
        sin: object,
        out: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

rope: _Rope

@type_check_only
class _Reduce(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        workspace: object = None,
        *,
        op: Literal["sum", "min", "max"],
        axis: int | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

reduce: _Reduce

@type_check_only
class _Argmax(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        axis: int | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

argmax: _Argmax

@type_check_only
class _Cumsum(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        axis: int | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

cumsum: _Cumsum

@type_check_only
class _Softmax(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

softmax: _Softmax

@type_check_only
class _RmsNorm(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        weight: object = None,
        out: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

rms_norm: _RmsNorm

@type_check_only
class _LayerNorm(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        weight: object = None,
        bias: object = None,
        out: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

layer_norm: _LayerNorm

@type_check_only
class _QuantizeFp8(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        scale: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

quantize_fp8: _QuantizeFp8

@type_check_only
class _Matmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        b: object,
        out: object = None,
        bias: object = None,
        *,
        transposed: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh"] | None = None,
        dtype: object = None,
        tile_m: int | None = None,
        tile_n: int | None = None,
        tile_k: int | None = None,
        stages: int | None = None,
        consumers: int | None = None,
        cluster: int | None = None,
        side_by_side: bool | Literal[0, 1] | None = None,
        band: int | None = None,
        ping_pong: bool | Literal[0, 1] | None = None,
        early_launch: bool | Literal[0, 1] | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

matmul: _Matmul

@type_check_only
class _ScaledMatmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        b: object,
        scale_a: object,
        scale_b: object,
        out: object = None,
        bias: object = None,
        *,
        fast_accumulation: bool | Literal[0, 1] | None = None,
        transposed: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh"] | None = None,
        dtype: object = None,
        tile_m: int | None = None,
        tile_n: int | None = None,
        tile_k: int | None = None,
        stages: int | None = None,
        consumers: int | None = None,
        cluster: int | None = None,
        side_by_side: bool | Literal[0, 1] | None = None,
        band: int | None = None,
        ping_pong: bool | Literal[0, 1] | None = None,
        early_launch: bool | Literal[0, 1] | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

scaled_matmul: _ScaledMatmul

@type_check_only
class _Int4Matmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        weights: object,
        scales: object,
        out: object = None,
        bias: object = None,
        *,
        group_size: int | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh"] | None = None,
        dtype: object = None,
        tile_m: int | None = None,
        tile_n: int | None = None,
        tile_k: int | None = None,
        stages: int | None = None,
        consumers: int | None = None,
        cluster: int | None = None,
        side_by_side: bool | Literal[0, 1] | None = None,
        band: int | None = None,
        ping_pong: bool | Literal[0, 1] | None = None,
        early_launch: bool | Literal[0, 1] | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

int4_matmul: _Int4Matmul

@type_check_only
class _GroupedMatmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        b: object,
        ends: object,
        out: object = None,
        *,
        clear_out: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh"] | None = None,
        dtype: object = None,
        tile_m: int | None = None,
        tile_n: int | None = None,
        tile_k: int | None = None,
        stages: int | None = None,
        consumers: int | None = None,
        cluster: int | None = None,
        side_by_side: bool | Literal[0, 1] | None = None,
        band: int | None = None,
        ping_pong: bool | Literal[0, 1] | None = None,
        early_launch: bool | Literal[0, 1] | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

grouped_matmul: _GroupedMatmul

@type_check_only
class _Attention(_Entry, Protocol):
    def __call__(
        self,
        q: object,
        k: object,
        v: object,
        out: object = None,
        lse: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        tile_keys: int | None = None,
        consumers: int | None = None,
        stages: int | None = None,
        cluster: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

attention: _Attention

@type_check_only
class _PackedAttention(_Entry, Protocol):
    def __call__(
        self,
        q: object,
        k: object,
        v: object,
        q_starts: object,
        k_starts: object,
        out: object = None,
        lse: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        clear_out: bool | Literal[0, 1] | None = None,
        clear_lse: bool | Literal[0, 1] | None = None,
        tile_keys: int | None = None,
        consumers: int | None = None,
        stages: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

packed_attention: _PackedAttention

@type_check_only
class _PagedAttention(_Entry, Protocol):
    def __call__(
        self,
        q: object,
        k_cache: object,
        v_cache: object,
        table: object,
        lengths: object,
        out: object = None,
        lse: object = None,
        workspace: object = None,
        *,
        scale: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        tile_tokens: int | None = None,
        stages: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

paged_attention: _PagedAttention

@type_check_only
class _PagedGather(_Entry, Protocol):
    def __call__(
        self,
        cache: object,
        table: object,
        out: object = None,
        *,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

paged_gather: _PagedGather
