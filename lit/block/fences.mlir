// A trip has one fence for each tile that it stores. The release of a stage that lanes have read shares the last, and
// the barrier in front of an exchange needs none.
// RUN: mgpu-opt %s --mgpu-place | FileCheck %s

!m = memref<?x1024xf16>
!tall = memref<128x64xf16, strided<[?, ?], offset: ?>>
!square = memref<128x128xf16, strided<[?, ?], offset: ?>>
!small = memref<64x64xf16, strided<[?, ?], offset: ?>>
!line = memref<64xf32, strided<[?], offset: ?>>
!sums = memref<64x128xf32, strided<[?, ?], offset: ?>>
#ab = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#turned = {
  indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
#facts = #mgpu.facts<disjoint, small, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<>, strides<>>>

// CHECK-LABEL: @exchange
// CHECK-COUNT-2: scf.for
// CHECK-NOT: "mgpu.proxy_fence"
// CHECK: "mgpu.consumer_barrier"() {warpgroups = 2
// CHECK: "mgpu.proxy_fence"
// CHECK-NEXT: "mgpu.consumer_barrier"
// CHECK: "mgpu.wgmma"
// CHECK: "mgpu.proxy_fence"
// CHECK-NOT: "mgpu.proxy_fence"
// CHECK: "mgpu.arrive"
func.func @exchange(%a: !m, %lines: memref<?xf32>, %c: memref<?x128xf32>, %out: memref<f32>)
    attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {warpgroups = 2, rotate = 0}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f16
  %nothing = arith.constant 0.0 : f32
  %no_scores = arith.constant dense<0.0> : vector<128x64xf32>
  %no_sums = arith.constant dense<0.0> : vector<64x128xf32>
  %n = memref.dim %a, %c0 : !m
  %first = "mgpu.index"(%a, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !tall
  %second = "mgpu.index"(%a, %c0, %c1) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !square
  %x = "mgpu.load"(%first, %zero) : (!tall, f16) -> vector<128x64xf16>
  %z = "mgpu.load"(%second, %zero) : (!square, f16) -> vector<128x128xf16>
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %no_scores) -> vector<128x64xf32> {
    %from = "mgpu.index"(%a, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !small
    %y = "mgpu.load"(%from, %zero) : (!small, f16) -> vector<64x64xf16>
    %own = "mgpu.index"(%lines, %i) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !line
    %line = "mgpu.load"(%own, %nothing) : (!line, f32) -> vector<64xf32>
    %offsets = vector.broadcast %line : vector<64xf32> to vector<128x64xf32>
    %scores = vector.contract #ab %x, %y, %offsets : vector<128x64xf16>, vector<64x64xf16> into vector<128x64xf32>
    %weights = arith.truncf %scores : vector<128x64xf32> to vector<128x64xf16>
    %sum = vector.contract #turned %weights, %z, %no_sums : vector<128x64xf16>, vector<128x128xf16> into vector<64x128xf32>
    %next = vector.contract #ab %weights, %y, %so_far : vector<128x64xf16>, vector<64x64xf16> into vector<128x64xf32>
    %to = "mgpu.index"(%c, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (memref<?x128xf32>, index, index) -> !sums
    "mgpu.store"(%sum, %to) {clip} : (vector<64x128xf32>, !sums) -> ()
    scf.yield %next : vector<128x64xf32>
  }
  %all = vector.multi_reduction <add>, %total, %nothing [0, 1] : vector<128x64xf32> to f32
  memref.store %all, %out[] : memref<f32>
  return
}
