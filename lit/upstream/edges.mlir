// Tiling cuts the last tile short, and TMA takes no edge that moves from tile to tile.
// RUN: mgpu-opt %s --split-input-file --mgpu-fold-edges --mgpu-simplify-values | FileCheck %s
// RUN: mgpu-opt %s --split-input-file --mgpu-fold-edges --mgpu-simplify-values | mgpu-opt --split-input-file --mgpu-simplify-values -o %t
// RUN: mgpu-opt %t --split-input-file --mgpu-fold-edges --mgpu-simplify-values | diff - %t

// %x ends where the tiles do. %y may be longer, which is an edge, or shorter, which is a fault.
// CHECK-LABEL: @tiled
// CHECK: %[[N:.*]] = memref.dim %arg0
// CHECK: %[[SHORT:.*]] = arith.cmpi slt
// CHECK: scf.if %[[SHORT]] {
// CHECK-NEXT: scf.for
// CHECK: "mgpu.load"(%{{[0-9]+}}) : (memref<f32
// CHECK: scf.for %[[K:.*]] = %{{.*}} to %[[N]]
// CHECK-NOT: arith.minsi
// CHECK: %[[FROM:.*]] = "mgpu.index"(%arg0, %[[K]], %c1{{[_0-9]*}}) {{.*}} -> memref<512xf32
// CHECK-NEXT: "mgpu.load"(%[[FROM]],
// CHECK-NEXT: %[[EDGE:.*]] = "mgpu.index"(%arg1, %c0{{[_0-9]*}}, %c1{{[_0-9]*}}, %[[N]])
// CHECK-NEXT: %[[TO:.*]] = "mgpu.index"(%[[EDGE]], %[[K]], {{.*}} -> memref<512xf32
// CHECK-NEXT: "mgpu.store"(%{{.*}}, %[[TO]]) {clip}
// CHECK-NEXT: }
!part = memref<?xf32, strided<[1], offset: ?>>
func.func @tiled(%x: memref<?xf32>, %y: memref<?xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c512 = arith.constant 512 : index
  %pad = ub.poison : f32
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.for %k = %c0 to %n step %c512 {
    %length = affine.min affine_map<(k)[n] -> (n - k, 512)>(%k)[%n]
    %from = memref.subview %x[%k] [%length] [1] : memref<?xf32> to !part
    %to = memref.subview %y[%k] [%length] [1] : memref<?xf32> to !part
    %count = memref.dim %from, %c0 : !part
    %m = vector.create_mask %count : vector<512xi1>
    %v = vector.transfer_read %from[%c0], %pad, %m {in_bounds = [true]} : !part, vector<512xf32>
    vector.transfer_write %v, %to[%c0], %m {in_bounds = [true]} : vector<512xf32>, !part
  }
  return
}

// -----

// Tiles of 500 in vectors of 512 have edges of their own. A start that may be negative would read in front of the slice,
// and `%n - %i` may wrap.
// CHECK-LABEL: @kept
// CHECK-COUNT-3: -> memref<?xf32, strided
!any = memref<?xf32, strided<[?], offset: ?>>
!tile = memref<512xf32, strided<[?], offset: ?>>
func.func @kept(%x: memref<?xf32>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c500 = arith.constant 500 : index
  %ones = arith.constant dense<1.0> : vector<512xf32>
  %n = memref.dim %x, %c0 : memref<?xf32>
  %k = gpu.block_id x
  %left = arith.subi %n, %k : index
  %length = arith.minsi %left, %c500 : index
  %0 = "mgpu.index"(%x, %k, %c1, %length) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index, index) -> !any
  %1 = "mgpu.index"(%0, %c0, %c1) {dims = #mgpu.dims<slice>} : (!any, index, index) -> !tile
  "mgpu.store"(%ones, %1) {clip} : (vector<512xf32>, !tile) -> ()
  %2 = "mgpu.index"(%x, %k, %c1, %left) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index, index) -> !any
  %3 = "mgpu.index"(%2, %i, %c1) {dims = #mgpu.dims<slice>} : (!any, index, index) -> !tile
  "mgpu.store"(%ones, %3) {clip} : (vector<512xf32>, !tile) -> ()
  %start = arith.addi %i, %k : index
  %rest = arith.subi %n, %start : index
  %4 = "mgpu.index"(%x, %start, %c1, %rest) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index, index) -> !any
  %5 = "mgpu.index"(%4, %c0, %c1) {dims = #mgpu.dims<slice>} : (!any, index, index) -> !tile
  "mgpu.store"(%ones, %5) {clip} : (vector<512xf32>, !tile) -> ()
  return
}

// -----

// The assertion may fail in an earlier trip than the check, which therefore stays in the loop.
// CHECK-LABEL: @another_fault
// CHECK-NOT: scf.if
// CHECK: scf.for
// CHECK: "mgpu.load"
// CHECK: cf.assert
// CHECK-NOT: scf.for
!cell = memref<f32, strided<[], offset: ?>>
func.func @another_fault(%x: memref<?xf32>, %n: index, %m: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %k = %c0 to %n step %c1 {
    %cell = "mgpu.index"(%x, %k) {dims = #mgpu.dims<at>} : (memref<?xf32>, index) -> !cell
    %unused = "mgpu.load"(%cell) : (!cell) -> f32
    %fine = arith.cmpi ne, %k, %m : index
    cf.assert %fine, "reached m"
  }
  return
}
