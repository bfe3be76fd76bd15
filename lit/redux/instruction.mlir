// A reduction that narrows its input, or extends it the wrong way, gives wrong numbers without a word.
// RUN: mgpu-opt %s --mgpu-legalize-redux | FileCheck %s --implicit-check-not=mgpu.redux --implicit-check-not=shfl

// CHECK-LABEL: @extension_follows_the_kind
// CHECK: %[[SIGNED:.*]] = arith.extsi %arg0 : i8 to i32
// CHECK: %[[LEAST:.*]] = nvvm.redux.sync min %[[SIGNED]], %c-1_i32
// CHECK: arith.trunci %[[LEAST]] : i32 to i8
// CHECK: %[[UNSIGNED:.*]] = arith.extui %arg0 : i8 to i32
// CHECK: nvvm.redux.sync umax %[[UNSIGNED]], %arg1
func.func @extension_follows_the_kind(%x: i8, %mask: i32) attributes {mgpu.semantics = "lane"} {
  %least = "mgpu.redux"(%x) {kind = #vector.kind<minsi>} : (i8) -> i8
  %most = "mgpu.redux"(%x, %mask) {kind = #vector.kind<maxui>} : (i8, i32) -> i8
  return
}

// CHECK-LABEL: @low_half_of_the_lanes_that_tie
// CHECK: %[[BEST:.*]] = nvvm.redux.sync max %[[HIGH:[^,]*]],
// CHECK: %[[TIES:.*]] = arith.cmpi eq, %[[HIGH]], %[[BEST]]
// CHECK: %[[LOW:.*]] = arith.select %[[TIES]], %{{.*}}, %c0_i32
// CHECK: nvvm.redux.sync umax %[[LOW]]
func.func @low_half_of_the_lanes_that_tie(%x: i64) attributes {mgpu.semantics = "lane"} {
  %most = "mgpu.redux"(%x) {kind = #vector.kind<maxsi>} : (i64) -> i64
  return
}

// CHECK-LABEL: @three_limbs
// CHECK-COUNT-3: nvvm.redux.sync add {{.*}} : i32
// CHECK-NOT: nvvm.redux.sync
// CHECK: arith.index_cast %{{.*}} : i64 to index
func.func @three_limbs(%x: index) attributes {mgpu.semantics = "lane"} {
  %sum = "mgpu.redux"(%x) {kind = #vector.kind<add>} : (index) -> index
  return
}

// CHECK-LABEL: @floats_by_their_key
// CHECK: arith.bitcast %arg0 : bf16 to i16
// CHECK-NOT: arith.cmpf
// CHECK: nvvm.redux.sync max {{.*}} : i32
// CHECK-NOT: nvvm.redux.sync
// CHECK: arith.bitcast %{{.*}} : i16 to bf16
func.func @floats_by_their_key(%x: bf16) attributes {mgpu.semantics = "lane"} {
  %most = "mgpu.redux"(%x) {kind = #vector.kind<maximumf>} : (bf16) -> bf16
  return
}

// CHECK-LABEL: @vectors_of_any_rank
// CHECK-COUNT-6: nvvm.redux.sync xor
// CHECK: vector.from_elements {{.*}} : vector<2x3xi32>
// CHECK: nvvm.redux.sync or
// CHECK: vector.from_elements {{.*}} : vector<i32>
func.func @vectors_of_any_rank(%x: i32) attributes {mgpu.semantics = "lane"} {
  %matrix = vector.broadcast %x : i32 to vector<2x3xi32>
  %parity = "mgpu.redux"(%matrix) {kind = #vector.kind<xor>} : (vector<2x3xi32>) -> vector<2x3xi32>
  %single = vector.broadcast %x : i32 to vector<i32>
  %any = "mgpu.redux"(%single) {kind = #vector.kind<or>} : (vector<i32>) -> vector<i32>
  return
}

// CHECK-LABEL: @within_inline
// CHECK: mgpu.inline
// CHECK: nvvm.redux.sync add
// CHECK: mgpu.yield
func.func @within_inline(%x: i16) attributes {mgpu.semantics = "warpgroup"} {
  %sum = "mgpu.inline"(%x) ({
  ^bb0(%mine: i16):
    %warp = "mgpu.redux"(%mine) {kind = #vector.kind<add>} : (i16) -> i16
    "mgpu.yield"(%warp) : (i16) -> ()
  }) {arg_layouts = [#mgpu.uniform], result_layouts = [#mgpu.uniform]} : (i16) -> i16
  return
}

// CHECK-LABEL: @float_form
// CHECK: nvvm.redux.sync fmax %arg0, %c-1_i32{{.*}} {nan = true} : f32
// CHECK: nvvm.redux.sync fmin %arg0, %c-1_i32{{[_0-9]*}} : f32
func.func @float_form(%x: f32) attributes {mgpu.semantics = "lane", mgpu.target = "sm_100a"} {
  %most = "mgpu.redux"(%x) {kind = #vector.kind<maximumf>} : (f32) -> f32
  %least = "mgpu.redux"(%x) {kind = #vector.kind<minnumf>} : (f32) -> f32
  return
}
