// Other compilers write these in code on registers.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-import-upstream | FileCheck %s
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-lower-to-nvvm | FileCheck %s --check-prefix NVVM

// CHECK-LABEL: @in_registers
// CHECK: dense<[3, 0]>
// CHECK: llvm.inline_asm "fence.acq_rel.cta;", "" : () -> ()
// CHECK: "mgpu.concat"
// CHECK: "mgpu.take"
// NVVM-LABEL: @mgpu_in_registers
// NVVM: fence.acq_rel.cta;
// NVVM-NOT: nvvm.{{shfl|barrier}}
func.func @in_registers(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<256xf32>) -> vector<256xf32>
  %r = "mgpu.inline"(%v) ({
  ^bb0(%own: vector<2xf32>):
    %nothing = llvm.inline_asm "fence.acq_rel.cta;", "" : () -> !llvm.void
    %negated = arith.negf %own : vector<2xf32>
    %picked = vector.shuffle %own, %negated [3, -1] : vector<2xf32>, vector<2xf32>
    "mgpu.yield"(%picked) : (vector<2xf32>) -> ()
  }) {arg_layouts = [#mgpu.strided<2>], result_layouts = [#mgpu.strided<2>]} : (vector<256xf32>) -> vector<256xf32>
  "mgpu.store"(%r, %x) : (vector<256xf32>, memref<256xf32>) -> ()
  return
}

// -----

// CHECK-LABEL: @rows_of_a_tile
// CHECK-NOT: "mgpu.concat"
// CHECK: "mgpu.take"
// NVVM-LABEL: @mgpu_rows_of_a_tile
func.func @rows_of_a_tile(%x: memref<2x128xf32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<2x128xf32>) -> vector<2x128xf32>
  %r = vector.shuffle %v, %v [1, 0] : vector<2x128xf32>, vector<2x128xf32>
  "mgpu.store"(%r, %x) : (vector<2x128xf32>, memref<2x128xf32>) -> ()
  return
}

// -----

func.func @void_is_no_value() attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{this assembly gives `!llvm.void`, which cannot be used}}
  %nothing = llvm.inline_asm "", "" : () -> !llvm.void
  "mgpu.print"(%nothing) {format = "{}"} : (!llvm.void) -> ()
  return
}
