// y += x convolved with a 5x5 filter. The arguments are y, x and the filter. Grid: (columns / 32, rows / 8) of y, rounded up.
//
// This is the `gpu.module` that the pipeline of docs/upstream.md makes of a `linalg.conv_2d`, with
// `--gpu-map-parallel-loops=mapping-policy=innermost-first`.
gpu.module @convolution_kernel {
  gpu.func @convolution_kernel(%arg0: memref<?x?xf32>, %arg1: memref<?x?xf32>, %arg2: memref<5x5xf32>) kernel attributes {known_block_size = array<i32: 32, 8, 1>} {
    %block_id_x = gpu.block_id  x
    %block_id_y = gpu.block_id  y
    %block_id_z = gpu.block_id  z
    %thread_id_x = gpu.thread_id  x
    %thread_id_y = gpu.thread_id  y
    %thread_id_z = gpu.thread_id  z
    %grid_dim_x = gpu.grid_dim  x
    %grid_dim_y = gpu.grid_dim  y
    %grid_dim_z = gpu.grid_dim  z
    %block_dim_x = gpu.block_dim  x
    %block_dim_y = gpu.block_dim  y
    %block_dim_z = gpu.block_dim  z
    %c8 = arith.constant 8 : index
    %c32 = arith.constant 32 : index
    %c0 = arith.constant 0 : index
    %dim = memref.dim %arg0, %c0 : memref<?x?xf32>
    %c1 = arith.constant 1 : index
    %dim_0 = memref.dim %arg0, %c1 : memref<?x?xf32>
    %c5 = arith.constant 5 : index
    %0 = arith.muli %block_id_y, %c8 overflow<nsw> : index
    %1 = arith.muli %block_id_x, %c32 overflow<nsw> : index
    %2 = arith.addi %thread_id_y, %0 : index
    %3 = arith.addi %thread_id_x, %1 : index
    %4 = arith.addi %thread_id_y, %0 : index
    %5 = arith.cmpi ult, %4, %dim : index
    %6 = arith.addi %thread_id_x, %1 : index
    %7 = arith.cmpi ult, %6, %dim_0 : index
    %8 = arith.andi %5, %7 : i1
    scf.if %8 {
      scf.for %arg3 = %c0 to %c5 step %c1 {
        scf.for %arg4 = %c0 to %c5 step %c1 {
          %9 = arith.addi %2, %arg3 : index
          %10 = arith.addi %3, %arg4 : index
          %11 = memref.load %arg1[%9, %10] : memref<?x?xf32>
          %12 = memref.load %arg2[%arg3, %arg4] : memref<5x5xf32>
          %13 = memref.load %arg0[%2, %3] : memref<?x?xf32>
          %14 = arith.mulf %11, %12 : f32
          %15 = arith.addf %13, %14 : f32
          memref.store %15, %arg0[%2, %3] : memref<?x?xf32>
        }
      }
    }
    gpu.return
  }
}
