// RUN: mgpu-opt %s --verify-diagnostics

!x = memref<8xf32>
!shared = memref<8xf32, #gpu.address_space<workgroup>>

func.func private @load_and_store(%x: !x, %open: memref<?xf32>, %empty: memref<0xf32>, %cell: memref<f32>, %h: f16) {
  // expected-error @+1 {{`mgpu.load` needs a static shape, found `memref<?xf32>`}}
  "mgpu.load"(%open) : (memref<?xf32>) -> vector<8xf32>
  // expected-error @+1 {{`mgpu.load` needs a view with elements}}
  "mgpu.load"(%empty) : (memref<0xf32>) -> vector<8xf32>
  // expected-error @+1 {{the result of `mgpu.load` must be `vector<8xf32>`, found `vector<2x4xf32>`}}
  "mgpu.load"(%x) : (!x) -> vector<2x4xf32>
  // expected-error @+1 {{the fill of `mgpu.load` must be `f32`, found `f16`}}
  "mgpu.load"(%x, %h) : (!x, f16) -> vector<8xf32>
  // expected-error @+1 {{the value of `mgpu.store` must be `f32`, found `f16`}}
  "mgpu.store"(%h, %cell) : (f16, memref<f32>) -> ()
  %v = "mgpu.load"(%cell) : (memref<f32>) -> vector<f32>
  "mgpu.store"(%v, %cell) : (vector<f32>, memref<f32>) -> ()
  return
}

func.func private @shared(%x: !x, %longer: memref<9xf32>, %h: f16) {
  %buffer = "mgpu.alloc"() : () -> !shared
  // expected-error @+1 {{the result of `mgpu.alloc` must be a memref in shared memory}}
  "mgpu.alloc"() : () -> !x
  // expected-error @+1 {{`mgpu.alloc` needs a static shape}}
  "mgpu.alloc"() : () -> memref<?xf32, #gpu.address_space<workgroup>>
  // expected-error @+1 {{the result of `mgpu.alloc` takes no layout}}
  "mgpu.alloc"() : () -> memref<8xf32, strided<[2]>, #gpu.address_space<workgroup>>
  // expected-error @+1 {{takes 17179869184 bytes, which no shared memory holds}}
  "mgpu.alloc"() : () -> memref<65536x65536xf32, #gpu.address_space<workgroup>>
  // expected-error @+1 {{the offset of `mgpu.alloc` must be a multiple of 4}}
  "mgpu.alloc"() {offset = 2} : () -> !shared
  // expected-error @+1 {{`mgpu.copy` goes between global and shared memory}}
  "mgpu.copy"(%x, %x) : (!x, !x) -> ()
  // expected-error @+1 {{the views of `mgpu.copy` must have one shape and element type}}
  "mgpu.copy"(%longer, %buffer) : (memref<9xf32>, !shared) -> ()
  // expected-error @+1 {{the fill of `mgpu.copy` must be `f32`, found `f16`}}
  "mgpu.copy"(%x, %buffer, %h) : (!x, !shared, f16) -> ()
  return
}

func.func private @atomic(%cell: memref<f32>, %a: f32, %h: f16) {
  // expected-error @+1 {{the atomic `xor` does not apply to f32}}
  "mgpu.atomic"(%a, %cell) {kind = #mgpu.atomic<xor>} : (f32, memref<f32>) -> f32
  // expected-error @+1 {{takes the operand `expected` with the kind `cas`, and with no other}}
  "mgpu.atomic"(%a, %cell) {kind = #mgpu.atomic<cas>} : (f32, memref<f32>) -> f32
  // expected-error @+1 {{`expected` of `mgpu.atomic` must be `f32`, found `f16`}}
  "mgpu.atomic"(%a, %cell, %h) {kind = #mgpu.atomic<cas>} : (f32, memref<f32>, f16) -> f32
  // expected-error @+1 {{the result of `mgpu.atomic` must be `f32`, found `f16`}}
  "mgpu.atomic"(%a, %cell) {kind = #mgpu.atomic<add>} : (f32, memref<f32>) -> f16
  return
}

func.func private @raw(%p: !llvm.ptr<1>, %i: index, %on: i1, %a: f32, %byte: i8) {
  // expected-error @+1 {{`mgpu.read` moves `i8`, `i16`, `i32`, `vector<2xi32>` or `vector<4xi32>`, found `vector<3xi32>`}}
  "mgpu.read"(%p, %i) : (!llvm.ptr<1>, index) -> vector<3xi32>
  // expected-error @+1 {{`mgpu.read` takes `predicate` and `otherwise` together}}
  "mgpu.read"(%p, %i, %on) : (!llvm.ptr<1>, index, i1) -> i32
  // expected-error @+1 {{`otherwise` of `mgpu.read` must be `i32`, found `i8`}}
  "mgpu.read"(%p, %i, %on, %byte) : (!llvm.ptr<1>, index, i1, i8) -> i32
  // expected-error @+1 {{`mgpu.write` moves}}
  "mgpu.write"(%a, %p, %i) : (f32, !llvm.ptr<1>, index) -> ()
  // expected-error @+1 {{the atomic `minf` does not apply to i8}}
  "mgpu.update"(%byte, %p, %i) {kind = #mgpu.atomic<minf>} : (i8, !llvm.ptr<1>, index) -> i8
  return
}
