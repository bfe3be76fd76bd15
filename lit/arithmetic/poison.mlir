// LLVM removes a bounds check on a poison index, so no op may give poison or be undefined.
// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s --implicit-check-not=overflow --implicit-check-not=exact \
// RUN:   --implicit-check-not=nnan --implicit-check-not=ninf

// CHECK: llvm.add %[[A:[^,]*]], %[[B:[^ ]*]] : i32
// CHECK: %[[LAST_BIT:.*]] = llvm.mlir.constant(31 : i32)
// CHECK: %[[AMOUNT:.*]] = llvm.and %[[B]], %[[LAST_BIT]]
// CHECK: llvm.ashr %[[A]], %[[AMOUNT]]
// CHECK: %[[ZERO:.*]] = llvm.icmp "eq" %[[B]]
// CHECK: %[[DIVISOR:.*]] = llvm.select %[[ZERO]], %{{.*}}, %[[B]]
// CHECK: llvm.udiv %[[A]], %[[DIVISOR]]
// CHECK: %[[PRODUCT:.*]] = llvm.fmul {{.*}} {fastmathFlags = #llvm.fastmath<contract>}
// CHECK: %[[INTEGER:.*]] = llvm.fptosi %[[PRODUCT]]
// CHECK: llvm.freeze %[[INTEGER]]
func.func @flags(%a: i32, %b: i32, %x: f32) attributes {mgpu.semantics = "lane", mgpu.shared_bytes = 0} {
  %sum = arith.addi %a, %b overflow<nsw, nuw> : i32
  %shifted = arith.shrsi %a, %b exact : i32
  %quotient = arith.divui %a, %b : i32
  %product = arith.mulf %x, %x fastmath<fast> : f32
  %integer = arith.fptosi %product : f32 to i32
  "mgpu.print"(%sum, %shifted, %quotient, %integer) {format = "{} {} {} {}"} : (i32, i32, i32, i32) -> ()
  return
}
