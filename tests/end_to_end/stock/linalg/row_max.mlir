func.func @row_max(%x: memref<$Mx$Nxf32>, %y: memref<$Mxf32>) attributes {mgpu.semantics = "warpgroup"} {
  linalg.reduce { arith.maximumf } ins(%x : memref<$Mx$Nxf32>) outs(%y : memref<$Mxf32>) dimensions = [1]
  return
}
