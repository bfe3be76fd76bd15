// A persistent kernel loops over the grid, and any other keeps its blocks.
// RUN: mgpu-opt %s --mgpu-map-blocks --remarks 2>%t.remarks | FileCheck %s
// RUN: mgpu-opt %s --mgpu-map-blocks | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

!m = memref<?x1024xf16>
!a = memref<128x64xf16, strided<[?, ?], offset: ?>>
!b = memref<64x128xf16, strided<[?, ?], offset: ?>>
!c = memref<128x128xf16, strided<[?, ?], offset: ?>>
!sum = vector<128x128xf32>
#ab = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#facts = #mgpu.facts<disjoint, small, grid<even_x>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>>

// CHECK-LABEL: @persistent
// CHECK-SAME: mgpu.cluster = array<i32: 2, 1, 1>
// CHECK-SAME: mgpu.persistent
// CHECK-SAME: mgpu.semantics = "warpgroup"
// CHECK: mgpu.await_previous_kernel
// CHECK: mgpu.logical_grid
// CHECK: scf.for
// CHECK: "mgpu.enter_block"(%[[X:[0-9]+]], %[[Y:[0-9]+]],
// CHECK: "mgpu.index"(%arg2, %[[X]], %[[Y]])
// CHECK: } {mgpu.independent}
func.func @persistent(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {cluster = 2, early_launch = true}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %i = gpu.block_id x
  %j = gpu.block_id y
  %n = memref.dim %b, %c0 : !m
  %to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%acc = %zeros) -> !sum {
    %left = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !a
    %right = "mgpu.index"(%b, %k, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !b
    %x = "mgpu.load"(%left) : (!a) -> vector<128x64xf16>
    %y = "mgpu.load"(%right) : (!b) -> vector<64x128xf16>
    %next = vector.contract #ab %x, %y, %acc : vector<128x64xf16>, vector<64x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}

// CHECK-LABEL: @plain
// CHECK-NOT: mgpu.persistent
// CHECK-NOT: mgpu.await_previous_kernel
// CHECK: gpu.block_id x
func.func @plain(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {persistent = false, early_launch = false}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %i = gpu.block_id x
  %j = gpu.block_id y
  %n = memref.dim %b, %c0 : !m
  %to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%acc = %zeros) -> !sum {
    %left = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !a
    %right = "mgpu.index"(%b, %k, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !b
    %x = "mgpu.load"(%left) : (!a) -> vector<128x64xf16>
    %y = "mgpu.load"(%right) : (!b) -> vector<64x128xf16>
    %next = vector.contract #ab %x, %y, %acc : vector<128x64xf16>, vector<64x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}
