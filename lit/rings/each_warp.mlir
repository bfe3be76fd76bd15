// One warp must not wait for the other three, fence for them, or leave them a phase behind.
// RUN: mgpu-opt %s --mgpu-place | FileCheck %s --check-prefix PLACED
// RUN: mgpu-opt %s --canonicalize --cse --mgpu-place | mgpu-opt --mgpu-lower-to-lanes | FileCheck %s

!shared = memref<256xf32, #gpu.address_space<workgroup>>

// PLACED-LABEL: @fenced_before_parting
// PLACED: "mgpu.store"
// PLACED-NEXT: "mgpu.proxy_fence"
// PLACED-NEXT: "mgpu.each_warp"
// PLACED-NOT: "mgpu.warpgroup_barrier"
// PLACED: "mgpu.tma_store"
func.func @fenced_before_parting(%y: memref<256xf32>, %v: f32) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>, scalar<?>>} {
  %c2 = arith.constant 2 : index
  %buffer = "mgpu.alloc"() : () -> !shared
  %tile = vector.broadcast %v : f32 to vector<256xf32>
  "mgpu.store"(%tile, %buffer) : (vector<256xf32>, !shared) -> ()
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    %chosen = arith.cmpi eq, %warp, %c2 : index
    scf.if %chosen { "mgpu.async_store"(%buffer, %y) : (!shared, memref<256xf32>) -> () }
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: @program_order
// CHECK: "mgpu.warpgroup_barrier"
// CHECK: "mgpu.write"
// CHECK: bar.warp.sync -1;
// CHECK: "mgpu.read"
// CHECK: "mgpu.warpgroup_barrier"
func.func @program_order(%y: memref<f32>, %v: f32) attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    "mgpu.store"(%v, %y) : (f32, memref<f32>) -> ()
    %back = "mgpu.load"(%y) : (memref<f32>) -> f32
    "mgpu.print"(%back) {format = "{}"} : (f32) -> ()
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}

// CHECK-LABEL: @phases
// CHECK: mbarrier.arrive.shared::cta.b64 _, [$0], 128;
// CHECK: mbarrier.try_wait
// CHECK: bar.red.or.pred
// CHECK-NOT: bar.red
func.func @phases() attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %ready = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<8>
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    %chosen = arith.cmpi eq, %warp, %c1 : index
    scf.if %chosen {
      "mgpu.arrive"(%ready, %c1) : (!mgpu.barriers<8>, index) -> ()
      "mgpu.wait"(%ready, %c1) : (!mgpu.barriers<8>, index) -> ()
    }
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}
