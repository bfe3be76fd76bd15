// Tiles are cut where the warpgroups need to exchange least.
// RUN: mgpu-opt %s --mgpu-partition --remarks 2>%t.remarks | FileCheck %s
// RUN: mgpu-opt %s --mgpu-partition | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// CHECK-LABEL: @by_rows
// CHECK-SAME: mgpu.threads = 256
// CHECK-NOT: gpu.barrier
// CHECK: vector.contract {{.*}} : vector<64x64xf16>, vector<64x128xf16> into vector<64x128xf32>
// CHECK-NOT: gpu.barrier
// CHECK: "mgpu.index"{{.*}} part}
// CHECK-NEXT: "mgpu.store"
func.func @by_rows(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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

// Each warpgroup computes only its own columns of the factor.
// CHECK-LABEL: @computed_second_factor
// CHECK: vector.contract {{.*}} : vector<128x64xf16>, vector<64x64xf16> into vector<128x64xf32>
func.func @computed_second_factor(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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
    %scaled = arith.addf %y, %y : vector<64x128xf16>
    %next = vector.contract #ab %x, %scaled, %acc : vector<128x64xf16>, vector<64x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}

// CHECK-LABEL: @row
// CHECK-SAME: mgpu.threads = 512
// CHECK: vector.multi_reduction <add>{{.*}} : vector<4096xf32> to f32
// CHECK: mgpu.store
// CHECK: gpu.barrier
// CHECK-COUNT-4: "mgpu.load"{{.*}} -> f32
// CHECK: scf.if
// CHECK-NEXT: "mgpu.store"({{.*}}, %arg1)
func.func @row(%x: memref<16384xf32>, %y: memref<f32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (memref<16384xf32>) -> vector<16384xf32>
  %total = vector.reduction <add>, %v : vector<16384xf32> into f32
  "mgpu.store"(%total, %y) : (f32, memref<f32>) -> ()
  return
}

// A part of a slice is one slice, and each warpgroup reads the totals of both.
// CHECK-LABEL: @long_row
// CHECK: %[[OWN:.*]] = "mgpu.index"(%arg0, {{.*}} -> memref<4096xf32
// CHECK-NEXT: "mgpu.load"(%[[OWN]],
// CHECK: gpu.barrier
// CHECK-COUNT-2: "mgpu.load"{{.*}} -> f32
// CHECK-NOT: reduction
// CHECK: return
func.func @long_row(%x: memref<?xf32>, %y: memref<f32>, %start: index) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 2}} {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %row = "mgpu.index"(%x, %start, %c1) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index) -> memref<8192xf32, strided<[?], offset: ?>>
  %v = "mgpu.load"(%row, %zero) : (memref<8192xf32, strided<[?], offset: ?>>, f32) -> vector<8192xf32>
  %sum = vector.reduction <add>, %v : vector<8192xf32> into f32
  "mgpu.store"(%sum, %y) : (f32, memref<f32>) -> ()
  return
}
