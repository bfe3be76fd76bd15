// y += 2 x + bias, with the bias of each column. An iteration that ran twice would show.
#each = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>
func.func @axpy(%x: memref<$Mx$Nxf32>, %bias: memref<$Nxf32>, %y: memref<$Mx$Nxf32>) attributes {mgpu.semantics = "warpgroup"} {
  %two = arith.constant 2.0 : f32
  linalg.generic {indexing_maps = [#each, #column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%x, %bias : memref<$Mx$Nxf32>, memref<$Nxf32>) outs(%y : memref<$Mx$Nxf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %twice = arith.mulf %a, %two : f32
    %biased = arith.addf %twice, %b : f32
    %sum = arith.addf %biased, %c : f32
    linalg.yield %sum : f32
  }
  return
}
