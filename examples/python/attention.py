"""Attention on arrays of heads x tokens x width, with a running softmax."""

import math

import mgpu
import mgpu.language as ml


@mgpu.kernel(approximate=True)
def attention(q: ml.Ref, k: ml.Ref, v: ml.Ref) -> ml.Ref:
    ml.check((k.shape[1] == v.shape[1]) & (k.shape[1] % 128 == 0), "the keys and values are one multiple of 128")
    width = ml.static(q.shape[2])
    out = ml.output((q.shape[0], q.shape[1], ml.static(v.shape[2])), q.dtype)
    i, head = ml.grid(q.tiles(1, 128), q.shape[0])
    queries = q.padded(0)[head, i].load()
    # In powers of two, which the hardware computes.
    scale = math.log2(math.e) / math.sqrt(width)

    @ml.fold(k.tiles(1, 128), ml.zeros((128, v.shape[2])), ml.full(128, -ml.inf), ml.zeros(128))
    def state(j: ml.Tile, total: ml.Value, peak: ml.Value, weight: ml.Value) -> tuple[ml.Value, ...]:
        logits = queries @ k.padded(0)[head, j].load().T * scale
        higher = ml.fmax(peak, ml.reduce("fmax", logits, 1))
        shares, decay = ml.exp2(logits - higher[:, None]), ml.exp2(peak - higher)
        weight = weight * decay + shares.sum(1)
        return total * decay[:, None] + shares.astype(v.dtype) @ v.padded(0)[head, j], higher, weight

    total, _, weight = state
    out.clipped()[head, i] = total / weight[:, None]
    return out
