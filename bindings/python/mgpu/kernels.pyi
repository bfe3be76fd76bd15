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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

binary: _Binary

@type_check_only
class _Swiglu(_Entry, Protocol):
    def __call__(
        self,
        gate: object,
        up: object,
        out: object = None,
        *,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

swiglu: _Swiglu

@type_check_only
class _SwigluBackward(_Entry, Protocol):
    def __call__(
        self,
        gate: object,
        up: object,
        grad: object,
        grad_gate: object = None,
        grad_up: object = None,
        *,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

swiglu_backward: _SwigluBackward

@type_check_only
class _Rope(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        cos: object,
        sin: object,
        out: object = None,
        positions: object = None,
        *,
        style: Literal["pairs", "halves"] | None = None,
        inverse: bool | Literal[0, 1] | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

reduce: _Reduce

@type_check_only
class _Argmax(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        workspace: object = None,
        *,
        axis: int | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

argmax: _Argmax

@type_check_only
class _Cumsum(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        workspace: object = None,
        *,
        axis: int | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

cumsum: _Cumsum

@type_check_only
class _Softmax(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        workspace: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

softmax: _Softmax

@type_check_only
class _SoftmaxBackward(_Entry, Protocol):
    def __call__(
        self,
        y: object,
        grad: object,
        out: object = None,
        workspace: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

softmax_backward: _SoftmaxBackward

@type_check_only
class _RmsNorm(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        weight: object = None,
        out: object = None,
        workspace: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        workspace: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

layer_norm: _LayerNorm

@type_check_only
class _AddRmsNorm(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        residual: object,
        weight: object = None,
        out: object = None,
        sum: object = None,
        workspace: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

add_rms_norm: _AddRmsNorm

@type_check_only
class _AddLayerNorm(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        residual: object,
        weight: object = None,
        bias: object = None,
        out: object = None,
        sum: object = None,
        workspace: object = None,
        *,
        eps: float | None = None,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

add_layer_norm: _AddLayerNorm

@type_check_only
class _RmsNormBackward(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        grad: object,
        weight: object = None,
        grad_x: object = None,
        grad_weight: object = None,
        workspace: object = None,
        *,
        eps: float | None = None,
        return_grad_weight: bool | Literal[0, 1] | None = None,
        warpgroups: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

rms_norm_backward: _RmsNormBackward

@type_check_only
class _LayerNormBackward(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        grad: object,
        weight: object = None,
        grad_x: object = None,
        grad_weight: object = None,
        grad_bias: object = None,
        workspace: object = None,
        *,
        eps: float | None = None,
        return_grad_weight: bool | Literal[0, 1] | None = None,
        return_grad_bias: bool | Literal[0, 1] | None = None,
        warpgroups: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

layer_norm_backward: _LayerNormBackward

@type_check_only
class _CrossEntropy(_Entry, Protocol):
    def __call__(
        self,
        logits: object,
        labels: object,
        weight: object = None,
        out: object = None,
        total_weight: object = None,
        largest: object = None,
        log_sum: object = None,
        workspace: object = None,
        *,
        reduction: Literal["none", "sum", "mean"] | None = None,
        ignore_index: int | None = None,
        label_smoothing: float | None = None,
        dtype: object = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

cross_entropy: _CrossEntropy

@type_check_only
class _CrossEntropyBackward(_Entry, Protocol):
    def __call__(
        self,
        logits: object,
        labels: object,
        grad: object,
        total_weight: object,
        largest: object,
        log_sum: object,
        weight: object = None,
        out: object = None,
        workspace: object = None,
        *,
        reduction: Literal["none", "sum", "mean"] | None = None,
        ignore_index: int | None = None,
        label_smoothing: float | None = None,
        dtype: object = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

cross_entropy_backward: _CrossEntropyBackward

@type_check_only
class _QuantizeFp8(_Entry, Protocol):
    def __call__(
        self,
        x: object,
        out: object = None,
        scale: object = None,
        workspace: object = None,
        *,
        dtype: object = None,
        tile_rows: int | None = None,
        tile_columns: int | None = None,
        warpgroups: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        residual: object = None,
        gate: object = None,
        workspace: object = None,
        *,
        tf32: bool | Literal[0, 1] | None = None,
        transposed: bool | Literal[0, 1] | None = None,
        split_k: int | None = None,
        stream_k: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None = None,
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
        repack: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        residual: object = None,
        workspace: object = None,
        *,
        fast_accumulation: bool | Literal[0, 1] | None = None,
        transposed: bool | Literal[0, 1] | None = None,
        split_k: int | None = None,
        stream_k: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None = None,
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
        repack: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        residual: object = None,
        workspace: object = None,
        *,
        group_size: int | None = None,
        split_k: int | None = None,
        stream_k: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None = None,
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
        repack: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

int4_matmul: _Int4Matmul

@type_check_only
class _Mxfp4Matmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        weights: object,
        scales: object,
        out: object = None,
        bias: object = None,
        residual: object = None,
        workspace: object = None,
        *,
        split_k: int | None = None,
        stream_k: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None = None,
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
        repack: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

mxfp4_matmul: _Mxfp4Matmul

@type_check_only
class _GroupedMatmul(_Entry, Protocol):
    def __call__(
        self,
        a: object,
        b: object,
        ends: object,
        out: object = None,
        workspace: object = None,
        *,
        clear_out: bool | Literal[0, 1] | None = None,
        activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None = None,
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
        repack: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        mask: object = None,
        bias: object = None,
        mask_table: object = None,
        bias_table: object = None,
        seed: object = None,
        workspace: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        align: Literal["end", "start"] | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
        dropout: float | None = None,
        mask_formula: str | None = None,
        bias_formula: str | None = None,
        tile_keys: int | None = None,
        consumers: int | None = None,
        stages: int | None = None,
        cluster: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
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
        seed: object = None,
        workspace: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        align: Literal["end", "start"] | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
        dropout: float | None = None,
        clear_out: bool | Literal[0, 1] | None = None,
        clear_lse: bool | Literal[0, 1] | None = None,
        tile_keys: int | None = None,
        consumers: int | None = None,
        stages: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

packed_attention: _PackedAttention

@type_check_only
class _AttentionBackward(_Entry, Protocol):
    def __call__(
        self,
        q: object,
        k: object,
        v: object,
        out: object,
        lse: object,
        dout: object,
        dq: object = None,
        dk: object = None,
        dv: object = None,
        dbias: object = None,
        mask: object = None,
        bias: object = None,
        mask_table: object = None,
        bias_table: object = None,
        seed: object = None,
        workspace: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        align: Literal["end", "start"] | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
        dropout: float | None = None,
        mask_formula: str | None = None,
        bias_formula: str | None = None,
        return_dbias: bool | Literal[0, 1] | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

attention_backward: _AttentionBackward

@type_check_only
class _PackedAttentionBackward(_Entry, Protocol):
    def __call__(
        self,
        q: object,
        k: object,
        v: object,
        q_starts: object,
        k_starts: object,
        out: object,
        lse: object,
        dout: object,
        dq: object = None,
        dk: object = None,
        dv: object = None,
        seed: object = None,
        workspace: object = None,
        *,
        causal: bool | Literal[0, 1] | None = None,
        scale: float | None = None,
        align: Literal["end", "start"] | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
        dropout: float | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

packed_attention_backward: _PackedAttentionBackward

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
        k_scale: object = None,
        v_scale: object = None,
        *,
        scale: float | None = None,
        window: int | None = None,
        soft_cap: float | None = None,
        return_lse: bool | Literal[0, 1] | None = None,
        tile_tokens: int | None = None,
        stages: int | None = None,
        blocks: int | None = None,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

paged_attention: _PagedAttention

@type_check_only
class _PagedAppend(_Entry, Protocol):
    def __call__(
        self,
        k: object,
        v: object,
        k_cache: object,
        v_cache: object,
        table: object,
        positions: object,
        k_scale: object = None,
        v_scale: object = None,
        *,
        deterministic: bool | Literal[0, 1] | None = None,
        resident_blocks: int | None = None,
        bounds_checks: bool | Literal[0, 1] | None = None,
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

paged_append: _PagedAppend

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
        target: Literal["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120", "sm_120a"] | None = None,
        stream: _Stream | None = None,
    ) -> Any: ...

paged_gather: _PagedGather
