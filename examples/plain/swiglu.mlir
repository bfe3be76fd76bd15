// c = silu(a @ gate.T) * (a @ up.T)
// Grid: (ceil(M / 128), ceil(N / 128)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!tile_128x64xbf16 = memref<128x64xbf16, strided<[?, ?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @swiglu(%a: !matrix_bf16, %gate: !matrix_bf16, %up: !matrix_bf16, %c: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %minus_log2e = arith.constant dense<-1.44269504> : vector<128x128xf32>
  %ones = arith.constant dense<1.0> : vector<128x128xf32>
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %gates, %ups = scf.for %k = %c0 to %steps step %c1
      iter_args(%gate_acc = %zeros_128x128, %up_acc = %zeros_128x128) -> (vector<128x128xf32>, vector<128x128xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %g_from = "mgpu.index"(%gate, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %g = "mgpu.load"(%g_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %u_from = "mgpu.index"(%up, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %u = "mgpu.load"(%u_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %gate_next = vector.contract #a_bt %x, %g, %gate_acc : vector<128x64xbf16>, vector<128x64xbf16> into vector<128x128xf32>
    %up_next = vector.contract #a_bt %x, %u, %up_acc : vector<128x64xbf16>, vector<128x64xbf16> into vector<128x128xf32>
    scf.yield %gate_next, %up_next : vector<128x128xf32>, vector<128x128xf32>
  }
  %exponent = arith.mulf %gates, %minus_log2e : vector<128x128xf32>
  %power = math.exp2 %exponent fastmath<afn> : vector<128x128xf32>
  %divisor = arith.addf %power, %ones : vector<128x128xf32>
  %silu = arith.divf %gates, %divisor fastmath<afn> : vector<128x128xf32>
  %out = arith.mulf %silu, %ups : vector<128x128xf32>
  %out_bf16 = arith.truncf %out : vector<128x128xf32> to vector<128x128xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%out_bf16, %c_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
