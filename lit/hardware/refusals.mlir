// Kernels that verify, and would hang or reach the wrong memory.
// RUN: mgpu-opt %s --split-input-file --mgpu-lower-to-nvvm --verify-diagnostics -o /dev/null

func.func @k() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  // expected-error @+1 {{the warpgroups' registers, [232, 232, 232], add up to 696, and the block has 504}}
  "mgpu.set_registers"() {count = 232} : () -> ()
  return
}

// -----

func.func @k() attributes {mgpu.semantics = "warpgroup"} {
  // expected-note @+1 {{the other count}}
  "mgpu.set_registers"() {count = 40} : () -> ()
  // expected-error @+1 {{warpgroup 0 may set its registers to 40 and to 48}}
  "mgpu.set_registers"() {count = 48} : () -> ()
  return
}

// -----

func.func @k(%n: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %id = "mgpu.warpgroup_id"() : () -> index
  %produces = arith.cmpi eq, %id, %c0 : index
  scf.if %produces {
    scf.for %i = %c0 to %n step %c1 {
      // expected-note @+1 {{this does not count, since it may not run}}
      "mgpu.set_registers"() {count = 40} : () -> ()
    }
  } else {
    // expected-error @+1 {{the warpgroups' registers, [168, 232, 232], add up to 632, and the block has 504}}
    "mgpu.set_registers"() {count = 232} : () -> ()
  }
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k() attributes {mgpu.semantics = "warpgroup"} {
  %s = "mgpu.alloc"() {tiling = 128} : () -> !s
  // expected-error @+1 {{`mgpu.address` needs a buffer in row-major order, and this one has a tiling}}
  %address = "mgpu.address"(%s) : (!s) -> !llvm.ptr<3>
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k(%x: memref<64x64xf16, strided<[128, 2]>>) attributes {mgpu.semantics = "warpgroup", mgpu.no_copy_fallback} {
  %s = "mgpu.alloc"() : () -> !s
  // expected-error @+1 {{the fallback to ordinary accesses is switched off}}
  "mgpu.copy"(%x, %s) : (memref<64x64xf16, strided<[128, 2]>>, !s) -> ()
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k(%p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %s = "mgpu.alloc"() : () -> !s
  %either = arith.select %p, %s, %s : !s
  // expected-error @+1 {{`mgpu.alloc` takes a whole `mgpu.alloc`, and no view of one}}
  %over = "mgpu.alloc"(%either) : (!s) -> !s
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k() attributes {mgpu.semantics = "warpgroup"} {
  %s = "mgpu.alloc"() {private} : () -> !s
  // expected-error @+1 {{a private buffer has no peers, and shares its memory only with private ones}}
  %over = "mgpu.alloc"(%s) : (!s) -> !s
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %s = "mgpu.alloc"() : () -> !s
  %peer = "mgpu.peer"(%s, %i) : (!s, index) -> !s
  // expected-error @+1 {{`mgpu.address` cannot take a peer's buffer}}
  %address = "mgpu.address"(%peer) : (!s) -> !llvm.ptr<3>
  return
}

// -----

func.func @k(%x: memref<64xf32>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %block = gpu.block_id x
  // expected-error @+1 {{a tensor map must follow from the kernel's arguments by simple arithmetic}}
  %map = "mgpu.tensor_map"(%x, %block, %i, %i) {box_extents = [64], swizzle_bytes = 0} : (memref<64xf32>, index, index, index) -> i64
  "mgpu.tma_prefetch"(%x, %map, %i) {axes = [0]} : (memref<64xf32>, i64, index) -> ()
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k(%x: memref<64x64xf16>, %i: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %a = "mgpu.alloc"() : () -> !s
  %b = "mgpu.alloc"() : () -> !s
  %either = arith.select %p, %a, %b : !s
  %map = "mgpu.tensor_map"(%x, %i, %i, %i, %i, %i) {box_extents = [64, 8], swizzle_bytes = 0}
      : (memref<64x64xf16>, index, index, index, index, index) -> i64
  // expected-error @+1 {{`mgpu.tma_store` cannot take this shared view}}
  "mgpu.tma_store"(%either, %x, %map, %i, %i) {axes = [1, 0]} : (!s, memref<64x64xf16>, i64, index, index) -> ()
  return
}

// -----

!s = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @k(%x: memref<64x64xf16>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %s = "mgpu.alloc"() : () -> !s
  %map = "mgpu.tensor_map"(%x, %i, %i, %i, %i, %i) {box_extents = [64, 8], swizzle_bytes = 0}
      : (memref<64x64xf16>, index, index, index, index, index) -> i64
  // expected-error @+1 {{`mgpu.tma_store` cannot reduce by `maxf`}}
  "mgpu.tma_store"(%s, %x, %map, %i, %i) {axes = [1, 0], reduce = #mgpu.atomic<maxf>}
      : (!s, memref<64x64xf16>, i64, index, index) -> ()
  return
}
