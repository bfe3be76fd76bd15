// Conversions and their scratch space are in the IR before buffers and barriers are placed.
// RUN: mgpu-opt %s --mgpu-place | FileCheck %s --implicit-check-not mgpu.convert --implicit-check-not mgpu.warpgroup_barrier
// RUN: mgpu-opt %s --mgpu-place | mgpu-opt --mgpu-place | FileCheck %s --implicit-check-not mgpu.convert

!x = memref<64x16xf32>
!tile = vector<64x16xf32>

// CHECK-LABEL: @hoisted
// CHECK-SAME: mgpu.stage = "placed"
func.func @hoisted(%x: !x, %y: !x, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // CHECK: %[[POOL:.*]] = "mgpu.alloc"() {offset = 0 : i64} : () -> memref<1x4096xi8
  %v = "mgpu.load"(%x) : (!x) -> !tile
  %rows = "mgpu.pin"(%v) {layout = #mgpu.strided<4>} : (!tile) -> !tile
  // CHECK: "mgpu.use_scratch"(%[[POOL]])
  // CHECK-NEXT: mgpu.convert
  // CHECK-NEXT: scf.for
  scf.for %i = %c0 to %n step %c1 {
    %moved = "mgpu.pin"(%rows) {layout = #mgpu.wgmma} : (!tile) -> !tile
    "mgpu.store"(%moved, %y) : (!tile, !x) -> ()
  }
  return
}

// The barrier within each exchange also keeps the trips off the other's buffer.
// CHECK-LABEL: @two_sums
func.func @two_sums(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // CHECK: %[[FIRST:.*]] = "mgpu.alloc"
  // CHECK: %[[SECOND:.*]] = "mgpu.alloc"
  %v = "mgpu.iota"() {dim = 0} : () -> vector<512xindex>
  scf.for %i = %c0 to %n step %c1 {
    // CHECK: "mgpu.use_scratch"(%[[FIRST]])
    %shift = vector.broadcast %i : index to vector<512xindex>
    %shifted = arith.xori %v, %shift : vector<512xindex>
    %sum = vector.reduction <add>, %shifted : vector<512xindex> into index
    // CHECK: "mgpu.use_scratch"(%[[SECOND]])
    %most = vector.reduction <maxsi>, %shifted : vector<512xindex> into index
    "mgpu.print"(%sum, %most) {format = "{} {}"} : (index, index) -> ()
  }
  return
}

// CHECK-LABEL: @one_sum
func.func @one_sum(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = "mgpu.iota"() {dim = 0} : () -> vector<512xindex>
  scf.for %i = %c0 to %n step %c1 {
    %shift = vector.broadcast %i : index to vector<512xindex>
    %shifted = arith.xori %v, %shift : vector<512xindex>
    // CHECK: mgpu.use_scratch
    %sum = vector.reduction <add>, %shifted : vector<512xindex> into index
    "mgpu.print"(%sum) {format = "{}"} : (index) -> ()
    // CHECK: mgpu.warpgroup_barrier
    // CHECK-NEXT: }
  }
  return
}
