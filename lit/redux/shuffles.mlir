// What `redux.sync` cannot do, or would do one group after another, goes by as few shuffles as the group needs.
// RUN: mgpu-opt %s --mgpu-legalize-redux | FileCheck %s --implicit-check-not=redux --implicit-check-not=shfl

// CHECK-LABEL: @narrow_sums_round_once
// CHECK: arith.extf %arg0 : f16 to f32
// CHECK-COUNT-5: nvvm.shfl.sync bfly {{.*}} : f32
// CHECK: arith.truncf %{{.*}} : f32 to f16
func.func @narrow_sums_round_once(%x: f16) attributes {mgpu.semantics = "lane"} {
  %sum = "mgpu.redux"(%x) {kind = #vector.kind<add>} : (f16) -> f16
  return
}

// CHECK-LABEL: @every_eighth_lane
// CHECK: nvvm.shfl.sync bfly %c-1_i32, %arg0, %c8_i32
// CHECK: nvvm.shfl.sync bfly %c-1_i32, %{{.*}}, %c16_i32
func.func @every_eighth_lane(%x: i32) attributes {mgpu.semantics = "lane"} {
  %most = "mgpu.redux"(%x) {kind = #vector.kind<maxsi>, across = 24} : (i32) -> i32
  return
}

// Lanes 1, 3, 5 and 7.
// CHECK-LABEL: @regular_mask
// CHECK: nvvm.shfl.sync bfly %c170_i32, %arg0, %c2_i32
// CHECK: nvvm.shfl.sync bfly %c170_i32, %{{.*}}, %c4_i32
func.func @regular_mask(%x: i32) attributes {mgpu.semantics = "lane"} {
  %mask = arith.constant 0xaa : i32
  %product = "mgpu.redux"(%x, %mask) {kind = #vector.kind<mul>} : (i32, i32) -> i32
  return
}

// Three lanes: one shuffle finds the second round's partner, two gather, and one tells the result.
// CHECK-LABEL: @irregular_mask
// CHECK-COUNT-4: nvvm.shfl.sync idx %c7_i32
func.func @irregular_mask(%x: f32) attributes {mgpu.semantics = "lane"} {
  %mask = arith.constant 7 : i32
  %sum = "mgpu.redux"(%x, %mask) {kind = #vector.kind<add>} : (f32, i32) -> f32
  return
}

// CHECK-LABEL: @groups_of_one
// CHECK: arith.addf %arg0, %arg0
func.func @groups_of_one(%x: f32) attributes {mgpu.semantics = "lane"} {
  %sum = "mgpu.redux"(%x) {kind = #vector.kind<add>, across = 0} : (f32) -> f32
  %twice = arith.addf %sum, %sum : f32
  return
}
