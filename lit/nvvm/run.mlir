// What the PTX computes, where its shape alone would not show a mistake.
// DEFINE: %{run} = mgpu run %s --device sim --kernel
// RUN: %{run} loops --arg 127 --arg=-128 | FileCheck %s --check-prefix LOOPS --match-full-lines
// RUN: %{run} bits --arg 1985229328 --arg 305419896 | FileCheck %s --check-prefix BITS --match-full-lines
// RUN: %{run} shuffles --arg 20 | FileCheck %s --check-prefix SHUFFLES --match-full-lines
// RUN: %{run} atomics --arg zeros --arg zeros --arg zeros | FileCheck %s --check-prefix ATOMICS
// RUN: %{run} edge --arg zeros | FileCheck %s --check-prefix EDGE
// RUN: not %{run} fault --grid 2,3,4 2>&1 | FileCheck %s --check-prefix FAULT

// The counter of the first and of the third loop would wrap after its last trip.
// LOOPS: trips 2 0 3, sum 6, case 20
func.func @loops(%most: i8, %least: i8) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %zero = arith.constant 0 : i8
  %one = arith.constant 1 : i8
  %step = arith.constant 100 : i8
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %two_trips = scf.for %i = %zero to %most step %step iter_args(%n = %zero) -> i8 : i8 {
    %next = arith.addi %n, %one : i8
    scf.yield %next : i8
  }
  %no_trips = scf.for %i = %least to %least step %one iter_args(%n = %zero) -> i8 : i8 {
    %next = arith.addi %n, %one : i8
    scf.yield %next : i8
  }
  %three_trips = scf.for %i = %least to %most step %most iter_args(%n = %zero) -> i8 : i8 {
    %next = arith.addi %n, %one : i8
    scf.yield %next : i8
  }
  %end, %sum = scf.while (%i = %c0, %s = %c0) : (index, index) -> (index, index) {
    %more = arith.cmpi slt, %i, %c4 : index
    scf.condition(%more) %i, %s : index, index
  } do {
  ^bb0(%i: index, %s: index):
    %next = arith.addi %i, %c1 : index
    %total = arith.addi %s, %i : index
    scf.yield %next, %total : index, index
  }
  %case = scf.index_switch %sum -> i8
  case 4 {
    scf.yield %one : i8
  }
  case 6 {
    %twenty = arith.constant 20 : i8
    scf.yield %twenty : i8
  }
  default {
    scf.yield %zero : i8
  }
  "mgpu.print"(%two_trips, %no_trips, %three_trips, %sum, %case) {format = "trips {} {} {}, sum {}, case {}"}
      : (i8, i8, i8, index, i8) -> ()
  return
}

// The arguments are 0x76543210 and 0x12345678. The results are 0x05107612, 0x32101234, 0x01234567 and
// 0x1234567876543210.
// BITS: 84964882 839914036 19088743 1311768466852950544
func.func @bits(%a: i32, %b: i32) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %five = arith.constant 5 : i8
  %words = vector.from_elements %a, %b : vector<2xi32>
  %bytes = vector.bitcast %words : vector<2xi32> to vector<8xi8>
  %y:8 = vector.to_elements %bytes : vector<8xi8>
  %mixed = vector.from_elements %y#7, %y#3, %y#0, %five : vector<4xi8>
  %mixed_word = vector.bitcast %mixed : vector<4xi8> to vector<1xi32>
  %first = vector.to_elements %mixed_word : vector<1xi32>
  %halves = vector.bitcast %words : vector<2xi32> to vector<4xbf16>
  %h:4 = vector.to_elements %halves : vector<4xbf16>
  %crossed = vector.from_elements %h#3, %h#0 : vector<2xbf16>
  %crossed_word = vector.bitcast %crossed : vector<2xbf16> to vector<1xi32>
  %second = vector.to_elements %crossed_word : vector<1xi32>
  %nibbles = vector.bitcast %words : vector<2xi32> to vector<16xi4>
  %n:16 = vector.to_elements %nibbles : vector<16xi4>
  %reversed = vector.from_elements %n#7, %n#6, %n#5, %n#4, %n#3, %n#2, %n#1, %n#0 : vector<8xi4>
  %reversed_word = vector.bitcast %reversed : vector<8xi4> to vector<1xi32>
  %third = vector.to_elements %reversed_word : vector<1xi32>
  %mask = vector.bitcast %words : vector<2xi32> to vector<64xi1>
  %wide = vector.bitcast %mask : vector<64xi1> to vector<1xi64>
  %fourth = vector.to_elements %wide : vector<1xi64>
  "mgpu.print"(%first, %second, %third, %fourth) {format = "{} {} {} {}"} : (i32, i32, i32, i64) -> ()
  return
}

