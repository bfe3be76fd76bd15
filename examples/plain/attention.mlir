// o = softmax(q @ k.T / sqrt(128)) @ v, on arrays of heads x tokens x 128. The keys are a multiple of 128.
// Grid: (ceil(queries / 128), heads).
!heads = memref<?x?x128xbf16, strided<[?, ?, ?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @attention(%q: !heads, %k: !heads, %v: !heads, %o: !heads) attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %lowest_128 = arith.constant dense<0xFF800000> : vector<128xf32>
  %zeros_128 = arith.constant dense<0.0> : vector<128xf32>
  %c0 = arith.constant 0 : index
  %scale = arith.constant dense<0.127517431> : vector<128x128xf32>
  %i = gpu.block_id x
  %head = gpu.block_id y
  %queries_from = "mgpu.index"(%q, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  %queries = "mgpu.load"(%queries_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %length = memref.dim %k, %c1 : !heads
  %steps = arith.divui %length, %c128 : index
  %total, %last_peak, %last_weight = scf.for %j = %c0 to %steps step %c1
      iter_args(%acc = %zeros_128x128, %peak = %lowest_128, %weight = %zeros_128) -> (vector<128x128xf32>, vector<128xf32>, vector<128xf32>) {
    %keys_from = "mgpu.index"(%k, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
    %keys = "mgpu.load"(%keys_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
    %scores = vector.contract #a_bt %queries, %keys, %zeros_128x128 : vector<128x128xbf16>, vector<128x128xbf16> into vector<128x128xf32>
    // The scale is log2(e) / sqrt(128).
    %logits = arith.mulf %scores, %scale fastmath<contract> : vector<128x128xf32>
    %higher = vector.multi_reduction <maxnumf>, %logits, %peak [1] : vector<128x128xf32> to vector<128xf32>
    %higher_column = vector.shape_cast %higher : vector<128xf32> to vector<128x1xf32>
    %highers = vector.broadcast %higher_column : vector<128x1xf32> to vector<128x128xf32>
    %lowered = arith.subf %logits, %highers fastmath<contract> : vector<128x128xf32>
    %shares = math.exp2 %lowered fastmath<afn> : vector<128x128xf32>
    %fall = arith.subf %peak, %higher : vector<128xf32>
    %decay = math.exp2 %fall fastmath<afn> : vector<128xf32>
    %old_weight = arith.mulf %weight, %decay : vector<128xf32>
    %next_weight = vector.multi_reduction <add>, %shares, %old_weight [1] : vector<128x128xf32> to vector<128xf32>
    %decay_column = vector.shape_cast %decay : vector<128xf32> to vector<128x1xf32>
    %decays = vector.broadcast %decay_column : vector<128x1xf32> to vector<128x128xf32>
    %old = arith.mulf %acc, %decays : vector<128x128xf32>
    %shares_bf16 = arith.truncf %shares : vector<128x128xf32> to vector<128x128xbf16>
    %values_from = "mgpu.index"(%v, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
    %values = "mgpu.load"(%values_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
    %next = vector.contract #a_b %shares_bf16, %values, %old : vector<128x128xbf16>, vector<128x128xbf16> into vector<128x128xf32>
    scf.yield %next, %higher, %next_weight : vector<128x128xf32>, vector<128xf32>, vector<128xf32>
  }
  %weight_column = vector.shape_cast %last_weight : vector<128xf32> to vector<128x1xf32>
  %weights = vector.broadcast %weight_column : vector<128x1xf32> to vector<128x128xf32>
  %out = arith.divf %total, %weights fastmath<afn> : vector<128x128xf32>
  %out_bf16 = arith.truncf %out : vector<128x128xf32> to vector<128x128xbf16>
  %o_to = "mgpu.index"(%o, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%out_bf16, %o_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
