// y[row] = sum(x[row]), from i8 into i64: launch one block for each row.
//
//   mgpu run examples/row_sum.mlir --grid 8 --arg random:8x4096 --arg zeros:8

!row = memref<4096xi8, strided<[1], offset: ?>>
!cell = memref<i64, strided<[], offset: ?>>

func.func @row_sum(%x: memref<?x4096xi8>, %y: memref<?xi64>) attributes {mgpu.semantics = "warpgroup"} {
  %block = gpu.block_id x
  %row = "mgpu.index"(%x, %block) {dims = #mgpu.dims<at, all>} : (memref<?x4096xi8>, index) -> !row
  %bytes = "mgpu.load"(%row) : (!row) -> vector<4096xi8>

  // 4096 bytes cannot overflow an i32, so only the total is widened to 64 bits.
  %words = arith.extsi %bytes : vector<4096xi8> to vector<4096xi32>
  %sum = vector.reduction <add>, %words : vector<4096xi32> into i32
  %total = arith.extsi %sum : i32 to i64

  %cell = "mgpu.index"(%y, %block) {dims = #mgpu.dims<at>} : (memref<?xi64>, index) -> !cell
  "mgpu.store"(%total, %cell) : (i64, !cell) -> ()
  return
}
