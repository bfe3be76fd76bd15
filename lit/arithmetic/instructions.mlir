// Narrow elements that are taken apart and put back cost more than their arithmetic, and the hot functions must stay
// short.
// RUN: split-file %s %t
// RUN: mgpu compile %t/pairs.mlir --emit ptx | FileCheck %t/pairs.mlir --implicit-check-not=prmt --implicit-check-not=call
// RUN: mgpu compile %t/bytes.mlir --emit ptx | FileCheck %t/bytes.mlir --implicit-check-not=prmt --implicit-check-not=call
// RUN: mgpu compile %t/functions.mlir --emit ptx | FileCheck %t/functions.mlir --implicit-check-not=prmt --implicit-check-not=call

//--- pairs.mlir
// CHECK-DAG: mul.rn.bf16x2
// CHECK-DAG: max.NaN.bf16x2
// CHECK-DAG: cvt.rn.f16x2.f32
// CHECK-DAG: min.s16x2
func.func @pairs(%memory: memref<4xi32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %p = "mgpu.address"(%memory) : (memref<4xi32>) -> !llvm.ptr<1>
  %word = "mgpu.read"(%p, %c0) : (!llvm.ptr<1>, index) -> vector<2xi32>
  %x = vector.bitcast %word : vector<2xi32> to vector<4xbf16>
  %square = arith.mulf %x, %x : vector<4xbf16>
  %larger = arith.maximumf %square, %x : vector<4xbf16>
  %wide = arith.extf %larger : vector<4xbf16> to vector<4xf32>
  %half = arith.truncf %wide : vector<4xf32> to vector<4xf16>
  %a = arith.bitcast %half : vector<4xf16> to vector<4xi16>
  %b = arith.bitcast %x : vector<4xbf16> to vector<4xi16>
  %y = arith.minsi %a, %b : vector<4xi16>
  %result = vector.bitcast %y : vector<4xi16> to vector<2xi32>
  "mgpu.write"(%result, %p, %c0) : (vector<2xi32>, !llvm.ptr<1>, index) -> ()
  return
}

//--- bytes.mlir
// CHECK-COUNT-2: and.b32 {{.*}}, 252645135;
func.func @bytes(%memory: memref<4xi32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %p = "mgpu.address"(%memory) : (memref<4xi32>) -> !llvm.ptr<1>
  %word = "mgpu.read"(%p, %c0) : (!llvm.ptr<1>, index) -> vector<2xi32>
  %x = vector.bitcast %word : vector<2xi32> to vector<8xi8>
  %low = arith.constant dense<15> : vector<8xi8>
  %y = arith.andi %x, %low : vector<8xi8>
  %result = vector.bitcast %y : vector<8xi8> to vector<2xi32>
  "mgpu.write"(%result, %p, %c0) : (vector<2xi32>, !llvm.ptr<1>, index) -> ()
  return
}

//--- functions.mlir
// CHECK-DAG: ex2.approx.ftz.f32
// CHECK-DAG: tanh.approx.f32
func.func @functions(%memory: memref<4xi32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %p = "mgpu.address"(%memory) : (memref<4xi32>) -> !llvm.ptr<1>
  %word = "mgpu.read"(%p, %c0) : (!llvm.ptr<1>, index) -> vector<2xi32>
  %x = vector.bitcast %word : vector<2xi32> to vector<2xf32>
  %exact = math.exp %x : vector<2xf32>
  %y = math.tanh %exact fastmath<afn> : vector<2xf32>
  %result = vector.bitcast %y : vector<2xf32> to vector<2xi32>
  "mgpu.write"(%result, %p, %c0) : (vector<2xi32>, !llvm.ptr<1>, index) -> ()
  return
}
