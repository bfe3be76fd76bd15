// An unused op goes only if it can neither fault nor fail to end.
// RUN: mgpu-opt %s --mgpu-simplify | FileCheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: return
func.func @chain(%x: memref<8x4xf32>, %n: index, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %c1 = arith.constant 1 : index
  %buffer = "mgpu.alloc"() : () -> memref<4xf32, #gpu.address_space<workgroup>>
  %first = "mgpu.iota"() {dim = 0} : () -> vector<128xi32>
  %last = scf.for %i = %c1 to %n step %c1 iter_args(%v = %first) -> vector<128xi32> {
    scf.if %c {
      %row = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (memref<8x4xf32>, index) -> memref<4xf32, strided<[1], offset: ?>>
    }
    %next = arith.addi %v, %v : vector<128xi32>
    scf.yield %next : vector<128xi32>
  }
  return
}

// CHECK-LABEL: @effects
// CHECK: scf.for
// CHECK: scf.while
// CHECK: scf.if
// CHECK-NEXT: mgpu.load
// CHECK: mgpu.take
// CHECK-NOT: mgpu.take
func.func @effects(%x: memref<?xf32>, %y: memref<4xindex>, %n: index, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  scf.for %i = %n to %n step %n {}
  scf.while : () -> () {
    scf.condition(%c)
  } do {
    scf.yield
  }
  %one = "mgpu.index"(%x, %n) {dims = #mgpu.dims<at>} : (memref<?xf32>, index) -> memref<f32, strided<[], offset: ?>>
  scf.if %c {
    %v = "mgpu.load"(%one) : (memref<f32, strided<[], offset: ?>>) -> f32
  }
  %p = "mgpu.load"(%y) : (memref<4xindex>) -> vector<4xindex>
  %checked = "mgpu.take"(%p, %p) : (vector<4xindex>, vector<4xindex>) -> vector<4xindex>
  %filled = "mgpu.take"(%p, %p, %n) : (vector<4xindex>, vector<4xindex>, index) -> vector<4xindex>
  return
}
