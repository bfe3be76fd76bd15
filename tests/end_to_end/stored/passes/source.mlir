// The source of the other files here, which are what the release printed after each of its passes. None of them changes.

!w = memref<16x8xf16>
!shared = memref<16x8xf16, #gpu.address_space<workgroup>>
!x = memref<64x16xf16, strided<[16, 1], offset: ?>>
!sum = vector<64x8xf32>

func.func private @twice(%v: vector<8xf32>) -> vector<8xf32> {
  %doubled = arith.addf %v, %v : vector<8xf32>
  return %doubled : vector<8xf32>
}

// y = 2 * the sums of the columns of (x[0] + x[1] + ...) @ w
func.func @column_sums(%x: memref<?x64x16xf16>, %w: !w, %y: memref<8xf32>) attributes {
  mgpu.semantics = "warpgroup",
  mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>
} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %none = arith.constant dense<0.0> : vector<8xf32>
  %buffer = "mgpu.alloc"() : () -> !shared
  "mgpu.copy"(%w, %buffer) : (!w, !shared) -> ()
  %count = memref.dim %x, %c0 : memref<?x64x16xf16>
  %flying = scf.for %i = %c0 to %count step %c1 iter_args(%sum = %zeros) -> !sum {
    %part = memref.subview %x[%i, 0, 0] [1, 64, 16] [1, 1, 1] : memref<?x64x16xf16> to !x
    %a = "mgpu.load"(%part) : (!x) -> vector<64x16xf16>
    %next = "mgpu.wgmma"(%a, %buffer, %sum) : (vector<64x16xf16>, !shared, !sum) -> !sum
    scf.yield %next : !sum
  }
  %total = "mgpu.wgmma_wait"(%flying) {pending = 0} : (!sum) -> !sum
  %columns = vector.multi_reduction <add>, %total, %none [0] : !sum to vector<8xf32>
  %result = func.call @twice(%columns) : (vector<8xf32>) -> vector<8xf32>
  "mgpu.store"(%result, %y) : (vector<8xf32>, memref<8xf32>) -> ()
  return
}
