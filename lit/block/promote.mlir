// An accumulator in memory costs a load and a store in each trip, and each product has to end before the next starts.
// RUN: mgpu-opt %s --mgpu-promote-accumulators --remarks --verify-diagnostics | FileCheck %s
// RUN: mgpu-opt %s --mgpu-promote-accumulators --mgpu-simplify-values | mgpu-opt --mgpu-simplify-values -o %t
// RUN: mgpu-opt %t --mgpu-promote-accumulators | diff - %t

!x = memref<?xf32>
!y = memref<128xf32>
!tile = memref<128xf32, strided<[?], offset: ?>>
!v = vector<128xf32>

// The tile of %x is checked first, as in the first trip. Only the load and the store are in branches.
// CHECK-LABEL: @nested
// CHECK: %[[TRIPS:.*]] = arith.andi
// CHECK: %[[FIRST:.*]] = scf.if %[[TRIPS]]
// CHECK: "mgpu.index"(%arg0,
// CHECK: "mgpu.load"({{.*}} -> f32
// CHECK-NEXT: "mgpu.load"({{.*}} -> vector<128xf32>
// CHECK: %[[LAST:.*]] = scf.for {{.*}} iter_args(%[[OUTER:.*]] = %[[FIRST]])
// CHECK-NEXT: scf.for {{.*}} iter_args(%[[INNER:.*]] = %[[OUTER]])
// CHECK-NEXT: "mgpu.index"(%arg0,
// CHECK-NEXT: "mgpu.load"
// CHECK-NEXT: arith.addf %[[INNER]],
// CHECK-NEXT: scf.yield
// CHECK: scf.if %[[TRIPS]]
// CHECK: "mgpu.store"(%[[LAST]],
func.func @nested(%x: !x, %y: !x, %m: index, %n: index) attributes {mgpu.semantics = "block", mgpu.facts = #mgpu.facts<disjoint>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %block = gpu.block_id x
  scf.for %i = %c0 to %m step %c1 {
    scf.for %j = %c0 to %n step %c1 {
      %from = "mgpu.index"(%x, %j) {dims = #mgpu.dims<tile>} : (!x, index) -> !tile
      %v = "mgpu.load"(%from, %zero) : (!tile, f32) -> !v
      %to = "mgpu.index"(%y, %block) {dims = #mgpu.dims<tile>} : (!x, index) -> !tile
      %old = "mgpu.load"(%to, %zero) : (!tile, f32) -> !v
      %new = arith.addf %old, %v : !v
      "mgpu.store"(%new, %to) {clip} : (!v, !tile) -> ()
    }
  }
  return
}

// Two parts of one array are apart, and a loop that has trips needs no branch.
// CHECK-LABEL: @halves
// CHECK-NOT: scf.if
// CHECK: scf.for {{.*}} -> (vector<128xf32>, vector<128xf32>)
// CHECK-NEXT: arith.addf
// CHECK-NEXT: scf.yield
func.func @halves(%y: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %low = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (memref<256xf32>, index) -> !tile
  %high = "mgpu.index"(%y, %c1) {dims = #mgpu.dims<tile>} : (memref<256xf32>, index) -> !tile
  scf.for %i = %c0 to %c9 step %c1 {
    %a = "mgpu.load"(%low) : (!tile) -> !v
    %b = "mgpu.load"(%high) : (!tile) -> !v
    %sum = arith.addf %a, %b : !v
    "mgpu.store"(%b, %low) : (!v, !tile) -> ()
    "mgpu.store"(%sum, %high) : (!v, !tile) -> ()
  }
  return
}

// CHECK-LABEL: @declined
// CHECK-NOT: iter_args
func.func @declined(%x: !y, %y: !y, %z: !x, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  scf.for %i = %c0 to %n step %c1 {
    %v = "mgpu.load"(%x) : (!y) -> !v
    // expected-remark @+1 {{may touch the same memory}}
    %old = "mgpu.load"(%y) : (!y) -> !v
    %new = arith.addf %old, %v : !v
    "mgpu.store"(%new, %y) : (!v, !y) -> ()
  }
  scf.for %i = %c0 to %n step %c1 {
    // expected-remark @+1 {{`gpu.barrier` in the loop may order it with the work of others}}
    %old = "mgpu.load"(%y) : (!y) -> !v
    %new = arith.negf %old : !v
    gpu.barrier
    "mgpu.store"(%new, %y) : (!v, !y) -> ()
  }
  %tile = "mgpu.index"(%z, %c0) {dims = #mgpu.dims<tile>} : (!x, index) -> !tile
  scf.for %i = %c0 to %n step %c1 {
    // expected-remark @+1 {{it may overhang, and the elements outside are used}}
    %old = "mgpu.load"(%tile, %zero) : (!tile, f32) -> !v
    %sum = vector.reduction <add>, %old : !v into f32
    %new = vector.broadcast %sum : f32 to !v
    "mgpu.store"(%new, %tile) {clip} : (!v, !tile) -> ()
  }
  %any = "mgpu.index"(%y, %c0, %n) {dims = #mgpu.dims<slice>} : (!y, index, index) -> !tile
  scf.for %i = %c0 to %n step %c1 {
    // expected-remark @+1 {{its elements are not known to be distinct}}
    %old = "mgpu.load"(%any) : (!tile) -> !v
    %new = arith.negf %old : !v
    "mgpu.store"(%new, %any) : (!v, !tile) -> ()
  }
  scf.for %i = %c0 to %n step %c1 {
    %fine = arith.cmpi ne, %i, %c1 : index
    cf.assert %fine, "a second trip"
    // expected-remark @+1 {{an op before it may fault first}}
    %old = "mgpu.load"(%tile) : (!tile) -> !v
    %new = arith.negf %old : !v
    "mgpu.store"(%new, %tile) : (!v, !tile) -> ()
  }
  return
}
