"""Lane code: what each thread does by itself, under lane semantics or in an inline region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mgpu.language import _carried
from mgpu.language._control import Body, at_body
from mgpu.language._conversions import as_strong, plain, size_operand
from mgpu.language._dtypes import as_dtype, index
from mgpu.language._reductions import by_sign
from mgpu.language._shapes import static_shape
from mgpu.language._trace import emit, refuse, region
from mgpu.language._value import Operand, Shape, Size, Value

# "uniform" for a scalar or a ref, "wgmma" for an accumulator's, or the run of neighbours that each lane holds in turn.
# A tuple has, for each of the seven bits of the lane's number, the dimension that it moves along and how far, or `None`.
Layout = str | int | tuple[tuple[int, int] | None, ...]


def thread_id() -> Value:
    """In lane code: this thread's number from the start of the block."""
    return Value(emit("thread_id"), index)


def lane_id() -> Value:
    """In lane code: this thread's number within its warp."""
    return Value(emit("lane_id"), index)


def shuffle(x: Operand, mode: str, amount: Size) -> Value:
    """In lane code: `x` as another lane of the warp holds it. `mode` is "xor", "up", "down" or "index"."""
    value = as_strong(x)
    return Value(emit("shuffle", value._token, mode, size_operand(amount)), value.dtype)


def redux(how: str, x: Operand, *, mask: Operand | None = None, across: int | None = None) -> Value:
    """In lane code: combines `x` over the warp, by an operation of `reduce`, and gives each lane the result.

    `mask` has a bit for each lane that takes part. `across` makes groups of the lanes that differ only in these bits.
    """
    value = as_strong(x)
    operands = value._token, by_sign(how, value.dtype)
    if mask is not None and across is not None:
        refuse("`redux` takes `mask` or `across`, and not both", "leave one out")
    if mask is not None:
        lanes = plain(mask)
        return Value(emit("redux_masked", *operands, lanes._token if isinstance(lanes, Value) else lanes), value.dtype)
    return Value(emit("redux", *operands) if across is None else emit("redux_across", *operands, across), value.dtype)


def ptx(text: str, constraints: str, *operands: Operand, results: Sequence[object] = ()) -> tuple[Value, ...]:
    """In lane code: inline PTX, with LLVM's constraints. `$0`, `$1` and so on name the results and then the operands.

    A ref is passed as the address of its first element, and is not loaded. `results` has the type of each result.
    """
    dtypes = [as_dtype(dtype) for dtype in results]
    handles = _carried.tokens(_carried.settle(operands))
    return tuple(map(Value, emit("assembly", text, constraints, handles, [it.element for it in dtypes]), dtypes))


def elementwise_ptx(
    text: str, constraints: str, *operands: Operand, results: Sequence[object], pack: int = 1
) -> tuple[Value, ...]:
    """PTX without effects, on the elements of tiles of one shape, under any semantics. `results` has the type of each.

    One run takes `pack` elements of each operand, and gives as many of each result. Narrow ones share registers of up to
    32 bits. `constraints` has a letter for each register.
    """
    dtypes, tokens = [as_dtype(dtype) for dtype in results], [as_strong(operand)._token for operand in operands]
    made = emit("elementwise_ptx", text, constraints, pack, tokens, [it.element for it in dtypes])
    return tuple(map(Value, made, dtypes))


def pin(x: Operand, layout: Layout) -> Value:
    """The same tile, held in `layout`: "wgmma", or the run of neighbours that each lane holds in turn."""
    value = as_strong(x)
    return Value(emit("pin", value._token, layout), value.dtype)


def inline(*operands: tuple[Operand, Layout], results: Sequence[tuple[Shape, Layout]] = ()) -> Callable[[Body], Any]:
    """A decorator for lane code in a warpgroup kernel. Each lane runs the function on its share of the operands.

    Each operand comes with its layout, which is "uniform" for a scalar or a ref. `results` has the whole shape and the
    layout of each result. A lane's share of a tile has rank 1 and a 128th of its elements, unless lanes hold copies.
    """
    outer = _carried.settle(tuple(operand for operand, _ in operands))
    declared = [(layout, static_shape(shape)) for shape, layout in results]

    def decorate(body: Body) -> Any:
        given: list[Any] = []

        def lanes(shares: list[Any]) -> list[Any]:
            returned = body(*_carried.rebuild(outer, shares))
            with at_body(body):
                given.append(_carried.settle(returned))
            return _carried.tokens(given)

        made = emit("inline", _carried.tokens(outer), [layout for _, layout in operands], declared, region(lanes))
        return _carried.rebuild(given[0], made)

    return decorate


def inline_mlir(
    text: str, operands: Sequence[tuple[Operand, Layout]] = (), results: Sequence[tuple[Shape, object, Layout]] = ()
) -> tuple[Value, ...]:
    """As `inline`, where the body is `text`: one `func.func` of MLIR, from a lane's shares to its shares of the results.

    `results` has the whole shape, the type and the layout of each result.
    """
    tokens = _carried.tokens(_carried.settle(tuple(operand for operand, _ in operands)))
    dtypes = [as_dtype(dtype) for _, dtype, _ in results]
    declared = [(layout, static_shape(shape), as_dtype(dtype).element) for shape, dtype, layout in results]
    return tuple(map(Value, emit("inline_mlir", text, tokens, [layout for _, layout in operands], declared), dtypes))
