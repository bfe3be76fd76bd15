// A product or a wait in a branch counts only on the paths that run it.
// RUN: mgpu-opt %s --mgpu-insert-waits --split-input-file --verify-diagnostics | FileCheck %s

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!x = memref<64x64xf16>
!sum = vector<64x64xf32>

// CHECK-LABEL: @skipped_wait
func.func @skipped_wait(%x: !x, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  // CHECK: scf.for
  scf.for %i = %c0 to %n step %c1 {
    %a = "mgpu.load"(%x) : (!x) -> vector<64x64xf16>
    // CHECK: "mgpu.convert"(%{{.*}}) {factor
    // CHECK-NEXT: "mgpu.wgmma"
    "mgpu.wgmma"(%a, %s, %zeros) : (vector<64x64xf16>, !s, !sum) -> !sum
    scf.if %p {
      "mgpu.wgmma_wait"() {pending = 0} : () -> ()
    }
    // CHECK: "mgpu.wgmma_wait"() {{.*}} -> ()
    // CHECK-NEXT: }
    // CHECK-NEXT: "mgpu.wgmma_wait"() {pending = 0 : i64}
  }
  return
}

// CHECK-LABEL: @skipped_product
func.func @skipped_product(%y: memref<64x64xf32>, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  scf.if %p {
    "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  }
  // CHECK: "mgpu.wgmma_wait"(%{{.*}}) {{{.*}}pending = 0 : i64}
  %done = "mgpu.wgmma_wait"(%first) {pending = 1} : (!sum) -> !sum
  "mgpu.store"(%done, %y) : (!sum, memref<64x64xf32>) -> ()
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>

func.func @left_in_flight_by_a_loop(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %flying = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
    // expected-note @+1 {{the product starts here}}
    %next = "mgpu.wgmma"(%s, %s, %sum) : (!s, !s, !sum) -> !sum
    scf.yield %next : !sum
  }
  // expected-error @+1 {{uses an accumulator that it leaves in flight}}
  %done = "mgpu.wgmma_wait"(%flying) {pending = 1} : (!sum) -> !sum
  return
}
