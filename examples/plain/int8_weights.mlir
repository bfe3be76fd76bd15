// c = a @ (w * scales), where w is K x N, and each 128 of its rows share a row of scales.
// Grid: (ceil(M / 256), ceil(N / 128)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!matrix_i8 = memref<?x?xi8, strided<[?, ?], offset: ?>>
!tile_256x64xbf16 = memref<256x64xbf16, strided<[?, ?], offset: ?>>
!tile_64x128xi8 = memref<64x128xi8, strided<[?, ?], offset: ?>>
!tile_128xbf16 = memref<128xbf16, strided<[?], offset: ?>>
!tile_256x128xbf16 = memref<256x128xbf16, strided<[?, ?], offset: ?>>
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @int8_weights(%a: !matrix_bf16, %w: !matrix_i8, %scales: !matrix_bf16, %c: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_256x128 = arith.constant dense<0.0> : vector<256x128xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %zero_i8 = arith.constant 0 : i8
  %c2 = arith.constant 2 : index
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_256x128) -> (vector<256x128xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_256x64xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_256x64xbf16, bf16) -> vector<256x64xbf16>
    %q_from = "mgpu.index"(%w, %k, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_i8, index, index) -> !tile_64x128xi8
    %q = "mgpu.load"(%q_from, %zero_i8) : (!tile_64x128xi8, i8) -> vector<64x128xi8>
    %group = arith.divui %k, %c2 : index
    %scale_from = "mgpu.index"(%scales, %group, %j) {dims = #mgpu.dims<at, tile>} : (!matrix_bf16, index, index) -> !tile_128xbf16
    %scale = "mgpu.load"(%scale_from, %zero_bf16) : (!tile_128xbf16, bf16) -> vector<128xbf16>
    %levels = arith.sitofp %q : vector<64x128xi8> to vector<64x128xbf16>
    %scale_rows = vector.broadcast %scale : vector<128xbf16> to vector<64x128xbf16>
    %y = arith.mulf %levels, %scale_rows : vector<64x128xbf16>
    %next = vector.contract #a_b %x, %y, %acc : vector<256x64xbf16>, vector<64x128xbf16> into vector<256x128xf32>
    scf.yield %next : vector<256x128xf32>
  }
  %total_bf16 = arith.truncf %total : vector<256x128xf32> to vector<256x128xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_256x128xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<256x128xbf16>, !tile_256x128xbf16) -> ()
  return
}
