module {
  func.func @column_sums(%arg0: memref<?x64x16xf16>, %arg1: memref<16x8xf16>, %arg2: memref<8xf32>) attributes {mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>, mgpu.semantics = "warpgroup"} {
    %c16 = arith.constant 16 : index
    %c8 = arith.constant 8 : index
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %0 = "mgpu.barriers"() {arrivals = 1 : i64} : () -> !mgpu.barriers<1>
    %c0_0 = arith.constant 0 : index
    %c1_1 = arith.constant 1 : index
    %cst = arith.constant dense<0.000000e+00> : vector<64x8xf32>
    %cst_2 = arith.constant dense<0.000000e+00> : vector<8xf32>
    %1 = "mgpu.alloc"() {tiling = 16 : i64} : () -> memref<16x8xf16, #gpu.address_space<workgroup>>
    %2 = "mgpu.warpgroup_id"() : () -> index
    %3 = "mgpu.tensor_map"(%arg1, %c0, %c8, %c1, %c16, %c8) {box_extents = [8, 16], swizzle_bytes = 0 : i64} : (memref<16x8xf16>, index, index, index, index, index) -> i64
    "mgpu.tma_load"(%arg1, %1, %0, %2, %3, %c0, %c0) {axes = [1, 0]} : (memref<16x8xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>, !mgpu.barriers<1>, index, i64, index, index) -> ()
    "mgpu.arrive"(%0, %2) : (!mgpu.barriers<1>, index) -> ()
    "mgpu.wait"(%0, %2) : (!mgpu.barriers<1>, index) -> ()
    %dim = memref.dim %arg0, %c0_0 : memref<?x64x16xf16>
    %4 = scf.for %arg3 = %c0_0 to %dim step %c1_1 iter_args(%arg4 = %cst) -> (vector<64x8xf32>) {
      %c1_3 = arith.constant 1 : index
      %c0_4 = arith.constant 0 : index
      %8 = "mgpu.index"(%arg0, %arg3, %c0_4, %c1_3, %c0_4, %c1_3) {dims = #mgpu.dims<at, slice, slice>} : (memref<?x64x16xf16>, index, index, index, index, index) -> memref<64x16xf16, strided<[16, 1], offset: ?>>
      %9 = "mgpu.load"(%8) : (memref<64x16xf16, strided<[16, 1], offset: ?>>) -> vector<64x16xf16>
      %10 = "mgpu.wgmma"(%9, %1, %arg4) : (vector<64x16xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>, vector<64x8xf32>) -> vector<64x8xf32>
      "mgpu.wgmma_wait"() {pending = 0 : i64} : () -> ()
      scf.yield %10 : vector<64x8xf32>
    }
    %5 = "mgpu.wgmma_wait"(%4) {pending = 0 : i64} : (vector<64x8xf32>) -> vector<64x8xf32>
    %6 = vector.multi_reduction <add>, %5, %cst_2 [0] : vector<64x8xf32> to vector<8xf32>
    %7 = arith.addf %6, %6 : vector<8xf32>
    "mgpu.store"(%7, %arg2) : (vector<8xf32>, memref<8xf32>) -> ()
    return
  }
}
