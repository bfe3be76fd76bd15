// Whatever reads an accumulator while the tensor cores write it gets a partial sum.
// RUN: mgpu-opt %s --split-input-file --mgpu-select-hardware --verify-diagnostics -o /dev/null

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>
func.func @k(%y: memref<64x64xf32>, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  %chosen = scf.if %p -> !sum { scf.yield %zeros : !sum } else { scf.yield %first : !sum }
  // expected-error @+1 {{`mgpu.store` uses an accumulator that is still in flight}}
  "mgpu.store"(%chosen, %y) : (!sum, memref<64x64xf32>) -> ()
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>
func.func @k(%y: memref<64x64xf32>, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // expected-error @+1 {{`mgpu.wgmma_wait` uses an accumulator that it leaves in flight}}
  %early = "mgpu.wgmma_wait"(%first) {pending = 1} : (!sum) -> !sum
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>
func.func @k(%y: memref<64x64xf32>, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  // expected-error @+1 {{`mgpu.wgmma` uses an accumulator in flight that is also needed elsewhere}}
  %second = "mgpu.wgmma"(%s, %s, %first) : (!s, !s, !sum) -> !sum
  %both:2 = "mgpu.wgmma_wait"(%first, %second) {pending = 0} : (!sum, !sum) -> (!sum, !sum)
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>
func.func @k(%y: memref<64x64xf32>, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  scf.for %i = %n to %n step %n {
    // expected-error @+1 {{`mgpu.wgmma` uses an accumulator in flight that is also needed elsewhere}}
    %again = "mgpu.wgmma"(%s, %s, %first) : (!s, !s, !sum) -> !sum
  }
  return
}

// -----

// These are in order.
!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!sum = vector<64x64xf32>
func.func @k(%y: memref<64x64xf32>, %n: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : !sum
  %s = "mgpu.alloc"() : () -> !s
  %first = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  %other = "mgpu.wgmma"(%s, %s, %zeros) : (!s, !s, !sum) -> !sum
  %done = "mgpu.wgmma_wait"(%first) {pending = 1} : (!sum) -> !sum
  %either = scf.if %p -> !sum {
    %more = "mgpu.wgmma"(%s, %s, %other) : (!s, !s, !sum) -> !sum
    scf.yield %more : !sum
  } else {
    scf.yield %other : !sum
  }
  %last = "mgpu.wgmma_wait"(%either) {pending = 0} : (!sum) -> !sum
  return
}
