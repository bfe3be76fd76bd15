// A captured tile has no layout to say which lane holds what, and a captured ref would hide accesses from the barriers.
// RUN: mgpu-opt %s --mgpu-validate-inline --verify-diagnostics

func.func @k(%x: memref<4xf32>, %a: f32, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  // expected-note @+1 {{it is defined here}}
  %v = "mgpu.load"(%x) : (memref<4xf32>) -> vector<4xf32>
  %ones = arith.constant dense<1.0> : vector<4xf32>
  %address = "mgpu.address"(%x) : (memref<4xf32>) -> !llvm.ptr<1>
  "mgpu.inline"() ({
    %spread = vector.broadcast %a : f32 to vector<4xf32>
    arith.addf %spread, %ones : vector<4xf32>
    scf.if %p {
      // expected-error @+1 {{operand 1 of `arith.addf` captures a tile, `vector<4xf32>`, from outside `mgpu.inline`}}
      arith.addf %spread, %v : vector<4xf32>
    }
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  "mgpu.inline"() ({
    // expected-error @+1 {{operand 0 of `mgpu.load` captures a ref}}
    "mgpu.load"(%x) : (memref<4xf32>) -> vector<4xf32>
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  "mgpu.inline"() ({
    // expected-error @+1 {{operand 0 of `llvm.inline_asm` captures a pointer}}
    llvm.inline_asm "st.global.u32 [$0], 0;", "l" %address : (!llvm.ptr<1>) -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}
