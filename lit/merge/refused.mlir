// What one indexer cannot express must be refused, and never approximated.
// RUN: mgpu-opt %s --mgpu-merge-indexers --split-input-file --verify-diagnostics -o /dev/null

func.func @k(%x: memref<4x6xf32, strided<[8, 1]>>) attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{dimensions 0 and 1 cannot be merged: their strides, 8 and 1, do not make them one run}}
  %flat = "mgpu.reshape"(%x) : (memref<4x6xf32, strided<[8, 1]>>) -> memref<24xf32, strided<[?]>>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %view = "mgpu.index"(%x, %positions) {dims = #mgpu.dims<gather>} : (memref<20xf32>, vector<8xindex>) -> !eight
  // expected-error @+1 {{dimension 0 is gathered, so it cannot be reshaped}}
  %rows = "mgpu.reshape"(%view) : (!eight) -> memref<2x4xf32, strided<[?, ?], offset: ?>>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %view = "mgpu.index"(%x, %positions) {dims = #mgpu.dims<gather>} : (memref<20xf32>, vector<8xindex>) -> !eight
  // expected-error @+1 {{a slice of a gathered dimension needs a static length above zero}}
  %part = "mgpu.index"(%view, %n, %n, %n) {dims = #mgpu.dims<slice>}
      : (!eight, index, index, index) -> memref<?xf32, strided<[?], offset: ?>>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %view = "mgpu.index"(%x, %positions) {dims = #mgpu.dims<gather>} : (memref<20xf32>, vector<8xindex>) -> !eight
  %open = memref.cast %view : !eight to memref<?xf32, strided<[?], offset: ?>>
  // expected-error @+1 {{a gathered dimension needs a static extent to pass through `arith.select`}}
  %either = arith.select %any, %open, %open : memref<?xf32, strided<[?], offset: ?>>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %view = "mgpu.index"(%x, %positions) {dims = #mgpu.dims<gather>} : (memref<20xf32>, vector<8xindex>) -> !eight
  // expected-error @+1 {{a gathered view cannot pass through `mgpu.address`}}
  %p = "mgpu.address"(%view) : (!eight) -> !llvm.ptr<1>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %view = "mgpu.index"(%x, %positions) {dims = #mgpu.dims<gather>} : (memref<20xf32>, vector<8xindex>) -> !eight
  // expected-error @+1 {{a gathered view cannot pass through `mgpu.inline`}}
  "mgpu.inline"(%view) ({
  ^bb0(%inner: !eight):
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [#mgpu.ref], result_layouts = []} : (!eight) -> ()
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: !eight, %y: !eight, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %either = arith.select %any, %x, %y : !eight
  // expected-error @+1 {{the buffer of this ref is not known here}}
  %p = memref.extract_aligned_pointer_as_index %either : !eight -> index
  return
}
