// Rows of two floats would allow only 8-byte accesses, if each row were taken alone.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --remarks --verify-diagnostics | FileCheck %s

// CHECK: "mgpu.read"{{.*}} -> vector<4xi32>
// CHECK: "mgpu.write"{{.*}} (vector<4xi32>,
func.func @pairs(%x: memref<256x2xf32>) attributes {
  mgpu.semantics = "warpgroup", mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?>, strides<?, ?>>>
} {
  // expected-remark @+1 {{loads 16 bytes at a time, from 2 short rows along dimension 0}}
  %v = "mgpu.load"(%x) : (memref<256x2xf32>) -> vector<256x2xf32>
  // expected-remark @+1 {{stores 16 bytes at a time, from 2 short rows along dimension 0}}
  "mgpu.store"(%v, %x) : (vector<256x2xf32>, memref<256x2xf32>) -> ()
  return
}
