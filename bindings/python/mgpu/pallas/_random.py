# mypy: disable-error-code="import-not-found"
"""`jax.random` with its default generator, Threefry, by JAX's own formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import mgpu.language as ml
from mgpu.language import Value
from mgpu.pallas import _private
from mgpu.pallas._kernel import Keys, Step, rule, unsupported


def _words(keys: Keys) -> Value:
    return ml.stack(list(keys), -1)


def _keys(words: Value) -> Keys:
    return Keys(words[..., 0], words[..., 1])


def _generator(aval: Any) -> Any:
    generator = aval.dtype._impl
    if generator.name != "threefry2x32":
        unsupported(f"the random generator {generator.name!r}", "use JAX's default, 'threefry2x32'")
    return generator


def _applied(step: Step, formula: Callable[..., Any], keys: Keys, **params: Any) -> Any:
    generator, rank = _generator(step.equation.invars[0].aval), keys.first.ndim
    return step.compose(lambda words: formula(generator, words, rank, **params), _words(keys))


@rule("random_wrap")
def _wrap(step: Step, words: Value, **_: object) -> Keys:
    _generator(step.result)
    return _keys(words)


@rule("random_unwrap")
def _unwrap(_: Step, keys: Keys) -> Value:
    return _words(keys)


@rule("random_seed")
def _seed(step: Step, seeds: Value, **_: object) -> Keys:
    return _keys(step.compose(partial(_private.prng.random_seed_impl_base, impl=_generator(step.result)), seeds))


@rule("random_split")
def _split(step: Step, keys: Keys, **params: Any) -> Keys:
    return _keys(_applied(step, _private.prng.random_split_impl_base, keys, **params))


@rule("random_bits")
def _bits(step: Step, keys: Keys, **params: Any) -> Any:
    return _applied(step, _private.prng.random_bits_impl_base, keys, **params)


@rule("random_fold_in")
def _fold_in(step: Step, keys: Keys, numbers: Value) -> Keys:
    fold = partial(_private.prng.random_fold_in_impl_base, _generator(step.result), keys_shape=keys.first.shape)
    return _keys(step.compose(fold, _words(keys), numbers))


@rule("threefry2x32")
def _threefry(step: Step, *words: Value) -> Any:
    return step.compose(partial(_private.threefry_rounds, use_rolled_loops=False), *words)


@rule("iota_2x32_shape")
def _counters(_: Step, *, shape: tuple[int, ...]) -> list[Value]:
    """The high and the low word of each element's number. No tile is large enough for a high one."""
    return [ml.zeros(shape, ml.uint32), ml.iota(math.prod(shape), 0).reshape(shape).astype(ml.uint32)]
