// y = silu(x.T) * gate
// Grid: (ceil(rows of y / 64), ceil(columns of y / 64)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_64x64xbf16 = memref<64x64xbf16, strided<[?, ?], offset: ?>>

func.func @transposed_gate(%x: !matrix_bf16, %gate: !matrix_bf16, %y: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %minus_log2e = arith.constant dense<-1.44269504> : vector<64x64xf32>
  %ones = arith.constant dense<1.0> : vector<64x64xf32>
  %i = gpu.block_id x
  %j = gpu.block_id y
  %tile_from = "mgpu.index"(%x, %j, %i) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x64xbf16
  %tile = "mgpu.load"(%tile_from, %zero_bf16) : (!tile_64x64xbf16, bf16) -> vector<64x64xbf16>
  %turned = vector.transpose %tile, [1, 0] : vector<64x64xbf16> to vector<64x64xbf16>
  %turned_f32 = arith.extf %turned : vector<64x64xbf16> to vector<64x64xf32>
  %exponent = arith.mulf %turned_f32, %minus_log2e : vector<64x64xf32>
  %power = math.exp2 %exponent fastmath<afn> : vector<64x64xf32>
  %divisor = arith.addf %power, %ones : vector<64x64xf32>
  %silu = arith.divf %turned_f32, %divisor fastmath<afn> : vector<64x64xf32>
  %gates_from = "mgpu.index"(%gate, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x64xbf16
  %gates = "mgpu.load"(%gates_from, %zero_bf16) : (!tile_64x64xbf16, bf16) -> vector<64x64xbf16>
  %gates_f32 = arith.extf %gates : vector<64x64xbf16> to vector<64x64xf32>
  %out = arith.mulf %silu, %gates_f32 : vector<64x64xf32>
  %out_bf16 = arith.truncf %out : vector<64x64xf32> to vector<64x64xbf16>
  %y_to = "mgpu.index"(%y, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x64xbf16
  "mgpu.store"(%out_bf16, %y_to) {clip} : (vector<64x64xbf16>, !tile_64x64xbf16) -> ()
  return
}
