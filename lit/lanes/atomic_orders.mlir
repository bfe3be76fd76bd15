// One lane makes a scalar atomic, so a barrier has to extend its fence to the accesses of the others.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s --implicit-check-not fence --implicit-check-not barrier

// CHECK-LABEL: @relaxed
// CHECK: "mgpu.update"
func.func @relaxed(%x: memref<i32>, %n: i32) attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.atomic"(%n, %x) {kind = #mgpu.atomic<add>} : (i32, memref<i32>) -> i32
  return
}

// CHECK-LABEL: @both
// CHECK: mgpu.warpgroup_barrier
// CHECK: fence.acq_rel.gpu
// CHECK: "mgpu.update"
// CHECK: fence.acq_rel.gpu
// CHECK: mgpu.warpgroup_barrier
func.func @both(%x: memref<i32>, %n: i32) attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.atomic"(%n, %x) {kind = #mgpu.atomic<add>, order = #mgpu.order<acq_rel>} : (i32, memref<i32>) -> i32
  return
}

// CHECK-LABEL: @of_a_lane
// CHECK: fence.acq_rel.cta
// CHECK: "mgpu.update"
func.func @of_a_lane(%n: i32) attributes {mgpu.semantics = "lane"} {
  %x = "mgpu.alloc"() : () -> memref<i32, #gpu.address_space<workgroup>>
  "mgpu.atomic"(%n, %x) {kind = #mgpu.atomic<add>, order = #mgpu.order<release>}
      : (i32, memref<i32, #gpu.address_space<workgroup>>) -> i32
  return
}
