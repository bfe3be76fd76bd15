// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// ptxas unrolls a loop only if it tests the counter after the step is added.
// CHECK-LABEL: llvm.func @mgpu_constant_step
// CHECK: ^[[BODY:bb[0-9]+]](%[[I:.*]]: i64):
// CHECK: %[[NEXT:.*]] = llvm.add %[[I]]
// CHECK: %[[MORE:.*]] = llvm.icmp "ne" %[[NEXT]]
// CHECK: llvm.cond_br %[[MORE]], ^[[BODY]]
func.func @constant_step(%lower: index, %upper: index) attributes {mgpu.semantics = "lane"} {
  %step = arith.constant 100 : index
  scf.for %i = %lower to %upper step %step {
    gpu.barrier
  }
  return
}

// A step that is not known costs no division.
// CHECK-LABEL: llvm.func @mgpu_unsigned
// CHECK-NOT: div
// CHECK: llvm.intr.umax
// CHECK-COUNT-2: llvm.icmp "ult"
func.func @unsigned(%lower: i32, %upper: i32, %step: i32) attributes {mgpu.semantics = "lane"} {
  scf.for unsigned %i = %lower to %upper step %step : i32 {
    gpu.barrier
  }
  return
}

// LLVM would delete a check of poison. A fault is a cold branch without a call, and its site is on the function.
// CHECK-LABEL: llvm.func @mgpu_checked
// CHECK-SAME: mgpu.fault_sites = {{\[\[}}#mgpu.fault<element>, "", "model.py", 12, 5]]
// CHECK-NOT: poison
// CHECK: llvm.cond_br %{{.*}} weights([1, 1048576])
// CHECK-NOT: llvm.call
// CHECK: atom.relaxed.gpu.global.cas.b32
func.func @checked(%extent: index) attributes {mgpu.semantics = "lane"} {
  %at = ub.poison : index
  %outside = arith.cmpi uge, %at, %extent : index
  scf.if %outside {
    "mgpu.fault"(%at, %extent, %at) {kind = #mgpu.fault<element>} : (index, index, index) -> () loc("model.py":12:5)
  }
  return
}
