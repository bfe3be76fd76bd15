"""Top-k sampling: draws the next token of each row from its k most likely ones."""

import mgpu
import mgpu.language as ml


@mgpu.kernel(approximate=True)
def sample(logits: ml.Ref, temperature: ml.Value, seed: ml.Value, *, k: int = 50) -> ml.Ref:
    tokens = ml.output(logits.shape[0], ml.int32)
    row = ml.grid(logits.shape[0])
    best, positions = ml.top_k(logits[row], k)
    running = ml.cumsum(ml.exp((best.astype(ml.float32) - best[0]) / temperature))
    drawn = ml.random.uniform(seed, row) * running[-1]
    # Rounding could put the number that was drawn at the very end.
    tokens[row] = positions[ml.minimum((running <= drawn).sum(), k - 1)]
    return tokens
