// Without these barriers a lane could overtake another, which a run on a GPU shows only now and then.
// RUN: mgpu-opt %s --mgpu-insert-barriers --mgpu-insert-barriers | FileCheck %s --implicit-check-not mgpu.warpgroup_barrier

!all = memref<1024xi32>
!view = memref<128xi32, strided<[?], offset: ?>>
!tile = vector<128xi32>

// CHECK-LABEL: @other_lanes
func.func @other_lanes(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  return
}

// CHECK-LABEL: @arguments_may_alias
func.func @arguments_may_alias(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%y, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  // CHECK: mgpu.load
  %from_a = "mgpu.load"(%a) : (!view) -> !tile
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %b) : (!tile, !view) -> ()
  return
}

// CHECK-LABEL: @after_a_branch
func.func @after_a_branch(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: scf.if
  scf.if %any {
    // CHECK: gpu.barrier
    gpu.barrier
  }
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.load
  %from_b = "mgpu.load"(%b) : (!view) -> !tile
  return
}

// CHECK-LABEL: @between_trips
func.func @between_trips(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  // CHECK: scf.for
  scf.for %i = %c1 to %n step %c1 {
    %a = "mgpu.index"(%x, %i, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
    // CHECK: mgpu.store
    "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
    // CHECK: mgpu.warpgroup_barrier
  }
  return
}

// CHECK-LABEL: @only_on_entry
func.func @only_on_entry(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: scf.for
  scf.for %i = %c1 to %n step %c1 {
    // CHECK: mgpu.load
    %from_b = "mgpu.load"(%b) : (!view) -> !tile
  }
  return
}

// CHECK-LABEL: @atomics_of_two_kinds
func.func @atomics_of_two_kinds(%x: !all, %y: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  %a = "mgpu.index"(%x, %c1) {dims = #mgpu.dims<tile>} : (!all, index) -> !view
  %b = "mgpu.index"(%x, %n, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
  // CHECK: mgpu.atomic
  %sum = "mgpu.atomic"(%ones, %a) {kind = #mgpu.atomic<add>} : (!tile, !view) -> !tile
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.atomic
  %most = "mgpu.atomic"(%ones, %b) {kind = #mgpu.atomic<maxsi>} : (!tile, !view) -> !tile
  return
}

// CHECK-LABEL: @in_some_trips
func.func @in_some_trips(%x: !all, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ones = arith.constant dense<1> : !tile
  scf.for %i = %c1 to %n step %c1 {
    %a = "mgpu.index"(%x, %i, %c1) {dims = #mgpu.dims<slice>} : (!all, index, index) -> !view
    // CHECK: scf.if
    scf.if %any {
      // CHECK: mgpu.warpgroup_barrier
      // CHECK-NEXT: mgpu.store
      "mgpu.store"(%ones, %a) : (!tile, !view) -> ()
    }
  }
  return
}
