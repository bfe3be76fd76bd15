// A copy by `cp.async` is assembly that gets an address. Its source must not count as written afterwards.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes | FileCheck %s

!shared = memref<100xf32, #gpu.address_space<workgroup>>

// CHECK: mgpu.only_read = array<i32: 1>
// CHECK: cp.async
func.func @through(%out: memref<100xf32>, %x: memref<100xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !shared
  "mgpu.copy"(%x, %buffer) : (memref<100xf32>, !shared) -> ()
  "mgpu.copy"(%buffer, %out) : (!shared, memref<100xf32>) -> ()
  return
}
