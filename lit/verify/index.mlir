// What is static in the type of a view must be true: later views and casts build on it.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

!any = memref<4xf32, strided<[?], offset: ?>>
func.func private @operands(%x: memref<64xf32>, %i: index, %narrow: i32, %flags: vector<4xi1>, %at: vector<5xi16>) {
  // expected-error @+1 {{unknown indexer `tiel`; the nearest known name is `tile`}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<tiel>} : (memref<64xf32>, index) -> !any
  // expected-error @+1 {{`dims` needs an entry for each of the 1 dimensions of `memref<64xf32>`, found 2}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (memref<64xf32>, index) -> !any
  // expected-error @+1 {{these `dims` give a view of rank 0}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<at>} : (memref<64xf32>, index) -> !any
  // expected-error @+1 {{these `dims` take 2 operands after the ref, found 3}}
  "mgpu.index"(%x, %i, %i, %i) {dims = #mgpu.dims<slice>} : (memref<64xf32>, index, index, index) -> !any
  // expected-error @+1 {{each operand for dimension 0 of `mgpu.index` must be `index`, found `i32`}}
  "mgpu.index"(%x, %narrow) {dims = #mgpu.dims<tile>} : (memref<64xf32>, i32) -> !any
  // expected-error @+1 {{`gather` takes a vector of rank 1 and any integer type but i1, found `vector<4xi1>`}}
  "mgpu.index"(%x, %flags) {dims = #mgpu.dims<gather>} : (memref<64xf32>, vector<4xi1>) -> !any
  // expected-error @+1 {{extent 0 of the result of `mgpu.index` is 5}}
  "mgpu.index"(%x, %at) {dims = #mgpu.dims<gather>} : (memref<64xf32>, vector<5xi16>) -> !any
  // expected-error @+1 {{extent 0 of the result of `mgpu.index` is 64}}
  "mgpu.index"(%x) {dims = #mgpu.dims<all>} : (memref<64xf32>) -> !any
  // expected-error @+1 {{the extent of a tile must be static and positive}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile>} : (memref<64xf32>, index) -> memref<?xf32, strided<[?], offset: ?>>
  // expected-error @+1 {{the result of `mgpu.index` must be a memref, found `f32`}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<at>} : (memref<64xf32>, index) -> f32
  // expected-error @+1 {{must keep the element type f32}}
  "mgpu.index"(%x) {dims = #mgpu.dims<all>} : (memref<64xf32>) -> memref<64xi32>
  // expected-error @+1 {{must stay in global memory}}
  "mgpu.index"(%x) {dims = #mgpu.dims<all>} : (memref<64xf32>) -> memref<64xf32, #gpu.address_space<workgroup>>
  return
}

// -----

!x = memref<8x16xf32, strided<[32, 2], offset: 5>>
!rows = memref<8xf32, strided<[0], offset: 7>>
func.func private @strides(%x: !x, %same: !rows, %dense: memref<?x?xf32>, %i: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %back = arith.constant -2 : index
  %huge = arith.constant 0x4000000000000000 : index
  "mgpu.index"(%x, %c3, %back, %c1) {dims = #mgpu.dims<slice, tile>}
      : (!x, index, index, index) -> memref<2x4xf32, strided<[-64, 2], offset: 109>>
  // A stride of zero hides what is known only at run time.
  "mgpu.index"(%same, %i, %i) {dims = #mgpu.dims<slice>} : (!rows, index, index) -> !rows
  "mgpu.index"(%dense, %c0, %c1, %i) {dims = #mgpu.dims<slice, all>} : (memref<?x?xf32>, index, index, index) -> memref<?x?xf32>
  // expected-error @+1 {{stride 0 of the result of `mgpu.index` is -64}}
  "mgpu.index"(%x, %c3, %back, %c1) {dims = #mgpu.dims<slice, at>}
      : (!x, index, index, index) -> memref<2xf32, strided<[64], offset: ?>>
  // expected-error @+1 {{the offset of the result of `mgpu.index` is 101}}
  "mgpu.index"(%x, %c3) {dims = #mgpu.dims<at, all>} : (!x, index) -> memref<16xf32, strided<[2], offset: 96>>
  // expected-error @+1 {{the offset of the result of `mgpu.index` is known only at run time}}
  "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (!x, index) -> memref<16xf32, strided<[2], offset: 5>>
  // 2^62 rows of 32 wrap to zero.
  // expected-error @+1 {{the offset of the result of `mgpu.index` does not fit 64 bits}}
  "mgpu.index"(%x, %huge) {dims = #mgpu.dims<at, all>} : (!x, index) -> memref<16xf32, strided<[2], offset: 5>>
  // expected-error @+1 {{has no layout, which says that it is dense, and nothing shows that this view is}}
  "mgpu.index"(%dense, %c0, %c1, %i) {dims = #mgpu.dims<all, slice>} : (memref<?x?xf32>, index, index, index) -> memref<?x?xf32>
  return
}

// -----

!pitched = memref<?x6x4xf32, strided<[?, 8, 2], offset: 3>>
func.func private @reshape(%x: !pitched, %dense: memref<?x24xf32>, %empty: memref<0x4xf32>) {
  "mgpu.reshape"(%x) : (!pitched) -> memref<?x24xf32, strided<[?, 2], offset: 3>>
  "mgpu.reshape"(%x) : (!pitched) -> memref<1x?x2x3x1x2x2xf32, strided<[9, ?, 24, 8, 9, 4, 2], offset: 3>>
  "mgpu.reshape"(%x) : (!pitched) -> memref<?x4x6xf32, strided<[?, 12, 2], offset: ?>>
  "mgpu.reshape"(%dense) : (memref<?x24xf32>) -> memref<?x2x12xf32>
  "mgpu.reshape"(%dense) : (memref<?x24xf32>) -> memref<?xf32>
  // expected-error @+1 {{cannot be reshaped to `memref<?xf32>`}}
  "mgpu.reshape"(%x) : (!pitched) -> memref<?xf32>
  // expected-error @+1 {{cannot be reshaped to `memref<24x?xf32>`}}
  "mgpu.reshape"(%dense) : (memref<?x24xf32>) -> memref<24x?xf32>
  // expected-error @+1 {{cannot be reshaped to `memref<?x5x5xf32>`}}
  "mgpu.reshape"(%dense) : (memref<?x24xf32>) -> memref<?x5x5xf32>
  // expected-error @+1 {{stride 1 of the result of `mgpu.reshape` is 2}}
  "mgpu.reshape"(%x) : (!pitched) -> memref<?x24xf32, strided<[?, 1], offset: 3>>
  // expected-error @+1 {{`mgpu.reshape` needs a view with elements}}
  "mgpu.reshape"(%empty) : (memref<0x4xf32>) -> memref<0xf32>
  return
}

// -----

!open = memref<?x?xf32, strided<[?, 1]>>
func.func private @cast(%x: memref<4x8xf32>, %spelt: memref<4x8xf32, strided<[8, 1]>>, %open: !open) {
  memref.cast %x : memref<4x8xf32> to memref<?x?xf32, strided<[?, ?], offset: ?>>
  memref.cast %spelt : memref<4x8xf32, strided<[8, 1]>> to memref<?x?xf32>
  // A claim that only upstream's ops use is imported, so these go to one of ours.
  // expected-error @+1 {{stride 0 of the result of `memref.cast` is known only at run time}}
  %pitched = memref.cast %open : !open to memref<?x?xf32, strided<[8, 1]>>
  "mgpu.stride"(%pitched) {dim = 0} : (memref<?x?xf32, strided<[8, 1]>>) -> index
  // expected-error @+1 {{`memref<?x?xf32>` has no layout, which says that it is dense}}
  %dense = memref.cast %open : !open to memref<?x?xf32>
  "mgpu.stride"(%dense) {dim = 0} : (memref<?x?xf32>) -> index
  return
}

// -----

!x = memref<64xf32>
!v = memref<4xf32, strided<[?], offset: ?>>
#open = #mgpu.indexer<start<?>, dim<axis<0>, extent<4>, step<1>, inside<0, 4>>, present<?>>
#gather = #mgpu.indexer<start<0>, dim<axis<0>, extent<4>, step<1>, inside<0, 64>, gather<?>>>
func.func private @view(%x: !x, %square: memref<8x8xf32>, %i: index, %p: i1, %at: vector<4xindex>) {
  %v = "mgpu.view"(%x, %i, %p) {indexer = #open} : (!x, index, i1) -> !v
  "mgpu.view"(%x, %at) {indexer = #gather} : (!x, vector<4xindex>) -> !v
  // expected-error @+1 {{the root of `mgpu.view` must be an argument, an `mgpu.alloc`, an `mgpu.peer` or a pointer}}
  "mgpu.view"(%v, %i, %p) {indexer = #open} : (!v, index, i1) -> !v
  // expected-error @+1 {{the indexer needs a start for each of the 2 dimensions of the root, found 1}}
  "mgpu.view"(%square, %i, %p) {indexer = #open} : (memref<8x8xf32>, index, i1) -> !v
  // expected-error @+1 {{the indexer has 1 dimensions, and the result is `memref<f32>`}}
  "mgpu.view"(%x, %i, %p) {indexer = #open} : (!x, index, i1) -> memref<f32>
  // expected-error @+1 {{extent 0 of the result of `mgpu.view` is 4}}
  "mgpu.view"(%x, %i, %p) {indexer = #open} : (!x, index, i1) -> memref<8xf32>
  // expected-error @+1 {{the indexer takes an operand for each of its 2 `?`, found 1}}
  "mgpu.view"(%x, %i) {indexer = #open} : (!x, index) -> !v
  // expected-error @+1 {{operand 2 of `mgpu.view` must be `i1`, found `index`}}
  "mgpu.view"(%x, %i, %i) {indexer = #open} : (!x, index, index) -> !v
  // expected-error @+1 {{operand 1 of `mgpu.view` must be `vector<4xindex>`, found `index`}}
  "mgpu.view"(%x, %i) {indexer = #gather} : (!x, index) -> !v
  // expected-error @+1 {{`inside` goes beyond it}}
  "mgpu.view"(%x) {indexer = #mgpu.indexer<start<0>, dim<axis<0>, extent<4>, step<1>, inside<0, 5>>>} : (!x) -> !v
  // expected-error @+1 {{`memref<64xf32>` has no dimension 1}}
  "mgpu.stride"(%x) {dim = 1} : (!x) -> index
  // expected-error @+1 {{the result of `mgpu.address` must be `!llvm.ptr<1>`, found `!llvm.ptr<3>`}}
  "mgpu.address"(%x) : (!x) -> !llvm.ptr<3>
  return
}
