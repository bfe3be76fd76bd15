// c = max(a b, 0). Bufferisation allocates the product's tile, with `?` extents.
!a = tensor<20x13xf32>
!b = tensor<13x19xf32>
!c = tensor<20x19xf32>
#each = affine_map<(i, j) -> (i, j)>
func.func @fused(%a: memref<20x13xf32>, %b: memref<13x19xf32>, %c: memref<20x19xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %left = bufferization.to_tensor %a restrict : memref<20x13xf32> to !a
  %right = bufferization.to_tensor %b restrict : memref<13x19xf32> to !b
  %old = bufferization.to_tensor %c restrict writable : memref<20x19xf32> to !c
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !c
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !c) -> !c
  %product = linalg.matmul ins(%left, %right : !a, !b) outs(%zeros : !c) -> !c
  %new = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]} ins(%product : !c) outs(%old : !c) {
  ^bb0(%x: f32, %unused: f32):
    %positive = arith.maximumf %x, %zero : f32
    linalg.yield %positive : f32
  } -> !c
  bufferization.materialize_in_destination %new in writable %c : (!c, memref<20x19xf32>) -> ()
  return
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op) {
    %fill = transform.structured.match ops{["linalg.fill"]} in %root : (!op) -> !op
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op
    %max = transform.structured.match ops{["linalg.generic"]} in %root : (!op) -> !op
    %max_tile, %grid = transform.structured.tile_using_forall %max tile_sizes [16, 16]
        (mapping = [#gpu.block<y>, #gpu.block<x>]) : (!op) -> (!op, !op)
    %matmul_tile, %grid1 = transform.structured.fuse_into_containing_op %matmul into %grid : (!op, !op) -> (!op, !op)
    %fill_tile, %grid2 = transform.structured.fuse_into_containing_op %fill into %grid1 : (!op, !op) -> (!op, !op)
    %step, %loop = transform.structured.tile_using_for %matmul_tile tile_sizes [0, 0, 8] : (!op) -> (!op, !op)
    transform.structured.vectorize %max_tile vector_sizes [16, 16] : !op
    transform.structured.vectorize %fill_tile vector_sizes [16, 16] : !op
    transform.structured.vectorize %step vector_sizes [16, 16, 8] : !op
    transform.yield
  }
}
