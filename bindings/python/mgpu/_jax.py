"""Calls of kernels and entries on JAX's arrays. Each goes through `jax.jit`, whose cache spares it a second trace."""

import contextlib
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from mgpu import _jax_layouts
from mgpu._errors import ArgumentError
from mgpu._jax_call import Argument, CustomCall, Memory, Number, Traced
from mgpu._native import Kernel, Xla, check
from mgpu._workers import report_faults_at_exit

if TYPE_CHECKING:
    from mgpu._native import _Entry

report_faults_at_exit()

# A number is a constant of the program, which XLA compiles again for each value. An eager call whose number has had
# this many values, such as a seed, passes further ones as an operand.
_MOST_CONSTANTS = 4
# They treat all axes of their first array alike, but for the last ones and the one that `axis` names.
_ROW_WISE = {"copy", "unary", "softmax", "rms_norm", "layer_norm", "quantize_fp8", "reduce", "argmax", "cumsum"}
_MOST_AXES = 8

Results: TypeAlias = jax.Array | tuple[jax.Array, ...]


class _Operand(NamedTuple):
    """Stands for the next operand of the traced function: an array, or the bits of a number of type `dtype`."""

    dtype: str | None = None


_Slot: TypeAlias = _Operand | Number | jax.ShapeDtypeStruct | None


@dataclass(frozen=True)
class _OnGrid:
    # Several Python objects may stand for one kernel.
    kernel: Kernel = field(compare=False)
    identity: int
    grid: tuple[int, int, int]
    has_side_effect: bool

    def refuse(self, position: int, problem: str) -> Exception:
        return Xla.refuse(self.kernel, position, problem)

    def emit(self, values: Sequence[Any]) -> dict[int, jax.Array]:
        arguments = [self._fit(position, value) for position, value in enumerate(values)]
        call = CustomCall.of_kernel(self.kernel, arguments, self.grid)
        call.check(self.kernel)
        return call.emit(self.has_side_effect)

    def _fit(self, position: int, value: Any) -> Argument:
        parameters = Xla.parameters(self.kernel)
        is_fresh = isinstance(value, jax.ShapeDtypeStruct)
        if value is None:
            raise self.refuse(position, "is None")
        if isinstance(value, Number | Traced):
            return value
        if position >= len(parameters) or (parameter := parameters[position]) is None:
            return Memory(value, is_fresh) if is_fresh or value.ndim else Traced(str(value.dtype), value)
        element, strides, read, written = parameter
        if is_fresh and read and not written:
            raise self.refuse(position, "is a `ShapeDtypeStruct`, but the kernel only reads it: pass an array")
        if element == "i4" and str(value.dtype) in ("int8", "uint8"):
            strides = [*(stride and stride // 2 for stride in strides[:-1]), 1]
        return Memory(value, written or is_fresh, _jax_layouts.choose(value.shape, strides))


@dataclass(frozen=True)
class _WithOptions:
    entry: "_Entry" = field(compare=False)
    name: str
    # A real number stands as a tuple of its bits, so that it equals no integer.
    options: tuple[tuple[str, str | int | tuple[int]], ...]

    def refuse(self, position: int, problem: str) -> Exception:
        return ArgumentError(f"{self.name}: `{self.entry._parameters[position][0]}` {problem}")

    def emit(self, values: Sequence[Any]) -> dict[int, jax.Array]:
        values = list(values)
        kinds = [kind for _, kind, _ in self.entry._parameters]
        arrays = [position for position, value in enumerate(values) if isinstance(value, jax.Array)]
        operands = [position for position in arrays if kinds[position] == "operand"]
        # `jax.jit` makes a weakly typed array of a Python number, and that takes the type of the other operand.
        for position in (position for position in operands if values[position].weak_type):
            values[position] = values[position].astype(jnp.result_type(*(values[other] for other in operands)))
        if self.name not in _ROW_WISE or arrays[0] != 0 or any(isinstance(value, Traced) for value in values):
            return self._emit(values)

        def with_arrays(given: Sequence[jax.Array]) -> list[Any]:
            replaced = dict(zip(arrays, given, strict=True))
            return [replaced.get(position, value) for position, value in enumerate(values)]

        @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator, unused-ignore]
        def call(*given: jax.Array) -> dict[int, jax.Array]:
            return self._emit(with_arrays(given))

        def call_batch(_size: int, mapped: list[bool], *given: jax.Array) -> tuple[Any, Any]:
            if any(mapped[1:]) or not 1 < given[0].ndim <= _MOST_AXES:
                axes = [0 if is_mapped else None for is_mapped in mapped]
                results = jax.vmap(lambda *one: self._emit(with_arrays(one)), axes)(*given)
            else:
                shifted = tuple((name, _past_batch(value) if name == "axis" else value) for name, value in self.options)
                results = _WithOptions(self.entry, self.name, shifted).emit(with_arrays(given))
            return results, dict.fromkeys(results, True)

        call.def_vmap(call_batch)
        results: dict[int, jax.Array] = call(*(values[position] for position in arrays))
        return results

    def _emit(self, values: Sequence[Any]) -> dict[int, jax.Array]:
        positions = {name: position for position, (name, _, _) in enumerate(self.entry._parameters)}
        arguments: list[Argument] = [Memory(value) if hasattr(value, "shape") else value for value in values]
        outputs = {positions[name]: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in self._outputs(values)}
        for position, output in outputs.items():
            arguments[position] = Memory(output, returned=True)
        callee = {"entry": {"name": self.name, "options": {name: it for name, it in self.options if name != "dtype"}}}
        call = CustomCall(self.name, callee, arguments)
        device = jax.local_devices()[0]
        if workspace := call.check(gpu=device.local_hardware_id if device.platform == "gpu" else None):
            position, dtype, length = workspace
            # Without x64 there is no 64-bit result, and the entry does without.
            if jax.dtypes.canonicalize_dtype(dtype) == dtype:
                arguments[position] = Memory(jax.ShapeDtypeStruct((length,), dtype), returned=True)
                call = CustomCall(self.name, callee, arguments)
        return {position: array for position, array in call.emit().items() if position in outputs}

    def _outputs(self, values: Sequence[Any]) -> list[tuple[str, tuple[int, ...], str]]:
        options: dict[str, Any] = {name: _real(it[0]) if isinstance(it, tuple) else it for name, it in self.options}
        given = [_example(value) if isinstance(value, Number | Traced) else value for value in values]
        outputs = self.entry._outputs(*given, **options)
        if (dtype := str(jax.dtypes.canonicalize_dtype(outputs[0][2]))) != outputs[0][2]:
            outputs = self.entry._outputs(*given, **(options | {"dtype": dtype}))
        return outputs


def _past_batch(axis: Any) -> Any:
    return axis + 1 if axis >= 0 else axis


def _real(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("Q", bits))[0])


