// An operand that must be copied first makes a product synchronous.
// RUN: mgpu-opt %s --mgpu-insert-waits --remarks --verify-diagnostics -o /dev/null

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!bytes = memref<64x64xi8, #gpu.address_space<workgroup>>
!view = memref<64x64xf16, strided<[?, ?], offset: ?>, #gpu.address_space<workgroup>>
!tall = memref<128x64xf16, #gpu.address_space<workgroup>>
!a = vector<64x64xf16>
!sum = vector<64x64xf32>

func.func @k(%i: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %a = arith.constant dense<1.0> : !a
  %zeros = arith.constant dense<0.0> : !sum

  %plain = "mgpu.alloc"() {tiling = 0} : () -> !s
  // expected-remark @+1 {{copies `b` and waits for the product, because its buffer cannot be stored in panels}}
  "mgpu.wgmma"(%a, %plain, %zeros) : (!a, !s, !sum) -> !sum

  %either = arith.select %p, %plain, %plain : !s
  // expected-remark @+1 {{because it is gathered, reshaped or a peer's, or has passed through control flow}}
  "mgpu.wgmma"(%a, %either, %zeros) : (!a, !s, !sum) -> !sum

  %tall = "mgpu.alloc"() {tiling = 128} : () -> !tall
  %odd = "mgpu.index"(%tall, %c1, %c2) {dims = #mgpu.dims<slice, all>} : (!tall, index, index) -> !view
  %any = "mgpu.index"(%tall, %i, %c1) {dims = #mgpu.dims<slice, all>} : (!tall, index, index) -> !view
  // expected-remark @+2 {{copies `a` and waits for the product, because it does not run along the last two dimensions}}
  // expected-remark @+1 {{copies `b` and waits for the product, because it is not known to start at a multiple of eight rows}}
  "mgpu.wgmma"(%odd, %any, %zeros) : (!view, !view, !sum) -> !sum

  %panels = "mgpu.alloc"() : () -> !s
  scf.for %trip = %c1 to %i step %c1 {
    %fresh = "mgpu.load"(%plain) : (!s) -> !a
    // expected-remark @+1 {{is waited for in each trip, because the next overwrites the registers of `a`}}
    "mgpu.wgmma"(%fresh, %panels, %zeros) : (!a, !s, !sum) -> !sum
    "mgpu.wgmma"(%a, %panels, %zeros) : (!a, !s, !sum) -> !sum
    "mgpu.wgmma_wait"() {pending = 2} : () -> ()
  }

  %bytes = "mgpu.alloc"() {tiling = 64} : () -> !bytes
  %counts = arith.constant dense<0> : vector<64x64xi32>
  // expected-remark @+1 {{copies `b` and waits for the product, because K is not its last dimension in memory}}
  "mgpu.wgmma"(%bytes, %bytes, %counts) : (!bytes, !bytes, vector<64x64xi32>) -> vector<64x64xi32>
  return
}
