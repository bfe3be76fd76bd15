// A tiling that TMA or the tensor cores cannot use costs a fallback, and a narrow one costs boxes.
// RUN: mgpu-opt %s --mgpu-select-hardware | FileCheck %s

// CHECK-LABEL: @widest
// CHECK: tiling = 128 :
// CHECK: box_extents = [64, 64], swizzle_bytes = 128 :
func.func @widest(%x: memref<64x128xf16>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<64x128xf16, #gpu.address_space<workgroup>>
  "mgpu.copy"(%x, %s) : (memref<64x128xf16>, memref<64x128xf16, #gpu.address_space<workgroup>>) -> ()
  return
}

// CHECK-LABEL: @ninety_six
// CHECK: tiling = 64 :
// CHECK: box_extents = [32, 64], swizzle_bytes = 64 :
func.func @ninety_six(%x: memref<64x96xf16>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<64x96xf16, #gpu.address_space<workgroup>>
  "mgpu.copy"(%x, %s) : (memref<64x96xf16>, memref<64x96xf16, #gpu.address_space<workgroup>>) -> ()
  return
}

// CHECK-LABEL: @few_rows
// CHECK: tiling = 0 :
// CHECK: box_extents = [64, 3], swizzle_bytes = 0 :
func.func @few_rows(%x: memref<3x64xf16>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<3x64xf16, #gpu.address_space<workgroup>>
  "mgpu.copy"(%x, %s) : (memref<3x64xf16>, memref<3x64xf16, #gpu.address_space<workgroup>>) -> ()
  return
}

// CHECK-LABEL: @long_odd_rows
// CHECK: tiling = 16 :
// CHECK: box_extents = [8, 64], swizzle_bytes = 0 :
func.func @long_odd_rows(%x: memref<64x264xf16>) attributes {mgpu.semantics = "warpgroup",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>} {
  %s = "mgpu.alloc"() : () -> memref<64x264xf16, #gpu.address_space<workgroup>>
  "mgpu.copy"(%x, %s) : (memref<64x264xf16>, memref<64x264xf16, #gpu.address_space<workgroup>>) -> ()
  return
}
