"""Cross-entropy over a vocabulary, with its gradient. Each block takes one row of logits."""

import mgpu
import mgpu.language as ml


@mgpu.kernel(approximate=True)
def cross_entropy(logits: ml.Ref, labels: ml.Ref) -> tuple[ml.Ref, ml.Ref]:
    """Each row's loss, and the logarithm of its sum of exponentials, which the gradient needs."""
    ml.check(labels.shape[0] == logits.shape[0], "each row has one label")
    loss, log_total = ml.output_like(labels, ml.float32), ml.output_like(labels, ml.float32)
    row = ml.grid(logits.shape[0])

    # The peak starts out finite, so that logits of -inf never meet their like.
    @ml.fold(logits.tiles(1, 2048), -3e38, 0.0)
    def state(j: ml.Tile, peak: ml.Value, total: ml.Value) -> tuple[ml.Value, ml.Value]:
        x = logits.padded(-ml.inf)[row, j].load()
        higher = ml.maximum(peak, x.max())
        return higher, total * ml.exp(peak - higher) + ml.exp(x - higher).sum()

    peak, total = state
    log_total[row] = result = peak + ml.log(total)
    loss[row] = result - logits[row, labels[row]]
    return loss, log_total


@mgpu.kernel(approximate=True)
def cross_entropy_gradient(logits: ml.Ref, labels: ml.Ref, log_total: ml.Ref, grad_loss: ml.Ref) -> ml.Ref:
    """The gradient of the logits: the softmax, less 1 at the label."""
    out = ml.output_like(logits)
    j, row = ml.grid(logits.tiles(1, 4096), logits.shape[0])
    shares = ml.exp(logits.padded(0)[row, j] - log_total[row])
    is_label = ml.arange(j.extent) == (labels[row] - j.start).astype(ml.int32)
    out.clipped()[row, j] = ml.where(is_label, shares - 1, shares) * grad_loss[row]
    return out
