// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-allocate-shared | FileCheck %s

!bytes = memref<1024xi8, #gpu.address_space<workgroup>>

// An overlay may reach past the buffer under it.
// CHECK-LABEL: @offsets_add_up
// CHECK-SAME: mgpu.shared_bytes = 1664 :
// CHECK: at = 512 : i64, offset = 512 :
// CHECK: at = 128 : i64, offset = 640 :
func.func @offsets_add_up() attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1> : vector<1024xi8>
  %a = "mgpu.alloc"() : () -> !bytes
  %b = "mgpu.alloc"(%a) {at = 512} : (!bytes) -> !bytes
  %c = "mgpu.alloc"(%b) {at = 128} : (!bytes) -> !bytes
  "mgpu.store"(%ones, %c) : (vector<1024xi8>, !bytes) -> ()
  return
}

// -----

!tile = memref<64x64xf16, #gpu.address_space<workgroup>>

func.func @swizzle_needs_alignment() attributes {mgpu.semantics = "warpgroup"} {
  %a = "mgpu.alloc"() : () -> !tile
  // expected-error @+1 {{this overlay starts at byte 512, and its tiling needs a multiple of 1024}}
  %b = "mgpu.alloc"(%a) {at = 512, tiling = 128} : (!tile) -> !tile
  return
}

// -----

!bytes = memref<1024xi8, #gpu.address_space<workgroup>>

func.func private @refused(%a: !bytes, %odd: memref<6xi8>, %apart: memref<8xi8, strided<[2]>>, %one: memref<i32>) {
  // expected-error @+1 {{an overlay starts at a multiple of 128 bytes within shared memory, found 64}}
  "mgpu.alloc"(%a) {at = 64} : (!bytes) -> !bytes
  // expected-error @+1 {{`at` needs a buffer to lay this one over}}
  "mgpu.alloc"() {at = 128} : () -> !bytes
  // expected-error @+1 {{its rows of 6 do not consist of whole elements of i32}}
  "mgpu.reinterpret"(%odd) : (memref<6xi8>) -> memref<1xi32>
  // expected-error @+1 {{extent 0 of the result of `mgpu.reinterpret` is 3}}
  "mgpu.reinterpret"(%odd) : (memref<6xi8>) -> memref<6xi16>
  // expected-error @+1 {{its last dimension has the stride 2, and not 1}}
  "mgpu.reinterpret"(%apart) : (memref<8xi8, strided<[2]>>) -> memref<4xi16>
  // expected-error @+1 {{it has no dimension to rescale}}
  "mgpu.reinterpret"(%one) : (memref<i32>) -> memref<i16>
  return
}
