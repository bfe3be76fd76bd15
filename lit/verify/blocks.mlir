// What block code cannot hold, and what a plan cannot say.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

func.func @k() attributes {mgpu.semantics = "block"} {
  // expected-error @+1 {{`gpu.barrier` depends on how a block's threads share the work}}
  gpu.barrier
  // expected-error @+1 {{`mgpu.warpgroup_id` depends on how a block's threads share the work}}
  %id = "mgpu.warpgroup_id"() : () -> index
  return
}

// -----

// expected-error @+1 {{under block semantics the compiler chooses `mgpu.threads`}}
func.func @k() attributes {mgpu.semantics = "block", mgpu.threads = 256} {
  return
}

// -----

// expected-error @+1 {{unknown choice `stage`; the nearest known name is `stages`}}
func.func @k() attributes {mgpu.semantics = "block", mgpu.plan = {stage = 2}} {
  return
}

// -----

// expected-error @+1 {{`warpgroups` is 5; expected 1 to 4}}
func.func @k() attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 5}} {
  return
}

// -----

func.func @k() attributes {mgpu.semantics = "block"} {
  %largest = arith.constant dense<0.0> : vector<512x512xf32>
  // expected-error @+1 {{too large for the registers}}
  %larger = arith.constant dense<0.0> : vector<513x512xf32>
  return
}
