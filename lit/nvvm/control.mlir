// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// The test at the end of a loop is made before the step is added, since the sum may wrap.
// CHECK-LABEL: llvm.func @mgpu_near_the_top
// CHECK: %[[CLAMPED:.*]] = llvm.intr.smax
// CHECK: %[[LAST:.*]] = llvm.sub %[[CLAMPED]]
// CHECK: ^[[BODY:bb[0-9]+]](%[[I:.*]]: i8):
// CHECK: %[[MORE:.*]] = llvm.icmp "slt" %[[I]], %[[LAST]]
// CHECK: llvm.cond_br %[[MORE]], ^[[BODY]]
func.func @near_the_top(%lower: i8, %upper: i8) attributes {mgpu.semantics = "lane"} {
  %step = arith.constant 100 : i8
  scf.for %i = %lower to %upper step %step : i8 {
    gpu.barrier
  }
  return
}

// CHECK-LABEL: llvm.func @mgpu_unsigned
// CHECK: llvm.intr.umax
// CHECK-COUNT-2: llvm.icmp "ult"
func.func @unsigned(%lower: i32, %upper: i32) attributes {mgpu.semantics = "lane"} {
  %step = arith.constant 3 : i32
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
// CHECK: atom.relaxed.sys.global.cas.b32
func.func @checked(%extent: index) attributes {mgpu.semantics = "lane"} {
  %at = ub.poison : index
  %outside = arith.cmpi uge, %at, %extent : index
  scf.if %outside {
    "mgpu.fault"(%at, %extent, %at) {kind = #mgpu.fault<element>} : (index, index, index) -> () loc("model.py":12:5)
  }
  return
}
