// ptxas 13.0 drops the constant of an `add.s16x2` of which only one half is used.
// RUN: mgpu compile %s --emit ptx | FileCheck %s --implicit-check-not=16x2

// CHECK: add.s16
func.func @sums(%x: memref<1024xi16>) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1> : vector<1024xi16>
  %v = "mgpu.load"(%x) : (memref<1024xi16>) -> vector<1024xi16>
  %sum = arith.addi %v, %ones : vector<1024xi16>
  "mgpu.store"(%sum, %x) : (vector<1024xi16>, memref<1024xi16>) -> ()
  return
}
