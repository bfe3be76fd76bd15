// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-lower-to-lanes | FileCheck %s

// A ragged edge keeps the whole width, and gives the number of bytes to read.
// CHECK-LABEL: func.func @ragged
// CHECK: cp.async.cg.shared.global [$0], [$1], 16;
// CHECK: cp.async.cg.shared.global [$0], [$1], 16, $2;
// CHECK: cp.async.mbarrier.arrive
// CHECK: mbarrier.arrive.shared.b64 _, [$0];
// CHECK: mbarrier.test_wait.parity
!shared = memref<1024xf16, #gpu.address_space<workgroup>>
func.func @ragged(%x: memref<?xf16>) attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_80",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f16
  %tile = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (memref<?xf16>, index) -> memref<1024xf16>
  %buffer = "mgpu.alloc"() : () -> !shared
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  "mgpu.async_load"(%tile, %buffer, %full, %c0, %zero) : (memref<1024xf16>, !shared, !mgpu.barriers<1>, index, f16) -> ()
  "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}

// -----

!shared = memref<128xf16, #gpu.address_space<workgroup>>
func.func @stepped(%x: memref<128xf16, strided<[2]>>) attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_80", mgpu.no_copy_fallback} {
  %buffer = "mgpu.alloc"() : () -> !shared
  // expected-error @+1 {{`cp.async` cannot make this copy, because its two views have no aligned runs of 4 bytes in common}}
  "mgpu.copy"(%x, %buffer) : (memref<128xf16, strided<[2]>>, !shared) -> ()
  return
}
