"""The sum of two flat arrays."""

import mgpu
import mgpu.language as ml


@mgpu.kernel
def add(x: ml.Ref, y: ml.Ref, out: ml.Ref) -> None:
    ml.check((x.shape[0] == out.shape[0]) & (y.shape[0] == out.shape[0]), "the arrays have one length")
    i = ml.grid(out.tiles(0, 1024))
    out.clipped()[i] = x.padded(0)[i] + y.padded(0)[i]
