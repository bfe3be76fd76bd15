// Shared memory gives the same results as shuffles do, so no run shows which of them a permutation, a sort or a scan takes.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --remarks 2> %t > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: FileCheck %s --check-prefix SHARED < %t.mlir
// RUN: FileCheck %s --check-prefix REMARK < %t

!row = memref<128xi32>
!rows = memref<4x32xi32>
!v = vector<4x32xi32>

// CHECK-LABEL: @neighbours
// CHECK: gpu.shuffle
// CHECK-NOT: gpu.shuffle
func.func @neighbours(%x: !row) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!row) -> vector<128xi32>
  %i = "mgpu.iota"() {dim = 0} : () -> vector<128xindex>
  %five = arith.constant dense<5> : vector<128xindex>
  %other = arith.xori %i, %five : vector<128xindex>
  %w = "mgpu.take"(%v, %other) : (vector<128xi32>, vector<128xindex>) -> vector<128xi32>
  "mgpu.store"(%w, %x) : (vector<128xi32>, !row) -> ()
  return
}

// CHECK-LABEL: @reversed_rows
// CHECK: gpu.shuffle
// CHECK-NOT: gpu.shuffle
func.func @reversed_rows(%x: !rows) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (!rows) -> !v
  %i = "mgpu.iota"() {dim = 1} : () -> vector<4x32xindex>
  %last = arith.constant dense<31> : vector<4x32xindex>
  %mirrored = arith.subi %last, %i : vector<4x32xindex>
  %w = "mgpu.take"(%v, %mirrored) {axis = 1} : (!v, vector<4x32xindex>) -> !v
  "mgpu.store"(%w, %x) : (!v, !rows) -> ()
  return
}

// A network on 32 elements has 15 stages.
// CHECK-LABEL: @sorted_rows
// CHECK-COUNT-15: gpu.shuffle
// CHECK-NOT: gpu.shuffle
func.func @sorted_rows(%x: !rows) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!rows) -> !v
  %w = "mgpu.bitonic_sort"(%v) {axis = 1} : (!v) -> !v
  "mgpu.store"(%w, %x) : (!v, !rows) -> ()
  return
}

// CHECK-LABEL: @scanned_rows
// CHECK-COUNT-5: gpu.shuffle
// CHECK-NOT: gpu.shuffle
func.func @scanned_rows(%x: !rows) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!rows) -> !v
  %w = "mgpu.scan"(%v) ({
  ^bb0(%a: i32, %b: i32):
    %both = arith.muli %a, %b : i32
    "mgpu.yield"(%both) : (i32) -> ()
  }) {axis = 1, reverse} : (!v) -> !v
  "mgpu.store"(%w, %x) : (!v, !rows) -> ()
  return
}

// Each half of the tile goes to other warps.
// CHECK-LABEL: @reversed(
// SHARED-NOT: ptr<3>
// SHARED-LABEL: @reversed(
// SHARED: ptr<3>
func.func @reversed(%x: !row) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!row) -> vector<128xi32>
  %i = "mgpu.iota"() {dim = 0} : () -> vector<128xindex>
  %last = arith.constant dense<127> : vector<128xindex>
  %mirrored = arith.subi %last, %i : vector<128xindex>
  // REMARK: [[@LINE+1]]:{{.*}} permutes a tile through shared memory
  %w = "mgpu.take"(%v, %mirrored) : (vector<128xi32>, vector<128xindex>) -> vector<128xi32>
  "mgpu.store"(%w, %x) : (vector<128xi32>, !row) -> ()
  return
}
