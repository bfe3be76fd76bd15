// Waits stand as late as they can, and a loop with arithmetic between its products is rotated.
// RUN: mgpu-opt %s --mgpu-overlap --remarks 2>%t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=SAYS < %t.remarks
// RUN: mgpu-opt %s --mgpu-overlap | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// CHECK-LABEL: @one_trip_behind
// CHECK: "mgpu.wgmma"
// CHECK-NEXT: "mgpu.wgmma_wait"() {pending = 1
// CHECK: scf.if
// CHECK-NEXT: mgpu.ring_release
// CHECK: "mgpu.wgmma_wait"(%{{.*}}) {pending = 0
// CHECK-NEXT: mgpu.ring_release
func.func @one_trip_behind(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts} {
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

// SAYS: plan of its loops: rotate=1, hold=1, turns=1
// CHECK-LABEL: @rotated
// CHECK: scf.for
// CHECK: "mgpu.wait"
// CHECK: %[[SCORES:.*]] = "mgpu.wgmma"
// CHECK: %[[SUM:.*]] = "mgpu.wgmma"
// CHECK-NEXT: mgpu.arrive
// CHECK-NEXT: "mgpu.wgmma_wait"(%[[SCORES]]) {pending = 1
// CHECK: math.exp2
// CHECK-NEXT: "mgpu.wgmma_wait"(%[[SUM]]) {pending = 0
func.func @rotated(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {turns = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %i = gpu.block_id x
  %n = memref.dim %b, %c0 : !m
  %left = "mgpu.index"(%a, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  %q = "mgpu.load"(%left) : (!c) -> vector<128x128xf16>
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%acc = %zeros) -> !sum {
    %keys = "mgpu.index"(%b, %k, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
    %x = "mgpu.load"(%keys) : (!c) -> vector<128x128xf16>
    %s = vector.contract #ab %q, %x, %zeros : vector<128x128xf16>, vector<128x128xf16> into !sum
    %p = math.exp2 %s fastmath<afn> : !sum
    %narrow = arith.truncf %p : !sum to vector<128x128xf16>
    %values = "mgpu.index"(%b, %k, %c1) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
    %y = "mgpu.load"(%values) : (!c) -> vector<128x128xf16>
    %next = vector.contract #ab %narrow, %y, %acc : vector<128x128xf16>, vector<128x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  %to = "mgpu.index"(%c, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}

// SAYS: not rotated, because its rings have one stage
func.func @one_stage(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !sum
  %i = gpu.block_id x
  %n = memref.dim %b, %c0 : !m
  %left = "mgpu.index"(%a, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  %q = "mgpu.load"(%left) : (!c) -> vector<128x128xf16>
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%acc = %zeros) -> !sum {
    %keys = "mgpu.index"(%b, %k, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
    %x = "mgpu.load"(%keys) : (!c) -> vector<128x128xf16>
    %s = vector.contract #ab %q, %x, %zeros : vector<128x128xf16>, vector<128x128xf16> into !sum
    %p = math.exp2 %s fastmath<afn> : !sum
    %narrow = arith.truncf %p : !sum to vector<128x128xf16>
    %values = "mgpu.index"(%b, %k, %c1) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
    %y = "mgpu.load"(%values) : (!c) -> vector<128x128xf16>
    %next = vector.contract #ab %narrow, %y, %acc : vector<128x128xf16>, vector<128x128xf16> into !sum
    scf.yield %next : !sum
  }
  %out = arith.truncf %sum : !sum to vector<128x128xf16>
  %to = "mgpu.index"(%c, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!m, index, index) -> !c
  "mgpu.store"(%out, %to) : (vector<128x128xf16>, !c) -> ()
  return
}
