// A layout decides only speed, so no wrong result shows a bad one: a needless conversion, or narrow accesses.
// RUN: mgpu-opt %s --mgpu-infer-layouts > %t && FileCheck %s < %t
// RUN: mgpu-opt %t --mgpu-infer-layouts | diff %t -

!tile = vector<64x32xf32>
!rows = memref<64x32xf32>
!columns = memref<64x32xf32, strided<[1, 64]>>
#aligned = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>

// CHECK-LABEL: @lanes_follow_the_dense_dimension
// CHECK: "mgpu.load"{{.*}}mgpu.layout = #mgpu.lanes<d0<4>, d0<8>, d0<16>,
func.func @lanes_follow_the_dense_dimension(%x: !columns) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %v = "mgpu.load"(%x) : (!columns) -> !tile
  "mgpu.store"(%v, %x) : (!tile, !columns) -> ()
  return
}

// CHECK-LABEL: @a_pin_reaches_around_a_loop
// CHECK: scf.for
// CHECK: math.exp {{.*}} = [[WGMMA:#mgpu.lanes<d1<2>, d1<4>, d0<1>, d0<2>, d0<4>, d0<16>, d0<32>>]]
// CHECK: "mgpu.convert"({{.*}}) {mgpu.layout = [[WGMMA]]}
func.func @a_pin_reaches_around_a_loop(%x: !rows, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = "mgpu.load"(%x) : (!rows) -> !tile
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%carried = %v) -> !tile {
    %pinned = "mgpu.pin"(%carried) {layout = #mgpu.wgmma} : (!tile) -> !tile
    %next = math.exp %pinned : !tile
    scf.yield %next : !tile
  }
  "mgpu.store"(%last, %x) : (!tile, !rows) -> ()
  return
}

// CHECK-LABEL: @a_reduced_tile_is_copied_along_its_rows
// CHECK: vector.multi_reduction {{.*}} #mgpu.lanes<d1<4>, d1<8>, d1<16>, [[ROWS:d0<1>, d0<2>, d0<4>, d0<8>]]>
// CHECK: math.sqrt {{.*}} #mgpu.lanes<same, same, same, [[ROWS]]>
func.func @a_reduced_tile_is_copied_along_its_rows(%x: !rows) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #aligned} {
  %zeros = arith.constant dense<0.0> : vector<64xf32>
  %v = "mgpu.load"(%x) : (!rows) -> !tile
  %sums = vector.multi_reduction <add>, %v, %zeros [1] : !tile to vector<64xf32>
  %roots = math.sqrt %sums : vector<64xf32>
  %column = vector.shape_cast %roots : vector<64xf32> to vector<64x1xf32>
  %spread = vector.broadcast %column : vector<64x1xf32> to !tile
  %scaled = arith.divf %v, %spread : !tile
  "mgpu.store"(%scaled, %x) : (!tile, !rows) -> ()
  return
}

// Here the layout also decides the order of the sums. Any other would spare the exchange between warps.
// CHECK-LABEL: @a_pinned_tile_is_reduced_where_it_is
// CHECK: vector.multi_reduction {{.*}} #mgpu.lanes<same, same, same, same, same, d1<1>, d1<2>>
func.func @a_pinned_tile_is_reduced_where_it_is(%x: memref<1x4xf32>, %y: memref<1xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : vector<1xf32>
  %v = "mgpu.load"(%x) : (memref<1x4xf32>) -> vector<1x4xf32>
  %pinned = "mgpu.pin"(%v) {layout = #mgpu.lanes<same, same, same, same, same, d1<1>, d1<2>>} : (vector<1x4xf32>) -> vector<1x4xf32>
  %sums = vector.multi_reduction <add>, %pinned, %zeros [1] : vector<1x4xf32> to vector<1xf32>
  "mgpu.store"(%sums, %y) : (vector<1xf32>, memref<1xf32>) -> ()
  return
}
