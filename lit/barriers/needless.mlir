// A barrier that orders nothing stalls every warp, and no result shows it.
// RUN: mgpu-opt %s --mgpu-insert-barriers --mgpu-insert-barriers | FileCheck %s --implicit-check-not mgpu.warpgroup_barrier

!all = memref<1024xi32>
!view = memref<128xi32, strided<[?], offset: ?>>
!tile = vector<128xi32>

// CHECK-LABEL: @loads
func.func @loads(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.load
  %from_a = "mgpu.load"(%a) : (!view) -> !tile
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  return
}

// CHECK-LABEL: @same_lanes
func.func @same_lanes(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.load
  %from_a = "mgpu.load"(%a) : (!view) -> !tile
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  return
}

// CHECK-LABEL: @tiles_keep_their_lanes
func.func @tiles_keep_their_lanes(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  // CHECK: scf.for
  scf.for %i = %c1 to %n step %c1 {
    %a = "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
    // CHECK: mgpu.load
    %from_a = "mgpu.load"(%a) : (!view) -> !tile
    // CHECK: mgpu.store
    "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  }
  return
}

// CHECK-LABEL: @apart
func.func @apart(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %c300 = arith.constant 300 : index
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %c300, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  return
}

// CHECK-LABEL: @disjoint
func.func @disjoint(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #mgpu.facts<disjoint>} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%y, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  return
}

// CHECK-LABEL: @sums_commute
func.func @sums_commute(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.atomic
  %first = "mgpu.atomic"(%ones, %a) {kind = #mgpu.atomic<add>} : (!tile, !view) -> !tile
  // CHECK: mgpu.atomic
  %second = "mgpu.atomic"(%ones, %b) {kind = #mgpu.atomic<add>} : (!tile, !view) -> !tile
  return
}

// CHECK-LABEL: @one_is_there
func.func @one_is_there(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: gpu.barrier
  gpu.barrier
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  return
}
