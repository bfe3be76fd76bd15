// c = a @ b
// Grid: (ceil(M / 128), ceil(N / 256)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_128x64xbf16 = memref<128x64xbf16, strided<[?, ?], offset: ?>>
!tile_64x256xbf16 = memref<64x256xbf16, strided<[?, ?], offset: ?>>
!tile_128x256xbf16 = memref<128x256xbf16, strided<[?, ?], offset: ?>>
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @matmul(%a: !matrix_bf16, %b: !matrix_bf16, %c: !matrix_bf16) attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_128x256 = arith.constant dense<0.0> : vector<128x256xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x256) -> (vector<128x256xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %y_from = "mgpu.index"(%b, %k, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_64x256xbf16
    %y = "mgpu.load"(%y_from, %zero_bf16) : (!tile_64x256xbf16, bf16) -> vector<64x256xbf16>
    %next = vector.contract #a_b %x, %y, %acc : vector<128x64xbf16>, vector<64x256xbf16> into vector<128x256xf32>
    scf.yield %next : vector<128x256xf32>
  }
  %total_bf16 = arith.truncf %total : vector<128x256xf32> to vector<128x256xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x256xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<128x256xbf16>, !tile_128x256xbf16) -> ()
  return
}
