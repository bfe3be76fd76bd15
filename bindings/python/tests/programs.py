"""The kernels that the tests call."""

from functools import cache

import mgpu

TILE = 256


def blocks(length: int) -> int:
    return -(-length // TILE)


def vector_source(element: str, work: str = "", result: str = "%v", params: str = "", name: str = "copy") -> str:
    """y = work(x) on vectors of any stride, a tile for each block."""
    view, tile = (f"memref<{extent}x{element}, strided<[?], offset: ?>>" for extent in ("?", TILE))
    zero = "0.0" if "f" in element else "0"
    return f"""\
func.func @{name}(%x: {view}, %y: {view}{params}) attributes {{mgpu.semantics = "warpgroup"}} {{
  %block = gpu.block_id x
  %from = "mgpu.index"(%x, %block) {{dims = #mgpu.dims<tile>}} : ({view}, index) -> {tile}
  %to = "mgpu.index"(%y, %block) {{dims = #mgpu.dims<tile>}} : ({view}, index) -> {tile}
  %fill = arith.constant {zero} : {element}
  %v = "mgpu.load"(%from, %fill) : ({tile}, {element}) -> vector<{TILE}x{element}>
  {work}
  "mgpu.store"({result}, %to) {{clip}} : (vector<{TILE}x{element}>, {tile}) -> ()
  return
}}
"""


def shift_source(element: str) -> str:
    vector, add = f"vector<{TILE}x{element}>", "addf" if "f" in element else "addi"
    work = f"%b = vector.broadcast %by : {element} to {vector}  %r = arith.{add} %v, %b : {vector}"
    return vector_source(element, work, "%r", f", %by: {element}", "shift")


@cache
def copy(element: str) -> mgpu.Kernel:
    return mgpu.compile(vector_source(element)).kernel


@cache
def shift(element: str = "f32") -> mgpu.Kernel:
    """y = x + by"""
    return mgpu.compile(shift_source(element)).kernel


@cache
def whole(shape: str, source: str, target: str, conversion: str = "") -> mgpu.Kernel:
    """y = conversion(x) on arrays of one static shape and any strides, in one block."""
    strides = ", ".join("?" for _ in shape.split("x"))
    x, y = (f"memref<{shape}x{element}, strided<[{strides}], offset: ?>>" for element in (source, target))
    v, r = (f"vector<{shape}x{element}>" for element in (source, target))
    return mgpu.compile(f"""
        func.func @whole(%x: {x}, %y: {y}) attributes {{mgpu.semantics = "warpgroup"}} {{
          %v = "mgpu.load"(%x) : ({x}) -> {v}
          {f"%r = arith.{conversion} %v : {v} to {r}" if conversion else ""}
          "mgpu.store"({"%r" if conversion else "%v"}, %y) : ({r}, {y}) -> ()
          return
        }}""").kernel


PICK_LINE = 4


@cache
def pick(element: str = "f32") -> mgpu.Kernel:
    """y[()] = x[i], which faults on line PICK_LINE where i is outside x."""
    view, cell = f"memref<?x{element}, strided<[?], offset: ?>>", f"memref<{element}, strided<[], offset: ?>>"
    source = f"""
        func.func @pick(%x: {view}, %y: {cell}, %i: index) attributes {{mgpu.semantics = "warpgroup"}} {{
          %at = "mgpu.index"(%x, %i) {{dims = #mgpu.dims<at>}} : ({view}, index) -> {cell} \
          %v = "mgpu.load"(%at) : ({cell}) -> {element}
          "mgpu.store"(%v, %y) : ({element}, {cell}) -> ()
          return
        }}"""
    return mgpu.compile("\n" + source, name="pick.mlir").kernel
