// The lanes that start a `cp.async` arrive before it ends, so whoever waits must fence it from the tensor cores.
// RUN: mgpu-opt %s --mgpu-insert-barriers | mgpu-opt --mgpu-insert-barriers \
// RUN:   | FileCheck %s --implicit-check-not mgpu.proxy_fence

!rows = memref<64x64xf16, strided<[68, 1]>>
!odd = memref<64x64xf16, strided<[65, 1]>>
!x = memref<64x64xf16>
!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!b = !mgpu.barriers<1>
!sum = vector<64x64xf32>
#aligned = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>>

// Only the barrier of the copy that fell back is followed by a fence, and that by no barrier.
// CHECK-LABEL: @multiplied
// CHECK: mgpu.lane_copy
// CHECK: mgpu.tma_load
// CHECK: "mgpu.wait"
// CHECK-NEXT: "mgpu.proxy_fence"() :
// CHECK-NEXT: "mgpu.wait"
// CHECK-NOT: mgpu.warpgroup_barrier
// CHECK: "mgpu.wgmma"
func.func @multiplied(%x: !rows, %y: !x) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !sum
  %a = "mgpu.alloc"() : () -> !s
  %b = "mgpu.alloc"() : () -> !s
  %first = "mgpu.barriers"() {arrivals = 1} : () -> !b
  %second = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.async_load"(%x, %a, %first, %c0) : (!rows, !s, !b, index) -> ()
  "mgpu.async_load"(%y, %b, %second, %c0) : (!x, !s, !b, index) -> ()
  "mgpu.wait"(%first, %c0) : (!b, index) -> ()
  "mgpu.wait"(%second, %c0) : (!b, index) -> ()
  %flying = "mgpu.wgmma"(%a, %b, %zeros) : (!s, !s, !sum) -> !sum
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// Nothing in the asynchronous proxy touches the buffer.
// CHECK-LABEL: @read_by_lanes
// CHECK: mgpu.lane_copy
func.func @read_by_lanes(%x: !rows, %y: !x) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %c0 = arith.constant 0 : index
  %a = "mgpu.alloc"() : () -> !s
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.async_load"(%x, %a, %full, %c0) : (!rows, !s, !b, index) -> ()
  "mgpu.wait"(%full, %c0) : (!b, index) -> ()
  %v = "mgpu.load"(%a) : (!s) -> vector<64x64xf16>
  "mgpu.store"(%v, %y) : (vector<64x64xf16>, !x) -> ()
  return
}

// Lanes that store for themselves fence before they arrive.
// CHECK-LABEL: @through_registers
// CHECK: mgpu.store
// CHECK: "mgpu.proxy_fence"() :
// CHECK-NEXT: "mgpu.arrive"
func.func @through_registers(%x: !odd, %y: !x) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !sum
  %a = "mgpu.alloc"() : () -> !s
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.async_load"(%x, %a, %full, %c0) : (!odd, !s, !b, index) -> ()
  "mgpu.wait"(%full, %c0) : (!b, index) -> ()
  %flying = "mgpu.wgmma"(%a, %a, %zeros) : (!s, !s, !sum) -> !sum
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}
