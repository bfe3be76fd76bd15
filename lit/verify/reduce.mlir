// RUN: mgpu-opt %s --verify-diagnostics

func.func private @redux(%a: i8, %mask: i32) {
  // expected-error @+1 {{the kind `maxnumf` does not apply to i8; those that do are add, mul, minui}}
  "mgpu.redux"(%a) {kind = #vector.kind<maxnumf>} : (i8) -> i8
  // expected-error @+1 {{the result of `mgpu.redux` must be `i8`, found `i32`}}
  "mgpu.redux"(%a) {kind = #vector.kind<add>} : (i8) -> i32
  // expected-error @+1 {{takes a mask or `across`, not both}}
  "mgpu.redux"(%a, %mask) {kind = #vector.kind<add>, across = 7} : (i8, i32) -> i8
  // expected-error @+1 {{`across` names bits of the lane number, up to 31, found 32}}
  "mgpu.redux"(%a) {kind = #vector.kind<add>, across = 32} : (i8) -> i8
  return
}

func.func private @reduce(%v: vector<4xf32>, %w: vector<5xi32>, %cell: memref<f32>, %p: i1) {
  // expected-error @+1 {{`mgpu.reduce` needs at least one vector}}
  "mgpu.reduce"() ({ "mgpu.yield"() : () -> () }) {axis = 0} : () -> ()
  // expected-error @+1 {{`vector<4xf32>` has no dimension 1}}
  "mgpu.reduce"(%v) ({ "mgpu.yield"() : () -> () }) {axis = 1} : (vector<4xf32>) -> f32
  // expected-error @+1 {{operand 1 of `mgpu.reduce` must be `vector<4xi32>`, found `vector<5xi32>`}}
  "mgpu.reduce"(%v, %w) ({ "mgpu.yield"() : () -> () }) {axis = 0} : (vector<4xf32>, vector<5xi32>) -> (f32, i32)
  // expected-error @+1 {{the results of `mgpu.reduce` must be (f32), found (vector<1xf32>)}}
  "mgpu.reduce"(%v) ({ "mgpu.yield"() : () -> () }) {axis = 0} : (vector<4xf32>) -> vector<1xf32>
  // expected-error @+1 {{the combiner's arguments of `mgpu.reduce` must be (f32, f32), found ()}}
  "mgpu.reduce"(%v) ({ "mgpu.yield"() : () -> () }) {axis = 0} : (vector<4xf32>) -> f32
  "mgpu.reduce"(%v) ({
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{the operands of `mgpu.yield` must be (f32), found (f32, f32)}}
    "mgpu.yield"(%a, %b) : (f32, f32) -> ()
  }) {axis = 0} : (vector<4xf32>) -> f32
  "mgpu.reduce"(%v) ({
  ^bb0(%a: f32, %b: f32):
    %chosen = scf.if %p -> f32 {
      scf.yield %a : f32
    } else {
      // expected-error @+1 {{the combiner of `mgpu.reduce` is pure code on scalars, and cannot hold this `mgpu.load`}}
      %loaded = "mgpu.load"(%cell) : (memref<f32>) -> f32
      scf.yield %loaded : f32
    }
    "mgpu.yield"(%chosen) : (f32) -> ()
  }) {axis = 0} : (vector<4xf32>) -> f32
  return
}

func.func private @scan(%v: vector<4xf32>, %cell: memref<f32>) {
  // expected-error @+1 {{the results of `mgpu.scan` must be (vector<4xf32>), found (f32)}}
  "mgpu.scan"(%v) ({ "mgpu.yield"() : () -> () }) {axis = 0} : (vector<4xf32>) -> f32
  // expected-error @+1 {{the combiner's arguments of `mgpu.scan` must be (f32, f32), found ()}}
  "mgpu.scan"(%v) ({ "mgpu.yield"() : () -> () }) {axis = 0} : (vector<4xf32>) -> vector<4xf32>
  "mgpu.scan"(%v) ({
  ^bb0(%a: f32, %b: f32):
    // expected-error @+1 {{the combiner of `mgpu.scan` is pure code on scalars, and cannot hold this `mgpu.load`}}
    %loaded = "mgpu.load"(%cell) : (memref<f32>) -> f32
    "mgpu.yield"(%loaded) : (f32) -> ()
  }) {axis = 0} : (vector<4xf32>) -> vector<4xf32>
  return
}
