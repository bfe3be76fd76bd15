# mypy: disable-error-code="import-not-found"
"""All that this back end takes from JAX's private modules."""

import os
import sys

from jax._src import lib, source_info_util
from jax._src.core import ShapedArray
from jax._src.debugging import merge_callback_args
from jax._src.export._export import _CUSTOM_CALL_TARGETS_GUARANTEED_STABLE as stable_targets
from jax._src.interpreters.mlir import _lowerings as general_rules
from jax._src.interpreters.mlir import _platform_specific_lowerings as platform_rules
from jax._src.pallas.core import Blocked, Element, Squeezed, debug_checks_enabled
from jax._src.pallas.mosaic_gpu.core import (
    AbstractRefUnion,
    BarrierType,
    ClusterBarrierType,
    ClusterRefTransform,
    ExtractAliasedRef,
    Mesh,
    SwizzleTransform,
    TilingTransform,
    UnswizzleRef,
    UntilingTransform,
    WarpMesh,
    WGMMAAbstractAccumulatorRef,
    flatten_ref_union,
)
from jax._src.pallas.mpmd import mpmd_map_p
from jax._src.pallas.pallas_call import pallas_call_p
from jax._src.pallas.utils import erf_inv_lowering_helper
from jax._src.random import prng
from jax._src.random.threefry2x32 import _threefry2x32_lowering as threefry_rounds
from jax._src.state.indexing import NDIndexer, Slice
from jax._src.state.types import BitcastTransform, ReshapeTransform, TransformedRef, TransposeTransform
from jax.extend.core import Primitive

__all__ = [
    "DIRECTORY",
    "AbstractRefUnion",
    "BarrierType",
    "BitcastTransform",
    "Blocked",
    "ClusterBarrierType",
    "ClusterRefTransform",
    "Element",
    "ExtractAliasedRef",
    "Mesh",
    "NDIndexer",
    "ReshapeTransform",
    "ShapedArray",
    "Slice",
    "Squeezed",
    "SwizzleTransform",
    "TilingTransform",
    "TransformedRef",
    "TransposeTransform",
    "UnswizzleRef",
    "UntilingTransform",
    "WGMMAAbstractAccumulatorRef",
    "WarpMesh",
    "debug_checks_enabled",
    "erf_inv_lowering_helper",
    "flatten_ref_union",
    "general_rules",
    "lib",
    "merge_callback_args",
    "mpmd_map_p",
    "pallas_call_p",
    "platform_rules",
    "prng",
    "source_info_util",
    "stable_targets",
    "threefry_rounds",
]

DIRECTORY = os.path.dirname(source_info_util.__file__) + os.sep
_known: set[Primitive] = set()


def is_of_jax(primitive: Primitive) -> bool:
    """Rules go by name, and a user's primitive may have the name of one of JAX's."""
    if primitive not in _known:
        # Pallas imports its flavours on demand, so there may be new ones.
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax._src.")]
        for module in modules:
            _known.update(it for name, it in vars(module).items() if name.endswith("_p") and isinstance(it, Primitive))
    return primitive in _known
