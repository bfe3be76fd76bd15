// Without `wgmma` a product is an ordinary read by all warps: it needs barriers on both sides, and no fence or wait.
// RUN: mgpu-opt %s --mgpu-insert-barriers \
// RUN:   | FileCheck %s --implicit-check-not mgpu.warpgroup_barrier --implicit-check-not mgpu.proxy_fence
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s --check-prefix LANES --implicit-check-not wgmma

!s = memref<16x24xf16, #gpu.address_space<workgroup>>
!a = vector<64x16xf16>
!b = vector<16x24xf16>
!sum = vector<64x24xf32>

// CHECK: "mgpu.store"
// CHECK: mgpu.warpgroup_barrier
// CHECK: "mgpu.wgmma"
// CHECK: "mgpu.wgmma_wait"
// CHECK: mgpu.warpgroup_barrier
// CHECK: "mgpu.store"

// LANES: ldmatrix.sync.aligned.m8n8.x4.trans
// LANES-COUNT-2: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// LANES: ldmatrix.sync.aligned.m8n8.x2.trans
// LANES: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
func.func @k(%y: memref<64x24xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_80"} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<2.0> : !b
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  "mgpu.store"(%b, %s) : (!b, !s) -> ()
  %flying = "mgpu.wgmma"(%a, %s, %zeros) : (!a, !s, !sum) -> !sum
  %sum = "mgpu.wgmma_wait"(%flying) {pending = 0} : (!sum) -> !sum
  "mgpu.store"(%b, %s) : (!b, !s) -> ()
  "mgpu.store"(%sum, %y) : (!sum, memref<64x24xf32>) -> ()
  return
}
