// A column of a plain buffer lies in one bank. But assembly that has the buffer's address expects plain order.
// RUN: mgpu-opt %s --mgpu-allocate-shared | FileCheck %s

!buffer = memref<32x32xf32, #gpu.address_space<workgroup>>
!part = memref<32xf32, strided<[?], offset: ?>, #gpu.address_space<workgroup>>

// CHECK-LABEL: @column
// CHECK: "mgpu.alloc"() {offset = 0 : i64, swizzle = #mgpu.swizzle<4, 128>}
func.func @column() attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : vector<32xf32>
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !buffer
  %part = "mgpu.index"(%buffer, %c0) {dims = #mgpu.dims<all, at>} : (!buffer, index) -> !part
  "mgpu.store"(%ones, %part) : (vector<32xf32>, !part) -> ()
  return
}

// CHECK-LABEL: @row
// CHECK: "mgpu.alloc"() {offset = 0 : i64}
func.func @row() attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : vector<32xf32>
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !buffer
  %part = "mgpu.index"(%buffer, %c0) {dims = #mgpu.dims<at, all>} : (!buffer, index) -> !part
  "mgpu.store"(%ones, %part) : (vector<32xf32>, !part) -> ()
  return
}

// CHECK-LABEL: @address_taken
// CHECK: "mgpu.alloc"() {offset = 0 : i64}
func.func @address_taken() attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : vector<32xf32>
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !buffer
  %part = "mgpu.index"(%buffer, %c0) {dims = #mgpu.dims<all, at>} : (!buffer, index) -> !part
  "mgpu.store"(%ones, %part) : (vector<32xf32>, !part) -> ()
  "mgpu.inline"(%buffer) ({
  ^bb0(%inner: !buffer):
    %p = "mgpu.address"(%inner) : (!buffer) -> !llvm.ptr<3>
    llvm.inline_asm "st.shared.u32 [$0+128], 0;", "r" %p : (!llvm.ptr<3>) -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [#mgpu.ref], result_layouts = []} : (!buffer) -> ()
  return
}