def _bits(real: float) -> int:
    return int(struct.unpack("Q", struct.pack("d", real))[0])


def _example(number: Number | Traced) -> float:
    return 0.0 if number.dtype == "float64" else 0


def _number(value: object) -> Number | None:
    if isinstance(value, np.generic):
        value = float(value) if jnp.issubdtype(value.dtype, jnp.floating) else value.item()
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return Number("int64" if value < 2**63 else "uint64", value % 2**64)
    return Number("float64", _bits(float(value))) if isinstance(value, int | float) else None


@lru_cache(maxsize=4096)
def _constants(callee: _OnGrid | _WithOptions, position: int) -> set[Number]:
    return set()


@partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _mgpu(callee: _OnGrid | _WithOptions, slots: Sequence[_Slot], _profiled: bool, *operands: jax.Array) -> Any:
    rest = map(jnp.asarray, operands)

    def value(slot: _Slot) -> Any:
        if isinstance(slot, _Operand):
            return Traced(slot.dtype, next(rest)) if slot.dtype else next(rest)
        if isinstance(slot, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(
                slot.shape, jax.dtypes.canonicalize_dtype(slot.dtype, allow_extended_dtype=True)
            )
        return slot

    return callee.emit([value(slot) for slot in slots])


def _call(callee: _OnGrid | _WithOptions, args: Sequence[object]) -> dict[int, jax.Array]:
    is_eager = not any(isinstance(arg, jax.core.Tracer) for arg in args)
    slots: list[_Slot] = []
    operands: list[object] = []
    for position, arg in enumerate(args):
        if isinstance(arg, jax.Array | np.ndarray) and not isinstance(arg, np.ma.MaskedArray):
            slots.append(_Operand())
            operands.append(arg)
        elif arg is None or isinstance(arg, jax.ShapeDtypeStruct):
            slots.append(arg)
        elif number := _number(arg):
            if is_eager and number not in (seen := _constants(callee, position)):
                if len(seen) == _MOST_CONSTANTS:
                    slots.append(_Operand(number.dtype))
                    operands.append(np.array([number.bits], np.uint64).view(np.uint32))
                    continue
                seen.add(number)
            slots.append(number)
        else:
            kind = type(arg).__name__
            raise callee.refuse(position, f"is of type `{kind}`; under JAX, pass a number or an array of JAX or NumPy")
    try:
        results: dict[int, jax.Array] = _mgpu(callee, tuple(slots), Xla.is_profiling(), *operands)
        if is_eager:
            _raise_errors(list(results.values()))
    except jax.errors.JaxRuntimeError as error:
        if own := Xla.take_failure(str(error)):
            raise own from None
        raise
    return results


def _raise_errors(results: Sequence[jax.Array]) -> None:
    """XLA puts an error into the results, but an eager call raises it, as one on other arrays does."""
    if not results and jax.default_backend() == "cpu":
        jax.effects_barrier()
        check()
    if not results or isinstance(first := results[0], jax.core.Tracer):
        return
    # A GPU is not waited for. Where nothing was launched, the result is ready at once.
    if first.is_ready() or next(iter(first.devices())).platform == "cpu":
        first.block_until_ready()


def launch_by_position(
    kernel: Kernel, args: Sequence[object], grid: object, has_side_effect: bool = False
) -> dict[int, jax.Array]:
    return _call(_OnGrid(kernel, Xla.identity(kernel), Xla.grid(grid), has_side_effect), args)


def launch(kernel: Kernel, args: Sequence[object], grid: object) -> tuple[jax.Array, ...]:
    """A new array for each argument that the kernel writes, or that is a `jax.ShapeDtypeStruct`."""
    return tuple(launch_by_position(kernel, args, grid).values())


def call_kernel(kernel: Kernel, args: Sequence[object], grid: object) -> Results | None:
    results = launch(kernel, args, grid)
    return results[0] if len(results) == 1 else results or None


def call_entry(entry: "_Entry", args: Sequence[object], options: Mapping[str, str | int | float]) -> Results:
    def exact(value: str | float) -> str | int | tuple[int]:
        return value if isinstance(value, str) else int(value) if isinstance(value, int) else (_bits(value),)

    callee = _WithOptions(entry, entry.__name__, tuple((name, exact(options[name])) for name in sorted(options)))
    for position, arg in enumerate(args):
        if isinstance(arg, jax.ShapeDtypeStruct):
            raise callee.refuse(position, "is a `ShapeDtypeStruct`, which has no values: pass an array")
    results = tuple(_call(callee, args).values())
    return results[0] if len(results) == 1 else results


def wait() -> None:
    """Waits for the programs that JAX has started. The handlers keep their errors, and others are not ours to raise."""
    waits: list[Callable[[], object]] = [array.block_until_ready for array in jax.live_arrays()]
    for each in [*waits, jax.effects_barrier]:
        # Another thread may have donated the array.
        with contextlib.suppress(RuntimeError):
            each()


# Within a `Profiler`, `jax.jit` traces again, for calls that it keeps out of graphs and that go to the profiler.
_profiling = jax.make_user_context(False)


class _Profiles(threading.local):
    def __init__(self) -> None:
        self.open: list[contextlib.ExitStack] = []


_profiles = _Profiles()


def begin_profile() -> None:
    _profiles.open.append(stack := contextlib.ExitStack())
    stack.enter_context(_profiling(True))


def end_profile() -> None:
    if _profiles.open:
        _profiles.open.pop().close()


# The first call on JAX's arrays imports this module, and may stand within a `Profiler`.
if Xla.is_profiling():
    begin_profile()
