// A lane-level op in warpgroup code would make a scalar differ between lanes, which every pass takes to be the same.
// RUN: mgpu-opt %s --verify-diagnostics

func.func private @thread() -> index {
  // expected-error @+1 {{`gpu.thread_id` is lane-level, and this is warpgroup code}}
  %t = gpu.thread_id x
  return %t : index
}

func.func private @for_lanes() attributes {mgpu.semantics = "lane"} { return }

func.func @warpgroup(%a: i32) attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{`gpu.lane_id` is lane-level}}
  gpu.lane_id
  // expected-error @+1 {{`gpu.shuffle` is lane-level}}
  gpu.shuffle xor %a, %a, %a : i32
  // expected-error @+1 {{`mgpu.redux` is lane-level}}
  "mgpu.redux"(%a) {kind = #vector.kind<add>} : (i32) -> i32
  // expected-error @+1 {{`llvm.inline_asm` is lane-level}}
  llvm.inline_asm "membar.gl;", "" : () -> ()
  // expected-note @+1 {{called from here}}
  func.call @thread() : () -> index
  // expected-error @+1 {{`@for_lanes` is declared with lane semantics, and is called under warpgroup semantics}}
  func.call @for_lanes() : () -> ()
  "mgpu.inline"() ({
    gpu.thread_id x
    // expected-error @+1 {{`mgpu.inline` is warpgroup-level, and this is lane code}}
    "mgpu.inline"() ({ "mgpu.yield"() : () -> () }) {arg_layouts = [], result_layouts = []} : () -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}

func.func @lane() attributes {mgpu.semantics = "lane", mgpu.threads = 96} {
  func.call @thread() : () -> index
  func.call @for_lanes() : () -> ()
  %v = arith.constant dense<0> : vector<128xi8>
  // expected-error @+1 {{`mgpu.pin` is warpgroup-level, and this is lane code}}
  "mgpu.pin"(%v) {layout = #mgpu.strided<1>} : (vector<128xi8>) -> vector<128xi8>
  // expected-error @+1 {{`mgpu.warpgroup_barrier` needs a block of whole warpgroups}}
  "mgpu.warpgroup_barrier"() : () -> ()
  return
}
