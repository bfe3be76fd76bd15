// o = softmax(q @ k.T / sqrt(128)) @ v, where q and o are sequences x queries x 128. Sequence n has lengths[n] keys, at
// least one, in the pages that row n of the table lists. The rest of its last page is finite.
// Grid: (ceil(queries / 128), sequences).
!heads = memref<?x?x128xbf16, strided<[?, ?, ?], offset: ?>>
!pages = memref<?x64x128xbf16, strided<[?, ?, ?], offset: ?>>
!matrix_i32 = memref<?x?xi32, strided<[?, ?], offset: ?>>
!row_i32 = memref<?xi32, strided<[?], offset: ?>>
!tile_128x128xbf16 = memref<128x128xbf16, strided<[?, ?], offset: ?>>
!one_i32 = memref<i32, strided<[], offset: ?>>
!tile_64x128xbf16 = memref<64x128xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @paged_attention(%q: !heads, %k: !pages, %v: !pages, %table: !matrix_i32, %lengths: !row_i32, %o: !heads)
    attributes {mgpu.semantics = "block"} {
  %zero_bf16 = arith.constant 0.0 : bf16
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %lowest_128 = arith.constant dense<0xFF800000> : vector<128xf32>
  %zeros_128 = arith.constant dense<0.0> : vector<128xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros_128x64 = arith.constant dense<0.0> : vector<128x64xf32>
  %scale = arith.constant dense<0.127517431> : vector<128x64xf32>
  %lowest_128x64 = arith.constant dense<0xFF800000> : vector<128x64xf32>
  %ones = arith.constant dense<1.0> : vector<128xf32>
  %i = gpu.block_id x
  %n = gpu.block_id y
  %queries_from = "mgpu.index"(%q, %n, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  %queries = "mgpu.load"(%queries_from, %zero_bf16) : (!tile_128x128xbf16, bf16) -> vector<128x128xbf16>
  %range_index = vector.step : vector<64xindex>
  %range = arith.index_cast %range_index : vector<64xindex> to vector<64xi32>
  %length_from = "mgpu.index"(%lengths, %n) {dims = #mgpu.dims<at>} : (!row_i32, index) -> !one_i32
  %length = "mgpu.load"(%length_from) : (!one_i32) -> i32
  %ends = vector.broadcast %length : i32 to vector<64xi32>
  %count = arith.index_cast %length : i32 to index
  %steps = arith.ceildivui %count, %c64 : index
  %total, %last_peak, %last_weight = scf.for %j = %c0 to %steps step %c1
      iter_args(%acc = %zeros_128x128, %peak = %lowest_128, %weight = %zeros_128) -> (vector<128x128xf32>, vector<128xf32>, vector<128xf32>) {
    %entry_from = "mgpu.index"(%table, %n, %j) {dims = #mgpu.dims<at, at>} : (!matrix_i32, index, index) -> !one_i32
    %entry = "mgpu.load"(%entry_from) : (!one_i32) -> i32
    %page = arith.index_cast %entry : i32 to index
    %keys_from = "mgpu.index"(%k, %page) {dims = #mgpu.dims<at, all, all>} : (!pages, index) -> !tile_64x128xbf16
    %keys = "mgpu.load"(%keys_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %scores = vector.contract #a_bt %queries, %keys, %zeros_128x64 : vector<128x128xbf16>, vector<64x128xbf16> into vector<128x64xf32>
    // The scale is log2(e) / sqrt(128).
    %scaled = arith.mulf %scores, %scale fastmath<contract> : vector<128x64xf32>
    %column_start = arith.muli %j, %c64 : index
    %column_start_i32 = arith.index_cast %column_start : index to i32
    %column_starts = vector.broadcast %column_start_i32 : i32 to vector<64xi32>
    %column = arith.addi %column_starts, %range : vector<64xi32>
    %present = arith.cmpi slt, %column, %ends : vector<64xi32>
    %visible = vector.broadcast %present : vector<64xi1> to vector<128x64xi1>
    %logits = arith.select %visible, %scaled, %lowest_128x64 : vector<128x64xi1>, vector<128x64xf32>
    %higher = vector.multi_reduction <maxnumf>, %logits, %peak [1] : vector<128x64xf32> to vector<128xf32>
    %higher_column = vector.shape_cast %higher : vector<128xf32> to vector<128x1xf32>
    %highers = vector.broadcast %higher_column : vector<128x1xf32> to vector<128x64xf32>
    %lowered = arith.subf %logits, %highers fastmath<contract> : vector<128x64xf32>
    %shares = math.exp2 %lowered fastmath<afn> : vector<128x64xf32>
    %fall = arith.subf %peak, %higher : vector<128xf32>
    %decay = math.exp2 %fall fastmath<afn> : vector<128xf32>
    %old_weight = arith.mulf %weight, %decay : vector<128xf32>
    %next_weight = vector.multi_reduction <add>, %shares, %old_weight [1] : vector<128x64xf32> to vector<128xf32>
    %decay_column = vector.shape_cast %decay : vector<128xf32> to vector<128x1xf32>
    %decays = vector.broadcast %decay_column : vector<128x1xf32> to vector<128x128xf32>
    %old = arith.mulf %acc, %decays : vector<128x128xf32>
    %shares_bf16 = arith.truncf %shares : vector<128x64xf32> to vector<128x64xbf16>
    %values_from = "mgpu.index"(%v, %page) {dims = #mgpu.dims<at, all, all>} : (!pages, index) -> !tile_64x128xbf16
    %values = "mgpu.load"(%values_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %next = vector.contract #a_b %shares_bf16, %values, %old : vector<128x64xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    scf.yield %next, %higher, %next_weight : vector<128x128xf32>, vector<128xf32>, vector<128xf32>
  }
  %inverse = arith.divf %ones, %last_weight : vector<128xf32>
  %inverse_column = vector.shape_cast %inverse : vector<128xf32> to vector<128x1xf32>
  %inverses = vector.broadcast %inverse_column : vector<128x1xf32> to vector<128x128xf32>
  %out = arith.mulf %total, %inverses : vector<128x128xf32>
  %out_bf16 = arith.truncf %out : vector<128x128xf32> to vector<128x128xbf16>
  %o_to = "mgpu.index"(%o, %n, %i) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_128x128xbf16
  "mgpu.store"(%out_bf16, %o_to) {clip} : (vector<128x128xbf16>, !tile_128x128xbf16) -> ()
  return
}
