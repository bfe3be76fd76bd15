// o = tril(q @ k.T) @ v, on arrays of heads x tokens x 128. The state, k.T @ v, stands for all earlier chunks.
// Grid: heads.
!heads = memref<?x?x128xbf16, strided<[?, ?, ?], offset: ?>>
!tile_64x128xbf16 = memref<64x128xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#a_b = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#at_b = {
  indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @linear_attention(%q: !heads, %k: !heads, %v: !heads, %o: !heads) attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_128x128 = arith.constant dense<0.0> : vector<128x128xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %zeros_64x64 = arith.constant dense<0.0> : vector<64x64xf32>
  %zeros_64x128 = arith.constant dense<0.0> : vector<64x128xf32>
  %head = gpu.block_id x
  %range_index = vector.step : vector<64xindex>
  %range = arith.index_cast %range_index : vector<64xindex> to vector<64xi32>
  %columns = vector.broadcast %range : vector<64xi32> to vector<64x64xi32>
  %range_column = vector.shape_cast %range : vector<64xi32> to vector<64x1xi32>
  %rows = vector.broadcast %range_column : vector<64x1xi32> to vector<64x64xi32>
  %visible = arith.cmpi sle, %columns, %rows : vector<64x64xi32>
  %length = memref.dim %q, %c1 : !heads
  %steps = arith.ceildivui %length, %c64 : index
  %last = scf.for %j = %c0 to %steps step %c1 iter_args(%state = %zeros_128x128) -> (vector<128x128xf32>) {
    %queries_from = "mgpu.index"(%q, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    %queries = "mgpu.load"(%queries_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %keys_from = "mgpu.index"(%k, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    %keys = "mgpu.load"(%keys_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %values_from = "mgpu.index"(%v, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    %values = "mgpu.load"(%values_from, %zero_bf16) : (!tile_64x128xbf16, bf16) -> vector<64x128xbf16>
    %scores = vector.contract #a_bt %queries, %keys, %zeros_64x64 : vector<64x128xbf16>, vector<64x128xbf16> into vector<64x64xf32>
    %masked = arith.select %visible, %scores, %zeros_64x64 : vector<64x64xi1>, vector<64x64xf32>
    %masked_bf16 = arith.truncf %masked : vector<64x64xf32> to vector<64x64xbf16>
    %state_bf16 = arith.truncf %state : vector<128x128xf32> to vector<128x128xbf16>
    %earlier = vector.contract #a_b %queries, %state_bf16, %zeros_64x128 : vector<64x128xbf16>, vector<128x128xbf16> into vector<64x128xf32>
    %out = vector.contract #a_b %masked_bf16, %values, %earlier : vector<64x64xbf16>, vector<64x128xbf16> into vector<64x128xf32>
    %out_bf16 = arith.truncf %out : vector<64x128xf32> to vector<64x128xbf16>
    %o_to = "mgpu.index"(%o, %head, %j) {dims = #mgpu.dims<at, tile, all>} : (!heads, index, index) -> !tile_64x128xbf16
    "mgpu.store"(%out_bf16, %o_to) {clip} : (vector<64x128xbf16>, !tile_64x128xbf16) -> ()
    %next = vector.contract #at_b %keys, %values, %state : vector<64x128xbf16>, vector<64x128xbf16> into vector<128x128xf32>
    scf.yield %next : vector<128x128xf32>
  }
  return
}
