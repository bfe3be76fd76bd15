// Choices that no result shows. The worst is a load marked invariant although the launch may write its memory.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --remarks 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix REMARK < %t

!row = memref<128xi32>

// CHECK-LABEL: @may_alias
// CHECK: "mgpu.read"({{[^)]*}}) :
func.func @may_alias(%x: !row, %y: !row) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!row) -> vector<128xi32>
  "mgpu.store"(%v, %y) : (vector<128xi32>, !row) -> ()
  return
}

// CHECK-LABEL: @disjoint
// CHECK: "mgpu.read"({{[^)]*}}) {invariant}
// CHECK: "mgpu.read"({{[^)]*}}) :
func.func @disjoint(%x: !row, %y: !row) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #mgpu.facts<disjoint>} {
  %v = "mgpu.load"(%x) : (!row) -> vector<128xi32>
  %w = "mgpu.load"(%y) : (!row) -> vector<128xi32>
  %sum = arith.addi %v, %w : vector<128xi32>
  "mgpu.store"(%sum, %y) : (vector<128xi32>, !row) -> ()
  return
}

// Within the lane, then the warp, then across the warps with a single barrier.
// CHECK-LABEL: @sum_of_bytes
// CHECK: dp4a.s32.s32
// CHECK: "mgpu.redux"({{.*}} -> vector<1xi32>
// CHECK-NOT: barrier
// CHECK: "mgpu.write"
// CHECK-NEXT: mgpu.warpgroup_barrier
// CHECK-NOT: barrier
func.func @sum_of_bytes(%x: memref<2048xi8>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<2048xi8>) -> vector<2048xi8>
  %wide = arith.extsi %v : vector<2048xi8> to vector<2048xi64>
  %sum = vector.reduction <add>, %wide : vector<2048xi64> into i64
  "mgpu.print"(%sum) {format = "{}"} : (i64) -> ()
  return
}

// CHECK-LABEL: @dot
// REMARK: multiplies without the tensor cores
func.func @dot(%x: !row, %start: i32) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (!row) -> vector<128xi32>
  %dot = vector.contract {
    indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]
  } %v, %v, %start : vector<128xi32>, vector<128xi32> into i32
  "mgpu.print"(%dot) {format = "{}"} : (i32) -> ()
  return
}
