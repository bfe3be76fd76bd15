// c = gelu(a.T @ b + bias) + residual
// Grid: (ceil(M / 128), ceil(N / 128)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!row_bf16 = memref<?xbf16, strided<[?], offset: ?>>
!tile_64x128xbf16 = memref<64x128xbf16, strided<[?, ?], offset: ?>>
!tile_128xbf16 = memref<128xbf16, strided<[?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
#at_b = {
  indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @residual(%a: !matrix_bf16, %b: !matrix_bf16, %bias: !row_bf16, %residual: !matrix_bf16, %c: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c1 = arith.constant 1 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %cubic = arith.constant dense<0.0356774081> : vector<128x128xf32>
  %linear = arith.constant dense<0.797884561> : vector<128x128xf32>
  %halves = arith.constant dense<0.5> : vector<128x128xf32>
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c0 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x128) -> (vector<128x128xf32>) {
    %x_from = "mgpu.index"(%a, %k, %i) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x128xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %y_from = "mgpu.index"(%b, %k, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x128xbf16
    %y = "mgpu.load"(%y_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %next = vector.contract #at_b %x, %y, %acc : vector<64x128xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    scf.yield %next : vector<128x128xf32>
  }
  %offset_from = "mgpu.index"(%bias, %j) {dims = #mgpu.dims<tile>} : (!row_bf16, index) -> !tile_128xbf16
  %offset = "mgpu.load"(%offset_from, %zero_bf16) : (!tile_128xbf16, bf16) -> vector<128xbf16>
  %offset_f32 = arith.extf %offset : vector<128xbf16> to vector<128xf32>
  %offsets = vector.broadcast %offset_f32 : vector<128xf32> to vector<128x128xf32>
  %biased = arith.addf %total, %offsets : vector<128x128xf32>
  // GELU in its tanh form.
  %square = arith.mulf %biased, %biased : vector<128x128xf32>
  %slope = math.fma %square, %cubic, %linear : vector<128x128xf32>
  %inner = arith.mulf %biased, %slope : vector<128x128xf32>
  %tanh = math.tanh %inner fastmath<afn> : vector<128x128xf32>
  %half = arith.mulf %biased, %halves : vector<128x128xf32>
  %gelu = math.fma %half, %tanh, %half : vector<128x128xf32>
  %skip_from = "mgpu.index"(%residual, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x128xbf16
  %skip = "mgpu.load"(%skip_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %skip_f32 = arith.extf %skip : vector<128x128xbf16> to vector<128x128xf32>
  %out = arith.addf %gelu, %skip_f32 : vector<128x128xf32>
  %out_bf16 = arith.truncf %out : vector<128x128xf32> to vector<128x128xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%out_bf16, %c_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
