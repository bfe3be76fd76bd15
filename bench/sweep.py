# mypy: disable-error-code="import-not-found"
"""The calls of the sweep that one process has taken. A new kind is a function with `@kind` in a module named here."""

import itertools
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import card
import mgpu
import sweep_attention  # noqa: F401
import sweep_products  # noqa: F401
import sweep_rows  # noqa: F401
import timing
import torch
from draw import KINDS, Call, Draw, Kind
from results import EAGER, OURS, Result
from torch import Tensor
from trial import as_tensors, compare

# Launches rotate through sets of inputs of about this many bytes in all, which the L2 cache cannot hold, or through MOST_SETS.
ROTATED_BYTES = 128 << 20
MOST_SETS = 8
# A burst takes about this many microseconds, unless it has MOST_LAUNCHES.
BURST = 1000
MOST_LAUNCHES = 24
ROUNDS = 5
# A launch of this many microseconds needs no graph, and is not worth repeating.
TOO_LONG = 20_000


@dataclass(frozen=True)
class Drawn:
    kind: Kind
    draw: Draw
    call: Call
    seed: int


calls: dict[str, Drawn] = {}


def take(pattern: str, share: int, shares: int, small: bool, seed: int, count: int) -> list[str]:
    """Takes every `shares`-th call whose name matches, and gives their names. A call depends on its seed and name alone."""
    device = card.open_device(small)
    missing = {name for name, it in vars(mgpu.kernels).items() if isinstance(it, type(mgpu.kernels.copy))}
    if (missing := missing - {kind.entry for kind in KINDS}) and share == 0:
        print(f"the sweep has no kind of call for {', '.join(sorted(missing))}", file=sys.stderr)
    # Every kind comes once before any comes again.
    turns = [kind for turn in range(max(it.weight for it in KINDS)) for kind in KINDS if turn < kind.weight]
    named = [(f"{kind.name}_{number}", kind) for number, kind in zip(range(count), itertools.cycle(turns))]
    for name, kind in [pair for pair in named if re.search(pattern, pair[0])][share::shares]:
        draw = Draw(f"{seed} {name}", device, small)
        calls[name] = Drawn(kind, draw, kind.make(draw), seed)
    return list(calls)


def warm_up() -> None:
    """Has both sides compile. Other processes may be using the GPU."""
    for drawn in calls.values():
        if drawn.draw.small:
            return
        try:
            inputs = drawn.call.inputs()
            drawn.call.ours(*inputs)
            for function in filter(None, [drawn.call.eager, drawn.call.reference]):
                function(*inputs)
            del inputs
        except Exception:  # noqa: BLE001
            # The call reports its failure when it runs.
            traceback.print_exc(limit=-3)
        torch.cuda.empty_cache()


def check(call: Call, inputs: Sequence[Tensor]) -> None:
    expected, found = (as_tensors(function(*inputs)) for function in (call.reference or call.eager, call.ours))
    mgpu.check()
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape:
            raise ValueError(f"gave shape {list(ours.shape)}; expected {list(theirs.shape)}")
        compare(ours.flatten(), ours.flatten(), theirs.flatten(), call.tolerance)


def time(call: Call, first: Sequence[Tensor]) -> dict[str, float]:
    count = min(-(-ROTATED_BYTES // max(sum(x.nbytes for x in first), 1)), MOST_SETS)
    sets = [first, *(call.inputs() for _ in range(count - 1))]
    times, bursts, lengths = {}, {}, {}
    for column, function in {OURS: call.ours, EAGER: call.eager}.items():
        launches = [partial(function, *inputs) for inputs in sets]
        times[column] = min(timing.once(launches[0]) for _ in range(2))
        if times[column] < TOO_LONG:
            # Each side has as many launches as fit its own time, since one may be a thousand times slower.
            wanted = min(max(int(BURST / times[column]), 2), MOST_LAUNCHES)
            launches, repeats = launches[:wanted], -(-wanted // count)
            bursts[column], lengths[column] = timing.capture(launches, repeats), len(launches) * repeats
    whole = timing.on_device(list(bursts.values()), rests=False, rounds=ROUNDS, head_start=True)
    mgpu.check()
    times |= {column: time / lengths[column] for column, time in zip(bursts, whole, strict=True)}
    return {column: round(time, 2) for column, time in times.items()}


def run(name: str) -> Result:
    drawn = calls.pop(name)
    call, draw = drawn.call, drawn.draw
    times: dict[str, float] = {}
    errors = []
    try:
        torch.manual_seed(drawn.seed)
        inputs = call.inputs()
        check(call, inputs)
        times = {} if draw.small else time(call, inputs)
        del inputs
    except Exception as error:  # noqa: BLE001
        traceback.print_exc(limit=-3)
        errors.append(f"{type(error).__name__}: {str(error).strip()[:300]}")
    if draw.device == "cuda":
        # A ruined context fails here, and the calls that are left then get a new process.
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    details = [call.title, str(draw.dtype).removeprefix("torch."), *[draw.model.name] * draw.is_public]
    return {
        "title": ", ".join(details),
        "family": drawn.kind.family,
        "kind": drawn.kind.name,
        "seed": drawn.seed,
        "setting": card.setting(),
        "bytes": None,
        "microseconds": times,
        "errors": errors,
    }
