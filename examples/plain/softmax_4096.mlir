// y = softmax(x), on rows of up to 4096.
// Grid: rows.
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_4096xbf16 = memref<4096xbf16, strided<[?], offset: ?>>

func.func @softmax_4096(%x: !matrix_bf16, %y: !matrix_bf16) attributes {mgpu.semantics = "block"} {
  %lowest = arith.constant 0xFF80 : bf16
  %c0 = arith.constant 0 : index
  %log2e = arith.constant dense<1.44269504> : vector<4096xf32>
  %one = arith.constant 1.0 : f32
  %i = gpu.block_id x
  %row_from = "mgpu.index"(%x, %i, %c0) {dims = #mgpu.dims<at, tile>} : (!matrix_bf16, index, index) -> !tile_4096xbf16
  %row = "mgpu.load"(%row_from, %lowest) : (!tile_4096xbf16, bf16) -> vector<4096xbf16>
  %row_f32 = arith.extf %row : vector<4096xbf16> to vector<4096xf32>
  %peak = vector.reduction <maxnumf>, %row_f32 : vector<4096xf32> into f32
  %peaks = vector.broadcast %peak : f32 to vector<4096xf32>
  %lowered = arith.subf %row_f32, %peaks : vector<4096xf32>
  %exponents = arith.mulf %lowered, %log2e : vector<4096xf32>
  %powers = math.exp2 %exponents fastmath<afn> : vector<4096xf32>
  %sum = vector.reduction <add>, %powers : vector<4096xf32> into f32
  %inverse = arith.divf %one, %sum : f32
  %inverses = vector.broadcast %inverse : f32 to vector<4096xf32>
  %out = arith.mulf %powers, %inverses : vector<4096xf32>
  %out_bf16 = arith.truncf %out : vector<4096xf32> to vector<4096xbf16>
  %y_to = "mgpu.index"(%y, %i, %c0) {dims = #mgpu.dims<at, tile>} : (!matrix_bf16, index, index) -> !tile_4096xbf16
  "mgpu.store"(%out_bf16, %y_to) {clip} : (vector<4096xbf16>, !tile_4096xbf16) -> ()
  return
}
