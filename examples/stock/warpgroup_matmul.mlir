// c += a @ b, on any grid. It is the output of:
//   mlir-opt-22 recipe.mlir --transform-interpreter --test-transform-dialect-erase-schedule
#map = affine_map<()[s0] -> (s0 ceildiv 64)>
#map1 = affine_map<()[s0] -> (s0 ceildiv 128)>
#map2 = affine_map<(d0) -> (d0 * 64)>
#map3 = affine_map<(d0) -> (d0 * 128)>
#map4 = affine_map<(d0)[s0] -> (-d0 + s0, 64)>
#map5 = affine_map<(d0)[s0] -> (-d0 + s0, 128)>
#map6 = affine_map<(d0) -> (d0 - 1)>
#map7 = affine_map<()[s0] -> (s0 - 1)>
#map8 = affine_map<(d0, d1) -> (d0, 0, d1)>
#map9 = affine_map<(d0, d1) -> (0, d1, d0)>
module {
  func.func @matmul(%arg0: memref<?x?xf16>, %arg1: memref<?x?xf16>, %arg2: memref<?x?xf32>) attributes {mgpu.semantics = "warpgroup"} {
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0 : memref<?x?xf16>
    %c1 = arith.constant 1 : index
    %dim_0 = memref.dim %arg0, %c1 : memref<?x?xf16>
    %c0_1 = arith.constant 0 : index
    %dim_2 = memref.dim %arg1, %c0_1 : memref<?x?xf16>
    %c1_3 = arith.constant 1 : index
    %dim_4 = memref.dim %arg1, %c1_3 : memref<?x?xf16>
    %c0_5 = arith.constant 0 : index
    %dim_6 = memref.dim %arg2, %c0_5 : memref<?x?xf32>
    %c1_7 = arith.constant 1 : index
    %dim_8 = memref.dim %arg2, %c1_7 : memref<?x?xf32>
    %0 = affine.apply #map()[%dim]
    %1 = affine.apply #map1()[%dim_4]
    scf.forall (%arg3, %arg4) in (%0, %1) {
      %2 = affine.apply #map2(%arg3)
      %3 = affine.apply #map3(%arg4)
      %4 = affine.min #map4(%2)[%dim]
      %5 = affine.min #map5(%3)[%dim_4]
      %6 = affine.apply #map6(%4)
      %7 = affine.apply #map6(%5)
      %8 = affine.apply #map7()[%dim_0]
      %9 = affine.apply #map6(%4)
      %10 = affine.apply #map7()[%dim_0]
      %11 = affine.apply #map7()[%dim_0]
      %12 = affine.apply #map6(%5)
      %13 = affine.apply #map6(%4)
      %14 = affine.apply #map6(%5)
      %subview = memref.subview %arg0[%2, 0] [%4, %dim_0] [1, 1] : memref<?x?xf16> to memref<?x?xf16, strided<[?, 1], offset: ?>>
      %subview_9 = memref.subview %arg1[0, %3] [%dim_0, %5] [1, 1] : memref<?x?xf16> to memref<?x?xf16, strided<[?, 1], offset: ?>>
      %subview_10 = memref.subview %arg2[%2, %3] [%4, %5] [1, 1] : memref<?x?xf32> to memref<?x?xf32, strided<[?, 1], offset: ?>>
      %c0_11 = arith.constant 0 : index
      %c1_12 = arith.constant 1 : index
      %c0_13 = arith.constant 0 : index
      %c1_14 = arith.constant 1 : index
      %c0_15 = arith.constant 0 : index
      %c1_16 = arith.constant 1 : index
      %c0_17 = arith.constant 0 : index
      %c64 = arith.constant 64 : index
      scf.for %arg5 = %c0_17 to %dim_0 step %c64 {
        %15 = affine.min #map4(%arg5)[%dim_0]
        %16 = affine.apply #map6(%4)
        %17 = affine.apply #map6(%5)
        %18 = affine.apply #map6(%15)
        %19 = affine.apply #map6(%4)
        %20 = affine.apply #map6(%15)
        %21 = affine.apply #map6(%15)
        %22 = affine.apply #map6(%5)
        %23 = affine.apply #map6(%4)
        %24 = affine.apply #map6(%5)
        %subview_18 = memref.subview %subview[0, %arg5] [%4, %15] [1, 1] : memref<?x?xf16, strided<[?, 1], offset: ?>> to memref<?x?xf16, strided<[?, 1], offset: ?>>
        %subview_19 = memref.subview %subview_9[%arg5, 0] [%15, %5] [1, 1] : memref<?x?xf16, strided<[?, 1], offset: ?>> to memref<?x?xf16, strided<[?, 1], offset: ?>>
        %subview_20 = memref.subview %subview_10[0, 0] [%4, %5] [1, 1] : memref<?x?xf32, strided<[?, 1], offset: ?>> to memref<?x?xf32, strided<[?, 1], offset: ?>>
        %c0_21 = arith.constant 0 : index
        %dim_22 = memref.dim %subview_18, %c0_21 : memref<?x?xf16, strided<[?, 1], offset: ?>>
        %c1_23 = arith.constant 1 : index
        %dim_24 = memref.dim %subview_19, %c1_23 : memref<?x?xf16, strided<[?, 1], offset: ?>>
        %c1_25 = arith.constant 1 : index
        %dim_26 = memref.dim %subview_18, %c1_25 : memref<?x?xf16, strided<[?, 1], offset: ?>>
        %c0_27 = arith.constant 0 : index
        %25 = ub.poison : f16
        %26 = vector.create_mask %dim_22, %dim_26 : vector<64x64xi1>
        %27 = vector.mask %26 { vector.transfer_read %subview_18[%c0_27, %c0_27], %25 {in_bounds = [true, true, true], permutation_map = #map8} : memref<?x?xf16, strided<[?, 1], offset: ?>>, vector<64x128x64xf16> } : vector<64x64xi1> -> vector<64x128x64xf16>
        %28 = ub.poison : f16
        %29 = vector.create_mask %dim_26, %dim_24 : vector<64x128xi1>
        %30 = vector.mask %29 { vector.transfer_read %subview_19[%c0_27, %c0_27], %28 {in_bounds = [true, true, true], permutation_map = #map9} : memref<?x?xf16, strided<[?, 1], offset: ?>>, vector<64x128x64xf16> } : vector<64x128xi1> -> vector<64x128x64xf16>
        %31 = ub.poison : f32
        %32 = vector.create_mask %dim_22, %dim_24 : vector<64x128xi1>
        %33 = vector.mask %32 { vector.transfer_read %subview_20[%c0_27, %c0_27], %31 {in_bounds = [true, true]} : memref<?x?xf32, strided<[?, 1], offset: ?>>, vector<64x128xf32> } : vector<64x128xi1> -> vector<64x128xf32>
        %34 = arith.extf %27 : vector<64x128x64xf16> to vector<64x128x64xf32>
        %35 = arith.extf %30 : vector<64x128x64xf16> to vector<64x128x64xf32>
        %36 = arith.mulf %34, %35 : vector<64x128x64xf32>
        %37 = vector.create_mask %dim_22, %dim_24, %dim_26 : vector<64x128x64xi1>
        %38 = vector.mask %37 { vector.multi_reduction <add>, %36, %33 [2] : vector<64x128x64xf32> to vector<64x128xf32> } : vector<64x128x64xi1> -> vector<64x128xf32>
        %c0_28 = arith.constant 0 : index
        vector.mask %32 { vector.transfer_write %38, %subview_20[%c0_28, %c0_28] {in_bounds = [true, true]} : vector<64x128xf32>, memref<?x?xf32, strided<[?, 1], offset: ?>> } : vector<64x128xi1>
      }
    } {mapping = [#gpu.block<y>, #gpu.block<x>]}
    return
  }
  module attributes {transform.with_named_sequence} {
  }
}
