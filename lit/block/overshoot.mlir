// The plan leaves too little shared memory for the buffers of these products, so the compiler takes a smaller one.
// RUN: mgpu compile %s --remarks --emit ptx -o /dev/null 2>&1 | FileCheck %s
// RUN: mgpu-opt %s --mgpu-plan | FileCheck %s --check-prefix FIRST

// FIRST: stages = 1
// CHECK: plan: {{.*}}stages=0
#map = affine_map<(d0, d1, d2) -> (d0, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map3 = affine_map<(d0, d1, d2) -> (d2, d1)>
module {
  func.func @overshoots(%arg0: memref<40x320xbf16>, %arg1: memref<40xf32>, %arg2: memref<40x320xf32>, %arg3: memref<40xf32>, %arg4: memref<40x320xf32>, %arg5: index, %arg6: memref<32x320xbf16>, %arg7: memref<40x32xf32>, %arg8: memref<40xf32>, %arg9: memref<40x320xf32>, %arg10: memref<40x32xi32>, %arg11: memref<40x32xi32>, %arg12: memref<32x320xbf16>, %arg13: memref<40xf32>, %arg14: memref<40x320xf32>, %arg15: memref<40x32xbf16>, %arg16: memref<32x320xbf16>) attributes {mgpu.plan = {producer = 1 : i64}, mgpu.semantics = "warpgroup", mgpu.threads = 256 : i64} {
    %0 = "mgpu.load"(%arg0) : (memref<40x320xbf16>) -> vector<40x320xbf16>
    %1 = "mgpu.load"(%arg1) : (memref<40xf32>) -> vector<40xf32>
    %2 = "mgpu.load"(%arg2) : (memref<40x320xf32>) -> vector<40x320xf32>
    %3 = "mgpu.load"(%arg3) : (memref<40xf32>) -> vector<40xf32>
    %4 = "mgpu.load"(%arg4) : (memref<40x320xf32>) -> vector<40x320xf32>
    %c2 = arith.constant 2 : index
    %c0 = arith.constant 0 : index
    %5:4 = scf.for %arg17 = %c0 to %c2 step %arg5 iter_args(%arg18 = %1, %arg19 = %2, %arg20 = %3, %arg21 = %4) -> (vector<40xf32>, vector<40x320xf32>, vector<40xf32>, vector<40x320xf32>) {
      %6 = "mgpu.load"(%arg6) : (memref<32x320xbf16>) -> vector<32x320xbf16>
      %7 = "mgpu.load"(%arg7) : (memref<40x32xf32>) -> vector<40x32xf32>
      %8 = vector.contract {indexing_maps = [#map, #map1, #map2], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %0, %6, %7 : vector<40x320xbf16>, vector<32x320xbf16> into vector<40x32xf32>
      %9 = "mgpu.load"(%arg8) : (memref<40xf32>) -> vector<40xf32>
      %10 = "mgpu.load"(%arg9) : (memref<40x320xf32>) -> vector<40x320xf32>
      %11 = arith.mulf %arg19, %10 : vector<40x320xf32>
      %12 = arith.fptosi %8 : vector<40x32xf32> to vector<40x32xi32>
      %13 = "mgpu.load"(%arg10) : (memref<40x32xi32>) -> vector<40x32xi32>
      %14 = arith.andi %12, %13 : vector<40x32xi32>
      %15 = "mgpu.load"(%arg11) : (memref<40x32xi32>) -> vector<40x32xi32>
      %16 = arith.subi %14, %15 : vector<40x32xi32>
      %17 = arith.sitofp %16 : vector<40x32xi32> to vector<40x32xbf16>
      %18 = "mgpu.load"(%arg12) : (memref<32x320xbf16>) -> vector<32x320xbf16>
      %19 = vector.contract {indexing_maps = [#map, #map3, #map2], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %17, %18, %11 : vector<40x32xbf16>, vector<32x320xbf16> into vector<40x320xf32>
      %20 = "mgpu.load"(%arg13) : (memref<40xf32>) -> vector<40xf32>
      %21 = "mgpu.load"(%arg14) : (memref<40x320xf32>) -> vector<40x320xf32>
      %22 = arith.mulf %arg21, %21 : vector<40x320xf32>
      %23 = "mgpu.load"(%arg15) : (memref<40x32xbf16>) -> vector<40x32xbf16>
      %24 = "mgpu.load"(%arg16) : (memref<32x320xbf16>) -> vector<32x320xbf16>
      %25 = vector.contract {indexing_maps = [#map, #map3, #map2], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %23, %24, %22 : vector<40x32xbf16>, vector<32x320xbf16> into vector<40x320xf32>
      scf.yield %9, %19, %20, %25 : vector<40xf32>, vector<40x320xf32>, vector<40xf32>, vector<40x320xf32>
    }
    return
  }
}
