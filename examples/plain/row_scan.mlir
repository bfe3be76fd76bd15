// y = x.cumsum(1)
// Grid: rows.
!matrix_f32 = memref<?x?xf32, strided<[?, ?], offset: ?>>
!tile_4096xf32 = memref<4096xf32, strided<[?], offset: ?>>

func.func @row_scan(%x: !matrix_f32, %y: !matrix_f32) attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c4096 = arith.constant 4096 : index
  %zero_f32 = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %nothing = arith.constant dense<0.0> : vector<f32>
  %i = gpu.block_id x
  %width = memref.dim %x, %c1 : !matrix_f32
  %steps = arith.ceildivui %width, %c4096 : index
  %last = scf.for %j = %c0 to %steps step %c1 iter_args(%carry = %zero_f32) -> (f32) {
    %tile_from = "mgpu.index"(%x, %i, %j) {dims = #mgpu.dims<at, tile>} : (!matrix_f32, index, index) -> !tile_4096xf32
    %tile = "mgpu.load"(%tile_from, %zero_f32) : (!tile_4096xf32, f32) -> vector<4096xf32>
    %sums, %unused = vector.scan <add>, %tile, %nothing {inclusive = true, reduction_dim = 0 : i64} : vector<4096xf32>, vector<f32>
    %carries = vector.broadcast %carry : f32 to vector<4096xf32>
    %out = arith.addf %sums, %carries : vector<4096xf32>
    %y_to = "mgpu.index"(%y, %i, %j) {dims = #mgpu.dims<at, tile>} : (!matrix_f32, index, index) -> !tile_4096xf32
    "mgpu.store"(%out, %y_to) {clip} : (vector<4096xf32>, !tile_4096xf32) -> ()
    %sum = vector.reduction <add>, %tile : vector<4096xf32> into f32
    %next = arith.addf %carry, %sum : f32
    scf.yield %next : f32
  }
  return
}
