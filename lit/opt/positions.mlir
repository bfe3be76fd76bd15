// A position outside a vector gives some value. Upstream's folders crash or never end on a constant one.
// RUN: mgpu-opt %s --canonicalize | FileCheck %s --implicit-check-not=minui
// RUN: mgpu-opt %s --canonicalize --cse --canonicalize --mgpu-lower-to-nvvm -o /dev/null

// CHECK-LABEL: @outside
// CHECK-NOT: vector.extract {{.*}}[{{-|%|[4-9]}}
func.func @outside(%x: memref<4x4xf32>, %a: f32) attributes {mgpu.semantics = "lane"} {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %minus_one = arith.constant -1 : index
  %least = arith.constant -9223372036854775808 : index
  %folded = arith.subi %c3, %c4 : index
  %far = arith.muli %c3, %c4 : index
  %known = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : vector<4xf32>
  %v = "mgpu.load"(%x) : (memref<4x4xf32>) -> vector<4x4xf32>
  %e0 = vector.extract %known[%minus_one] : f32 from vector<4xf32>
  %e1 = vector.extract %v[%folded, %far] : f32 from vector<4x4xf32>
  %e2 = vector.extract %v[%least, -1] : f32 from vector<4x4xf32>
  %i0 = vector.insert %a, %known[%folded] : f32 into vector<4xf32>
  %i1 = vector.insert %e0, %i0[%far] : f32 into vector<4xf32>
  %i2 = vector.insert %e1, %i1[-1] : f32 into vector<4xf32>
  %w0 = vector.insert %i2, %v[%minus_one] : vector<4xf32> into vector<4x4xf32>
  %w1 = vector.insert %e2, %w0[%c4, %c3] : f32 into vector<4x4xf32>
  "mgpu.store"(%w1, %x) : (vector<4x4xf32>, memref<4x4xf32>) -> ()
  return
}

// CHECK-LABEL: @dimension
func.func @dimension(%x: memref<?xf32>) attributes {mgpu.semantics = "lane"} {
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %negative = arith.subi %c1, %c9 : index
  %large = arith.addi %c1, %c9 : index
  %a = memref.dim %x, %negative : memref<?xf32>
  %b = memref.dim %x, %large : memref<?xf32>
  "mgpu.print"(%a, %b) {format = "{} {}"} : (index, index) -> ()
  return
}

// Positions inside fold as they do upstream, and those known only at run time stay as they are.
// CHECK-LABEL: @inside
// CHECK-SAME: %[[I:[^:]*]]: index)
// CHECK-NEXT: %[[V:.*]] = "mgpu.load"
// CHECK-NEXT: vector.extract %[[V]][3, %[[I]]]
func.func @inside(%x: memref<4x8xf32>, %i: index) attributes {mgpu.semantics = "lane"} {
  %c3 = arith.constant 3 : index
  %v = "mgpu.load"(%x) : (memref<4x8xf32>) -> vector<4x8xf32>
  %e = vector.extract %v[%c3, %i] : f32 from vector<4x8xf32>
  "mgpu.print"(%e) {format = "{}"} : (f32) -> ()
  return
}
