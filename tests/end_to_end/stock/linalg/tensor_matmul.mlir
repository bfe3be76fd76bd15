func.func @matmul(%a: memref<$Mx$Kxf32>, %b: memref<$Kx$Nxf32>, %c: memref<$Mx$Nxf32>) attributes {mgpu.semantics = "warpgroup"} {
  %left = bufferization.to_tensor %a restrict : memref<$Mx$Kxf32> to tensor<$Mx$Kxf32>
  %right = bufferization.to_tensor %b restrict : memref<$Kx$Nxf32> to tensor<$Kx$Nxf32>
  %old = bufferization.to_tensor %c restrict writable : memref<$Mx$Nxf32> to tensor<$Mx$Nxf32>
  %new = linalg.matmul ins(%left, %right : tensor<$Mx$Kxf32>, tensor<$Kx$Nxf32>) outs(%old : tensor<$Mx$Nxf32>) -> tensor<$Mx$Nxf32>
  bufferization.materialize_in_destination %new in writable %c : (tensor<$Mx$Nxf32>, memref<$Mx$Nxf32>) -> ()
  return
}
