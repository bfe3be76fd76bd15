// One lane arrives for its warp. It must first meet the others if, and only if, they may have touched memory on their own.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s --implicit-check-not bar.warp.sync --implicit-check-not fence

!x = memref<128xf32>
!b = !mgpu.barriers<1>
!tile = vector<128xf32>

// CHECK-LABEL: @straight
func.func @straight(%x: !x, %v: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %tile = vector.broadcast %v : f32 to !tile
  %b = "mgpu.barriers"() {arrivals = 3} : () -> !b
  // CHECK: mbarrier.arrive
  "mgpu.arrive"(%b, %c0) : (!b, index) -> ()
  "mgpu.store"(%tile, %x) : (!tile, !x) -> ()
  // CHECK: bar.warp.sync {{.*}} mbarrier.arrive
  "mgpu.arrive"(%b, %c0) : (!b, index) -> ()
  gpu.barrier
  // CHECK: mbarrier.arrive
  "mgpu.arrive"(%b, %c0) : (!b, index) -> ()
  return
}

// CHECK-LABEL: @stored_in_the_trip_before
func.func @stored_in_the_trip_before(%x: !x, %v: f32, %n: index, %flag: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tile = vector.broadcast %v : f32 to !tile
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  scf.for %i = %c0 to %n step %c1 {
    // CHECK: bar.warp.sync {{.*}} mbarrier.arrive
    "mgpu.arrive"(%b, %c0) : (!b, index) -> ()
    "mgpu.wait"(%b, %c0) : (!b, index) -> ()
    scf.if %flag {
      "mgpu.store"(%tile, %x) : (!tile, !x) -> ()
    }
  }
  return
}

// The other argument may be the same memory.
// CHECK-LABEL: @loaded
func.func @loaded(%x: !x, %y: !x) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  %tile = "mgpu.load"(%x) : (!x) -> !tile
  // CHECK: bar.warp.sync {{.*}} mbarrier.arrive
  "mgpu.arrive"(%b, %c0) : (!b, index) -> ()
  "mgpu.store"(%tile, %y) : (!tile, !x) -> ()
  return
}
