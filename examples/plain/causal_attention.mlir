// o = softmax(causal(30 tanh(q @ k.T / sqrt(128) / 30))) @ v, on arrays of heads x tokens x 128.
// Grid: (ceil(tokens / 128), heads).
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

func.func @causal_attention(%q: !heads, %k: !heads, %v: !heads, %o: !heads) attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %c128 = arith.constant 128 : index
  %c1 = arith.constant 1 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %lowest_128 = arith.constant dense<0xFF800000> : vector<128xf32>
  %zeros_128 = arith.constant dense<0.0> : vector<128xf32>
  %c0 = arith.constant 0 : index
  %scale = arith.constant dense<0.00294627825> : vector<128x128xf32>
  %cap = arith.constant dense<43.2808512> : vector<128x128xf32>
  %lowest_128x128 = arith.constant dense<0xFF800000> : vector<128x128xf32>
  %ones = arith.constant dense<1.0> : vector<128xf32>
  %i = gpu.block_id x
  %head = gpu.block_id y
  %queries_from = "mgpu.index"(%q, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  %queries = "mgpu.load"(%queries_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %range_index = vector.step : vector<128xindex>
  %range = arith.index_cast %range_index : vector<128xindex> to vector<128xi32>
  %row_start = arith.muli %i, %c128 : index
  %row_start_i32 = arith.index_cast %row_start : index to i32
  %row_starts = vector.broadcast %row_start_i32 : i32 to vector<128xi32>
  %row = arith.addi %row_starts, %range : vector<128xi32>
  %row_column = vector.shape_cast %row : vector<128xi32> to vector<128x1xi32>
  %rows = vector.broadcast %row_column : vector<128x1xi32> to vector<128x128xi32>
  %steps = arith.addi %i, %c1 : index
  %total, %last_peak, %last_weight = scf.for %j = %c0 to %steps step %c1
      iter_args(%acc = %zeros_128x128, %peak = %lowest_128, %weight = %zeros_128) -> (vector<128x128xf32>, vector<128xf32>, vector<128xf32>) {
    %keys_from = "mgpu.index"(%k, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
    %keys = "mgpu.load"(%keys_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
    %scores = vector.contract #a_bt %queries, %keys, %zeros_128x128 : vector<128x128xbf16>, vector<128x128xbf16> into vector<128x128xf32>
    // The scale is 1 / sqrt(128) / 30, and the cap is 30 log2(e).
    %scaled = arith.mulf %scores, %scale : vector<128x128xf32>
    %tanh = math.tanh %scaled fastmath<afn> : vector<128x128xf32>
    %capped = arith.mulf %tanh, %cap fastmath<contract> : vector<128x128xf32>
    %column_start = arith.muli %j, %c128 : index
    %column_start_i32 = arith.index_cast %column_start : index to i32
    %column_starts = vector.broadcast %column_start_i32 : i32 to vector<128xi32>
    %column = arith.addi %column_starts, %range : vector<128xi32>
    %columns = vector.broadcast %column : vector<128xi32> to vector<128x128xi32>
    %visible = arith.cmpi sle, %columns, %rows : vector<128x128xi32>
    %logits = arith.select %visible, %capped, %lowest_128x128 : vector<128x128xi1>, vector<128x128xf32>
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
  %inverse = arith.divf %ones, %last_weight : vector<128xf32>
  %inverse_column = vector.shape_cast %inverse : vector<128xf32> to vector<128x1xf32>
  %inverses = vector.broadcast %inverse_column : vector<128x1xf32> to vector<128x128xf32>
  %out = arith.mulf %total, %inverses : vector<128x128xf32>
  %out_bf16 = arith.truncf %out : vector<128x128xf32> to vector<128x128xbf16>
  %o_to = "mgpu.index"(%o, %head, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%out_bf16, %o_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
