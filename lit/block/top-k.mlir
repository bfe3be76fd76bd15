// A row of a vocabulary does not fit the registers of the one warpgroup that sorts, and would spill.
// RUN: mgpu-opt %s --mgpu-strip | FileCheck %s
// RUN: mgpu-opt %s --mgpu-lower-to-nvvm --remarks 2>&1 >/dev/null | FileCheck %s --check-prefix REMARK --implicit-check-not spill

!row = memref<50257xbf16, strided<[1], offset: ?>>
!v = vector<50257xbf16>
!i = vector<50257xi32>

// One pass finds the greatest of each group, and the chosen groups are loaded again.
// CHECK-LABEL: @reloaded
// CHECK: scf.for
// CHECK: vector.multi_reduction <maximumf>, {{.*}} vector<1024x8xbf16>
// CHECK-NEXT: "mgpu.index"
// CHECK-NOT: scf.for
// CHECK: #mgpu.dims<gather>
// CHECK: "mgpu.bitonic_sort"({{.*}} (vector<512xi32>) -> vector<64xi32>
// REMARK: plan: warpgroups=1
// REMARK: loads 16 bytes at a time along dimension 0, realigned
func.func @reloaded(%x: !row, %y: memref<50xi32>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (!row) -> !v
  %i = "mgpu.iota"() {dim = 0} : () -> !i
  %best, %where = "mgpu.sort"(%v, %i) {axis = 0, descending} : (!v, !i) -> (vector<50xbf16>, vector<50xi32>)
  "mgpu.store"(%where, %y) : (vector<50xi32>, memref<50xi32>) -> ()
  return
}

// The store may change the row, so that is searched in chunks, as it was loaded.
// CHECK-LABEL: @in_chunks
// CHECK-NOT: #mgpu.dims<gather>
// CHECK: vector.shape_cast {{.*}} to vector<16x3142xbf16>
// CHECK-NOT: #mgpu.dims<gather>
func.func @in_chunks(%x: !row, %y: memref<50xbf16>) attributes {mgpu.semantics = "block"} {
  %v = "mgpu.load"(%x) : (!row) -> !v
  %zeros = arith.constant dense<0.0> : vector<50xbf16>
  "mgpu.store"(%zeros, %y) : (vector<50xbf16>, memref<50xbf16>) -> ()
  %best = "mgpu.sort"(%v) {axis = 0, descending} : (!v) -> vector<50xbf16>
  "mgpu.store"(%best, %y) : (vector<50xbf16>, memref<50xbf16>) -> ()
  return
}