// A result that is not valid is shown as -1.
// SHUFFLES-DAG: lane 0: up -1, down 2
// SHUFFLES-DAG: lane 17: up 15, down 19
// SHUFFLES-DAG: lane 18: up 16, down -1
// SHUFFLES-DAG: lane 31: up 29, down -1
func.func @shuffles(%width: i32) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %two = arith.constant 2 : i32
  %warp = arith.constant 32 : i32
  %none = arith.constant -1.0 : f64
  %lane = gpu.lane_id
  %number = arith.index_cast %lane : index to i32
  %own = arith.sitofp %number : i32 to f64
  %up, %has_up = gpu.shuffle up %own, %two, %warp : f64
  %down, %has_down = gpu.shuffle down %own, %two, %width : f64
  %shown_up = arith.select %has_up, %up, %none : f64
  %shown_down = arith.select %has_down, %down, %none : f64
  "mgpu.print"(%lane, %shown_up, %shown_down) {format = "lane {}: up {}, down {}"} : (index, f64, f64) -> ()
  return
}

// None of these is one instruction, and the bytes share a word. The last half ends its array.
// ATOMICS: [32, 32, 32, 0]
// ATOMICS: [0, 0, 95]
// ATOMICS: [{{nan|NaN}}]
func.func @atomics(%bytes: memref<4xi8>, %halves: memref<3xi16>, %float: memref<1xf32>)
    attributes {mgpu.semantics = "lane", mgpu.threads = 96} {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %one = arith.constant 1 : i8
  %thread = gpu.thread_id x
  %byte = arith.remui %thread, %c3 : index
  %p = "mgpu.address"(%bytes) : (memref<4xi8>) -> !llvm.ptr<1>
  %0 = "mgpu.update"(%one, %p, %byte) {kind = #mgpu.atomic<add>} : (i8, !llvm.ptr<1>, index) -> i8
  %half = arith.index_cast %thread : index to i16
  %q = "mgpu.address"(%halves) : (memref<3xi16>) -> !llvm.ptr<1>
  %1 = "mgpu.update"(%half, %q, %c4) {kind = #mgpu.atomic<maxsi>} : (i16, !llvm.ptr<1>, index) -> i16
  %own = arith.sitofp %half : i16 to f32
  %nan_in_thread_0 = arith.divf %own, %own : f32
  %r = "mgpu.address"(%float) : (memref<1xf32>) -> !llvm.ptr<1>
  %2 = "mgpu.update"(%nan_in_thread_0, %r, %c0) {kind = #mgpu.atomic<maxf>} : (f32, !llvm.ptr<1>, index) -> f32
  return
}

// Lanes past the end touch nothing, and their fill reaches the sum: 29 * 2.
// EDGE: [58, 58, 58]
func.func @edge(%x: memref<3xi8>) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %c3 = arith.constant 3 : index
  %fill = arith.constant 2 : i8
  %lane = gpu.lane_id
  %inside = arith.cmpi ult, %lane, %c3 : index
  %p = "mgpu.address"(%x) : (memref<3xi8>) -> !llvm.ptr<1>
  %v = "mgpu.read"(%p, %lane, %inside, %fill) : (!llvm.ptr<1>, index, i1, i8) -> i8
  %word = arith.extui %v : i8 to i32
  %sum = "mgpu.redux"(%word) {kind = #vector.kind<add>} : (i32) -> i32
  %byte = arith.trunci %sum : i32 to i8
  "mgpu.write"(%byte, %p, %lane, %inside) : (i8, !llvm.ptr<1>, index, i1) -> ()
  return
}

// FAULT: mödel "1".py:12:5: {{.*}}out of bounds
// FAULT-SAME: -5
// FAULT-SAME: 7
func.func @fault() attributes {mgpu.semantics = "lane"} {
  %index = arith.constant -5 : index
  %extent = arith.constant 7 : index
  "mgpu.fault"(%index, %extent, %extent) {kind = #mgpu.fault<element>} : (index, index, index) -> () loc("mödel \221\22.py":12:5)
  return
}
