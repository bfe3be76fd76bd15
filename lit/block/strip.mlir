// A value of 2^18 elements is four times what a multiprocessor's registers hold, so without strips it lives in local memory.
// RUN: mgpu-opt %s --mgpu-strip --remarks --verify-diagnostics | FileCheck %s
// RUN: mgpu-opt %s --mgpu-strip | mgpu-opt --mgpu-simplify-values -o %t
// RUN: mgpu-opt %t --mgpu-strip | diff - %t

!row = memref<131072xf32>
!r = vector<131072xf32>

// The lanes exchange nothing within a loop, and what follows the reduction loads the row again.
// CHECK-LABEL: @along
// CHECK: %[[FOLDED:.*]] = scf.for {{.*}} -> (vector<16384xf32>)
// CHECK: "mgpu.load"
// CHECK-NEXT: arith.addf
// CHECK-NEXT: scf.yield
// CHECK: vector.multi_reduction <add>, %[[FOLDED]]
// CHECK: scf.for
// CHECK: "mgpu.load"
// CHECK: arith.divf {{.*}} vector<16384xf32>
// CHECK: "mgpu.store"
// CHECK-NEXT: } {mgpu.independent}
func.func @along(%x: !row) attributes {mgpu.semantics = "block"} {
  // expected-remark @below {{is computed in strips}}
  %v = "mgpu.load"(%x) : (!row) -> !r
  %sum = vector.reduction <add>, %v : !r into f32
  %sums = vector.broadcast %sum : f32 to !r
  %out = arith.divf %v, %sums : !r
  "mgpu.store"(%out, %x) : (!r, !row) -> ()
  return
}

// Rows that do not depend on one another take one pass.
// CHECK-LABEL: @rows
// CHECK: scf.for
// CHECK: vector.multi_reduction {{.*}} vector<4x4096xf32> to vector<4xf32>
// CHECK-NOT: scf.for
!m = vector<64x4096xf32>
func.func @rows(%x: memref<64x4096xf32>) attributes {mgpu.semantics = "block"} {
  %zeros = arith.constant dense<0.0> : vector<64xf32>
  // expected-remark @below {{is computed in strips}}
  %v = "mgpu.load"(%x) : (memref<64x4096xf32>) -> !m
  %sum = vector.multi_reduction <add>, %v, %zeros [1] : !m to vector<64xf32>
  %column = vector.shape_cast %sum : vector<64xf32> to vector<64x1xf32>
  %sums = vector.broadcast %column : vector<64x1xf32> to !m
  %out = arith.divf %v, %sums : !m
  "mgpu.store"(%out, %x) : (!m, memref<64x4096xf32>) -> ()
  return
}

// A product is cut both ways, around its loop.
// CHECK-LABEL: @product
// CHECK: scf.for
// CHECK: scf.for
// CHECK: scf.for {{.*}} -> (vector<128x256xf32>)
// CHECK: vector.contract {{.*}} vector<128x64xf16>, vector<64x256xf16>
!left = memref<512x64xf16, strided<[?, ?], offset: ?>>
!right = memref<64x512xf16, strided<[?, ?], offset: ?>>
!sum = vector<512x512xf32>
func.func @product(%a: memref<512x?xf16>, %b: memref<?x512xf16>, %c: memref<512x512xf32>, %n: index)
    attributes {mgpu.semantics = "block", mgpu.facts = #mgpu.facts<disjoint>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  // expected-remark @below {{is computed in strips}}
  // expected-remark @below {{is computed in strips}}
  %total = scf.for %k = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
    %x_from = "mgpu.index"(%a, %k) {dims = #mgpu.dims<all, tile>} : (memref<512x?xf16>, index) -> !left
    %y_from = "mgpu.index"(%b, %k) {dims = #mgpu.dims<tile, all>} : (memref<?x512xf16>, index) -> !right
    %x = "mgpu.load"(%x_from) : (!left) -> vector<512x64xf16>
    %y = "mgpu.load"(%y_from) : (!right) -> vector<64x512xf16>
    %next = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]} %x, %y, %sum : vector<512x64xf16>, vector<64x512xf16> into !sum
    scf.yield %next : !sum
  }
  "mgpu.store"(%total, %c) : (!sum, memref<512x512xf32>) -> ()
  return
}

