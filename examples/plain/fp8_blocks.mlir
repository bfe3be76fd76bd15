// c = a @ b.T in fp8, with a scale for each 1 x 128 of a and each 128 x 128 of b.
// a_scales is ceil(K / 128) x M, and b_scales is ceil(N / 128) x ceil(K / 128).
// Grid: (ceil(M / 128), ceil(N / 128)).
!matrix_f8E4M3FN = memref<?x?xf8E4M3FN, strided<[?, ?], offset: ?>>
!matrix_f32 = memref<?x?xf32, strided<[?, ?], offset: ?>>
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_128x128xf8E4M3FN = memref<128x128xf8E4M3FN, strided<[?, ?], offset: ?>>
!tile_128xf32 = memref<128xf32, strided<[?], offset: ?>>
!one_f32 = memref<f32, strided<[], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @fp8_blocks(%a: !matrix_f8E4M3FN, %b: !matrix_f8E4M3FN, %a_scales: !matrix_f32, %b_scales: !matrix_f32, %c: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c0 = arith.constant 0 : index
  %zero_f8E4M3FN = arith.constant 0.0 : f8E4M3FN
  %zero_f32 = arith.constant 0.0 : f32
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix_f8E4M3FN
  %steps = arith.ceildivui %depth, %c128 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x128) -> (vector<128x128xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_f8E4M3FN, index, index) -> !tile_128x128xf8E4M3FN
    %x = "mgpu.load"(%x_from, %zero_f8E4M3FN) : (!tile_128x128xf8E4M3FN, f8E4M3FN) -> vector<128x128xf8E4M3FN>
    %y_from = "mgpu.index"(%b, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_f8E4M3FN, index, index) -> !tile_128x128xf8E4M3FN
    %y = "mgpu.load"(%y_from, %zero_f8E4M3FN) : (!tile_128x128xf8E4M3FN, f8E4M3FN) -> vector<128x128xf8E4M3FN>
    %x_scales_from = "mgpu.index"(%a_scales, %k, %i) {dims = #mgpu.dims<at, tile>} : (!matrix_f32, index, index) -> !tile_128xf32
    %x_scales = "mgpu.load"(%x_scales_from, %zero_f32) : (!tile_128xf32, f32) -> vector<128xf32>
    %y_scale_from = "mgpu.index"(%b_scales, %j, %k) {dims = #mgpu.dims<at, at>} : (!matrix_f32, index, index) -> !one_f32
    %y_scale = "mgpu.load"(%y_scale_from) : (!one_f32) -> f32
    %part = vector.contract #a_bt %x, %y, %zeros_128x128 : vector<128x128xf8E4M3FN>, vector<128x128xf8E4M3FN> into vector<128x128xf32>
    %y_scales = vector.broadcast %y_scale : f32 to vector<128xf32>
    %scale = arith.mulf %x_scales, %y_scales : vector<128xf32>
    %scale_column = vector.shape_cast %scale : vector<128xf32> to vector<128x1xf32>
    %scales = vector.broadcast %scale_column : vector<128x1xf32> to vector<128x128xf32>
    %next = math.fma %part, %scales, %acc : vector<128x128xf32>
    scf.yield %next : vector<128x128xf32>
  }
  %total_bf16 = arith.truncf %total : vector<128x128xf32> to vector<128x128xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
