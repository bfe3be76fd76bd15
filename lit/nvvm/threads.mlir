// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// Warpgroups that meet from different branches need the barrier that is not `aligned`.
// CHECK-LABEL: llvm.func @mgpu_roles
// CHECK-SAME: nvvm.reqntid = array<i32: 256>
// CHECK: %[[GROUP:.*]] = nvvm.shfl.sync idx
// CHECK: llvm.cond_br
// CHECK: %[[ID:.*]] = llvm.add %[[GROUP]]
// CHECK: nvvm.barrier id = %[[ID]] number_of_threads =
// CHECK-COUNT-2: "llvm.nvvm.barrier.cta.sync.all"
func.func @roles() attributes {mgpu.semantics = "lane", mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %group = "mgpu.warpgroup_id"() : () -> index
  %first = arith.cmpi eq, %group, %c0 : index
  scf.if %first {
    "mgpu.warpgroup_barrier"() : () -> ()
    gpu.barrier
  } else {
    gpu.barrier
  }
  return
}

// CHECK-LABEL: llvm.func @mgpu_one_warpgroup
// CHECK-NEXT: nvvm.barrier0
// CHECK-NEXT: nvvm.barrier0
func.func @one_warpgroup() attributes {mgpu.semantics = "lane"} {
  "mgpu.warpgroup_barrier"() : () -> ()
  gpu.barrier
  return
}

// The grid is logical: a launch covers a part of it, from an origin that is the last parameter but one.
// CHECK-LABEL: llvm.func @mgpu_tall_grid
// CHECK-SAME: %[[ORIGIN:[a-z0-9]+]]: i64, %{{[a-z0-9]+}}: i64)
// CHECK: %[[OWN:.*]] = nvvm.read.ptx.sreg.ctaid.y
// CHECK: %[[START:.*]] = llvm.trunc %[[ORIGIN]]
// CHECK: llvm.add %[[OWN]], %[[START]]
func.func @tall_grid() attributes {mgpu.semantics = "lane"} {
  %y = gpu.block_id y
  "mgpu.print"(%y) {format = "{}"} : (index) -> ()
  return
}

// Six halves move in three words.
// CHECK-LABEL: llvm.func @mgpu_shuffle
// CHECK-COUNT-3: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl.sync
func.func @shuffle(%h: f16) attributes {mgpu.semantics = "lane"} {
  %one = arith.constant 1 : i32
  %width = arith.constant 32 : i32
  %v = vector.from_elements %h, %h, %h, %h, %h, %h : vector<6xf16>
  %other, %valid = gpu.shuffle xor %v, %one, %width : vector<6xf16>
  return
}