// CHECK-LABEL: @fits
// CHECK-NOT: scf.for
func.func @fits(%x: memref<32768xf32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<32768xf32>) -> vector<32768xf32>
  %out = arith.negf %v : vector<32768xf32>
  "mgpu.store"(%out, %x) : (vector<32768xf32>, memref<32768xf32>) -> ()
  return
}

// CHECK-LABEL: @may_overlap
// CHECK-NOT: scf.for
func.func @may_overlap(%x: !row, %y: !row) attributes {mgpu.semantics = "block"} {
  // expected-remark @+1 {{not done in strips, because a store may change what a later strip loads}}
  %v = "mgpu.load"(%x) : (!row) -> !r
  "mgpu.store"(%v, %y) : (!r, !row) -> ()
  return
}

// CHECK-LABEL: @transposed_in_place
// CHECK-NOT: scf.for
func.func @transposed_in_place(%x: memref<512x512xf32>) attributes {mgpu.semantics = "block"} {
  // expected-remark @+1 {{not done in strips, because a store may change what a later strip loads}}
  %v = "mgpu.load"(%x) : (memref<512x512xf32>) -> !sum
  %t = vector.transpose %v, [1, 0] : !sum to !sum
  "mgpu.store"(%t, %x) : (!sum, memref<512x512xf32>) -> ()
  return
}

// CHECK-LABEL: @needed_whole
// CHECK-NOT: scf.for
func.func @needed_whole(%x: !row, %y: memref<f32>, %i: index) attributes {mgpu.semantics = "block"} {
  // expected-remark @+1 {{not done in strips, because an op needs all of a large value at once}}
  %v = "mgpu.load"(%x) : (!row) -> !r
  %one = vector.extract %v[%i] : f32 from !r
  "mgpu.store"(%one, %y) : (f32, memref<f32>) -> ()
  return
}

// ptxas loads the weights a few at a time, so beside the row they need no registers.
// CHECK-LABEL: @weighted
// CHECK-NOT: scf.for
// CHECK: return
func.func @weighted(%x: memref<32768xf32>, %w: memref<32768xf32>, %b: memref<32768xf32>, %y: memref<32768xf32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<32768xf32>) -> vector<32768xf32>
  %sum = vector.reduction <add>, %v : vector<32768xf32> into f32
  %sums = vector.broadcast %sum : f32 to vector<32768xf32>
  %shares = arith.divf %v, %sums : vector<32768xf32>
  %weights = "mgpu.load"(%w) : (memref<32768xf32>) -> vector<32768xf32>
  %biases = "mgpu.load"(%b) : (memref<32768xf32>) -> vector<32768xf32>
  %result = math.fma %shares, %weights, %biases : vector<32768xf32>
  "mgpu.store"(%result, %y) : (vector<32768xf32>, memref<32768xf32>) -> ()
  return
}

// The loop starts with the last strip, and carries one total for each operand.
// CHECK-LABEL: @reverse_scan
// CHECK: scf.for %[[DONE:[^ ]*]] = {{.*}} -> (vector<1xf32>)
// CHECK: arith.subi %{{.*}}, %[[DONE]]
// CHECK: "mgpu.scan"
func.func @reverse_scan(%x: !row) attributes {mgpu.semantics = "block"} {
  // expected-remark @below {{is computed in strips}}
  %v = "mgpu.load"(%x) : (!row) -> !r
  %w = "mgpu.scan"(%v) ({
  ^bb0(%a: f32, %b: f32):
    %both = arith.mulf %a, %b : f32
    "mgpu.yield"(%both) : (f32) -> ()
  }) {axis = 0, reverse} : (!r) -> !r
  "mgpu.store"(%w, %x) : (!r, !row) -> ()
  return
}

// It would fit in four warpgroups, but its length is odd, so each of them would hold all of it.
// CHECK-LABEL: @odd_row
// CHECK: scf.for
func.func @odd_row(%x: memref<40001xf32>) attributes {mgpu.semantics = "block"} {
  // expected-remark @below {{is computed in strips}}
  %v = "mgpu.load"(%x) : (memref<40001xf32>) -> vector<40001xf32>
  %w = math.exp %v : vector<40001xf32>
  "mgpu.store"(%w, %x) : (vector<40001xf32>, memref<40001xf32>) -> ()
  return
}
