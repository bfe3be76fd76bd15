// ptxas refuses a product whose sums it has to spill, and left to itself gives a kernel that spills only 32 registers.
// RUN: mgpu-opt %s --mgpu-plan | FileCheck %s
// RUN: mgpu compile %s --kernel overflowing --emit ptx | FileCheck %s --check-prefix=PTX

!a = memref<128x64xf16>
!b = memref<64x256xf16>
!sum = vector<128x256xf32>
!square = vector<192x192xf32>

// CHECK-LABEL: @large_sums
// CHECK-SAME: resident_blocks = 1
func.func @large_sums(%a: !a, %b: !b, %c: memref<128x256xf32>)
    attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 2, producer = 0, resident_blocks = 3}} {
  %zeros = arith.constant dense<0.0> : !sum
  %x = "mgpu.load"(%a) : (!a) -> vector<128x64xf16>
  %y = "mgpu.load"(%b) : (!b) -> vector<64x256xf16>
  %product = vector.contract {
    indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } %x, %y, %zeros : vector<128x64xf16>, vector<64x256xf16> into !sum
  "mgpu.store"(%product, %c) : (!sum, memref<128x256xf32>) -> ()
  return
}

// PTX: .minnctapersm 1
func.func @overflowing(%x: memref<192x192xf32>, %trips: index)
    attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %first = "mgpu.load"(%x) : (memref<192x192xf32>) -> !square
  %last = scf.for %trip = %c0 to %trips step %c1 iter_args(%value = %first) -> !square {
    %turned = vector.transpose %value, [1, 0] : !square to !square
    %square = arith.mulf %value, %turned : !square
    scf.yield %square : !square
  }
  "mgpu.store"(%last, %x) : (!square, memref<192x192xf32>) -> ()
  return
}
