// y = gelu(x @ up.T) @ down, where x and y are M x 256, and up and down are hidden x 256.
// Grid: ceil(M / 128).
!rows = memref<?x256xbf16, strided<[?, ?], offset: ?>>
!tile_128x256xbf16 = memref<128x256xbf16, strided<[?, ?], offset: ?>>
!tile_64x256xbf16 = memref<64x256xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @mlp(%x: !rows, %up: !rows, %down: !rows, %y: !rows) attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zeros_128x256 = arith.constant dense<0.0> : vector<128x256xf32>
  %c1 = arith.constant 1 : index
  %zeros_128x64 = arith.constant dense<0.0> : vector<128x64xf32>
  %cubic = arith.constant dense<0.0356774081> : vector<128x64xf32>
  %linear = arith.constant dense<0.797884561> : vector<128x64xf32>
  %halves = arith.constant dense<0.5> : vector<128x64xf32>
  %i = gpu.block_id x
  %rows_from = "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile, all>} : (!rows, index) -> !tile_128x256xbf16
  %rows = "mgpu.load"(%rows_from, %zero_bf16) : (!tile_128x256xbf16, bf16) -> vector<128x256xbf16>
  %width = memref.dim %up, %c0 : !rows
  %steps = arith.ceildivui %width, %c64 : index
  %total = scf.for %j = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x256) -> (vector<128x256xf32>) {
    %u_from = "mgpu.index"(%up, %j) {dims = #mgpu.dims<tile, all>} : (!rows, index) -> !tile_64x256xbf16
    %u = "mgpu.load"(%u_from, %zero_bf16) : (!tile_64x256xbf16, bf16) -> vector<64x256xbf16>
    %hidden = vector.contract #a_bt %rows, %u, %zeros_128x64 : vector<128x256xbf16>, vector<64x256xbf16> into vector<128x64xf32>
    // GELU in its tanh form.
    %square = arith.mulf %hidden, %hidden : vector<128x64xf32>
    %slope = math.fma %square, %cubic, %linear : vector<128x64xf32>
    %inner = arith.mulf %hidden, %slope : vector<128x64xf32>
    %tanh = math.tanh %inner fastmath<afn> : vector<128x64xf32>
    %half = arith.mulf %hidden, %halves : vector<128x64xf32>
    %gelu = math.fma %half, %tanh, %half : vector<128x64xf32>
    %gelu_bf16 = arith.truncf %gelu : vector<128x64xf32> to vector<128x64xbf16>
    %d_from = "mgpu.index"(%down, %j) {dims = #mgpu.dims<tile, all>} : (!rows, index) -> !tile_64x256xbf16
    %d = "mgpu.load"(%d_from, %zero_bf16) : (!tile_64x256xbf16, bf16) -> vector<64x256xbf16>
    %next = vector.contract #a_b %gelu_bf16, %d, %acc : vector<128x64xbf16>, vector<64x256xbf16> into vector<128x256xf32>
    scf.yield %next : vector<128x256xf32>
  }
  %total_bf16 = arith.truncf %total : vector<128x256xf32> to vector<128x256xbf16>
  %y_to = "mgpu.index"(%y, %i) {dims = #mgpu.dims<tile, all>} : (!rows, index) -> !tile_128x256xbf16
  "mgpu.store"(%total_bf16, %y_to) {clip} : (vector<128x256xbf16>, !tile_128x256xbf16) -> ()
  return
}
