"""What the body of a kernel is written with. `mgpu.kernel` traces such a function, and `Builder` serves frontends."""

from math import inf, nan

# First, since the other modules build on its classes and it on their functions.
from mgpu.language._value import Value

# isort: split
from mgpu.language import random
from mgpu.language._arithmetic import absolute, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cbrt, cdiv, ceil, clip, copysign, cos, cosh, count_ones, erf, erfc, exp, exp2, expm1, floor, fma, fmax, fmin, fmod, isfinite, isinf, isnan, leading_zeros, log, log1p, log2, log10, maximum, minimum, round, round_away, rsqrt, sign, sin, sinh, sqrt, tan, tanh, trailing_zeros, trunc, where
from mgpu.language._asynchrony import Accumulator, Barrier, Barriers, barrier, cluster_barrier, load_async, set_registers, store_async, wait_stores, wait_wgmma, warpgroup_barrier, warpgroup_id
from mgpu.language._builder import Builder
from mgpu.language._control import check, fold, for_each, if_else, print, profile, steps, when, while_loop
from mgpu.language._conversions import saturate
from mgpu.language._dtypes import DType, bfloat16, bool_, float8_e4m3fn, float8_e5m2, float16, float32, float64, index, int4, int8, int16, int32, int64, uint4, uint8, uint16, uint32, uint64
from mgpu.language._grid import admit_next_kernel, await_previous_kernel, banded_tile, block_id, cluster_position, cluster_rank, grid, grid_dim, output, output_like, persistent
from mgpu.language._lanes import inline, lane_id, pin, ptx, redux, shuffle, thread_id
from mgpu.language._launch import static
from mgpu.language._pipelines import Buffer, Consumer, Producer, Ring, Role, Run, Stages, pipeline, roles, specialized_pipeline
from mgpu.language._products import einsum, matmul
from mgpu.language._reductions import all, any, argmax, argmin, argsort, cumsum, identity, max, mean, min, prod, reduce, scan, sort, sort_by, sum, top_k
from mgpu.language._ref import Ref, alloc
from mgpu.language._shapes import arange, broadcast_to, concatenate, flip, full, iota, ones, reshape, roll, stack, take_along_axis, transpose, update, zeros
from mgpu.language._tiles import Tile, Tiles, ds
from mgpu.language._trace import approximate, fast_accumulation, located, tf32

abs = absolute

# fmt: off
__all__ = [
    "Accumulator", "Barrier", "Barriers", "Buffer", "Builder", "Consumer", "DType", "Producer", "Ref", "Ring", "Role",
    "Run", "Stages", "Tile", "Tiles", "Value", "abs", "absolute", "admit_next_kernel", "all", "alloc", "any",
    "approximate", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax",
    "argmin", "argsort", "await_previous_kernel", "banded_tile", "barrier", "bfloat16", "block_id", "bool_",
    "broadcast_to", "cbrt", "cdiv", "ceil", "check", "clip", "cluster_barrier", "cluster_position", "cluster_rank",
    "concatenate", "copysign", "cos", "cosh", "count_ones", "cumsum", "ds", "einsum", "erf", "erfc", "exp", "exp2",
    "expm1", "fast_accumulation", "flip", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "floor",
    "fma", "fmax", "fmin", "fmod", "fold", "for_each", "full", "grid", "grid_dim", "identity", "if_else", "index",
    "inf", "inline", "int16", "int32", "int4", "int64", "int8", "iota", "isfinite", "isinf", "isnan", "lane_id",
    "leading_zeros", "load_async", "located", "log", "log10", "log1p", "log2", "matmul", "max", "maximum", "mean",
    "min", "minimum", "nan", "ones", "output", "output_like", "persistent", "pin", "pipeline", "print", "prod",
    "profile", "ptx", "random", "reduce", "redux", "reshape", "roles", "roll", "round", "round_away", "rsqrt",
    "saturate", "scan", "set_registers", "shuffle", "sign", "sin", "sinh", "sort", "sort_by", "specialized_pipeline",
    "sqrt", "stack", "static", "steps", "store_async", "sum", "take_along_axis", "tan", "tanh", "tf32", "thread_id",
    "top_k", "trailing_zeros", "transpose", "trunc", "uint16", "uint32", "uint4", "uint64", "uint8", "update",
    "wait_stores", "wait_wgmma", "warpgroup_barrier", "warpgroup_id", "when", "where", "while_loop", "zeros",
]
# fmt: on
