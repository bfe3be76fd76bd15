// A kernel holds only what its stage allows, so that no pass meets an op that an earlier one should have removed.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a kernel at the stage `flat` has lane semantics}}
func.func @too_early() attributes {mgpu.semantics = "warpgroup", mgpu.stage = "flat", mgpu.shared_bytes = 0} {
  return
}

// -----

func.func @checked_access(%x: memref<f32>, %v: f32) attributes {mgpu.semantics = "lane", mgpu.stage = "flat", mgpu.shared_bytes = 0} {
  // expected-error @below {{a kernel at the stage `flat` cannot hold this `mgpu.store`}}
  "mgpu.store"(%v, %x) : (f32, memref<f32>) -> ()
  return
}

// -----

func.func @no_offset() attributes {mgpu.semantics = "warpgroup", mgpu.stage = "placed", mgpu.shared_bytes = 0} {
  // expected-error @below {{a kernel at the stage `placed` cannot hold this `mgpu.alloc`}}
  %buffer = "mgpu.alloc"() : () -> memref<4xf32, #gpu.address_space<workgroup>>
  return
}

// -----

func.func @not_selected(%x: memref<4xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.stage = "selected"} {
  %buffer = "mgpu.alloc"() : () -> memref<4xf32, #gpu.address_space<workgroup>>
  // expected-error @below {{a kernel at the stage `selected` cannot hold this `mgpu.copy`}}
  "mgpu.copy"(%x, %buffer) : (memref<4xf32>, memref<4xf32, #gpu.address_space<workgroup>>) -> ()
  return
}

// -----

func.func private @helper() {
  return
}

func.func @not_inlined() attributes {mgpu.semantics = "warpgroup", mgpu.stage = "inlined"} {
  // expected-error @below {{a kernel at the stage `inlined` cannot hold this `func.call`}}
  func.call @helper() : () -> ()
  return
}

// -----

// expected-error @below {{unknown stage `plased`}}
func.func @misspelt() attributes {mgpu.semantics = "warpgroup", mgpu.stage = "plased"} {
  return
}
