// Results leave in pieces, and are waited for only where the kernel may touch them again.
// RUN: mgpu-opt %s --mgpu-stage-results | FileCheck %s
// RUN: mgpu-opt %s --mgpu-stage-results | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// CHECK-LABEL: @in_pieces
// CHECK-NOT: "mgpu.wait_stores"() {pending = 0
// CHECK: "mgpu.wait_stores"() {pending = 1 : i64, sources}
// CHECK: "mgpu.async_store"{{.*}}memref<64x64xf16
// CHECK: "mgpu.async_store"
// CHECK-NOT: "mgpu.wait_stores"() {pending = 0
func.func @in_pieces(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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

// CHECK-LABEL: @read_back
// CHECK-COUNT-2: "mgpu.async_store"
// CHECK: "mgpu.wait_stores"() {pending = 0 : i64}
// CHECK-NEXT: "mgpu.load"
func.func @read_back(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 2}} {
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
  %again = "mgpu.load"(%to) : (!c) -> vector<128x128xf16>
  %twice = arith.addf %again, %again : vector<128x128xf16>
  "mgpu.store"(%twice, %to) : (vector<128x128xf16>, !c) -> ()
  return
}

// Where TMA cannot take the view, the lanes will copy the pieces out.
// CHECK-LABEL: @unaligned
// CHECK: "mgpu.async_store"
func.func @unaligned(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block"} {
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

// Among products, all pieces of a tile share one wait, and so one fence.
// CHECK-LABEL: @in_each_trip
// CHECK: "mgpu.wait_stores"() {pending = 0 : i64, sources}
// CHECK-NOT: "mgpu.async_store"
// CHECK: "mgpu.store"
// CHECK-NOT: "mgpu.async_store"
// CHECK: "mgpu.store"
// CHECK-NOT: "mgpu.wait_stores"
// CHECK-COUNT-2: "mgpu.async_store"
func.func @in_each_trip(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %j = gpu.block_id x
  %n = memref.dim %a, %c0 : !m
  %right = "mgpu.index"(%b, %c0, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !b
  %y = "mgpu.load"(%right) : (!b) -> vector<64x128xf16>
  scf.for %i = %c0 to %n step %c1 {
    %left = "mgpu.index"(%a, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !a
    %to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
    %x = "mgpu.load"(%left) : (!a) -> vector<128x64xf16>
    %sum = vector.contract #ab %x, %y, %zeros : vector<128x64xf16>, vector<64x128xf16> into !sum
    %out = arith.truncf %sum : !sum to vector<128x128xf16>
    "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  }
  return
}
