"""For hand-written schedules: rings of shared buffers, roles, and the pipelines that are made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mgpu.language._asynchrony import Barrier
from mgpu.language._carried import Carried
from mgpu.language._control import Body, carrying
from mgpu.language._conversions import as_size, as_strong, plain, size_operand
from mgpu.language._dtypes import as_dtype, index, int32
from mgpu.language._ref import Ref
from mgpu.language._shapes import static_shape
from mgpu.language._trace import emit, refuse, region
from mgpu.language._value import Shape, Size, Value

Sources = Callable[[Value], Sequence[Ref]]


@dataclass(frozen=True)
class Buffer:
    """One buffer of each stage. With `multicast`, the blocks along that axis of the cluster share one fetch of it."""

    shape: Shape
    dtype: object
    multicast: int | None = None


class Stages:
    """From 1 to 32 stages of a ring or a pipeline, each of which holds these buffers.

    `arrivals` complete a `Ring.acquire`, in the place of one for each buffer. With `delay_release`, a pipeline keeps a
    step's buffers until the next step has ended, so that a step may leave its product in flight.
    """

    def __init__(self, count: int, *buffers: Buffer, arrivals: int | None = None, delay_release: bool = False) -> None:
        self._dtypes = [as_dtype(buffer.dtype) for buffer in buffers]
        described = [(as_dtype(it.dtype).element, static_shape(it.shape), it.multicast) for it in buffers]
        self._described = count, described, arrivals, delay_release

    def _refs(self, tokens: Sequence[Any]) -> tuple[Ref, ...]:
        return tuple(map(Ref, tokens, self._dtypes))

    def _origins(self, sources: Sequence[Ref]) -> list[Any]:
        if not isinstance(sources, tuple | list) or not all(isinstance(source, Ref) for source in sources):
            refuse(f"the sources of a step are a tuple of refs, found {sources!r}", "give a view for each buffer")
        for source, dtype in zip(sources, self._dtypes, strict=False):
            if source.dtype.kind != dtype.kind:
                refuse(f"{source!r} is loaded into a buffer of {dtype}", "give the buffer its source's type")
        return [source._origin() for source in sources]

    def _sources(self, sources: Sources) -> Body:
        return region(lambda step: self._origins(sources(Value(step, index))))

    def _loop(self, initial: tuple[Any, ...], call: Callable[[list[Any], Body], Any]) -> Callable[[Body], Any]:
        """The decorator for `body(step, buffers, *carried)`."""
        return lambda body: carrying(initial, body, call, lambda step, views: [Value(step, index), self._refs(views)])


def _step(step: Size) -> Any:
    """An `int32` stays one, since its remainder is cheaper."""
    number = plain(step)
    return number._token if isinstance(number, Value) and number.dtype is int32 else size_operand(as_size(number))


class Ring:
    """Stages that are filled, taken and released one step at a time. A step uses the stage `step % stages`.

    `consumers` warpgroups of each block release each step. With 0, one warpgroup fills and takes.
    """

    def __init__(self, stages: Stages, consumers: int) -> None:
        self._token, self._stages = emit("ring", stages._described, consumers), stages

    def load(self, step: Size, *sources: Ref) -> None:
        """Waits until the stage is free, and starts to load each of its buffers."""
        emit("ring_load", self._token, _step(step), self._stages._origins(sources))

    def acquire(self, step: Size) -> tuple[tuple[Ref, ...], Barrier]:
        """Waits until the stage is free, and gives its buffers, and the barrier on which their fill must arrive."""
        buffers, full = emit("ring_acquire", self._token, _step(step))
        return self._stages._refs(buffers), Barrier(full)

    def take(self, step: Size) -> tuple[Ref, ...]:
        """Waits until the stage is filled, and gives its buffers."""
        return self._stages._refs(emit("ring_take", self._token, _step(step)))

    def release(self, step: Size) -> None:
        """Frees the stage. Products that read it must have been waited for."""
        emit("ring_release", self._token, _step(step))

    def before_first(self) -> Value:
        """The step from which `after` leads to the first stage."""
        return Value(emit("ring_before_first", self._token), int32)

    def after(self, step: Value) -> Value:
        """The next step of a counter that wraps at the number of stages, and so needs no division."""
        value = as_strong(step)
        return Value(emit("ring_after", self._token, value._token), value.dtype)


@dataclass(frozen=True)
class Role:
    """Runs `body` on `warpgroups` of its own, with `registers` in each lane. It gets the number of each."""

    warpgroups: int
    body: Callable[[Value], None]
    registers: int | None = None


def _numbered(body: Callable[[Value], None]) -> Body:
    return region(lambda number: body(Value(number, index)))


def roles(*parts: Role) -> None:
    """Splits the block's warpgroups among two or more roles, in order."""
    emit("roles", [(role.warpgroups, role.registers, _numbered(role.body)) for role in parts])


