// Hoisting must not make a loop hold more registers, or run what a guard keeps from running.
// RUN: mgpu-opt %s --mgpu-simplify | FileCheck %s

!r = memref<4096xf32>
!v = vector<4096xf32>

// The result takes the place of the operand, though the values between are wider.
// CHECK-LABEL: @replaces_its_operand
// CHECK: arith.extf
// CHECK: math.exp
// CHECK: arith.truncf
// CHECK: scf.for
// CHECK-NEXT: scf.for
// CHECK-NEXT: mgpu.store
func.func @replaces_its_operand(%x: !r, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %v = "mgpu.load"(%x) : (!r) -> !v
  scf.for %i = %c1 to %n step %c1 {
    scf.for %j = %c1 to %n step %c1 {
      %wide = arith.extf %v : !v to vector<4096xf64>
      %e = math.exp %wide : vector<4096xf64>
      %narrow = arith.truncf %e : vector<4096xf64> to !v
      "mgpu.store"(%narrow, %x) : (!v, !r) -> ()
    }
  }
  return
}

// CHECK-LABEL: @second_tile
// CHECK: scf.for
// CHECK-NEXT: math.exp
func.func @second_tile(%x: !r, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %v = "mgpu.load"(%x) : (!r) -> !v
  scf.for %i = %c1 to %n step %c1 {
    %e = math.exp %v : !v
    "mgpu.store"(%e, %x) : (!v, !r) -> ()
  }
  "mgpu.store"(%v, %x) : (!v, !r) -> ()
  return
}

// One more scalar saves the shuffles and barriers of each trip.
// CHECK-LABEL: @reduction
// CHECK: vector.reduction
// CHECK: scf.for
func.func @reduction(%x: !r, %y: memref<f32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %v = "mgpu.load"(%x) : (!r) -> !v
  scf.for %i = %c1 to %n step %c1 {
    %sum = vector.reduction <add>, %v : !v into f32
    "mgpu.store"(%sum, %y) : (f32, memref<f32>) -> ()
    "mgpu.store"(%v, %x) : (!v, !r) -> ()
  }
  return
}

// CHECK-LABEL: @reduction_within_a_budget
// CHECK: scf.for
// CHECK-NEXT: vector.reduction
func.func @reduction_within_a_budget(%x: !r, %y: memref<f32>, %n: index)
    attributes {mgpu.semantics = "warpgroup", mgpu.resident_blocks = 4} {
  %c1 = arith.constant 1 : index
  %v = "mgpu.load"(%x) : (!r) -> !v
  scf.for %i = %c1 to %n step %c1 {
    %sum = vector.reduction <add>, %v : !v into f32
    "mgpu.store"(%sum, %y) : (f32, memref<f32>) -> ()
    "mgpu.store"(%v, %x) : (!v, !r) -> ()
  }
  return
}

// CHECK-LABEL: @guarded
// CHECK: mgpu.index
// CHECK: scf.for
// CHECK-NEXT: mgpu.alloc
// CHECK-NEXT: mgpu.copy
// CHECK-NEXT: arith.divsi
// CHECK: scf.if
// CHECK-NEXT: arith.muli
func.func @guarded(%x: memref<8x4xf32>, %y: memref<4xi32>, %n: index, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %a = "mgpu.load"(%y) : (memref<4xi32>) -> vector<4xi32>
  %b = "mgpu.load"(%y) : (memref<4xi32>) -> vector<4xi32>
  scf.for %i = %c1 to %n step %c1 {
    %row = "mgpu.index"(%x, %n) {dims = #mgpu.dims<at, all>} : (memref<8x4xf32>, index) -> memref<4xf32, strided<[1], offset: ?>>
    %buffer = "mgpu.alloc"() : () -> memref<4xf32, #gpu.address_space<workgroup>>
    "mgpu.copy"(%row, %buffer) : (memref<4xf32, strided<[1], offset: ?>>, memref<4xf32, #gpu.address_space<workgroup>>) -> ()
    %quotient = arith.divsi %a, %a : vector<4xi32>
    "mgpu.store"(%quotient, %y) : (vector<4xi32>, memref<4xi32>) -> ()
    scf.if %c {
      %square = arith.muli %b, %b : vector<4xi32>
      "mgpu.store"(%square, %y) : (vector<4xi32>, memref<4xi32>) -> ()
    }
  }
  return
}
