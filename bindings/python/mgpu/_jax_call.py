"""Emits one custom call for the handlers in `src/xla`."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax  # type: ignore[import-not-found, unused-ignore]

from mgpu._errors import ArgumentError
from mgpu._jax_layouts import Layout
from mgpu._native import Kernel, Xla

TARGET = "mgpu"
# For calls that wait for the GPU, which XLA must keep out of its graphs.
WAITING_TARGET = "mgpu_waiting"

_on_cpu, _on_gpu, _on_gpu_waiting = Xla.handlers()
jax.ffi.register_ffi_target(TARGET, _on_cpu, "cpu")
jax.ffi.register_ffi_target(WAITING_TARGET, _on_cpu, "cpu")
jax.ffi.register_ffi_target(TARGET, {"initialize": _on_gpu, "execute": _on_gpu}, "CUDA")
jax.ffi.register_ffi_target(WAITING_TARGET, _on_gpu_waiting, "CUDA")


class Number(NamedTuple):
    dtype: str
    bits: int


class Traced(NamedTuple):
    """A number that is known only when the program runs."""

    dtype: str
    bits: jax.Array


class Memory(NamedTuple):
    """An array. One that is `returned` is a result of the call, and starts as a copy if it has contents."""

    array: jax.Array | jax.ShapeDtypeStruct
    returned: bool = False
    layout: Layout | None = None


Argument = Number | Traced | Memory | None


class CustomCall:
    """Of a kernel on a grid, or of an entry with options."""

    def __init__(self, name: str, callee: dict[str, Any], arguments: Sequence[Argument], source: bytes = b"") -> None:
        self._name, self._source, self._arguments = name, source, arguments
        operands: dict[int, jax.Array] = {}
        results: dict[int, jax.ShapeDtypeStruct] = {}
        for position, argument in enumerate(arguments):
            match argument:
                case Traced(bits=bits):
                    operands[position] = bits
                case Memory(array, returned, layout):
                    if not isinstance(array, jax.ShapeDtypeStruct):
                        operands[position] = layout.pack(array) if layout else array
                    if returned:
                        shape = layout.buffer_shape if layout else array.shape
                        results[position] = jax.ShapeDtypeStruct(shape, array.dtype)
        self._operands, self._results = operands, results
        buffers = {position: index for index, position in enumerate([*operands, *results])}
        described = [_describe(argument, buffers.get(position)) for position, argument in enumerate(arguments)]
        profiled = Xla.is_profiling()
        self._waits = profiled or any(isinstance(argument, Traced) for argument in arguments)
        self._json = json.dumps({"callee": callee, "arguments": described, "profiled": profiled}).encode()

    @classmethod
    def of_kernel(cls, kernel: Kernel, arguments: Sequence[Argument], grid: Sequence[int]) -> "CustomCall":
        source = kernel._to_bytes()
        callee = {"kernel": {"digest": hashlib.sha256(source).hexdigest(), "grid": grid}}
        return cls(kernel.name, callee, arguments, source)

    def check(self, kernel: Kernel | None = None, gpu: int | None = None) -> tuple[int, str, int] | None:
        """Raises what the handler would say of the arguments. It gives the workspace that an entry wants."""
        buffers: list[tuple[int, Any]] = [*self._operands.items(), *self._results.items()]
        if not all(isinstance(extent, int) for _, buffer in buffers for extent in buffer.shape):
            raise ArgumentError(f"{self._name}: an array has a symbolic shape; export for each shape that you need")
        types = [(position, str(buffer.dtype), buffer.shape) for position, buffer in buffers]
        return Xla.check(self._json, kernel, types, gpu)

    def emit(self, has_side_effect: bool = False) -> dict[int, jax.Array]:
        """The returned arrays, by their positions among the arguments."""
        inputs, outputs = list(self._operands), list(self._results)
        call = jax.ffi.ffi_call(
            WAITING_TARGET if self._waits else TARGET,
            list(self._results.values()),
            # XLA would delete a kernel that only prints.
            has_side_effect=has_side_effect or not outputs,
            vmap_method="sequential",
            input_output_aliases={inputs.index(at): index for index, at in enumerate(outputs) if at in inputs},
        )

        @jax.custom_jvp  # type: ignore[untyped-decorator, unused-ignore]
        def opaque(*operands: jax.Array) -> Any:
            run = partial(call, call=self._json, kernel=self._source)
            return run(*operands) if outputs else _on_one_device(run, operands)

        def refuse_gradient(*_: object) -> NoReturn:
            raise ArgumentError(
                f"`{self._name}` has no gradient: wrap the call in `jax.custom_vjp`, "
                "or its arguments in `jax.lax.stop_gradient`"
            )

        opaque.defjvp(refuse_gradient)
        # Under `shard_map`, a result differs between devices wherever any operand does.
        varying = {axis for operand in self._operands.values() for axis in jax.typeof(operand).mat.varying}
        returned = {}
        for position, buffer in zip(outputs, opaque(*self._operands.values()), strict=True):
            argument = self._arguments[position]
            assert isinstance(argument, Memory)
            array = argument.layout.unpack(buffer) if argument.layout else buffer
            returned[position] = jax.lax.pcast(array, tuple(sorted(varying, key=str)), to="varying")
        return returned


def _on_one_device(effect: Callable[..., Any], operands: Sequence[jax.Array]) -> Any:
    """XLA refuses to choose the devices of a call with side effects."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(operand).sharding.mesh for operand in operands)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    axes = tuple(axis for axis in mesh.axis_names if axis not in mesh.manual_axes)
    if not axes:
        return effect(*operands)

    def on_first(*whole: jax.Array) -> Any:
        return jax.lax.cond(jax.lax.axis_index(axes) == 0, effect, lambda *_: [], *whole)

    if mesh.explicit_axes:
        operands = [jax.reshard(operand, jax.NamedSharding(mesh, jax.P())) for operand in operands]
    return jax.shard_map(on_first, mesh=mesh, axis_names=set(axes), in_specs=jax.P(), out_specs=[])(*operands)


def _describe(argument: Argument, buffer: int | None) -> dict[str, Any] | None:
    match argument:
        case Number(dtype, bits):
            return {"number": {"dtype": dtype, "bits": bits}}
        case Traced(dtype):
            return {"traced": {"dtype": dtype, "buffer": buffer}}
        case Memory(layout=layout):
            view = layout and {"offset": layout.offset, "extents": layout.extents, "strides": layout.strides}
            return {"array": {"buffer": buffer, "view": view}}
    return None
