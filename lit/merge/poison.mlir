// A poison ref has no element inside: an access through it takes its fill, or faults.
// RUN: mgpu run %s --kernel filled --device sim --arg count --arg zeros --arg true | FileCheck %s --check-prefix=REAL
// RUN: mgpu run %s --kernel filled --device sim --arg count --arg zeros --arg false | FileCheck %s --check-prefix=FILL
// RUN: not mgpu run %s --kernel bare --device sim --arg true 2>&1 | FileCheck %s --check-prefix=FAULT
// REAL: [0, 1, 2, 3]
// FILL: [7, 7, 7, 7]
// FAULT: error: out of bounds

func.func @filled(%x: memref<4xi32>, %y: memref<4xi32>, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %fill = arith.constant 7 : i32
  %poison = ub.poison : memref<4xi32>
  %either = arith.select %c, %x, %poison : memref<4xi32>
  %v = "mgpu.load"(%either, %fill) : (memref<4xi32>, i32) -> vector<4xi32>
  "mgpu.store"(%v, %y) : (vector<4xi32>, memref<4xi32>) -> ()
  return
}

!shared = memref<i32, #gpu.address_space<workgroup>>
func.func @bare(%c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %one = arith.constant 1 : i32
  %poison = ub.poison : !shared
  scf.if %c {
    "mgpu.store"(%one, %poison) : (i32, !shared) -> ()
  }
  return
}
