// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// Bytes that are only moved stay in their words, also through a branch.
// CHECK-LABEL: llvm.func @mgpu_copy
// CHECK-NOT: {{lshr|prmt|to i8}}
// CHECK: llvm.br ^[[JOIN:bb[0-9]+]](%{{.*}} : i32, i32)
// CHECK-NOT: {{lshr|prmt|to i8}}
// CHECK: llvm.store
func.func @copy(%x: memref<?xi8>, %at: index, %inside: i1) attributes {mgpu.semantics = "lane"} {
  %p = "mgpu.address"(%x) : (memref<?xi8>) -> !llvm.ptr<1>
  %v = scf.if %inside -> vector<8xi8> {
    %words = "mgpu.read"(%p, %at) : (!llvm.ptr<1>, index) -> vector<2xi32>
    %bytes = vector.bitcast %words : vector<2xi32> to vector<8xi8>
    scf.yield %bytes : vector<8xi8>
  } else {
    %fill = arith.constant dense<3> : vector<8xi8>
    scf.yield %fill : vector<8xi8>
  }
  %e:8 = vector.to_elements %v : vector<8xi8>
  %swapped = vector.from_elements %e#4, %e#5, %e#6, %e#7, %e#0, %e#1, %e#2, %e#3 : vector<8xi8>
  %out = vector.bitcast %swapped : vector<8xi8> to vector<2xi32>
  "mgpu.write"(%out, %p, %at) : (vector<2xi32>, !llvm.ptr<1>, index) -> ()
  return
}

// Every other byte of two words is one instruction, whose selector is 0x6420.
// CHECK-LABEL: llvm.func @mgpu_even_bytes
// CHECK: %[[SELECTOR:.*]] = llvm.mlir.constant(25632 : i32)
// CHECK-NEXT: %[[WORD:.*]] = llvm.call_intrinsic "llvm.nvvm.prmt"(%{{.*}}, %{{.*}}, %[[SELECTOR]])
// CHECK: llvm.store %[[WORD]]
func.func @even_bytes(%x: memref<?xi8>, %at: index) attributes {mgpu.semantics = "lane"} {
  %p = "mgpu.address"(%x) : (memref<?xi8>) -> !llvm.ptr<1>
  %words = "mgpu.read"(%p, %at) : (!llvm.ptr<1>, index) -> vector<2xi32>
  %bytes = vector.bitcast %words : vector<2xi32> to vector<8xi8>
  %e:8 = vector.to_elements %bytes : vector<8xi8>
  %even = vector.from_elements %e#0, %e#2, %e#4, %e#6 : vector<4xi8>
  %packed = vector.bitcast %even : vector<4xi8> to vector<1xi32>
  %word = vector.to_elements %packed : vector<1xi32>
  "mgpu.write"(%word, %p, %at) : (i32, !llvm.ptr<1>, index) -> ()
  return
}
