// Flat lane code is valid input, and its addresses rely on where its buffers are.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --mgpu-lower-to-nvvm -o /dev/null
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --mgpu-allocate-shared | FileCheck %s

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>

// CHECK: mgpu.shared_bytes = 16384 :
func.func @k() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() {private} : () -> !s
  %flying = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  "mgpu.wgmma_wait"() {pending = 0} : () -> ()
  return
}
