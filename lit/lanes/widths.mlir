// A narrow access halves the speed and changes no result, so the width and what limited it are reported.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --remarks --verify-diagnostics -o /dev/null

!view = memref<2048xf16, strided<[?], offset: ?>>
!pitched = memref<32x64xf16, strided<[66, 1]>>
#row = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>
#matrix = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>

func.func @row(%x: memref<?xf16>) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #row} {
  %back = arith.constant -1 : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %last = arith.constant 2047 : index
  %fill = arith.constant 0.0 : f16
  %tile = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (memref<?xf16>, index) -> !view
  // expected-remark @+1 {{loads 16 bytes at a time along dimension 0, the widest there is; 2 bytes where the view overhangs}}
  %a = "mgpu.load"(%tile, %fill) : (!view, f16) -> vector<2048xf16>
  %reversed = "mgpu.index"(%x, %last, %back) {dims = #mgpu.dims<slice>} : (memref<?xf16>, index, index) -> !view
  // expected-remark @+1 {{stores 16 bytes at a time along dimension 0, the widest there is}}
  "mgpu.store"(%a, %reversed) : (vector<2048xf16>, !view) -> ()
  %shifted = "mgpu.index"(%x, %c2, %c1) {dims = #mgpu.dims<slice>} : (memref<?xf16>, index, index) -> !view
  // expected-remark @+1 {{loads 4 bytes at a time along dimension 0, limited by the alignment of the first element}}
  %b = "mgpu.load"(%shifted) : (!view) -> vector<2048xf16>
  %stepped = "mgpu.index"(%x, %c0, %c2) {dims = #mgpu.dims<slice>} : (memref<?xf16>, index, index) -> !view
  // expected-remark @+1 {{loads 2 bytes at a time along dimension 0, as no dimension is known to have a stride of 1 or -1}}
  %c = "mgpu.load"(%stepped) : (!view) -> vector<2048xf16>
  // expected-remark @+1 {{loads 8 bytes at a time along dimension 0, limited by the register layout}}
  %d = "mgpu.load"(%tile) : (!view) -> vector<2048xf16>
  %pinned = "mgpu.pin"(%d) {layout = #mgpu.strided<4>} : (vector<2048xf16>) -> vector<2048xf16>
  "mgpu.print"(%pinned) {format = "{}"} : (vector<2048xf16>) -> ()
  return
}

func.func @short(%x: memref<5xf16>) attributes {mgpu.semantics = "lane", mgpu.facts = #row} {
  // expected-remark @+1 {{loads 8 bytes at a time along dimension 0, limited by the view's extent}}
  %v = "mgpu.load"(%x) : (memref<5xf16>) -> vector<5xf16>
  return
}

func.func @pitched(%x: !pitched) attributes {mgpu.semantics = "warpgroup", mgpu.facts = #matrix} {
  // expected-remark @+1 {{loads 4 bytes at a time along dimension 1, limited by the stride of dimension 0}}
  %v = "mgpu.load"(%x) : (!pitched) -> vector<32x64xf16>
  return
}
