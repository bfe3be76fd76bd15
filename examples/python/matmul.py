"""A matrix product, alone and with a fused epilogue."""

import mgpu
import mgpu.language as ml


@mgpu.kernel
def matmul(a: ml.Ref, b: ml.Ref) -> ml.Ref:
    ml.check(a.shape[1] == b.shape[0], "the columns of a are the rows of b")
    out = ml.output((a.shape[0], b.shape[1]), a.dtype)
    i, j = ml.grid(out.tiles(0, 128), out.tiles(1, 256))

    @ml.fold(a.tiles(1, 64), ml.zeros((128, 256)))
    def total(k: ml.Tile, total: ml.Value) -> ml.Value:
        return total + a.padded(0)[i, k] @ b.padded(0)[k, j]

    out.clipped()[i, j] = total
    return out


def gelu(x: ml.Value) -> ml.Value:
    half = 0.5 * x
    return half * ml.tanh(x * (x * x * 0.0356774081 + 0.797884561)) + half


@mgpu.kernel(approximate=True)
def linear_gelu(x: ml.Ref, weight: ml.Ref, bias: ml.Ref) -> ml.Ref:
    """`gelu(x @ weight.T + bias)`, with the tanh form of GELU."""
    ml.check(x.shape[1] == weight.shape[1], "x and weight have the same columns")
    ml.check(bias.shape[0] == weight.shape[0], "bias has an element for each row of weight")
    out = ml.output((x.shape[0], weight.shape[0]), x.dtype)
    i, j = ml.grid(out.tiles(0, 128), out.tiles(1, 256))

    @ml.fold(x.tiles(1, 64), ml.zeros((128, 256)))
    def total(k: ml.Tile, total: ml.Value) -> ml.Value:
        return total + x.padded(0)[i, k] @ weight.padded(0)[j, k].load().T

    out.clipped()[i, j] = gelu(total + bias.padded(0)[j])
    return out
