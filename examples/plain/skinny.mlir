// c = a @ w.T for few rows.
// Grid: (ceil(M / 16), ceil(N / 64)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_16x256xbf16 = memref<16x256xbf16, strided<[?, ?], offset: ?>>
!tile_64x256xbf16 = memref<64x256xbf16, strided<[?, ?], offset: ?>>
!tile_16x64xbf16 = memref<16x64xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @skinny(%a: !matrix_bf16, %w: !matrix_bf16, %c: !matrix_bf16) attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c256 = arith.constant 256 : index
  %zeros_16x64 = arith.constant dense<0.0> : vector<16x64xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c256 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_16x64) -> (vector<16x64xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_16x256xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_16x256xbf16, bf16) -> vector<16x256xbf16>
    %y_from = "mgpu.index"(%w, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x256xbf16
    %y = "mgpu.load"(%y_from, %zero_bf16) : (!tile_64x256xbf16, bf16) -> vector<64x256xbf16>
    %next = vector.contract #a_bt %x, %y, %acc : vector<16x256xbf16>, vector<64x256xbf16> into vector<16x64xf32>
    scf.yield %next : vector<16x64xf32>
  }
  %total_bf16 = arith.truncf %total : vector<16x64xf32> to vector<16x64xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_16x64xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<16x64xbf16>, !tile_16x64xbf16) -> ()
  return
}
