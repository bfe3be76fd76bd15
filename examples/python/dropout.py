"""Dropout that stores no mask: the same seed drops the same elements, so it is its own gradient."""

import mgpu
import mgpu.language as ml


@mgpu.kernel
def dropout(x: ml.Ref, share: ml.Value, seed: ml.Value) -> ml.Ref:
    """Sets that share of the elements of a flat array to 0, and scales the others up."""
    out = ml.output_like(x)
    i = ml.grid(x.tiles(0, 2048))
    kept = ml.random.uniform(seed, i.positions) >= share
    out.clipped()[i] = ml.where(kept, x.padded(0)[i].astype(ml.float32) * (1 / (1 - share)), 0)
    return out
