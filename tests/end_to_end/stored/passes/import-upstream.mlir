module {
  func.func private @twice(%arg0: vector<8xf32>) -> vector<8xf32> {
    %0 = arith.addf %arg0, %arg0 : vector<8xf32>
    return %0 : vector<8xf32>
  }
  func.func @column_sums(%arg0: memref<?x64x16xf16>, %arg1: memref<16x8xf16>, %arg2: memref<8xf32>) attributes {mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>, mgpu.semantics = "warpgroup"} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %cst = arith.constant dense<0.000000e+00> : vector<64x8xf32>
    %cst_0 = arith.constant dense<0.000000e+00> : vector<8xf32>
    %0 = "mgpu.alloc"() : () -> memref<16x8xf16, #gpu.address_space<workgroup>>
    "mgpu.copy"(%arg1, %0) : (memref<16x8xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>) -> ()
    %dim = memref.dim %arg0, %c0 : memref<?x64x16xf16>
    %1 = scf.for %arg3 = %c0 to %dim step %c1 iter_args(%arg4 = %cst) -> (vector<64x8xf32>) {
      %c1_1 = arith.constant 1 : index
      %c0_2 = arith.constant 0 : index
      %5 = "mgpu.index"(%arg0, %arg3, %c0_2, %c1_1, %c0_2, %c1_1) {dims = #mgpu.dims<at, slice, slice>} : (memref<?x64x16xf16>, index, index, index, index, index) -> memref<64x16xf16, strided<[16, 1], offset: ?>>
      %6 = "mgpu.load"(%5) : (memref<64x16xf16, strided<[16, 1], offset: ?>>) -> vector<64x16xf16>
      %7 = "mgpu.wgmma"(%6, %0, %arg4) : (vector<64x16xf16>, memref<16x8xf16, #gpu.address_space<workgroup>>, vector<64x8xf32>) -> vector<64x8xf32>
      scf.yield %7 : vector<64x8xf32>
    }
    %2 = "mgpu.wgmma_wait"(%1) {pending = 0 : i64} : (vector<64x8xf32>) -> vector<64x8xf32>
    %3 = vector.multi_reduction <add>, %2, %cst_0 [0] : vector<64x8xf32> to vector<8xf32>
    %4 = call @twice(%3) : (vector<8xf32>) -> vector<8xf32>
    "mgpu.store"(%4, %arg2) : (vector<8xf32>, memref<8xf32>) -> ()
    return
  }
}
