// The plan completes the pins, marks the loads that it stages, and says why it declines.
// RUN: mgpu-opt %s --mgpu-plan --remarks 2>%t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=SAYS < %t.remarks
// RUN: mgpu-opt %s --mgpu-plan | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// SAYS: plan: warpgroups=2, resident_blocks=1, stages=5
// SAYS-SAME: producer=1, persistent=1, cluster=1, band=8
// CHECK-LABEL: @open
// CHECK-COUNT-2: "mgpu.load"{{.*}} {staged}
func.func @open(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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

// SAYS: `stages` is 7 and not 16 as pinned, because no more fit
// SAYS: `cluster` is 1 and not 2 as pinned, because the grid is not known to be even
// CHECK-LABEL: @pinned
// CHECK-SAME: warpgroups = 1
func.func @pinned(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 16, cluster = 2, cluster_axis = 1, warpgroups = 1}} {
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

// SAYS: not loaded ahead, because the kernel may write its array first
// CHECK-LABEL: @written
// CHECK: "mgpu.load"(%{{[0-9]+}}) :
// CHECK: "mgpu.load"{{.*}} {staged}
func.func @written(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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
    "mgpu.store"(%x, %left) : (vector<128x64xf16>, !a) -> ()
    %next = vector.contract #ab %x, %y, %acc : vector<128x64xf16>, vector<64x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}

// SAYS: `warpgroups` has no effect without block semantics
// CHECK-LABEL: @own_threads
// CHECK-SAME: producer = 0
// CHECK-NOT: warpgroups
func.func @own_threads(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #facts, mgpu.plan = {warpgroups = 2}} {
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
