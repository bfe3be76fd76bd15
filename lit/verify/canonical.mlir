// Upstream's passes bring in ops that the author never wrote. The verifier must accept them all.
// RUN: mgpu-opt %s --canonicalize --cse --canonicalize --mgpu-validate-inline | FileCheck %s

// CHECK-LABEL: @vectors
// CHECK-DAG: ub.poison
// CHECK-DAG: vector.from_elements
func.func @vectors(%x: memref<4x8xf32>, %a: f32, %b: f32, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<4x8xf32>) -> vector<4x8xf32>
  %zeros = arith.constant dense<0.0> : vector<2xf32>
  %first = vector.insert %a, %zeros[0] : f32 into vector<2xf32>
  %pair = vector.insert %b, %first[1] : f32 into vector<2xf32>
  %outside = ub.poison : f32
  %chosen = vector.extract %v[%i] : vector<8xf32> from vector<4x8xf32>
  %row = vector.extract_strided_slice %v {offsets = [1], sizes = [1], strides = [1]} : vector<4x8xf32> to vector<1x8xf32>
  %acc = vector.broadcast %a : f32 to vector<8xf32>
  %sum = vector.multi_reduction <add>, %row, %acc [0] : vector<1x8xf32> to vector<8xf32>
  %column = vector.transpose %row, [1, 0] : vector<1x8xf32> to vector<8x1xf32>
  %one = vector.broadcast %b : f32 to vector<1xf32>
  %least = vector.reduction <minnumf>, %one, %a : vector<1xf32> into f32
  %steps = vector.step : vector<8xindex>
  %three = arith.constant dense<3> : vector<8xindex>
  %mask = arith.cmpi ult, %steps, %three : vector<8xindex>
  %masked = arith.select %mask, %sum, %acc : vector<8xi1>, vector<8xf32>
  %point = vector.broadcast %least : f32 to vector<f32>
  %back = vector.extract %point[] : f32 from vector<f32>
  "mgpu.print"(%outside, %back, %pair) {format = "{} {} {}"} : (f32, f32, vector<2xf32>) -> ()
  "mgpu.print"(%chosen) {format = "{}"} : (vector<8xf32>) -> ()
  "mgpu.print"(%masked) {format = "{}"} : (vector<8xf32>) -> ()
  "mgpu.print"(%column) {format = "{}"} : (vector<8x1xf32>) -> ()
  return
}

// CHECK-LABEL: @control
// CHECK: arith.select {{.*}} : memref<8xf32>
func.func @control(%x: memref<8xf32>, %y: memref<8xf32>, %p: i1, %n: index, %a: i32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %chosen = scf.if %p -> memref<8xf32> { scf.yield %x : memref<8xf32> } else { scf.yield %y : memref<8xf32> }
  %open = memref.cast %chosen : memref<8xf32> to memref<?xf32>
  %extent = memref.dim %open, %c0 : memref<?xf32>
  %once = scf.for %i = %c0 to %c1 step %c1 iter_args(%carried = %n) -> index {
    %next = arith.addi %carried, %extent : index
    scf.yield %next : index
  }
  %picked = scf.index_switch %c1 -> index case 1 { scf.yield %once : index } default { scf.yield %n : index }
  %counted = scf.while (%k = %c0) : (index) -> index {
    %more = arith.cmpi slt, %k, %picked : index
    scf.condition(%more) %k : index
  } do {
  ^bb0(%k: index):
    %next = arith.addi %k, %c1 : index
    scf.yield %next : index
  }
  %inner = scf.execute_region -> index { scf.yield %counted : index }
  %one = arith.constant 1 : i32
  %zero = arith.constant 0 : i32
  %bit = arith.select %p, %one, %zero : i32
  %low, %high = arith.mulsi_extended %a, %one : i32
  %wide = arith.extsi %a : i32 to i64
  %square = arith.muli %wide, %wide : i64
  %shift = arith.constant 32 : i64
  %shifted = arith.shrui %square, %shift : i64
  %upper = arith.trunci %shifted : i64 to i32
  %v = "mgpu.load"(%chosen) : (memref<8xf32>) -> vector<8xf32>
  "mgpu.print"(%inner, %bit, %high, %upper) {format = "{} {} {} {}"} : (index, i32, i32, i32) -> ()
  return
}

// CHECK-LABEL: @regions
// CHECK: llvm.mlir.constant(7 : i32)
func.func @regions(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<[1.0, 2.0]> : vector<2xf32>
  %two = arith.constant 2.0 : f32
  "mgpu.print"(%ones) {format = "{}"} : (vector<2xf32>) -> ()
  "mgpu.inline"() ({
    %own = arith.constant dense<[1.0, 2.0]> : vector<2xf32>
    %splat = vector.broadcast %two : f32 to vector<2xf32>
    "mgpu.print"(%own, %splat) {format = "{} {}"} : (vector<2xf32>, vector<2xf32>) -> ()
    %none = llvm.mlir.undef : !llvm.struct<(i32, i32)>
    %seven = llvm.mlir.constant(7 : i32) : i32
    %filled = llvm.insertvalue %seven, %none[0] : !llvm.struct<(i32, i32)>
    %first = llvm.extractvalue %filled[0] : !llvm.struct<(i32, i32)>
    %second = llvm.extractvalue %filled[1] : !llvm.struct<(i32, i32)>
    "mgpu.print"(%first, %second) {format = "{} {}"} : (i32, i32) -> ()
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}
