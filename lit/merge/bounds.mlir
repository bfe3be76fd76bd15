// An access that is certain to fault should not wait for a launch to say so, and one that may never run must compile.
// RUN: mgpu-opt %s --mgpu-merge-indexers --split-input-file --verify-diagnostics -o /dev/null

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c2 = arith.constant 2 : index
  %view = "mgpu.index"(%x, %c2) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  // expected-error @+1 {{out of bounds: index 20 is outside the extent 20}}
  %v = "mgpu.load"(%view) : (!eight) -> vector<8xf32>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c3 = arith.constant 3 : index
  %view = "mgpu.index"(%x, %c3) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  // expected-error @+1 {{out of bounds: tile 3, of 8 elements, does not start within the extent 20}}
  %v = "mgpu.load"(%view, %fill) : (!eight, f32) -> vector<8xf32>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %view = "mgpu.index"(%x, %c2) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  scf.for %i = %c0 to %c2 step %c1 {
    // expected-error @+1 {{out of bounds: index 20}}
    %v = "mgpu.load"(%view) : (!eight) -> vector<8xf32>
  }
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %view = "mgpu.index"(%x, %c2) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  scf.for %i = %c0 to %n step %c1 {
    %v = "mgpu.load"(%view) : (!eight) -> vector<8xf32>
  }
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %c14 = arith.constant 14 : index
  %view = "mgpu.index"(%x, %c14, %c1) {dims = #mgpu.dims<slice>} : (memref<20xf32>, index, index) -> !eight
  %rows = "mgpu.reshape"(%view) : (!eight) -> memref<2x4xf32, strided<[?, ?], offset: ?>>
  // expected-error @+1 {{out of bounds: a reshape cannot keep 6 of 8 elements inside}}
  %v = "mgpu.load"(%rows, %fill) : (memref<2x4xf32, strided<[?, ?], offset: ?>>, f32) -> vector<2x4xf32>
  return
}

// -----

!eight = memref<8xf32, strided<[?], offset: ?>>
func.func @k(%x: memref<20xf32>, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %product = arith.muli %n, %c8 : index
  // expected-warning @+1 {{this tile number is a product with the tile's extent, 8}}
  %a = "mgpu.index"(%x, %product) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  %shifted = arith.shli %n, %c3 : index
  // expected-warning @+1 {{this tile number is a product}}
  %b = "mgpu.index"(%x, %shifted) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  %other = arith.muli %n, %c3 : index
  %c = "mgpu.index"(%x, %other) {dims = #mgpu.dims<tile>} : (memref<20xf32>, index) -> !eight
  return
}
