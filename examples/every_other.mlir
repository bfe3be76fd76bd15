// y = x[::2], in tiles of 1024 elements: launch one block for each tile of y.
//
//   mgpu run examples/every_other.mlir --grid 2 --arg count:3000 --arg zeros:1500

!view = memref<?xf32, strided<[?], offset: ?>>
!tile = memref<1024xf32, strided<[?], offset: ?>>

func.func @every_other(%x: memref<?xf32>, %y: memref<?xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %length = memref.dim %y, %c0 : memref<?xf32>
  %stepped = "mgpu.index"(%x, %c0, %c2, %length) {dims = #mgpu.dims<slice>}
      : (memref<?xf32>, index, index, index) -> !view

  %number = gpu.block_id x
  %source = "mgpu.index"(%stepped, %number) {dims = #mgpu.dims<tile>} : (!view, index) -> !tile
  %target = "mgpu.index"(%y, %number) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !tile

  // The last tile may overhang, so the load has a fill and the store clips.
  %fill = arith.constant 0.0 : f32
  %values = "mgpu.load"(%source, %fill) : (!tile, f32) -> vector<1024xf32>
  "mgpu.store"(%values, %target) {clip} : (vector<1024xf32>, !tile) -> ()
  return
}
