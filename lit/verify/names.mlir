// A misspelt name must not pass as a frontend's own.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

func.func @ops(%x: memref<f32>, %a: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{unknown op `mgpu.stroe`; the nearest known name is `mgpu.store`}}
  "mgpu.stroe"(%a, %x) : (f32, memref<f32>) -> ()
  // expected-error @+1 {{unknown op `mgup.load`; the nearest known name is `mgpu.load`}}
  "mgup.load"(%x) : (memref<f32>) -> f32
  // expected-error @+1 {{a kernel cannot hold `vector.vscale`: vectors have a fixed size on a GPU; vectorize with fixed sizes}}
  vector.vscale
  // expected-error @+1 {{unknown attribute `clipp` on `mgpu.store`; the nearest known name is `clip`}}
  "mgpu.store"(%a, %x) {clipp} : (f32, memref<f32>) -> ()
  // expected-error @+1 {{unknown attribute `clipp` on `mgpu.store`; the nearest known name is `clip`}}
  "mgpu.store"(%a, %x) <{clipp}> : (f32, memref<f32>) -> ()
  // expected-error @+1 {{unknown attribute `clip` on `mgpu.load`}}
  "mgpu.load"(%x) {clip} : (memref<f32>) -> f32
  // expected-error @+1 {{unknown attribute `fastmth` on `arith.addf`; the nearest known name is `fastmath`}}
  arith.addf %a, %a {fastmth = #arith.fastmath<fast>} : f32
  // expected-error @+1 {{unknown attribute `mgpu.layot` on `arith.addf`; the nearest known name is `mgpu.layout`}}
  arith.addf %a, %a {mgpu.layot = #mgpu.uniform} : f32
  // expected-error @+1 {{unknown attribute `mgpu.pure` on `arith.addf`}}
  arith.addf %a, %a {mgpu.pure} : f32
  // expected-error @+1 {{unknown layout `wgma`; the nearest known name is `wgmma`}}
  arith.addf %a, %a {mgpu.layout = #mgpu.wgma} : f32
  arith.addf %a, %a {my.note = "kept"} : f32
  llvm.inline_asm {mgpu.pure} "", "" : () -> ()
  return
}
// expected-error @+1 {{unknown attribute `mgpu.thread` on `func.func`; the nearest known name is `mgpu.threads`}}
func.func @suffix() attributes {mgpu.semantics = "lane", mgpu.thread = 64} { return }
// expected-error @+1 {{unknown attribute `mpgu.threads` on `func.func`; the nearest known name is `mgpu.threads`}}
func.func @prefix() attributes {mgpu.semantics = "lane", mpgu.threads = 64} { return }
// expected-error @+1 {{unknown attribute `threads` on `func.func`; the nearest known name is `mgpu.threads`}}
func.func @bare() attributes {mgpu.semantics = "lane", threads = 64} { return }
// expected-error @+1 {{unknown attribute `mgpu.aligned` on an argument or a result}}
func.func @argument(%x: memref<f32> {mgpu.aligned}) attributes {mgpu.semantics = "lane"} { return }

// -----

// expected-error @+1 {{unknown attribute `mgpu.target` on `builtin.module`; it belongs on a kernel}}
module attributes {mgpu.target = "sm_90a"} {}

// -----

func.func @custom(%a: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{unknown op `arith.adf`; the nearest known name is `arith.addf`}}
  arith.adf %a, %a : f32
  return
}

// -----

func.func @generic(%a: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{unknown op `math.exq`; the nearest known name is `math.exp`}}
  "math.exq"(%a) : (f32) -> f32
  return
}

// -----

func.func @unquoted(%x: memref<f32>) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{`mgpu.load` is written in the generic form}}
  %v = mgpu.load %x : memref<f32>
  return
}
