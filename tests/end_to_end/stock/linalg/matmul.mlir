func.func @matmul(%a: memref<$Mx$Kxi8>, %b: memref<$Kx$Nxi8>, %c: memref<$Mx$Nxi32>) attributes {mgpu.semantics = "warpgroup"} {
  linalg.matmul ins(%a, %b : memref<$Mx$Kxi8>, memref<$Kx$Nxi8>) outs(%c : memref<$Mx$Nxi32>)
  return
}
