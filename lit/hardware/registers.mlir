// PTX lets warps set their registers again only after they have met.
// RUN: mgpu-opt %s --split-input-file --mgpu-lower-to-nvvm | FileCheck %s

// CHECK-LABEL: llvm.func @mgpu_each_trip
// CHECK:      nvvm.barrier
// CHECK-NEXT: setmaxnreg.dec.sync.aligned.u32 40
// CHECK:      nvvm.barrier
// CHECK-NEXT: setmaxnreg.inc.sync.aligned.u32 232
func.func @each_trip(%n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = "mgpu.warpgroup_id"() : () -> index
  %produces = arith.cmpi eq, %id, %c0 : index
  scf.for %i = %c0 to %n step %c1 {
    scf.if %produces {
      "mgpu.set_registers"() {count = 40} : () -> ()
    } else {
      "mgpu.set_registers"() {count = 232} : () -> ()
    }
  }
  return
}

// -----

// CHECK-LABEL: llvm.func @mgpu_twice
// CHECK-NOT:  nvvm.barrier
// CHECK:      setmaxnreg.dec.sync.aligned.u32 40
// CHECK:      nvvm.barrier
// CHECK-NEXT: setmaxnreg.dec.sync.aligned.u32 40
func.func @twice(%p: i1) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  scf.if %p {
    "mgpu.set_registers"() {count = 40} : () -> ()
  }
  "mgpu.set_registers"() {count = 40} : () -> ()
  return
}
