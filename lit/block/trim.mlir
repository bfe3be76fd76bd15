// Between products, a scale moves from a tile to its maxima, and a mask is skipped where it hides nothing.
// RUN: mgpu-opt %s --mgpu-trim-arithmetic --remarks 2>%t.remarks | FileCheck %s
// RUN: mgpu-opt %s --mgpu-trim-arithmetic | mgpu-opt --mgpu-lower-to-nvvm -o /dev/null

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

// CHECK-LABEL: @trimmed
// CHECK: %[[SCORES:.*]] = vector.contract
// CHECK: %[[MASKED:.*]] = scf.if
// CHECK-NEXT: scf.yield %[[SCORES]]
// CHECK: arith.select {{.*}}, %[[SCORES]],
// CHECK: %[[TOP:.*]] = vector.multi_reduction <maxnumf>, %[[MASKED]]
// CHECK-NEXT: arith.mulf %[[TOP]]
func.func @trimmed(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 2}} {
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
    %scale = arith.constant dense<0.125> : !sum
    %hidden = arith.constant dense<0xFF800000> : !sum
    %lowest = arith.constant dense<0xFF800000> : vector<128xf32>
    %scaled = arith.mulf %s, %scale : !sum
    %columns = "mgpu.iota"() {dim = 1} : () -> vector<128x128xindex>
    %ends = vector.broadcast %k : index to vector<128x128xindex>
    %visible = arith.cmpi slt, %columns, %ends : vector<128x128xindex>
    %masked = arith.select %visible, %scaled, %hidden : vector<128x128xi1>, !sum
    %top = vector.multi_reduction <maxnumf>, %masked, %lowest [1] : !sum to vector<128xf32>
    %column = vector.shape_cast %top : vector<128xf32> to vector<128x1xf32>
    %tops = vector.broadcast %column : vector<128x1xf32> to !sum
    %p = arith.subf %masked, %tops : !sum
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

// A negative scale turns the order round, and the extremes of a mask tell nothing of `ne`.
// CHECK-LABEL: @negative_scale
// CHECK: vector.contract
// CHECK-NOT: scf.if
// CHECK: arith.mulf {{.*}} : vector<64x128xf32>
// CHECK-NOT: scf.if
// CHECK: vector.multi_reduction
func.func @negative_scale(%a: !m, %b: !m, %c: !m) attributes {mgpu.semantics = "block", mgpu.facts = #facts, mgpu.plan = {stages = 2}} {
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
    %scale = arith.constant dense<-0.125> : !sum
    %hidden = arith.constant dense<0xFF800000> : !sum
    %lowest = arith.constant dense<0xFF800000> : vector<128xf32>
    %scaled = arith.mulf %s, %scale : !sum
    %columns = "mgpu.iota"() {dim = 1} : () -> vector<128x128xindex>
    %ends = vector.broadcast %k : index to vector<128x128xindex>
    %visible = arith.cmpi ne, %columns, %ends : vector<128x128xindex>
    %masked = arith.select %visible, %scaled, %hidden : vector<128x128xi1>, !sum
    %top = vector.multi_reduction <maxnumf>, %masked, %lowest [1] : !sum to vector<128xf32>
    %column = vector.shape_cast %top : vector<128xf32> to vector<128x1xf32>
    %tops = vector.broadcast %column : vector<128x1xf32> to !sum
    %p = arith.subf %masked, %tops : !sum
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
