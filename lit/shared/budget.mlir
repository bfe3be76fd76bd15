// A kernel that needs more shared memory than a block has would only fail at its launch, with no line to look at.
// RUN: mgpu-opt %s --mgpu-allocate-shared --split-input-file --verify-diagnostics -o /dev/null

!buffer = memref<32768xf32, #gpu.address_space<workgroup>>
// expected-error @+1 {{this kernel needs 262144 bytes of shared memory, and a block has 232448}}
func.func @k() attributes {mgpu.semantics = "lane"} {
  // expected-note @+1 {{131072 bytes here}}
  %a = "mgpu.alloc"() : () -> !buffer
  // expected-note @+1 {{131072 bytes here}}
  %b = "mgpu.alloc"() : () -> !buffer
  %p = "mgpu.address"(%a) : (!buffer) -> !llvm.ptr<3>
  %q = "mgpu.address"(%b) : (!buffer) -> !llvm.ptr<3>
  llvm.inline_asm has_side_effects "", "r,r" %p, %q : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()
  return
}

// -----

// expected-error @+1 {{this kernel needs 200000 bytes of shared memory, and a block has 101376}}
func.func @lowered_for_another() attributes {mgpu.semantics = "lane", mgpu.shared_bytes = 200000, mgpu.target = "sm_86"} {
  return
}
