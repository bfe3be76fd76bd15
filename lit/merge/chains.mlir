// A step that is dropped, or a range that is forgotten, reads other data without a word. Static values must stay static.
// RUN: mgpu-opt %s --mgpu-merge-indexers | FileCheck %s --implicit-check-not mgpu.index --implicit-check-not memref.transpose

!open = memref<?xf32, strided<[?], offset: ?>>
!eight = memref<8xf32, strided<[?], offset: ?>>

// x[1::2][2::3][:8]
// CHECK-LABEL: @steps_multiply
// CHECK: #mgpu.indexer<start<5>, dim<axis<0>, extent<8>, step<6>, inside<0, 8>>>
func.func @steps_multiply(%x: memref<1000xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c500 = arith.constant 500 : index
  %odd = "mgpu.index"(%x, %c1, %c2, %c500) {dims = #mgpu.dims<slice>} : (memref<1000xf32>, index, index, index) -> !open
  %view = "mgpu.index"(%odd, %c2, %c3) {dims = #mgpu.dims<slice>} : (!open, index, index) -> !eight
  %v = "mgpu.load"(%view) : (!eight) -> vector<8xf32>
  return
}

// Positions 6 down to -1 of a window of 5: the root has them all but the last, and the window only 4 to 0.
// CHECK-LABEL: @every_view_limits_the_inside
// CHECK: #mgpu.indexer<start<9>, dim<axis<0>, extent<8>, step<-1>, inside<2, 7>>>
func.func @every_view_limits_the_inside(%x: memref<1000xf32>, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %back = arith.constant -1 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  %window = "mgpu.index"(%x, %c3, %c1, %c5) {dims = #mgpu.dims<slice>} : (memref<1000xf32>, index, index, index) -> !open
  %view = "mgpu.index"(%window, %c6, %back) {dims = #mgpu.dims<slice>} : (!open, index, index) -> !eight
  %v = "mgpu.load"(%view, %fill) : (!eight, f32) -> vector<8xf32>
  return
}

// CHECK-LABEL: @transposed_dropped_and_tiled
// CHECK: #mgpu.indexer<start<24, 3>, dim<axis<0>, extent<8>, step<1>, inside<0, 6>>>
func.func @transposed_dropped_and_tiled(%x: memref<30x4xf32>, %fill: f32) attributes {mgpu.semantics = "lane"} {
  %c3 = arith.constant 3 : index
  %t = memref.transpose %x (i, j) -> (j, i) : memref<30x4xf32> to memref<4x30xf32, strided<[1, 4]>>
  %view = "mgpu.index"(%t, %c3, %c3) {dims = #mgpu.dims<at, tile>} : (memref<4x30xf32, strided<[1, 4]>>, index, index) -> !eight
  %v = "mgpu.load"(%view, %fill) : (!eight, f32) -> vector<8xf32>
  return
}

// CHECK-LABEL: @a_loop_carries_a_pointer
// CHECK: scf.for {{.*}} -> (!llvm.ptr<1>, index,
// CHECK: "mgpu.view"({{.*}} : (!llvm.ptr<1>,
func.func @a_loop_carries_a_pointer(%x: !eight, %n: index, %fill: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%view = %x) -> !eight {
    %next = "mgpu.index"(%view, %c1, %c1) {dims = #mgpu.dims<slice>} : (!eight, index, index) -> !eight
    scf.yield %next : !eight
  }
  %v = "mgpu.load"(%last, %fill) : (!eight, f32) -> vector<8xf32>
  return
}
