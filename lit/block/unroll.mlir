// The loads of four trips start together, and a loop of its own does the trips that are left.
// RUN: mgpu-opt %s --mgpu-gather-loads | FileCheck %s

!all = memref<?x128xf32>
!one = memref<128xf32, strided<[1], offset: ?>>
!tile = vector<128xf32>

// CHECK-LABEL: @column_sums
// CHECK-NOT: resident_blocks
// CHECK: scf.for
// CHECK-COUNT-4: mgpu.load
// CHECK-COUNT-4: arith.addf
// CHECK: scf.for
// CHECK: mgpu.load
// CHECK-NOT: mgpu.load
func.func @column_sums(%x: !all, %out: memref<128xf32>, %n: index) attributes {mgpu.semantics = "block"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !tile
  %sums = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !tile {
    %row = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (!all, index) -> !one
    %v = "mgpu.load"(%row) : (!one) -> !tile
    %more = arith.addf %sum, %v : !tile
    scf.yield %more : !tile
  }
  "mgpu.store"(%sums, %out) : (!tile, memref<128xf32>) -> ()
  return
}

// CHECK-LABEL: @loads_again
// CHECK: mgpu.load
// CHECK-NOT: mgpu.load
// CHECK: mgpu.store
// CHECK: mgpu.load
func.func @loads_again(%x: memref<128xf32>) attributes {mgpu.semantics = "block"} {
  %a = "mgpu.load"(%x) : (memref<128xf32>) -> !tile
  %b = "mgpu.load"(%x) : (memref<128xf32>) -> !tile
  %sum = arith.addf %a, %b : !tile
  "mgpu.store"(%sum, %x) : (!tile, memref<128xf32>) -> ()
  %c = "mgpu.load"(%x) : (memref<128xf32>) -> !tile
  %square = arith.mulf %c, %c : !tile
  "mgpu.store"(%square, %x) : (!tile, memref<128xf32>) -> ()
  return
}

// A long loop gets the registers for its loads, which ptxas would otherwise start one trip at a time.
// CHECK-LABEL: @long
// CHECK-SAME: resident_blocks = 1
func.func @long(%x: memref<64x128xf32>, %out: memref<128xf32>) attributes {mgpu.semantics = "block"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zeros = arith.constant dense<0.0> : !tile
  %sums = scf.for %i = %c0 to %c64 step %c1 iter_args(%sum = %zeros) -> !tile {
    %row = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (memref<64x128xf32>, index) -> !one
    %v = "mgpu.load"(%row) : (!one) -> !tile
    %more = arith.addf %sum, %v : !tile
    scf.yield %more : !tile
  }
  "mgpu.store"(%sums, %out) : (!tile, memref<128xf32>) -> ()
  return
}
