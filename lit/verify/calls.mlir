// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

func.func private @even() {
  func.call @odd() : () -> ()
  return
}
func.func private @odd() {
  // expected-error @+1 {{the call to `@even` is recursive}}
  func.call @even() : () -> ()
  return
}
func.func @k() attributes {mgpu.semantics = "lane"} {
  func.call @even() : () -> ()
  // expected-error @+1 {{`@k` is a kernel, which cannot be called}}
  func.call @k() : () -> ()
  return
}

// -----

func.func private @helper() { return }
func.func @in_region() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.inline"() ({
    // expected-error @+1 {{the call to `@helper` is not allowed: MLIR cannot resolve a call inside the region of an `mgpu` op}}
    func.call @helper() : () -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}

// -----

func.func @missing() attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{call to `@helper`, which is not a function of this module}}
  func.call @helper() : () -> ()
  return
}
