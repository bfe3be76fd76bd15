// A block's loads start together, unless one needs the arithmetic before it.
// RUN: mgpu-opt %s --mgpu-gather-loads | FileCheck %s

!all = memref<?x64x64xf16>
!one = memref<64x64xf16, strided<[64, 1], offset: ?>>
!tile = vector<64x64xf16>

// CHECK-LABEL: @apart
// CHECK: mgpu.load
// CHECK-NOT: vector.transpose
// CHECK: mgpu.load
// CHECK: vector.transpose
func.func @apart(%x: !all, %y: !all) attributes {mgpu.semantics = "block"} {
  %i = gpu.block_id x
  %from = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all, all>} : (!all, index) -> !one
  %a = "mgpu.load"(%from) : (!one) -> !tile
  %turned = vector.transpose %a, [1, 0] : !tile to !tile
  %to = "mgpu.index"(%y, %i) {dims = #mgpu.dims<at, all, all>} : (!all, index) -> !one
  %b = "mgpu.load"(%to) : (!one) -> !tile
  %sum = arith.addf %turned, %b : !tile
  "mgpu.store"(%sum, %to) : (!tile, !one) -> ()
  return
}

// CHECK-LABEL: @dependent
// CHECK: mgpu.load
// CHECK: vector.multi_reduction
// CHECK: mgpu.load
func.func @dependent(%x: !all, %y: !all) attributes {mgpu.semantics = "block"} {
  %i = gpu.block_id x
  %zero = arith.constant 0.0 : f16
  %from = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all, all>} : (!all, index) -> !one
  %a = "mgpu.load"(%from) : (!one) -> !tile
  %most = vector.multi_reduction <maxnumf>, %a, %zero [0, 1] : !tile to f16
  %to = "mgpu.index"(%y, %i) {dims = #mgpu.dims<at, all, all>} : (!all, index) -> !one
  %b = "mgpu.load"(%to, %most) : (!one, f16) -> !tile
  %sum = arith.addf %a, %b : !tile
  "mgpu.store"(%sum, %to) : (!tile, !one) -> ()
  return
}
