// The gradients of attention for k and v, on arrays of heads x tokens x 128. For each query, lse has the base-2
// logarithm of its softmax's divisor, and delta has sum(o * do).
// Grid: (ceil(keys / 128), heads).
!heads = memref<?x?x128xbf16, strided<[?, ?, ?], offset: ?>>
!matrix_f32 = memref<?x?xf32, strided<[?, ?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
!tile_64x128xbf16 = memref<64x128xbf16, strided<[?, ?], offset: ?>>
!tile_64xf32 = memref<64xf32, strided<[?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @attention_backward(%q: !heads, %k: !heads, %v: !heads, %do: !heads, %lse: !matrix_f32, %delta: !matrix_f32, %dk: !heads, %dv: !heads)
    attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c0 = arith.constant 0 : index
  %zero_f32 = arith.constant 0.0 : f32
  %zeros_128x64 = arith.constant dense<0.0> : vector<128x64xf32>
  %scale = arith.constant dense<0.127517431> : vector<128x64xf32>
  %inverse_root = arith.constant dense<0.0883883476> : vector<128x128xf32>
  %j = gpu.block_id x
  %head = gpu.block_id y
  %keys_from = "mgpu.index"(%k, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  %keys = "mgpu.load"(%keys_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %values_from = "mgpu.index"(%v, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  %values = "mgpu.load"(%values_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %length = memref.dim %q, %c1 : !heads
  %steps = arith.ceildivui %length, %c64 : index
  %dk_total, %dv_total = scf.for %i = %c0 to %steps step %c1
      iter_args(%dk_acc = %zeros_128x128, %dv_acc = %zeros_128x128) -> (vector<128x128xf32>, vector<128x128xf32>) {
    %queries_from = "mgpu.index"(%q, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    %queries = "mgpu.load"(%queries_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %grads_from = "mgpu.index"(%do, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    %grads = "mgpu.load"(%grads_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %log_from = "mgpu.index"(%lse, %head, %i) {dims = #mgpu.dims<at, tile>} : (!matrix_f32, index, index) -> !tile_64xf32
    %log = "mgpu.load"(%log_from, %zero_f32) : (!tile_64xf32, f32) -> vector<64xf32>
    %mean_from = "mgpu.index"(%delta, %head, %i) {dims = #mgpu.dims<at, tile>} : (!matrix_f32, index, index) -> !tile_64xf32
    %mean = "mgpu.load"(%mean_from, %zero_f32) : (!tile_64xf32, f32) -> vector<64xf32>
    // Scores have a row for each key. Their scale is log2(e) / sqrt(128).
    %scores = vector.contract #a_bt %keys, %queries, %zeros_128x64 : vector<128x128xbf16>, vector<64x128xbf16> into vector<128x64xf32>
    %logits = arith.mulf %scores, %scale fastmath<contract> : vector<128x64xf32>
    %logs = vector.broadcast %log : vector<64xf32> to vector<128x64xf32>
    %lowered = arith.subf %logits, %logs fastmath<contract> : vector<128x64xf32>
    %shares = math.exp2 %lowered fastmath<afn> : vector<128x64xf32>
    %shares_bf16 = arith.truncf %shares : vector<128x64xf32> to vector<128x64xbf16>
    %dv_next = vector.contract #a_b %shares_bf16, %grads, %dv_acc : vector<128x64xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    %dshares = vector.contract #a_bt %values, %grads, %zeros_128x64 : vector<128x128xbf16>, vector<64x128xbf16> into vector<128x64xf32>
    %means = vector.broadcast %mean : vector<64xf32> to vector<128x64xf32>
    %centred = arith.subf %dshares, %means : vector<128x64xf32>
    %dscores = arith.mulf %shares, %centred : vector<128x64xf32>
    %dscores_bf16 = arith.truncf %dscores : vector<128x64xf32> to vector<128x64xbf16>
    %dk_next = vector.contract #a_b %dscores_bf16, %queries, %dk_acc : vector<128x64xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    scf.yield %dk_next, %dv_next : vector<128x128xf32>, vector<128x128xf32>
  }
  %dk_scaled = arith.mulf %dk_total, %inverse_root : vector<128x128xf32>
  %dk_scaled_bf16 = arith.truncf %dk_scaled : vector<128x128xf32> to vector<128x128xbf16>
  %dk_to = "mgpu.index"(%dk, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%dk_scaled_bf16, %dk_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  %dv_total_bf16 = arith.truncf %dv_total : vector<128x128xf32> to vector<128x128xbf16>
  %dv_to = "mgpu.index"(%dv, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%dv_total_bf16, %dv_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
