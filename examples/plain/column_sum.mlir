// y = x.sum(0), in f32.
// Grid: ceil(columns / 64).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!row_f32 = memref<?xf32, strided<[?], offset: ?>>
!tile_128x64xbf16 = memref<128x64xbf16, strided<[?, ?], offset: ?>>
!tile_64xf32 = memref<64xf32, strided<[?], offset: ?>>

func.func @column_sum(%x: !matrix_bf16, %y: !row_f32) attributes {mgpu.semantics = "block"} {
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  %zeros_128x64 = arith.constant dense<0.0> : vector<128x64xf32>
  %c1 = arith.constant 1 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %zeros_64 = arith.constant dense<0.0> : vector<64xf32>
  %j = gpu.block_id x
  %height = memref.dim %x, %c0 : !matrix_bf16
  %steps = arith.ceildivui %height, %c128 : index
  %total = scf.for %i = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x64) -> (vector<128x64xf32>) {
    %tile_from = "mgpu.index"(%x, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %tile = "mgpu.load"(%tile_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %tile_f32 = arith.extf %tile : vector<128x64xbf16> to vector<128x64xf32>
    %next = arith.addf %acc, %tile_f32 : vector<128x64xf32>
    scf.yield %next : vector<128x64xf32>
  }
  %sums = vector.multi_reduction <add>, %total, %zeros_64 [0] : vector<128x64xf32> to vector<64xf32>
  %y_to = "mgpu.index"(%y, %j) {dims = #mgpu.dims<tile>} : (!row_f32, index) -> !tile_64xf32
  "mgpu.store"(%sums, %y_to) {clip} : (vector<64xf32>, !tile_64xf32) -> ()
  return
}
