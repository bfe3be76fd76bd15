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

// With a row for each warp, each would hold all the weights, and their registers would cost resident blocks.
// CHECK-LABEL: @warps_share_a_row_with_long_weights
// CHECK: vector.multi_reduction {{.*}}#mgpu.lanes<d1<8>, d1<16>, d1<32>, d1<64>, d1<128>, d1<256>, d1<512>>
func.func @warps_share_a_row_with_long_weights(%x: memref<4x1024xbf16>, %w: memref<1024xbf16>, %y: memref<4xf32>)
    attributes {mgpu.semantics = "warpgroup", mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>,
      array<align<16, 0>, extents<?>, strides<?>>, array<align<16, 0>, extents<?>, strides<?>>>} {
  %zeros = arith.constant dense<0.0> : vector<4xf32>
  %narrow_rows = "mgpu.load"(%x) : (memref<4x1024xbf16>) -> vector<4x1024xbf16>
  %narrow_row = "mgpu.load"(%w) : (memref<1024xbf16>) -> vector<1024xbf16>
  %rows = arith.extf %narrow_rows : vector<4x1024xbf16> to vector<4x1024xf32>
  %row = arith.extf %narrow_row : vector<1024xbf16> to vector<1024xf32>
  %weights = vector.broadcast %row : vector<1024xf32> to vector<4x1024xf32>
  %products = arith.mulf %rows, %weights : vector<4x1024xf32>
  %sums = vector.multi_reduction <add>, %products, %zeros [1] : vector<4x1024xf32> to vector<4xf32>
  "mgpu.store"(%sums, %y) : (vector<4xf32>, memref<4xf32>) -> ()
  return
}
