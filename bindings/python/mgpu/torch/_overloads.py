"""One schema of a custom op, with its implementation and its rule for fake tensors."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch  # type: ignore[import-not-found, unused-ignore]

from mgpu import kernels
from mgpu._errors import ArgumentError
from mgpu._native import Kernel, gradient_objection
from mgpu._signatures import ARRAY_KINDS
from mgpu.torch._functions import Declared
from mgpu.torch._transforms import NO_TANGENT, looped

if TYPE_CHECKING:
    from mgpu._native import _Callable, _Output

WRITTEN = ("output", "workspace")
# A symbolic integer lets one graph serve all values, such as the sizes of dynamic shapes.
_TYPES = {"input": "Tensor", "int": "SymInt", "float": "float", "bool": "bool", "str": "str", "dtype": "ScalarType"}


def is_entry(kernel: object) -> bool:
    return type(kernel) is type(kernels.copy)


def as_list(results: Any) -> list[Any]:
    return [] if results is None else list(results) if isinstance(results, tuple | list) else [results]


class Launch:
    """A kernel with its grid."""

    def __init__(self, kernel: Kernel, grid: Any) -> None:
        self.kernel, self.grid, self._parameters = kernel, grid, kernel._parameters

    def _outputs(self, *args: Any, **options: Any) -> "list[_Output]":
        return []

    def __call__(self, *args: Any, **options: Any) -> None:
        self.kernel(*args, grid=self.grid(*args) if callable(self.grid) else self.grid)


class Allocating:
    """A launch whose written arrays come from `allocate`, which takes the other arguments and gives them their names."""

    def __init__(self, launch: Launch, allocate: Callable[..., Any]) -> None:
        self.launch, self.allocate = launch, allocate
        self.is_written = [kind == "output" for _, kind, _ in launch._parameters]
        inputs = [parameter for parameter in launch._parameters if parameter[1] != "output"]
        declared = inspect.signature(allocate).parameters.values()
        names = [it.name for it in declared if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
        names += [name for name, _, _ in inputs[len(names) :]]
        self._parameters = [(name, kind, False) for name, (_, kind, _) in zip(names, inputs, strict=False)]
        count = sum(self.is_written)
        self.outputs = ["out"] if count == 1 else [f"out{number}" for number in range(count)]

    def new(self, *args: Any) -> list[Any]:
        arrays = as_list(self.allocate(*args))
        if len(arrays) != len(self.outputs) or not all(isinstance(array, torch.Tensor) for array in arrays):
            raise ArgumentError(f"{self.launch.kernel!r} needs {len(self.outputs)} new tensors from `allocate`")
        return arrays

    def _outputs(self, *args: Any, **options: Any) -> "list[_Output]":
        arrays = zip(self.outputs, self.new(*args), strict=True)
        return [(name, array.shape, str(array.dtype).removeprefix("torch.")) for name, array in arrays]

    def __call__(self, *args: Any, **options: Any) -> list[Any]:
        arrays = self.new(*args)
        inputs, outputs = iter(args), iter(arrays)
        self.launch(*(next(outputs if is_written else inputs) for is_written in self.is_written))
        return arrays


class Overload:
    """Registers `target` as the overload `name`, which takes the arrays that it `writes`, or else leaves them out.

    A schema has no unions, so an operand `x` that may be a number comes as the tensor `x` or as the option `x_number`.
    """

    def __init__(self, name: str, target: "_Callable", outputs: Sequence[str] | None, writes: bool = False) -> None:
        self.name, self.target, self.writes, self.outputs = name, target, writes, outputs
        self.guard: object = None
        everything = target._parameters
        self.parameters = [parameter for parameter in everything if writes or parameter[1] not in WRITTEN]
        declared = target.positional if isinstance(target, Declared) else ()
        self.positional = tuple(
            key for key, kind, optional in self.parameters if kind in ARRAY_KINDS or not optional or key in declared
        )
        self.defaults = target.defaults if isinstance(target, Declared) else {}
        # What `torch.func` calls in the place of an op that has a `backward`.
        self.differentiable: Callable[..., Any] | None = None
        self.operands = tuple(key for key, kind, _ in self.parameters if kind == "operand")
        self.required = tuple(key for key, _, optional in self.parameters if not optional)
        # An entry has optional arrays between the others.
        self.by_position = () if is_entry(target) else self.required
        # `None` stands for a list, whose length depends on the call.
        self.count: int | None
        if writes and is_entry(target):
            self.count = 0
        elif is_entry(target):
            optional = [optional for _, kind, optional in everything if kind == "output"]
            self.count = None if any(optional) else len(optional)
        else:
            self.count = len(outputs) if outputs is not None else 0 if writes else None
        written = [key for key, kind, _ in self.parameters if kind in WRITTEN]
        self.op = torch.library.custom_op(name, self._run, mutates_args=written, schema=self._schema())
        self.op.register_fake(self._fake)
        self.op._lib.impl(name.partition("::")[2], self._batched, "FuncTorchBatched")

    def _schema(self) -> str:
        positional, options = [], [f"Scalar? {key}_number=None" for key in self.operands]
        # Only the last arguments can have defaults, and PyTorch mishandles a mutated one that has.
        plain = [key for key, kind, optional in self.parameters if kind in WRITTEN or not optional]
        last = max(map(self.positional.index, plain), default=-1)
        for position, (key, kind, optional) in enumerate(self.parameters):
            spelt = f"Tensor(a{position}!)" if kind in WRITTEN else "Tensor?" if kind == "operand" else _TYPES[kind]
            if key in self.positional:
                default = "=None" if key in self.defaults and self.positional.index(key) > last else ""
                positional.append(f"{spelt}{'?' if optional else ''} {key}{default}")
            else:
                options.append(f"{spelt}? {key}=None")
        returns = "Tensor[]" if self.count is None else f"({', '.join(['Tensor'] * self.count)})"
        return f"({', '.join([*positional, '*', *options] if options else positional)}) -> {returns}"

    def call(self, values: dict[str, Any]) -> Any:
        """Calls the op on arguments by name."""
        for key in self.required:
            if key not in values:
                raise ArgumentError(f"{self.name}: `{key}` is missing")
        numbers = [key for key in self.operands if not isinstance(values.get(key), torch.Tensor | None)]
        options = {key: value for key, value in values.items() if key not in self.positional}
        for key in numbers:
            options[f"{key}_number"] = values[key]
        args = [None if key in numbers else values.get(key) for key in self.positional]
        is_transformed = self.differentiable is not None and torch._C._are_functorch_transforms_active()
        results = (self.differentiable if self.differentiable and is_transformed else self.op)(*args, **options)
        if self.count is not None and not is_transformed:
            return results
        return results[0] if len(results) == 1 else tuple(results)

    def values(self, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
        """The reverse of what `call` does to its arguments."""
        values = {key: value for key, value in zip(self.positional, args, strict=False) if value is not None}
        for key, value in options.items():
            if value is not None:
                operand = key.removesuffix("_number")
                values[operand if operand in self.operands else key] = value
        return values

    def apply(self, function: Callable[..., Any], values: dict[str, Any]) -> Any:
        options = {key: value for key, value in values.items() if key not in self.by_position}
        return function(*[values[key] for key in self.by_position], **options)

    def describe(self, values: dict[str, Any]) -> "list[_Output]":
        # No shape of an entry depends on a number's value, and reading a symbolic one would tie the graph to it.
        operands = self.operands if is_entry(self.target) else ()
        numbers = {key: 0 for key in operands if not isinstance(values.get(key), torch.Tensor)}
        return list(self.apply(self.target._outputs, values | numbers))

    def _run(self, *args: Any, **options: Any) -> Any:
        results = self.apply(self.target, self.values(args, options))
        return None if self.writes and is_entry(self.target) else self._returned(as_list(results))

    def _fake(self, *args: Any, **options: Any) -> Any:
        if isinstance(self.target, Allocating):
            return self._returned(self.target.new(*args))
        like = next(arg for arg in args if isinstance(arg, torch.Tensor))
        described = self.describe(self.values(args, options))
        return self._returned([like.new_empty(shape, dtype=getattr(torch, dtype)) for _, shape, dtype in described])

    def _batched(self, /, *args: Any, **options: Any) -> Any:
        """A rule from `register_vmap` can take no option named `op`, which entries have."""
        if self.writes:
            raise ArgumentError(f"{self.name} writes an argument, which `vmap` does not allow: return a new array")
        rule = partial(looped, self.name, partial(self.op, **options))
        interpreter = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
        return torch._functorch.autograd_function.custom_function_call_vmap_helper(interpreter, rule, self.op, *args)

    def _returned(self, results: list[Any]) -> Any:
        if self.count is None:
            if not results:
                raise ArgumentError(f"{self.name} writes no array, so torch.compile would drop every call of it")
            return results
        if len(results) != self.count:
            raise ArgumentError(f"{self.name} returns {len(results)} arrays: give each a name in `outputs`")
        return None if not results else results[0] if self.count == 1 else tuple(results)

    def refuse_gradients(self) -> None:
        """Has the op refuse what a plain call does. PyTorch hides gradients from the call that it makes."""

        def writes_floats(values: dict[str, Any]) -> bool:
            given = (values[key] for key, kind, _ in self.parameters if kind == "output" and key in values)
            is_float = (getattr(torch, dtype).is_floating_point for _, _, dtype in self.describe(values))
            return any(array.is_floating_point() for array in given) or any(is_float)

        def guard(*args: Any, **options: Any) -> Any:
            for key, arg in zip(self.positional, args, strict=False):
                is_float = isinstance(arg, torch.Tensor) and arg.is_floating_point()
                if is_float and (objection := gradient_objection(arg)) and writes_floats(self.values(args, options)):
                    raise ArgumentError(f"{self.name}: `{key}` {objection}")
            with torch._C._AutoDispatchBelowAutograd():
                return self.op(*args, **options)

        self._intercept(guard, with_keyset=False)

    def refuse_tangents(self) -> None:
        """The rule that PyTorch makes of a `backward` drops them, and `torch.func.jvp` then gives zeros."""
        rule = torch._library.autograd.make_autograd_impl(self.op._opoverload, self.op)

        def guard(keys: Any, /, *args: Any, **options: Any) -> Any:
            is_forward = torch.autograd.forward_ad._current_level >= 0
            for key, arg in zip(self.positional, args if is_forward else (), strict=False):
                with torch.no_grad():
                    if isinstance(arg, torch.Tensor) and gradient_objection(arg):
                        raise ArgumentError(f"{self.name}: `{key}` {NO_TANGENT}")
            return rule(keys, *args, **options)

        self._intercept(guard, with_keyset=True)

    def _intercept(self, guard: Callable[..., Any], with_keyset: bool) -> None:
        namespace, short = self.name.split("::")
        self.guard = library = torch.library.Library(namespace, "IMPL")
        for key in "AutogradCPU", "AutogradCUDA":
            library.impl(short, torch.compiler.disable(guard), key, with_keyset=with_keyset)
