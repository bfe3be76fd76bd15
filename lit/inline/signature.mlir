// RUN: mgpu-opt %s --mgpu-validate-inline --verify-diagnostics

!tile = vector<64x16xf32>
func.func private @operands(%v: !tile, %a: f32, %x: memref<8xf32>) {
  // expected-error @+1 {{`mgpu.inline` has 1 operand, but `arg_layouts` lists 0}}
  "mgpu.inline"(%a) ({ ^bb0(%b: f32): "mgpu.yield"() : () -> () }) {arg_layouts = [], result_layouts = []} : (f32) -> ()
  // expected-error @+1 {{`mgpu.inline` has 1 operand, but the body takes 0; expected (vector<8xf32>)}}
  "mgpu.inline"(%v) ({ "mgpu.yield"() : () -> () }) {arg_layouts = [#mgpu.wgmma], result_layouts = []} : (!tile) -> ()
  // expected-error @+1 {{operand 0 is `vector<64x16xf32>` in the layout `#mgpu.wgmma`: expected `vector<8xf32>` in the body, but the body takes `vector<4xf32>`}}
  "mgpu.inline"(%v) ({ ^bb0(%b: vector<4xf32>): "mgpu.yield"() : () -> () })
      {arg_layouts = [#mgpu.wgmma], result_layouts = []} : (!tile) -> ()
  // expected-error @+1 {{operand 1 is `f32` in the layout `#mgpu.uniform`: expected `f32` in the body, but the body takes `i32`}}
  "mgpu.inline"(%x, %a) ({ ^bb0(%y: memref<8xf32>, %b: i32): "mgpu.yield"() : () -> () })
      {arg_layouts = [#mgpu.ref, #mgpu.uniform], result_layouts = []} : (memref<8xf32>, f32) -> ()
  // expected-error @+1 {{`#mgpu.strided<16>`, but it needs a multiple of 2048 elements, and there are 1024}}
  "mgpu.inline"(%v) ({ ^bb0(%b: vector<8xf32>): "mgpu.yield"() : () -> () })
      {arg_layouts = [#mgpu.strided<16>], result_layouts = []} : (!tile) -> ()
  // expected-error @+1 {{`#mgpu.uniform`, but that is for scalars; a vector takes}}
  "mgpu.inline"(%v) ({ ^bb0(%b: !tile): "mgpu.yield"() : () -> () }) {arg_layouts = [#mgpu.uniform], result_layouts = []} : (!tile) -> ()
  // expected-error @+1 {{`#mgpu.ref`, but that is for memrefs; a scalar takes `#mgpu.uniform`}}
  "mgpu.inline"(%a) ({ ^bb0(%b: f32): "mgpu.yield"() : () -> () }) {arg_layouts = [#mgpu.ref], result_layouts = []} : (f32) -> ()
  // expected-error @+1 {{`#mgpu.wgmma`, but that is for vectors; a memref takes `#mgpu.ref`}}
  "mgpu.inline"(%x) ({ ^bb0(%y: memref<8xf32>): "mgpu.yield"() : () -> () })
      {arg_layouts = [#mgpu.wgmma], result_layouts = []} : (memref<8xf32>) -> ()
  // Six lane bits along the rows, and one that makes copies.
  "mgpu.inline"(%v) ({ ^bb0(%row: vector<16xf32>): "mgpu.yield"() : () -> () })
      {arg_layouts = [#mgpu.lanes<d0<1>, d0<2>, d0<4>, d0<8>, d0<16>, d0<32>, same>], result_layouts = []} : (!tile) -> ()
  return
}

func.func private @results(%a: f32) {
  // expected-error @+1 {{`mgpu.inline` has 1 result, but `result_layouts` lists 0}}
  "mgpu.inline"() ({ "mgpu.yield"(%a) : (f32) -> () }) {arg_layouts = [], result_layouts = []} : () -> f32
  "mgpu.inline"() ({
    // expected-error @+1 {{`mgpu.inline` has 1 result, but the body yields 2; expected (f32)}}
    "mgpu.yield"(%a, %a) : (f32, f32) -> ()
  }) {arg_layouts = [], result_layouts = [#mgpu.uniform]} : () -> f32
  // expected-error @+1 {{result 0 is `vector<64x16xf32>` in the layout `#mgpu.strided<2>`: expected `vector<8xf32>` in the body, but the body yields `f32`}}
  "mgpu.inline"() ({ "mgpu.yield"(%a) : (f32) -> () }) {arg_layouts = [], result_layouts = [#mgpu.strided<2>]} : () -> !tile
  // expected-error @+1 {{result 0 is `memref<f32>` in the layout `#mgpu.ref`, which is for operands only}}
  "mgpu.inline"() ({ "mgpu.yield"(%a) : (f32) -> () }) {arg_layouts = [], result_layouts = [#mgpu.ref]} : () -> memref<f32>
  return
}
