// c += a b', for each matrix of a batch.
!a = memref<?x$Mx$Kxf16>
!b = memref<?x$Nx$Kxf16>
!c = memref<?x$Mx$Nxf32>
func.func @matmul(%a: !a, %b: !b, %c: !c) attributes {mgpu.semantics = "warpgroup"} {
  linalg.batch_matmul indexing_maps = [
    affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (b, m, n)>
  ] ins(%a, %b : !a, !b) outs(%c : !c)
  return
}
