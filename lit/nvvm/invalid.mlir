// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm --split-input-file --verify-diagnostics

// expected-error @below {{takes only flat lane code, but found a kernel of warpgroup semantics}}
func.func @too_early() attributes {mgpu.semantics = "warpgroup"} {
  return
}

// -----

func.func @checked_access(%x: memref<f32>, %v: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{takes only flat lane code, but found `mgpu.store`}}
  "mgpu.store"(%v, %x) : (f32, memref<f32>) -> ()
  return
}

// -----

func.func @narrow_redux(%v: i8) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{a form of `mgpu.redux` that the hardware lacks}}
  %sum = "mgpu.redux"(%v) {kind = #vector.kind<add>} : (i8) -> i8
  return
}
