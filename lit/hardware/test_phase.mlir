// Warps look at a barrier at different times, so they vote on what they saw.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s

// CHECK-LABEL: @warpgroup
// CHECK: bar.sync $3, 128; mbarrier.test_wait.parity{{.*}} bar.red.and.pred done, $3, 128, done;
func.func @warpgroup(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  %done = "mgpu.test_phase"(%b, %i) : (!mgpu.barriers<2>, index) -> i1
  return
}

// CHECK-LABEL: @lanes
// CHECK: bar.warp.sync -1; mbarrier.test_wait.parity{{.*}} vote.sync.all.pred
func.func @lanes(%i: index) attributes {mgpu.semantics = "lane"} {
  %b = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
  %done = "mgpu.test_phase"(%b, %i) : (!mgpu.barriers<2>, index) -> i1
  return
}
