// MLIR checks nothing of an unregistered op, nor the order of the ops in its regions.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

func.func @declared(%x: memref<f32>, %a: f32) attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{`mgpu.load` takes the operands (view, [fill]), found 0}}
  "mgpu.load"() : () -> f32
  // expected-error @+1 {{`mgpu.load` takes the operands (view, [fill]), found 3}}
  "mgpu.load"(%x, %a, %a) : (memref<f32>, f32, f32) -> f32
  // expected-error @+1 {{operand 0 (`value`) of `mgpu.store` must be a scalar or a vector, found `memref<f32>`}}
  "mgpu.store"(%x, %a) : (memref<f32>, f32) -> ()
  // expected-error @+1 {{`mgpu.load` has one result, found 0}}
  "mgpu.load"(%x) : (memref<f32>) -> ()
  // expected-error @+1 {{the number of regions of `mgpu.load` must be 0, found 1}}
  "mgpu.load"(%x) ({}) : (memref<f32>) -> f32
  // expected-error @+1 {{`mgpu.index` needs the attribute `dims`}}
  "mgpu.index"(%x) : (memref<f32>) -> memref<f32>
  // expected-error @+1 {{attribute `clip` of `mgpu.store`: expected no value, found `false`}}
  "mgpu.store"(%a, %x) {clip = false} : (f32, memref<f32>) -> ()
  // expected-error @+1 {{`mgpu.yield` must be the last op in the region of an `mgpu` op}}
  "mgpu.yield"() : () -> ()
  return
}

func.func @regions(%a: f32) attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{a region of `mgpu.inline` must have one block, found 0}}
  "mgpu.inline"() ({}) {arg_layouts = [], result_layouts = []} : () -> ()
  // expected-error @+1 {{a region of `mgpu.inline` must end in `mgpu.yield`, found `arith.negf`}}
  "mgpu.inline"() ({
    arith.negf %a : f32
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  // expected-error @+1 {{must end in `mgpu.yield`, found an empty block}}
  "mgpu.inline"() ({
  ^bb0:
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  "mgpu.inline"() ({
    // expected-error @+1 {{operand 0 of `arith.negf` does not dominate this use}}
    %early = arith.negf %late : f32
    // expected-note @+1 {{it is defined here}}
    %late = arith.negf %a : f32
    // expected-error @+1 {{operand 1 of `arith.addf` does not dominate this use}}
    %itself = arith.addf %a, %itself : f32
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}

// expected-error @+1 {{a region of `func.func` must end in `func.return`, found `mgpu.store`}}
func.func @no_return(%x: memref<f32>, %a: f32) attributes {mgpu.semantics = "lane"} {
  "mgpu.store"(%a, %x) : (f32, memref<f32>) -> ()
}

// expected-error @+1 {{a region of `func.func` must have one block, found 2}}
func.func @branches() attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{`mgpu.warpgroup_barrier` takes no successors}}
  "mgpu.warpgroup_barrier"()[^next] : () -> ()
^next:
  return
}

// -----

func.func private @upstream(%x: memref<4xf32>, %n: index, %v: vector<4x4xf32>, %row: vector<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %back = arith.constant -1 : index
  // expected-error @+1 {{the step of `scf.for` must be positive, found 0}}
  scf.for %i = %c0 to %n step %c0 {}
  // expected-error @+1 {{the step of `scf.for` must be positive, found -1}}
  scf.for %i = %n to %c0 step %back {}
  scf.for %i = %c0 to %n step %n {}
  // expected-error @+1 {{`memref<4xf32>` has no dimension 1}}
  memref.dim %x, %c1 : memref<4xf32>
  // expected-error @+1 {{`arith.bitcast` works on scalars and vectors, found `memref<4xf32>`}}
  arith.bitcast %x : memref<4xf32> to memref<4xi32>
  // expected-error @+1 {{the kind `xor` does not apply to f32}}
  vector.multi_reduction <xor>, %v, %row [0] : vector<4x4xf32> to vector<4xf32>
  // expected-error @+1 {{`vector<4x4xf32>` has no dimension 2}}
  vector.multi_reduction <add>, %v, %row [0, 2] : vector<4x4xf32> to vector<4xf32>
  // expected-error @+1 {{names dimension 0 twice}}
  vector.multi_reduction <add>, %v, %row [0, 0] : vector<4x4xf32> to vector<4xf32>
  %zero = arith.constant 0 : i32
  // expected-error @+1 {{`vector.contract` cannot accumulate f32 in i32}}
  vector.contract {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
      iterator_types = ["reduction"]} %row, %row, %zero : vector<4xf32>, vector<4xf32> into i32
  return
}
