func.func @transpose(%x: memref<$Mx$Nx$Kxf32>, %y: memref<$Kx$Mx$Nxf32>) attributes {mgpu.semantics = "warpgroup"} {
  linalg.transpose ins(%x : memref<$Mx$Nx$Kxf32>) outs(%y : memref<$Kx$Mx$Nxf32>) permutation = [2, 0, 1]
  return
}
