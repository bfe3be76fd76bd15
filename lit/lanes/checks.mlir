// A check that ranges prove needless costs time, and so does a mask on a large tile that lies wholly inside.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s --implicit-check-not '"mgpu.fault"' --implicit-check-not scf.if

!view = memref<128xi32, strided<[?], offset: ?>>
!large = memref<4096xi32, strided<[?], offset: ?>>

// CHECK-LABEL: @proved
// CHECK-SAME: mgpu.semantics = "lane"
func.func @proved(%x: memref<1024xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %ones = arith.constant dense<1> : vector<128xi32>
  scf.for %i = %c0 to %c8 step %c1 {
    %tile = "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile>} : (memref<1024xi32>, index) -> !view
    "mgpu.store"(%ones, %tile) : (vector<128xi32>, !view) -> ()
  }
  return
}

// CHECK-LABEL: @masked_only_at_the_edge
// CHECK: scf.if
// CHECK: "mgpu.write"({{.*}} : (i32, !llvm.ptr<1>, index) -> ()
// CHECK: } else {
// CHECK: scf.if
// CHECK: "mgpu.fault"({{.*}} #mgpu.fault<view>
// CHECK: "mgpu.write"({{.*}} : (i32, !llvm.ptr<1>, index, i1) -> ()
func.func @masked_only_at_the_edge(%x: memref<?xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1> : vector<4096xi32>
  %tile = "mgpu.index"(%x, %n) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !large
  "mgpu.store"(%ones, %tile) {clip} : (vector<4096xi32>, !large) -> ()
  return
}

// A second copy of a short access would cost compile time, and save no more than its branch takes.
// CHECK-LABEL: @always_masked
// CHECK: scf.if
// CHECK-NEXT: "mgpu.fault"({{.*}} #mgpu.fault<view>
// CHECK: "mgpu.write"({{.*}} : (i32, !llvm.ptr<1>, index, i1) -> ()
// CHECK-NEXT: return
func.func @always_masked(%x: memref<?xi32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1> : vector<128xi32>
  %tile = "mgpu.index"(%x, %n) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !view
  "mgpu.store"(%ones, %tile) {clip} : (vector<128xi32>, !view) -> ()
  return
}

// CHECK-LABEL: @switched_off
// CHECK: "mgpu.write"
func.func @switched_off(%x: memref<?xi32>, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.no_bounds_checks} {
  %ones = arith.constant dense<1> : vector<128xi32>
  %tile = "mgpu.index"(%x, %n) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !view
  "mgpu.store"(%ones, %tile) : (vector<128xi32>, !view) -> ()
  return
}
