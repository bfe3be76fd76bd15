// What upstream's vectoriser emits must stay as fast as what is written by hand.
// RUN: mgpu-opt %s --split-input-file --mgpu-import-upstream | FileCheck %s
// RUN: mgpu-opt %s --split-input-file --canonicalize --mgpu-lower-to-nvvm -o /dev/null

// A mask from `create_mask` is a slice, and is never computed.
// CHECK-LABEL: @leading
// CHECK-NOT: mgpu.iota
// CHECK: %[[PART:.*]] = "mgpu.index"(%arg0, {{.*}} -> memref<?xf32, strided<[1]>>
// CHECK: %[[TILE:.*]] = "mgpu.index"(%[[PART]], {{.*}} -> memref<512xf32, strided<[1]>>
// CHECK: "mgpu.load"(%[[TILE]], %{{.*}})
// CHECK: "mgpu.store"({{.*}}) {clip}
func.func @leading(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %pad = ub.poison : f32
  %m = vector.create_mask %n : vector<512xi1>
  %v = vector.mask %m { vector.transfer_read %x[%c0], %pad : memref<?xf32>, vector<512xf32> } : vector<512xi1> -> vector<512xf32>
  vector.transfer_write %v, %y[%c0], %m : vector<512xf32>, memref<?xf32>
  return
}

// -----

// The product of the broadcasts would take 4096 registers in each lane.
// CHECK-LABEL: @product
// CHECK-NOT: 128x128x32
// CHECK: vector.contract {{.*}} : vector<128x32xf16>, vector<32x128xf16> into vector<128x128xf32>
// CHECK-NOT: 128x128x32
func.func @product(%a: memref<128x32xf16>, %b: memref<32x128xf16>, %c: memref<128x128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %pad = ub.poison : f16
  %zero = arith.constant dense<0.0> : vector<128x128xf32>
  %0 = vector.transfer_read %a[%c0, %c0], %pad {in_bounds = [true, true, true], permutation_map = affine_map<(m, k) -> (m, 0, k)>}
      : memref<128x32xf16>, vector<128x128x32xf16>
  %1 = vector.transfer_read %b[%c0, %c0], %pad {in_bounds = [true, true, true], permutation_map = affine_map<(k, n) -> (0, n, k)>}
      : memref<32x128xf16>, vector<128x128x32xf16>
  %2 = arith.extf %0 : vector<128x128x32xf16> to vector<128x128x32xf32>
  %3 = arith.extf %1 : vector<128x128x32xf16> to vector<128x128x32xf32>
  %4 = arith.mulf %2, %3 : vector<128x128x32xf32>
  %5 = vector.multi_reduction <add>, %4, %zero [2] : vector<128x128x32xf32> to vector<128x128xf32>
  vector.store %5, %c[%c0, %c0] : memref<128x128xf32>, vector<128x128xf32>
  return
}

// -----

// Bufferisation carries a ref round a loop, and copies it onto itself.
// CHECK-LABEL: @in_place
// CHECK-NOT: iter_args
// CHECK-NOT: mgpu.load
func.func @in_place(%x: memref<8xf32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%same = %x) -> memref<8xf32> {
    %from = memref.subview %same[%i] [2] [1] : memref<8xf32> to memref<2xf32, strided<[1], offset: ?>>
    %to = memref.subview %x[%i] [2] [1] : memref<8xf32> to memref<2xf32, strided<[1], offset: ?>>
    memref.copy %from, %to : memref<2xf32, strided<[1], offset: ?>> to memref<2xf32, strided<[1], offset: ?>>
    scf.yield %same : memref<8xf32>
  }
  memref.copy %last, %x : memref<8xf32> to memref<8xf32>
  return
}
