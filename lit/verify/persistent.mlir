// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the cluster of a persistent kernel lies along x, found [1, 2, 1]}}
func.func @tall() attributes {mgpu.semantics = "warpgroup", mgpu.persistent, mgpu.cluster = array<i32: 1, 2, 1>} { return }
// expected-error @+1 {{a kernel with `mgpu.only_first` cannot be persistent}}
func.func @once() attributes {mgpu.semantics = "warpgroup", mgpu.persistent, mgpu.only_first = "block"} { return }
// expected-error @+1 {{`mgpu.persistent` of `func.func`: expected no value, found `false`}}
func.func @flag() attributes {mgpu.semantics = "warpgroup", mgpu.persistent = false} { return }
// expected-error @+1 {{expected `even_x`, `even_y` or `few`, found `even_z`}}
func.func @facts() attributes {mgpu.semantics = "warpgroup", mgpu.facts = #mgpu.facts<grid<few, even_z>>} { return }

func.func @plain() attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{`mgpu.logical_grid` belongs in the body of a kernel with `mgpu.persistent`}}
  %x = "mgpu.logical_grid"() {dim = 0} : () -> index
  return
}

func.func @axes() attributes {mgpu.semantics = "warpgroup", mgpu.persistent} {
  // expected-error @+1 {{`dim` of `mgpu.logical_grid` must be 0, 1 or 2, found 3}}
  %w = "mgpu.logical_grid"() {dim = 3} : () -> index
  // expected-error @+1 {{the result of `mgpu.logical_grid` must be `index`, found `i32`}}
  %x = "mgpu.logical_grid"() {dim = 0} : () -> i32
  return
}
