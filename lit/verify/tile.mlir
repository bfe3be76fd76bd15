// RUN: mgpu-opt %s --verify-diagnostics

func.func private @tile(%v: vector<4x8xf32>, %w: vector<3x9xf32>, %row: vector<8xf32>, %at: vector<2xi32>, %big: vector<1024xf32>) {
  // expected-error @+1 {{the result of `mgpu.iota` must be a vector of integers}}
  "mgpu.iota"() {dim = 0} : () -> vector<4xf32>
  // expected-error @+1 {{`vector<4xi32>` has no dimension 1}}
  "mgpu.iota"() {dim = 1} : () -> vector<4xi32>
  // expected-error @+1 {{`mgpu.concat` needs at least one vector}}
  "mgpu.concat"() {axis = 0} : () -> vector<4xf32>
  // expected-error @+1 {{operand 1 of `mgpu.concat` must be `vector<3x8xf32>`, found `vector<3x9xf32>`}}
  "mgpu.concat"(%v, %w) {axis = 0} : (vector<4x8xf32>, vector<3x9xf32>) -> vector<7x8xf32>
  // expected-error @+1 {{the result of `mgpu.concat` must be `vector<4x16xf32>`, found `vector<8x8xf32>`}}
  "mgpu.concat"(%v, %v) {axis = 1} : (vector<4x8xf32>, vector<4x8xf32>) -> vector<8x8xf32>
  // expected-error @+1 {{`mgpu.take` takes vectors of rank 1}}
  "mgpu.take"(%v, %at) : (vector<4x8xf32>, vector<2xi32>) -> vector<2xf32>
  // expected-error @+1 {{the positions of `mgpu.take` must be `vector<2xindex>`, found `vector<2xi32>`}}
  "mgpu.take"(%row, %at) : (vector<8xf32>, vector<2xi32>) -> vector<2xf32>
  // expected-error @+1 {{`#mgpu.wgmma` does not fit `vector<4x8xf32>`: it needs rank 2, with a multiple of 64 rows}}
  "mgpu.pin"(%v) {layout = #mgpu.wgmma} : (vector<4x8xf32>) -> vector<4x8xf32>
  // expected-error @+1 {{each lane would hold 1024 elements in 1024 registers}}
  "mgpu.pin"(%big) {layout = #mgpu.lanes<same, same, same, same, same, same, same>} : (vector<1024xf32>) -> vector<1024xf32>
  // expected-error @+1 {{`mgpu.saturate` goes to a narrower float type}}
  "mgpu.saturate"(%row) : (vector<8xf32>) -> vector<8xi8>
  // expected-error @+1 {{the result of `mgpu.saturate` must be `vector<8xf16>`, found `f16`}}
  "mgpu.saturate"(%row) : (vector<8xf32>) -> f16
  // expected-error @+1 {{the result of `mgpu.warpgroup_id` must be `index`, found `i32`}}
  "mgpu.warpgroup_id"() : () -> i32
  return
}

func.func @take_outside(%never: i1, %wrong: f16) attributes {mgpu.semantics = "warpgroup"} {
  %v = arith.constant dense<1.0> : vector<4xf32>
  %at = arith.constant dense<[3, 4]> : vector<2xindex>
  // expected-error @+1 {{out of bounds: index 4 is outside the extent 4}}
  "mgpu.take"(%v, %at) : (vector<4xf32>, vector<2xindex>) -> vector<2xf32>
  // expected-error @+1 {{the fill of `mgpu.take` must be `f32`, found `f16`}}
  "mgpu.take"(%v, %at, %wrong) : (vector<4xf32>, vector<2xindex>, f16) -> vector<2xf32>
  scf.if %never {
    "mgpu.take"(%v, %at) : (vector<4xf32>, vector<2xindex>) -> vector<2xf32>
  }
  return
}
