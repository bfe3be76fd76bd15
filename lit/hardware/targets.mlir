// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-select-hardware

func.func @pairs() attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_80", mgpu.cluster = array<i32: 2, 1, 1>} {
  // expected-error @+1 {{a cluster of 2 blocks is not available for `sm_80`}}
  "mgpu.cluster_barrier"() : () -> ()
  return
}

// -----

// expected-error @+1 {{a cluster of 4 blocks is not available for `sm_120`}}
func.func @idle() attributes {mgpu.semantics = "lane", mgpu.target = "sm_120", mgpu.cluster = array<i32: 2, 2, 1>} {
  return
}

// -----

!shared = memref<128xf32, #gpu.address_space<workgroup>>
func.func @peer(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_89"} {
  %c0 = arith.constant 0 : index
  %own = "mgpu.alloc"() : () -> !shared
  // expected-error @+1 {{`mgpu.peer` is not available for `sm_89`}}
  %first = "mgpu.peer"(%own, %c0) : (!shared, index) -> !shared
  %v = "mgpu.load"(%first) : (!shared) -> vector<128xf32>
  "mgpu.store"(%v, %x) : (vector<128xf32>, memref<128xf32>) -> ()
  return
}

// -----

func.func @map(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.target = "sm_86"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 256 : index
  // expected-error @+1 {{`mgpu.tensor_map` is not available for `sm_86`}}
  %map = "mgpu.tensor_map"(%x, %c0, %n, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xf32>, index, index, index) -> i64
  "mgpu.tma_prefetch"(%x, %map, %c0) {axes = [0]} : (memref<256xf32>, i64, index) -> ()
  return
}

// -----

func.func @assembly() attributes {mgpu.semantics = "lane", mgpu.target = "sm_80"} {
  llvm.inline_asm has_side_effects "/* wgmma.fence */ membar.gl; // not elect.sync", "" : () -> ()
  // expected-error @+1 {{`griddepcontrol.wait` is not available for `sm_80`}}
  llvm.inline_asm has_side_effects "membar.gl;\ngriddepcontrol.wait;", "" : () -> ()
  return
}

// -----

func.func @later(%x: memref<i32>) attributes {mgpu.semantics = "lane", mgpu.target = "sm_120"} {
  llvm.inline_asm has_side_effects "griddepcontrol.wait;", "" : () -> ()
  // expected-error @+1 {{`nvvm.wgmma.fence.aligned` is not available for `sm_120`}}
  nvvm.wgmma.fence.aligned
  return
}

// -----

// expected-error @+1 {{a cluster of 16 blocks is not available for `sm_120a`}}
func.func @large() attributes {mgpu.semantics = "lane", mgpu.target = "sm_120a", mgpu.cluster = array<i32: 4, 4, 1>} {
  return
}

// -----

func.func @blackwell() attributes {mgpu.semantics = "lane", mgpu.target = "sm_100a", mgpu.cluster = array<i32: 4, 4, 1>} {
  llvm.inline_asm has_side_effects "setmaxnreg.dec.sync.aligned.u32 40;", "" : () -> ()
  // expected-error @+1 {{`nvvm.wgmma.fence.aligned` is not available for `sm_100a`}}
  nvvm.wgmma.fence.aligned
  return
}
