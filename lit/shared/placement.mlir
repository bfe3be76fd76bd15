// Buffers that overlap while both are in use corrupt each other; those that never are should share their memory.
// RUN: mgpu-opt %s --mgpu-allocate-shared | FileCheck %s

!tile = vector<100xf32>
!buffer = memref<100xf32, #gpu.address_space<workgroup>>

// CHECK-LABEL: @at_once
// CHECK-SAME: mgpu.shared_bytes = 1024
// CHECK: offset = 0
// CHECK: offset = 512
func.func @at_once(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : !tile
  %a = "mgpu.alloc"() : () -> !buffer
  %b = "mgpu.alloc"() : () -> !buffer
  "mgpu.store"(%ones, %a) : (!tile, !buffer) -> ()
  "mgpu.store"(%ones, %b) : (!tile, !buffer) -> ()
  %from_a = "mgpu.load"(%a) : (!buffer) -> !tile
  return
}

// CHECK-LABEL: @in_turn
// CHECK-SAME: mgpu.shared_bytes = 512
func.func @in_turn(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : !tile
  %a = "mgpu.alloc"() : () -> !buffer
  %b = "mgpu.alloc"() : () -> !buffer
  "mgpu.store"(%ones, %a) : (!tile, !buffer) -> ()
  %from_a = "mgpu.load"(%a) : (!buffer) -> !tile
  "mgpu.store"(%ones, %b) : (!tile, !buffer) -> ()
  return
}

// Another warpgroup may still be at the first.
// CHECK-LABEL: @two_warpgroups
// CHECK-SAME: mgpu.shared_bytes = 1024
func.func @two_warpgroups(%n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %ones = arith.constant dense<1.0> : !tile
  %a = "mgpu.alloc"() : () -> !buffer
  %b = "mgpu.alloc"() : () -> !buffer
  "mgpu.store"(%ones, %a) : (!tile, !buffer) -> ()
  %from_a = "mgpu.load"(%a) : (!buffer) -> !tile
  "mgpu.store"(%ones, %b) : (!tile, !buffer) -> ()
  return
}

// The next trip reads the first again.
// CHECK-LABEL: @around_a_loop
// CHECK-SAME: mgpu.shared_bytes = 1024
func.func @around_a_loop(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : !tile
  %a = "mgpu.alloc"() : () -> !buffer
  %b = "mgpu.alloc"() : () -> !buffer
  %c1 = arith.constant 1 : index
  "mgpu.store"(%ones, %a) : (!tile, !buffer) -> ()
  scf.for %i = %c1 to %n step %c1 {
    %from_a = "mgpu.load"(%a) : (!buffer) -> !tile
    "mgpu.store"(%ones, %b) : (!tile, !buffer) -> ()
  }
  return
}
