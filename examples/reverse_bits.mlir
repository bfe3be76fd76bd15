// Inline PTX in a warpgroup kernel: reverses the bits of each element in place, in tiles of 256.
//
//   mgpu run examples/reverse_bits.mlir --grid 1 --arg count:8

!tile = memref<256xi32, strided<[1], offset: ?>>

func.func @reverse_bits(%x: memref<?xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %number = gpu.block_id x
  %fill = arith.constant 0 : i32
  %tile = "mgpu.index"(%x, %number) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !tile
  %values = "mgpu.load"(%tile, %fill) : (!tile, i32) -> vector<256xi32>

  // Under `strided<2>` each of the 128 lanes holds two neighbours.
  %reversed = "mgpu.inline"(%values) ({
  ^bb0(%pair: vector<2xi32>):
    %a, %b = vector.to_elements %pair : vector<2xi32>
    %ra = llvm.inline_asm "brev.b32 $0, $1;", "=r,r" %a : (i32) -> i32
    %rb = llvm.inline_asm "brev.b32 $0, $1;", "=r,r" %b : (i32) -> i32
    %result = vector.from_elements %ra, %rb : vector<2xi32>
    "mgpu.yield"(%result) : (vector<2xi32>) -> ()
  }) {arg_layouts = [#mgpu.strided<2>], result_layouts = [#mgpu.strided<2>]} : (vector<256xi32>) -> vector<256xi32>

  "mgpu.store"(%reversed, %tile) {clip} : (vector<256xi32>, !tile) -> ()
  return
}
