// A copy that TMA cannot make is much slower, and nothing else would show why.
// RUN: mgpu-opt %s --mgpu-select-hardware --remarks --verify-diagnostics | FileCheck %s
// CHECK-NOT: mgpu.tma_

!view = memref<64xf32, strided<[?], offset: ?>>
!s = memref<64xf32, #gpu.address_space<workgroup>>
!big = memref<256xf32, #gpu.address_space<workgroup>>
!part = memref<64xf32, strided<[?], offset: ?>, #gpu.address_space<workgroup>>

func.func @nibbles(%x: memref<63xi4>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %s = "mgpu.alloc"() : () -> memref<63xi4, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because its rows are no whole bytes}}
  "mgpu.copy"(%x, %s) : (memref<63xi4>, memref<63xi4, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @stepped(%x: memref<64xf32, strided<[2]>>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %s = "mgpu.alloc"() : () -> memref<64xf32, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because the buffer's rows are not known to have a stride of 1}}
  "mgpu.copy"(%x, %s) : (memref<64xf32, strided<[2]>>, memref<64xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @reversed(%x: memref<8x32xf32, strided<[-32, 1], offset: 224>>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<8x32xf32, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because an outer stride is not known to be positive}}
  "mgpu.copy"(%x, %s) : (memref<8x32xf32, strided<[-32, 1], offset: 224>>, memref<8x32xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @odd_pitch(%x: memref<8x32xf32, strided<[33, 1]>>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<8x32xf32, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because an outer stride is not known to be a multiple of 16 bytes}}
  "mgpu.copy"(%x, %s) : (memref<8x32xf32, strided<[33, 1]>>, memref<8x32xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @short_rows(%x: memref<3xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %s = "mgpu.alloc"() : () -> memref<3xf32, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because its rows are no multiple of 16 bytes}}
  "mgpu.copy"(%x, %s) : (memref<3xf32>, memref<3xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @six_dimensions(%x: memref<2x2x2x2x2x4xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?, ?, ?, ?>, strides<?, ?, ?, ?, ?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<2x2x2x2x2x4xf32, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because the array has more than five dimensions}}
  "mgpu.copy"(%x, %s) : (memref<2x2x2x2x2x4xf32>, memref<2x2x2x2x2x4xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @many_boxes(%x: memref<131072xi8>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %s = "mgpu.alloc"() : () -> memref<131072xi8, #gpu.address_space<workgroup>>
  // expected-remark @+1 {{because it would take too many boxes}}
  "mgpu.copy"(%x, %s) : (memref<131072xi8>, memref<131072xi8, #gpu.address_space<workgroup>>) -> ()
  return
}

func.func @unaligned(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = gpu.block_id x
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<256xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because its start is not known to be aligned to 16 bytes}}
  "mgpu.copy"(%v, %s) : (!view, !s) -> ()
  return
}

func.func @open_length(%x: memref<?xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = arith.constant 0 : index
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because the array may be too large}}
  "mgpu.copy"(%v, %s) : (!view, !s) -> ()
  return
}

func.func @fills(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = arith.constant 0 : index
  %fill = arith.constant -0.0 : f32
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<256xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because the fill is not a constant zero}}
  "mgpu.copy"(%v, %s, %fill) : (!view, !s, f32) -> ()
  return
}

func.func @varying_step(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = gpu.block_id x
  %v = "mgpu.index"(%x, %start, %start) {dims = #mgpu.dims<slice>} : (memref<256xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because a step or an edge of the global view is not the same for the whole launch}}
  "mgpu.copy"(%v, %s) : (!view, !s) -> ()
  return
}

func.func @halo(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = arith.constant -4 : index
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<256xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because the store may start before the array}}
  "mgpu.async_store"(%s, %v) {clip} : (!s, !view) -> ()
  return
}

func.func @ragged(%x: memref<63xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = arith.constant 0 : index
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<63xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because the store would write past a row whose end}}
  "mgpu.async_store"(%s, %v) {clip} : (!s, !view) -> ()
  return
}

func.func @maximum(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c1 = arith.constant 1 : index
  %start = arith.constant 0 : index
  %v = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<256xf32>, index, index) -> !view
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because it has no such reduction for this type}}
  "mgpu.async_store"(%s, %v) {reduce = #mgpu.atomic<maxf>} : (!s, !view) -> ()
  return
}

func.func @chosen_source(%x: memref<64xf32>, %y: memref<64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %either = arith.select %p, %x, %y : memref<64xf32>
  %s = "mgpu.alloc"() : () -> !s
  // expected-remark @+1 {{because the global view is gathered or reshaped, or has passed through control flow}}
  "mgpu.copy"(%either, %s) : (memref<64xf32>, !s) -> ()
  return
}

func.func @chosen_target(%x: memref<64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %big = "mgpu.alloc"() : () -> !big
  %either = arith.select %p, %big, %big : !big
  %start = arith.constant 0 : index
  %step = arith.constant 1 : index
  %part = "mgpu.index"(%either, %start, %step) {dims = #mgpu.dims<slice>} : (!big, index, index) -> !part
  // expected-remark @+1 {{because the shared view is gathered, reshaped or a peer's}}
  "mgpu.copy"(%x, %part) : (memref<64xf32>, !part) -> ()
  return
}

func.func @stepped_target(%x: memref<64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %big = "mgpu.alloc"() : () -> !big
  %start = arith.constant 0 : index
  %step = arith.constant 2 : index
  %part = "mgpu.index"(%big, %start, %step) {dims = #mgpu.dims<slice>} : (!big, index, index) -> !part
  // expected-remark @+1 {{because the shared view does not run along its buffer's rows}}
  "mgpu.copy"(%x, %part) : (memref<64xf32>, !part) -> ()
  return
}

func.func @unaligned_target(%x: memref<64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %big = "mgpu.alloc"() : () -> !big
  %start = arith.constant 4 : index
  %step = arith.constant 1 : index
  %part = "mgpu.index"(%big, %start, %step) {dims = #mgpu.dims<slice>} : (!big, index, index) -> !part
  // expected-remark @+1 {{because its place in shared memory is not known to be aligned}}
  "mgpu.copy"(%x, %part) : (memref<64xf32>, !part) -> ()
  return
}

func.func @clipped_target(%x: memref<64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %big = "mgpu.alloc"() : () -> !big
  %start = arith.constant 224 : index
  %step = arith.constant 1 : index
  %part = "mgpu.index"(%big, %start, %step) {dims = #mgpu.dims<slice>} : (!big, index, index) -> !part
  // expected-remark @+1 {{because the shared view may overhang}}
  "mgpu.copy"(%x, %part) {clip} : (memref<64xf32>, !part) -> ()
  return
}

!all = memref<58112xf32, #gpu.address_space<workgroup>>
func.func @no_room_for_a_barrier(%x: memref<64xf32>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %all = "mgpu.alloc"() : () -> !all
  %c0 = arith.constant 0 : index
  %part = "mgpu.index"(%all, %c0) {dims = #mgpu.dims<tile>} : (!all, index) -> !part
  // expected-remark @+1 {{because shared memory has no room left for its barrier}}
  "mgpu.copy"(%x, %part) : (memref<64xf32>, !part) -> ()
  return
}
