"""The grid of blocks, and the arrays that a call allocates."""

from __future__ import annotations

from typing import Any, overload

from mgpu.language._control import Steps
from mgpu.language._conversions import as_size, astype, formula_of, size_operand
from mgpu.language._dtypes import as_dtype, index, int64
from mgpu.language._launch import Output, for_host
from mgpu.language._ref import Ref, declare_array
from mgpu.language._shapes import spread
from mgpu.language._tiles import Tile, Tiles
from mgpu.language._trace import current, emit, refuse
from mgpu.language._value import Shape, Size, Value


def _of_grid(call: str, *args: object) -> Any:
    if launch := current().launch:
        launch.asks_for_blocks = True
    return emit(call, *args)


def block_id(axis: int = 0) -> Value:
    """This block's position in the grid."""
    return Value(_of_grid("block_id", axis), index)


def grid_dim(axis: int = 0) -> Value:
    """The number of blocks along `axis`."""
    return Value(_of_grid("grid_dim", axis), index)


@overload
def grid(x: Tiles, /) -> Tile: ...
@overload
def grid(x: Size, /) -> Value: ...
@overload
def grid(x: Tiles | Size, y: Tiles | Size, /, *z: Tiles | Size) -> tuple[Any, ...]: ...
def grid(*axes: Tiles | Size) -> Any:
    """Declares the grid, of up to three axes, and gives this block's place on each: a tile of `Tiles`, or a number."""
    if not 1 <= len(axes) <= 3:
        refuse(f"a grid has 1 to 3 axes, found {len(axes)}", "multiply some together, and part them with `divmod`")
    counts = [for_host(axis.count if isinstance(axis, Tiles) else axis, "the grid") for axis in axes]
    launch = counts[0][0]
    if launch.grid is not None or current().regions:
        refuse("the grid is declared once, outside loops and branches", "ask for this block's place with `block_id`")
    launch.grid = tuple(count for _, count in counts)
    places = tuple(axis[block_id(i)] if isinstance(axis, Tiles) else block_id(i) for i, axis in enumerate(axes))
    return places[0] if len(places) == 1 else places


def output(shape: Shape, dtype: object, *, zeroed: bool = False) -> Ref:
    """An array that each call allocates, in its caller's library. Return it, or use it as scratch space.

    Its contents start undefined, unless it is `zeroed`.
    """
    extents, to = [as_size(extent) for extent in spread([shape])], as_dtype(dtype)
    to = int64 if to is index else to
    launch, _ = for_host(0, "an output")
    if to.bits == 4:
        refuse(f"array libraries have no {to}", "declare `uint8` with two elements in each, and store their `view`")
    if current().regions:
        refuse("an output is declared outside loops and branches", "move it to the top of the kernel")
    launch.outputs.append(Output(tuple(for_host(extent, "an output's extent")[1] for extent in extents), to, zeroed))
    known = [extent if isinstance(extent, int) else None for extent in extents]
    ref = declare_array(known, to, launch.strides(len(known)))
    # The extents are the output's own, which spares its bounds checks, and the host knows them too.
    for own, extent in zip(ref.shape, extents, strict=True):
        if isinstance(own, Value):
            own._formula = formula_of(extent)
    launch.refs.append(ref._token)
    return ref


def output_like(like: Ref, dtype: object = None, *, zeroed: bool = False) -> Ref:
    """An `output` with the shape of `like`, and by default its type."""
    return output(like.shape, like.dtype if dtype is None else dtype, zeroed=zeroed)


def persistent(count: Size) -> Steps:
    """This block's share of the numbers below `count`, which are dealt out along the grid's first axis."""
    return Steps(_of_grid("persistent", size_operand(count)))


def banded_tile(number: Size, rows: Tiles, columns: Tiles, band: int) -> tuple[Tile, Tile]:
    """The row and column of tile `number`, in an order that keeps a product's factors in L2: by bands of `band` rows."""
    counts = (astype(as_size(count), index)._token for count in (number, rows.count, columns.count))
    row, column = emit("banded_tile", *counts, band)
    return rows[Value(row, index)], columns[Value(column, index)]


def cluster_position(axis: int = 0) -> Value:
    """This block's position within its cluster."""
    return Value(_of_grid("cluster_position", axis), index)


def cluster_rank() -> Value:
    """This block's number within its cluster. The first axis counts fastest."""
    return Value(_of_grid("cluster_rank"), index)


def await_previous_kernel(*, early_reads: bool = False) -> None:
    """Waits until the kernel before this one in the stream has ended, so that this one may start sooner.

    With `early_reads`, earlier reads of arrays that neither kernel writes stay early.
    """
    emit("await_previous_kernel", early_reads)


def admit_next_kernel() -> None:
    """Lets the next kernel in the stream start once every block has got here, if it calls `await_previous_kernel`."""
    emit("admit_next_kernel")
