// An arrival of the block's scope overtakes a store to a peer; one of the cluster's scope waits for the whole GPU.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s

!s = memref<128xf32, #gpu.address_space<workgroup>>
!b = !mgpu.barriers<1>

// CHECK-LABEL: @after_a_global_store
func.func @after_a_global_store(%y: memref<f32>, %v: f32, %i: index) attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
  %all = "mgpu.barriers"() {arrivals = 1} : () -> !b
  %shared = "mgpu.barriers"() {arrivals = 1} : () -> !b
  "mgpu.store"(%v, %y) : (f32, memref<f32>) -> ()
  // CHECK: mbarrier.arrive.release.cluster.shared::cluster
  "mgpu.arrive"(%all, %i, %i) : (!b, index, index) -> ()
  // CHECK: mbarrier.arrive.shared::cluster
  "mgpu.arrive"(%shared, %i, %i) {shared_only} : (!b, index, index) -> ()
  // CHECK: try_wait.parity.acquire.cluster
  "mgpu.wait"(%all, %i) : (!b, index) -> ()
  // CHECK: try_wait.parity.shared::cta
  "mgpu.wait"(%shared, %i) : (!b, index) -> ()
  return
}

// CHECK-LABEL: @after_a_store_to_a_peer
func.func @after_a_store_to_a_peer(%i: index) attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
  %ones = arith.constant dense<1.0> : vector<128xf32>
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !b
  %own = "mgpu.alloc"() : () -> !s
  %peers = "mgpu.peer"(%own, %i) : (!s, index) -> !s
  "mgpu.store"(%ones, %peers) : (vector<128xf32>, !s) -> ()
  // CHECK: mbarrier.arrive.release.cluster.shared::cluster
  "mgpu.arrive"(%b, %i, %i) {shared_only} : (!b, index, index) -> ()
  return
}
