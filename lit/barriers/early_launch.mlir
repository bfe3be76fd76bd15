// A kernel that may start early would read what the kernel before it has yet to write.
// RUN: mgpu-opt %s --mgpu-insert-barriers --mgpu-insert-barriers | FileCheck %s --implicit-check-not mgpu.await_previous_kernel

!x = memref<f32>

// CHECK-LABEL: @skips_the_wait
func.func @skips_the_wait(%x: !x, %y: !x, %waits: i1) attributes {mgpu.semantics = "warpgroup"} {
  // CHECK: scf.if
  scf.if %waits {
    // CHECK-NEXT: mgpu.await_previous_kernel
    "mgpu.await_previous_kernel"() : () -> ()
  }
  // CHECK: mgpu.await_previous_kernel
  // CHECK-NEXT: mgpu.load
  %v = "mgpu.load"(%x) : (!x) -> f32
  "mgpu.store"(%v, %y) : (f32, !x) -> ()
  return
}

// CHECK-LABEL: @vouches_for_reads
func.func @vouches_for_reads(%x: !x, %y: !x) attributes {mgpu.semantics = "lane"} {
  // CHECK: mgpu.load
  %v = "mgpu.load"(%x) : (!x) -> f32
  // CHECK: mgpu.await_previous_kernel
  // CHECK-NEXT: mgpu.store
  "mgpu.store"(%v, %y) : (f32, !x) -> ()
  // CHECK: "mgpu.await_previous_kernel"() {early_reads}
  "mgpu.await_previous_kernel"() {early_reads} : () -> ()
  return
}
