module {
  func.func @column_sums(%arg0: memref<?x64x16xf16>, %arg1: memref<16x8xf16>, %arg2: memref<8xf32>) attributes {mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>, mgpu.semantics = "warpgroup", mgpu.shared_bytes = 384 : i64} {
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0 : memref<?x64x16xf16>
    %c16 = arith.constant 16 : index
    %c8 = arith.constant 8 : index
    %c0_0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %0 = "mgpu.barriers"() {arrivals = 1 : i64, offset = 256 : i64} : () -> !mgpu.barriers<1>
    %c0_1 = arith.constant 0 : index
    %c1_2 = arith.constant 1 : index
    %cst = arith.constant dense<0.000000e+00> : vector<64x8xf32>
    %cst_3 = arith.constant dense<0.000000e+00> : vector<8xf32>
    %1 = "mgpu.alloc"() {offset = 0 : i64, tiling = 16 : i64} : () -> memref<16x8xf16, #gpu.address_space<workgroup>>
    %2 = "mgpu.warpgroup_id"() : () -> index
    %3 = "mgpu.tensor_map"(%arg1, %c0_0, %c8, %c1, %c16, %c8) {box_extents = [8, 16], swizzle_bytes = 0 : i64} : (memref<16x8xf16>, index, index, index, index, index) -> i64
    "mgpu.tma_load"(%arg1, %1, %0, %2, %3, %c0_0, %c0_0) {axes = [1, 0]} : (memref<16x8xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>, !mgpu.barriers<1>, index, i64, index, index) -> ()
    "mgpu.arrive"(%0, %2) : (!mgpu.barriers<1>, index) -> ()
    "mgpu.wait"(%0, %2) : (!mgpu.barriers<1>, index) -> ()
    %4 = scf.for %arg3 = %c0_1 to %dim step %c1_2 iter_args(%arg4 = %cst) -> (vector<64x8xf32>) {
      %8 = arith.cmpi slt, %arg3, %dim : index
      %9 = "mgpu.view"(%arg0, %arg3, %8, %arg3, %dim) {indexer = #mgpu.indexer<start<?, 0, 0>, dim<axis<1>, extent<64>, step<1>, inside<0, 64>>, dim<axis<2>, extent<16>, step<1>, inside<0, 16>>, present<?>, outside<?, ?>>} : (memref<?x64x16xf16>, index, i1, index, index) -> memref<64x16xf16, strided<[16, 1], offset: ?>>
      %10 = "mgpu.load"(%9) {mgpu.layout = #mgpu.lanes<d1<2>, d1<4>, d0<1>, d0<2>, d0<4>, d0<16>, d0<32>>} : (memref<64x16xf16, strided<[16, 1], offset: ?>>) -> vector<64x16xf16>
      %11 = "mgpu.wgmma"(%10, %1, %arg4) : (vector<64x16xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>, vector<64x8xf32>) -> vector<64x8xf32>
      "mgpu.wgmma_wait"() {pending = 0 : i64} : () -> ()
      scf.yield %11 : vector<64x8xf32>
    } {mgpu.layouts = [#mgpu.wgmma]}
    %5 = "mgpu.wgmma_wait"(%4) {pending = 0 : i64} : (vector<64x8xf32>) -> vector<64x8xf32>
    %6 = vector.multi_reduction <add>, %5, %cst_3 {mgpu.layout = #mgpu.lanes<d1<2>, d1<4>, d0<1>, d0<2>, d0<4>, d0<16>, d0<32>>} [0] : vector<64x8xf32> to vector<8xf32>
    %7 = arith.addf %6, %6 {mgpu.layout = #mgpu.lanes<d0<2>, d0<4>, same, same, same, same, same>} : vector<8xf32>
    "mgpu.warpgroup_barrier"() : () -> ()
    "mgpu.store"(%7, %arg2) {mgpu.layout = #mgpu.lanes<d0<2>, d0<4>, same, same, same, same, same>} : (vector<8xf32>, memref<8xf32>) -> ()
    return
  }
}
