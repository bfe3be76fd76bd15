// c = a @ w[expert].T, where each 128 rows of a have their expert in a table, and w is E x N x K.
// Grid: (ceil(M / 128), ceil(N / 256)).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!stack_bf16 = memref<?x?x?xbf16, strided<[?, ?, ?], offset: ?>>
!row_i32 = memref<?xi32, strided<[?], offset: ?>>
!one_i32 = memref<i32, strided<[], offset: ?>>
!tile_128x64xbf16 = memref<128x64xbf16, strided<[?, ?], offset: ?>>
!tile_256x64xbf16 = memref<256x64xbf16, strided<[?, ?], offset: ?>>
!tile_128x256xbf16 = memref<128x256xbf16, strided<[?, ?], offset: ?>>
#a_bt = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @experts(%a: !matrix_bf16, %w: !stack_bf16, %experts: !row_i32, %c: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros_128x256 = arith.constant dense<0.0> : vector<128x256xf32>
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %i = gpu.block_id x
  %j = gpu.block_id y
  %entry_from = "mgpu.index"(%experts, %i) {dims = #mgpu.dims<at>} : (!row_i32, index) -> !one_i32
  %entry = "mgpu.load"(%entry_from) : (!one_i32) -> i32
  %expert = arith.index_cast %entry : i32 to index
  %depth = memref.dim %a, %c1 : !matrix_bf16
  %steps = arith.ceildivui %depth, %c64 : index
  %total = scf.for %k = %c0 to %steps step %c1 iter_args(%acc = %zeros_128x256) -> (vector<128x256xf32>) {
    %x_from = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x64xbf16
    %x = "mgpu.load"(%x_from, %zero_bf16) : (!tile_128x64xbf16, bf16) -> vector<128x64xbf16>
    %y_from = "mgpu.index"(%w, %expert, %j, %k) {dims = #mgpu.dims<at, tile, tile>} : (!stack_bf16, index, index, index) -> !tile_256x64xbf16
    %y = "mgpu.load"(%y_from, %zero_bf16) : (!tile_256x64xbf16, bf16) -> vector<256x64xbf16>
    %next = vector.contract #a_bt %x, %y, %acc : vector<128x64xbf16>, vector<256x64xbf16> into vector<128x256xf32>
    scf.yield %next : vector<128x256xf32>
  }
  %total_bf16 = arith.truncf %total : vector<128x256xf32> to vector<128x256xbf16>
  %c_to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_128x256xbf16
  "mgpu.store"(%total_bf16, %c_to) {clip} : (vector<128x256xbf16>, !tile_128x256xbf16) -> ()
  return
}
