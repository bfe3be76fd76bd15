// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// An unpredicated access is one instruction, aligned to its size, and its address is never poison.
// CHECK-LABEL: llvm.func @mgpu_plain
// CHECK-NOT: inbounds
// CHECK: llvm.load %{{.*}} invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK: llvm.store %{{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
func.func @plain(%x: memref<?xi32>, %y: memref<?xi32>, %at: index) attributes {mgpu.semantics = "lane"} {
  %from = "mgpu.address"(%x) : (memref<?xi32>) -> !llvm.ptr<1>
  %to = "mgpu.address"(%y) : (memref<?xi32>) -> !llvm.ptr<1>
  %v = "mgpu.read"(%from, %at) {invariant} : (!llvm.ptr<1>, index) -> vector<4xi32>
  "mgpu.write"(%v, %to, %at) : (vector<4xi32>, !llvm.ptr<1>, index) -> ()
  return
}

// A predicate makes no branch, and the constant part of the offset goes into the instruction.
// CHECK-LABEL: llvm.func @mgpu_predicated
// CHECK-NOT: llvm.cond_br
// CHECK: has_side_effects "@$2 ld.global.v2.b32 {$0, $1}, [$3+64];", "=r,=r,b,l,0,1,~{memory}"
// CHECK-NOT: llvm.select
// CHECK: has_side_effects "@$2 st.global.v2.b32 [$3+64], {$0, $1};", "r,r,b,l,~{memory}"
func.func @predicated(%x: memref<?xi32>, %at: index, %inside: i1) attributes {mgpu.semantics = "lane"} {
  %c64 = arith.constant 64 : index
  %fill = arith.constant dense<7> : vector<2xi32>
  %p = "mgpu.address"(%x) : (memref<?xi32>) -> !llvm.ptr<1>
  %offset = arith.addi %at, %c64 : index
  %v = "mgpu.read"(%p, %offset, %inside, %fill) : (!llvm.ptr<1>, index, i1, vector<2xi32>) -> vector<2xi32>
  "mgpu.write"(%v, %p, %offset, %inside) : (vector<2xi32>, !llvm.ptr<1>, index, i1) -> ()
  return
}

// An i32 sum that may wrap is not the same as a sum in a 64-bit address.
// CHECK-LABEL: llvm.func @mgpu_narrow_offset
// CHECK: "@$1 st.global.b32 [$2+0], $0;"
// CHECK: "@$1 st.global.b32 [$2+64], $0;"
func.func @narrow_offset(%x: memref<?xi32>, %at: i32, %inside: i1) attributes {mgpu.semantics = "lane"} {
  %c64 = arith.constant 64 : i32
  %p = "mgpu.address"(%x) : (memref<?xi32>) -> !llvm.ptr<1>
  %wrapping = arith.addi %at, %c64 : i32
  "mgpu.write"(%at, %p, %wrapping, %inside) : (i32, !llvm.ptr<1>, i32, i1) -> ()
  %exact = arith.addi %at, %c64 overflow<nsw> : i32
  "mgpu.write"(%at, %p, %exact, %inside) : (i32, !llvm.ptr<1>, i32, i1) -> ()
  return
}

// LLVM would fold loads from a static shared array that it sees nothing write.
// CHECK: llvm.mlir.global external @shared_memory() {addr_space = 3 : i32, alignment = 1024 : i64} : !llvm.array<0 x i8>
// CHECK-LABEL: llvm.func @mgpu_atomics
// CHECK-SAME: mgpu.shared_bytes = 512
// CHECK: llvm.atomicrmw fmaximum %{{.*}} syncscope("device") monotonic
// CHECK: llvm.cmpxchg %{{.*}} syncscope("block") monotonic monotonic {alignment = 4 : i64} : !llvm.ptr<3>, i32
func.func @atomics(%x: memref<f32>, %v: f32) attributes {mgpu.semantics = "lane", mgpu.shared_bytes = 512} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() {offset = 256} : () -> memref<64xf32, #gpu.address_space<workgroup>>
  %global = "mgpu.address"(%x) : (memref<f32>) -> !llvm.ptr<1>
  %shared = "mgpu.address"(%buffer) : (memref<64xf32, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
  %old = "mgpu.update"(%v, %global, %c0) {kind = #mgpu.atomic<maxf>} : (f32, !llvm.ptr<1>, index) -> f32
  %seen = "mgpu.update"(%v, %shared, %c0, %old) {kind = #mgpu.atomic<cas>} : (f32, !llvm.ptr<3>, index, f32) -> f32
  return
}
