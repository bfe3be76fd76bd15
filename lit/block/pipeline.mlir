// Fills run ahead of their takes: in a producer, or in earlier trips.
// RUN: mgpu-opt %s --mgpu-pipeline --remarks 2>%t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=SAYS < %t.remarks
// RUN: mgpu-opt %s --mgpu-pipeline | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// Only the second factor is the same for both blocks of a cluster.
// CHECK-LABEL: @producer
// CHECK-SAME: mgpu.threads = 384
// CHECK: "mgpu.ring"{{.*}} {consumers = 2 : i64, multicast = {{\[\[}}], [0]]} : (memref<3x128x64xf16
// CHECK: "mgpu.roles"
// CHECK-NOT: mgpu.ring_fill
// CHECK: mgpu.wgmma
// CHECK-NOT: mgpu.ring_fill
// CHECK: }, {
// CHECK-NOT: vector
// CHECK: mgpu.ring_fill
// CHECK: registers = [232, 40], warpgroups = [2, 1]
func.func @producer(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 3, cluster = 2}} {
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

// CHECK-LABEL: @for_itself
// CHECK-NOT: mgpu.roles
// CHECK: scf.for
// CHECK: mgpu.ring_fill
// CHECK: scf.for
// CHECK: mgpu.ring_take
// CHECK: mgpu.ring_release
// CHECK: scf.if
// CHECK: mgpu.ring_fill
func.func @for_itself(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #facts, mgpu.plan = {stages = 3}} {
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

// SAYS: not loaded ahead, because only a producer gets ahead outside the body of an `scf.for`
func.func @outside_a_loop(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {producer = 0}} {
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
