// An evaluation of Philox gives four words, and using only one of them gives the same numbers in four times as long.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --remarks 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix REMARK --implicit-check-not Philox < %t

!at = vector<512xi64>

// Ten rounds have two products each.
// CHECK-LABEL: @aligned
// CHECK-COUNT-20: mul.wide.u32
// CHECK-NOT: mul.wide.u32
func.func @aligned(%seed: i64, %quarter: i64, %y: memref<512xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %four = arith.constant 4 : i64
  %start = arith.muli %quarter, %four : i64
  %starts = vector.broadcast %start : i64 to !at
  %i = "mgpu.iota"() {dim = 0} : () -> !at
  %positions = arith.addi %starts, %i : !at
  %bits = "mgpu.random"(%seed, %seed, %positions) : (i64, i64, !at) -> vector<512xi32>
  "mgpu.store"(%bits, %y) : (vector<512xi32>, memref<512xi32>) -> ()
  return
}

// CHECK-LABEL: @anywhere
// CHECK-COUNT-80: mul.wide.u32
func.func @anywhere(%seed: i64, %start: i64, %y: memref<512xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %starts = vector.broadcast %start : i64 to !at
  %i = "mgpu.iota"() {dim = 0} : () -> !at
  %positions = arith.addi %starts, %i : !at
  // REMARK: [[@LINE+1]]:{{.*}} evaluates Philox for each element
  %bits = "mgpu.random"(%seed, %seed, %positions) : (i64, i64, !at) -> vector<512xi32>
  %pinned = "mgpu.pin"(%bits) {layout = #mgpu.strided<4>} : (vector<512xi32>) -> vector<512xi32>
  "mgpu.store"(%pinned, %y) : (vector<512xi32>, memref<512xi32>) -> ()
  return
}
