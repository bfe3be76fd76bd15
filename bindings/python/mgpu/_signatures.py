"""The signature of an entry of the library, as `inspect` gives it."""

from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Literal, cast

if TYPE_CHECKING:
    from mgpu._native import _Entry

ARRAY_KINDS = ("input", "operand", "output", "workspace")
_TYPES: dict[str, Any] = {"bool": bool, "int": int, "float": float, "str": str}


def signature(entry: "_Entry") -> Signature:
    choices = {name: cast(Any, Literal)[tuple(names)] for name, names in entry._choices}
    parameters = []
    needed = [at for at, (_, kind, optional) in enumerate(entry._parameters) if not optional and kind != "output"]
    for at, (name, kind, _) in enumerate(entry._parameters):
        is_array = kind in ARRAY_KINDS
        is_required = name == "op" or at <= needed[-1]
        annotation = choices.get(name, _TYPES.get(kind))
        parameters.append(
            Parameter(
                name,
                Parameter.POSITIONAL_OR_KEYWORD if is_array else Parameter.KEYWORD_ONLY,
                default=Parameter.empty if is_required else None,
                annotation=Parameter.empty if annotation is None else annotation if is_required else annotation | None,
            )
        )
    return Signature([*parameters, Parameter("stream", Parameter.KEYWORD_ONLY, default=None)])
