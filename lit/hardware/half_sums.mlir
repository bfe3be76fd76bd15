// Two sums of f16 share a register. Unpacking one that is in flight would make ptxas serialise the products.
// RUN: mgpu compile %s --emit ptx | FileCheck %s
// RUN: mgpu compile %s --emit ptx --target sm_80 | FileCheck %s --check-prefix SM80

!shared = memref<64x16xf16, #gpu.address_space<workgroup>>
!square = memref<16x16xf16, #gpu.address_space<workgroup>>
!sum = vector<64x16xf16>

// CHECK: wgmma.mma_async.sync.aligned.m64n16k16.f16.f16.f16 {[[SUM:%r[0-9]+, %r[0-9]+, %r[0-9]+, %r[0-9]+]]}, a, b
// CHECK-NOT: {{mov.b32.*[{]|prmt}}
// CHECK: wgmma.wait_group.sync.aligned 0;
// SM80: mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16
func.func @repeated(%x: memref<64x16xf16>, %w: memref<16x16xf16>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = "mgpu.alloc"() : () -> !shared
  %b = "mgpu.alloc"() : () -> !square
  "mgpu.copy"(%x, %a) : (memref<64x16xf16>, !shared) -> ()
  "mgpu.copy"(%w, %b) : (memref<16x16xf16>, !square) -> ()
  %start = "mgpu.load"(%x) : (memref<64x16xf16>) -> !sum
  %flying = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %start) -> !sum {
    %next = "mgpu.wgmma"(%a, %b, %sum) : (!shared, !square, !sum) -> !sum
    "mgpu.wgmma_wait"() {pending = 1} : () -> ()
    scf.yield %next : !sum
  }
  %total = "mgpu.wgmma_wait"(%flying) {pending = 0} : (!sum) -> !sum
  "mgpu.store"(%total, %x) : (!sum, memref<64x16xf16>) -> ()
  return
}
