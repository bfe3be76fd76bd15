// A buffer is in use until the hardware has finished with it, which is long after the op that names it.
// RUN: mgpu-opt %s --mgpu-allocate-shared | FileCheck %s

!x = memref<64x64xf16>
!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!b = !mgpu.barriers<1>
!tile = vector<64x64xf16>
!sum = vector<64x64xf32>
#aligned = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>, scalar<?>, scalar<?>>

// CHECK-LABEL: @product_in_flight
// CHECK-SAME: mgpu.shared_bytes = 16384 :
func.func @product_in_flight(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// CHECK-LABEL: @product_complete
// CHECK-SAME: mgpu.shared_bytes = 8192 :
func.func @product_complete(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @store_never_awaited
// CHECK-SAME: mgpu.shared_bytes = 16384 :
func.func @store_never_awaited(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @store_complete
// CHECK-SAME: mgpu.shared_bytes = 8192 :
func.func @store_complete(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  "mgpu.wait_stores"() {pending = 0, sources} : () -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @load_in_flight
// CHECK-SAME: mgpu.shared_bytes = 16512 :
func.func @load_in_flight(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  return
}

// CHECK-LABEL: @load_complete
// CHECK-SAME: mgpu.shared_bytes = 8320 :
func.func @load_complete(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// The first wait passes at once.
// CHECK-LABEL: @load_on_a_primed_barrier
// CHECK-SAME: mgpu.shared_bytes = 16512 :
func.func @load_on_a_primed_barrier(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1, primed} : () -> !b
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @private_in_turn
// CHECK-SAME: mgpu.shared_bytes = 24576 :
func.func @private_in_turn(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned, mgpu.threads = 384} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() {private} : () -> !s
  %t = "mgpu.alloc"() {private} : () -> !s
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @private_before_common
// CHECK-SAME: mgpu.shared_bytes = 24576 :
// CHECK: offset = 16384
// CHECK: offset = 0
func.func @private_before_common(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned, mgpu.threads = 256} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() {private} : () -> !s
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// A wait does not see the open group.
// CHECK-LABEL: @store_in_an_open_group
// CHECK-SAME: mgpu.shared_bytes = 16384 :
func.func @store_in_an_open_group(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  "mgpu.async_store"(%s, %x) {open} : (!s, !x) -> ()
  "mgpu.wait_stores"() {pending = 0} : () -> ()
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}