def each_warp(body: Callable[[Value], None]) -> None:
    """A decorator for roles of single warps: each of the warpgroup's four runs `body(warp)`, on scalars alone.

    The warps meet at the start and at the end. A warp's copy, arrival or signal counts as a warpgroup's would.
    """
    emit("each_warp", _numbered(body))


def pipeline(stages: Stages, count: Size, sources: Sources, *initial: Any) -> Callable[[Body], Any]:
    """A decorator like `fold`, for `body(step, buffers, *carried)`. This warpgroup loads `sources(step)` ahead of it."""

    def loop(tokens: list[Any], trip: Body) -> Any:
        return emit("pipeline", stages._described, size_operand(count), stages._sources(sources), tokens, trip)

    return stages._loop(initial, loop)


class _Side(Carried):
    def __init__(self, token: Any, stages: Stages) -> None:
        self._token, self._stages = token, stages

    def _with(self, token: Any) -> _Side:
        return type(self)(token, self._stages)


class Producer(_Side):
    """The warpgroup of a specialised pipeline that loads. A loop that uses it must carry it."""

    def load(self, count: Size, sources: Sources) -> None:
        """Loads a run of `count` steps, each as soon as a stage is free."""
        self._token = emit("produce", self._token, size_operand(count), self._stages._sources(sources))


class Run(_Side):
    """A run that is this consumer's, from `Consumer.in_turn`."""

    def fold(self, *initial: Any) -> Callable[[Body], Any]:
        """A decorator for the loop over its steps, `body(step, buffers, *carried)`."""
        return self._stages._loop(initial, lambda tokens, trip: emit("fold_run", self._token, tokens, trip))


class Consumer(_Side):
    """A warpgroup of a specialised pipeline that computes. A loop that uses it must carry it."""

    @property
    def number(self) -> Value:
        """Which consumer this is, from 0."""
        return Value(emit("consumer_number", self._token), index)

    def fold(self, count: Size, *initial: Any) -> Callable[[Body], Any]:
        """A decorator for the loop over the next run, of `count` steps: `body(step, buffers, *carried)`."""

        def loop(tokens: list[Any], trip: Body) -> Any:
            self._token, results = emit("consume", self._token, size_operand(count), tokens, trip)
            return results

        return self._stages._loop(initial, loop)

    def in_turn(self, count: Size) -> Callable[[Callable[[Run], None]], None]:
        """A decorator that passes the next run, of `count` steps, to its function if the run is this consumer's."""

        def decorate(work: Callable[[Run], None]) -> None:
            within = region(lambda run: work(Run(run, self._stages)))
            self._token = emit("in_turn", self._token, size_operand(count), within)

        return decorate


def specialized_pipeline(
    stages: Stages,
    produce: Callable[[Producer], object],
    consume: Callable[[Consumer], object],
    *,
    registers: tuple[int, int] | None = None,
    taking_turns: bool = False,
) -> None:
    """The block's last warpgroup runs `produce`, and the others `consume`. Both go through the same runs.

    `registers` are the producer's and each consumer's. With `taking_turns`, each run goes to one consumer.
    """
    producer = region(lambda token: produce(Producer(token, stages)))
    consumer = region(lambda token: consume(Consumer(token, stages)))
    emit("specialized_pipeline", stages._described, registers, taking_turns, producer, consumer)
