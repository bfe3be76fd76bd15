// c[n] = a[n] @ b[n], for a short K.
// Grid: (ceil(M / 128), ceil(N / 128), batch).
!stack_bf16 = memref<?x?x?xbf16, strided<[?, ?, ?], offset: ?>>
!tile_128x64xbf16 = memref<128x64xbf16, strided<[?, ?], offset: ?>>
!tile_64x128xbf16 = memref<64x128xbf16, strided<[?, ?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @batched(%a: !stack_bf16, %b: !stack_bf16, %c: !stack_bf16) attributes {mgpu.semantics = "block"} {
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %i = gpu.block_id x
  %j = gpu.block_id y
  %n = gpu.block_id z
  %depth = memref.dim %a, %c2 : !stack_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x128) -> (vector<128x128xf32>) {
    %x_from = "mgpu.index"(%a, %n, %i, %k) {dims = #mgpu.dims<at, tile, tile>} : (!stack_bf16, index, index, index) -> !tile_128x64xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %y_from = "mgpu.index"(%b, %n, %k, %j) {dims = #mgpu.dims<at, tile, tile>} : (!stack_bf16, index, index, index) -> !tile_64x128xbf16
    %y = "mgpu.load"(%y_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %next = vector.contract #a_b %x, %y, %acc : vector<128x64xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    scf.yield %next : vector<128x128xf32>
  }
  %total_bf16 = arith.truncf %total : vector<128x128xf32> to vector<128x128xbf16>
  %c_to = "mgpu.index"(%c, %n, %i, %j) {dims = #mgpu.dims<at, tile, tile>} : (!stack_bf16, index, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
