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

// -----

// Both factors are zero past %k already, and the store skips the rows past %m. A batch of one is a matrix.
// CHECK-LABEL: @masked_product
// CHECK-NOT: arith.select
// CHECK: %[[A:.*]] = "mgpu.load"({{.*}} -> vector<64x32xf16>
// CHECK: %[[B:.*]] = "mgpu.load"({{.*}} -> vector<32x64xf16>
// CHECK: %[[C:.*]] = "mgpu.load"({{.*}} -> vector<64x64xf32>
// CHECK-NOT: arith.select
// CHECK: %[[SUM:.*]] = vector.contract {{.*}} %[[A]], %[[B]], %[[C]]
// CHECK: "mgpu.store"(%[[SUM]],
#a = affine_map<(b, m, n, k) -> (b, m, k)>
#b = affine_map<(b, m, n, k) -> (b, k, n)>
#c = affine_map<(b, m, n, k) -> (b, m, n)>
func.func @masked_product(%a: memref<?x?x?xf16>, %b: memref<?x?x?xf16>, %c: memref<?x?x?xf32>, %m: index, %k: index)
    attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 64 : index
  %half = ub.poison : f16
  %float = ub.poison : f32
  %mk = vector.create_mask %c1, %m, %k : vector<1x64x32xi1>
  %kn = vector.create_mask %c1, %k, %n : vector<1x32x64xi1>
  %mn = vector.create_mask %c1, %m, %n : vector<1x64x64xi1>
  %all = vector.create_mask %c1, %m, %n, %k : vector<1x64x64x32xi1>
  %0 = vector.transfer_read %a[%c0, %c0, %c0], %half, %mk : memref<?x?x?xf16>, vector<1x64x32xf16>
  %1 = vector.transfer_read %b[%c0, %c0, %c0], %half, %kn : memref<?x?x?xf16>, vector<1x32x64xf16>
  %2 = vector.transfer_read %c[%c0, %c0, %c0], %float, %mn : memref<?x?x?xf32>, vector<1x64x64xf32>
  %3 = vector.mask %all { vector.contract {indexing_maps = [#a, #b, #c], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      %0, %1, %2 : vector<1x64x32xf16>, vector<1x32x64xf16> into vector<1x64x64xf32> } : vector<1x64x64x32xi1> -> vector<1x64x64xf32>
  vector.transfer_write %3, %c[%c0, %c0, %c0], %mn : vector<1x64x64xf32>, memref<?x?x?xf32>
  return
}

// -----

// CHECK-LABEL: @independent
// CHECK: scf.for
// CHECK: scf.for
// CHECK: } {mgpu.independent}
// CHECK-NEXT: } {mgpu.independent}
func.func @independent(%y: memref<?x4xindex>, %n: index) attributes {mgpu.semantics = "block"} {
  scf.forall (%i) in (%n) {
    scf.forall (%j) in (4) {
      memref.store %j, %y[%i, %j] : memref<?x4xindex>
    }
  }
  return
}
