// c += a @ b, and a schedule that tiles and vectorises it. The other files here say how they are made from this one.
func.func @matmul(%a: memref<?x?xf16>, %b: memref<?x?xf16>, %c: memref<?x?xf32>) attributes {mgpu.semantics = "warpgroup"} {
  linalg.matmul ins(%a, %b : memref<?x?xf16>, memref<?x?xf16>) outs(%c : memref<?x?xf32>)
  return
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op) {
    %whole = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op
    %tile, %grid = transform.structured.tile_using_forall %whole tile_sizes [64, 128, 0]
        (mapping = [#gpu.block<y>, #gpu.block<x>]) : (!op) -> (!op, !op)
    %step, %loop = transform.structured.tile_using_for %tile tile_sizes [0, 0, 64] : (!op) -> (!op, !op)
    transform.structured.vectorize %step vector_sizes [64, 128, 64] : !op
    transform.yield
  }
}
