// Upstream's inliner skips a helper that holds an mgpu op.
// RUN: mgpu-opt %s --mgpu-inline-helpers --mgpu-check-kernels --split-input-file --verify-diagnostics --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not="call @" --implicit-check-not=private

!shared = memref<8xf32, #gpu.address_space<workgroup>>
func.func private @buffer() -> !shared {
  %buffer = "mgpu.alloc"() : () -> !shared loc("alloc":1:1)
  return %buffer : !shared
}
func.func private @stage(%x: memref<8xf32>, %n: index) -> (!shared, index) {
  %buffer = func.call @buffer() : () -> !shared loc("stage":2:1)
  %c1 = arith.constant 1 : index
  scf.for %i = %c1 to %n step %c1 {
    "mgpu.copy"(%x, %buffer) {clip} : (memref<8xf32>, !shared) -> ()
  }
  return %buffer, %n : !shared, index
}
func.func private @unused() { return }

// Each call has a buffer of its own, and a location that leads back to the kernel.
// CHECK-LABEL: func.func @k
// CHECK-SAME: (%[[X:.*]]: memref<8xf32> {{.*}}, %[[N:.*]]: index
// CHECK: %[[FIRST:.*]] = "mgpu.alloc"() {{.*}} loc(callsite("alloc":1:1 at callsite("stage":2:1 at "kernel":3:1)))
// CHECK: scf.for {{.*}} to %[[N]]
// CHECK-NEXT: "mgpu.copy"(%[[X]], %[[FIRST]]) {clip}
// CHECK: %[[SECOND:.*]] = "mgpu.alloc"() {{.*}} at "kernel":4:1)))
// CHECK: scf.for {{.*}} to %[[N]]
// CHECK-NEXT: "mgpu.copy"(%[[X]], %[[SECOND]]) {clip}
// CHECK: "mgpu.copy"(%[[FIRST]], %[[X]])
func.func @k(%x: memref<8xf32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %first, %same = func.call @stage(%x, %n) : (memref<8xf32>, index) -> (!shared, index) loc("kernel":3:1)
  %second:2 = func.call @stage(%x, %same) : (memref<8xf32>, index) -> (!shared, index) loc("kernel":4:1)
  "mgpu.copy"(%first, %x) : (!shared, memref<8xf32>) -> ()
  return
}

// -----

func.func private @loop(%step: index) {
  // expected-error @+1 {{the step of `scf.for` must be positive, found 0}}
  scf.for %i = %step to %step step %step {}
  return
}
func.func @zero_step() attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  // expected-note @+1 {{called from here}}
  func.call @loop(%c0) : (index) -> ()
  return
}

// -----

func.func private @sleep(%time: i32) {
  // expected-error @+1 {{operand 0 has the constraint `n`, but is not an integer constant}}
  llvm.inline_asm "nanosleep.u32 $0;", "n" %time : (i32) -> ()
  return
}
func.func @immediate(%time: i32) attributes {mgpu.semantics = "lane"} {
  %c9 = arith.constant 9 : i32
  func.call @sleep(%c9) : (i32) -> ()
  // expected-note @+1 {{called from here}}
  func.call @sleep(%time) : (i32) -> ()
  return
}
