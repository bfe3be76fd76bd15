// An update of a block's own buffer is atomic towards a peer's only if both have the scope of the cluster.
// RUN: mgpu-opt %s --mgpu-lower-to-nvvm | FileCheck %s

// CHECK-COUNT-2: llvm.atomicrmw add {{.*}} syncscope("cluster") monotonic {{.*}} !llvm.ptr<7>, i32
// CHECK:         llvm.atomicrmw add {{.*}} syncscope("device") monotonic {{.*}} !llvm.ptr<1>, i32
!s = memref<i32, #gpu.address_space<workgroup>>
func.func @count(%x: memref<i32>, %rank: index) attributes {mgpu.semantics = "lane", mgpu.cluster = array<i32: 2, 1, 1>} {
  %one = arith.constant 1 : i32
  %own = "mgpu.alloc"() : () -> !s
  %peer = "mgpu.peer"(%own, %rank) : (!s, index) -> !s
  %a = "mgpu.atomic"(%one, %own) {kind = #mgpu.atomic<add>} : (i32, !s) -> i32
  %b = "mgpu.atomic"(%a, %peer) {kind = #mgpu.atomic<add>} : (i32, !s) -> i32
  %c = "mgpu.atomic"(%b, %x) {kind = #mgpu.atomic<add>} : (i32, memref<i32>) -> i32
  return
}
