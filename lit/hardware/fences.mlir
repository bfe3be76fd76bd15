// TMA and the tensor cores can overtake an ordinary read or write that no fence follows; a needless fence stalls them.
// RUN: mgpu-opt %s --mgpu-insert-barriers --mgpu-insert-barriers \
// RUN:   | FileCheck %s --implicit-check-not mgpu.warpgroup_barrier --implicit-check-not mgpu.proxy_fence

!x = memref<64x64xf16>
!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!b = !mgpu.barriers<1>
!tile = vector<64x64xf16>
!sum = vector<64x64xf32>
#aligned = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>, scalar<?>, scalar<?>>

// CHECK-LABEL: @written_then_multiplied
func.func @written_then_multiplied(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// CHECK-LABEL: @written_then_stored
func.func @written_then_stored(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.tma_store
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  return
}

// CHECK-LABEL: @global_memory_written_then_fetched
func.func @global_memory_written_then_fetched(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %x) : (!tile, !x) -> ()
  // CHECK: "mgpu.proxy_fence"() {global}
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.tma_load
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  // CHECK: "mgpu.wait"
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  return
}

// A read may still be queued.
// CHECK-LABEL: @read_then_overwritten
func.func @read_then_overwritten(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %s = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  // CHECK: mgpu.load
  %read = "mgpu.load"(%s) : (!s) -> !tile
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.tma_load
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  // CHECK: "mgpu.wait"
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  return
}

// Each warp has waited for itself.
// CHECK-LABEL: @fetched_then_used
func.func @fetched_then_used(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  // CHECK: mgpu.tma_load
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  // CHECK: "mgpu.wait"
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.load
  %read = "mgpu.load"(%s) : (!s) -> !tile
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// A warp's wait says nothing of the other three.
// CHECK-LABEL: @multiplied_then_overwritten
func.func @multiplied_then_overwritten(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @stored_then_read_back
func.func @stored_then_read_back(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.tma_store
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  // CHECK: mgpu.wait_stores
  "mgpu.wait_stores"() {pending = 0} : () -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.load
  %read = "mgpu.load"(%x) : (!x) -> !tile
  return
}

// CHECK-LABEL: @stored_then_reused
func.func @stored_then_reused(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.tma_store
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  // CHECK: mgpu.wait_stores
  "mgpu.wait_stores"() {pending = 0, sources} : () -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  return
}

// Whoever waits may start the hardware.
// CHECK-LABEL: @handed_over
func.func @handed_over(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: mgpu.arrive
  "mgpu.arrive"(%b, %i) : (!b, index) -> ()
  // CHECK: "mgpu.wait"
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// CHECK-LABEL: @barrier_of_the_block
func.func @barrier_of_the_block(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: gpu.barrier
  gpu.barrier
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// CHECK-LABEL: @once_before_a_loop
func.func @once_before_a_loop(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  // CHECK: "mgpu.proxy_fence"() :
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: scf.for
  scf.for %trip = %i to %n step %n {
    // CHECK: "mgpu.wgmma"
    %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  }
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}

// CHECK-LABEL: @between_trips
func.func @between_trips(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: scf.for
  scf.for %trip = %i to %n step %n {
    // CHECK: "mgpu.proxy_fence"() :
    // CHECK: mgpu.warpgroup_barrier
    // CHECK: "mgpu.wgmma"
    %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
    // CHECK: mgpu.wgmma_wait
    "mgpu.wgmma_wait"() {pending = 0} : () -> ()
    // CHECK: mgpu.warpgroup_barrier
    // CHECK: mgpu.store
    "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
  }
  return
}

// CHECK-LABEL: @in_some_trips
func.func @in_some_trips(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: scf.for
  scf.for %trip = %i to %n step %n {
    // CHECK: "mgpu.wgmma"
    %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
    // CHECK: mgpu.wgmma_wait
    "mgpu.wgmma_wait"() {pending = 0} : () -> ()
    %first = arith.cmpi eq, %trip, %i : index
    // CHECK: scf.if
    scf.if %first {
      // CHECK: mgpu.warpgroup_barrier
      // CHECK: mgpu.store
      "mgpu.store"(%ones, %s) : (!tile, !s) -> ()
      // CHECK-NEXT: "mgpu.proxy_fence"() :
      // CHECK-NEXT: mgpu.warpgroup_barrier
      // CHECK-NEXT: }
    }
  }
  return
}

// CHECK-LABEL: @another_buffer
func.func @another_buffer(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %ones = arith.constant dense<1.0> : !tile
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %t = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.store
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  // CHECK: "mgpu.wgmma"
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // CHECK: mgpu.wgmma_wait
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  // This keeps the two buffers apart.
  "mgpu.store"(%ones, %t) : (!tile, !s) -> ()
  return
}

// CHECK-LABEL: @global_memory_read_then_stored
func.func @global_memory_read_then_stored(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: mgpu.load
  %read = "mgpu.load"(%x) : (!x) -> !tile
  // CHECK: "mgpu.proxy_fence"() {global}
  // CHECK: mgpu.warpgroup_barrier
  // CHECK: mgpu.tma_store
  "mgpu.async_store"(%s, %x) : (!s, !x) -> ()
  return
}

// CHECK-LABEL: @released_in_lane_code
func.func @released_in_lane_code(%x: !x, %i: index, %n: index) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %s = "mgpu.alloc"() : () -> !s
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  // CHECK: mgpu.tma_load
  "mgpu.async_load"(%x, %s, %b, %i) : (!x, !s, !b, index) -> ()
  "mgpu.wait"(%b, %i) : (!b, index) -> ()
  // CHECK: mgpu.inline
  "mgpu.inline"(%s, %i) ({
  ^bb0(%buffer: !s, %at: index):
    %cell = "mgpu.index"(%buffer, %at, %at) {dims = #mgpu.dims<at, at>} : (!s, index, index) -> memref<f16, strided<[], offset: ?>, #gpu.address_space<workgroup>>
    // CHECK: mgpu.load
    %read = "mgpu.load"(%cell) : (memref<f16, strided<[], offset: ?>, #gpu.address_space<workgroup>>) -> f16
    // CHECK: "mgpu.proxy_fence"() :
    // CHECK-NEXT: mgpu.arrive
    "mgpu.arrive"(%b, %at) : (!b, index) -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [#mgpu.ref, #mgpu.uniform], result_layouts = []} : (!s, index) -> ()
  return
}
