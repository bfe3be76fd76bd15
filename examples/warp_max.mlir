// Lane semantics, where each op is run by one CUDA thread: y[row] = max(x[row]), with one warp for each row of 32.
//
//   mgpu run examples/warp_max.mlir --grid 4 --arg random:4x32 --arg zeros:4

!cell = memref<i16, strided<[], offset: ?>>

func.func @warp_max(%x: memref<?x32xi16>, %y: memref<?xi16>) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %row = gpu.block_id x
  %lane = gpu.lane_id
  %mine = "mgpu.index"(%x, %row, %lane) {dims = #mgpu.dims<at, at>} : (memref<?x32xi16>, index, index) -> !cell
  %value = "mgpu.load"(%mine) : (!cell) -> i16

  // The hardware reduces only 32-bit integers. The compiler widens by the sign, as `maxsi` needs.
  %largest = "mgpu.redux"(%value) {kind = #vector.kind<maxsi>} : (i16) -> i16

  // Every lane has the result, and one of them stores it.
  %c0 = arith.constant 0 : index
  %is_first = arith.cmpi eq, %lane, %c0 : index
  scf.if %is_first {
    %result = "mgpu.index"(%y, %row) {dims = #mgpu.dims<at>} : (memref<?xi16>, index) -> !cell
    "mgpu.store"(%largest, %result) : (i16, !cell) -> ()
  }
  return
}
