// y = x.T, through a padded tile of shared memory. Grid: (columns / 32, rows / 32) of x, rounded up.
!matrix = memref<?x?xf32>
!tile = memref<32x33xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  gpu.func @transpose(%x: !matrix, %y: !matrix) workgroup(%tile: !tile) kernel
      attributes {known_block_size = array<i32: 32, 8, 1>} {
    %c0 = index.constant 0
    %c1 = index.constant 1
    %c8 = index.constant 8
    %c32 = index.constant 32
    %rows = memref.dim %x, %c0 : !matrix
    %columns = memref.dim %x, %c1 : !matrix
    %tx = gpu.thread_id x
    %ty = gpu.thread_id y
    %bx = gpu.block_id x
    %by = gpu.block_id y
    %top = index.mul %by, %c32
    %left = index.mul %bx, %c32
    scf.for %step = %c0 to %c32 step %c8 {
      %k = index.add %ty, %step
      %i = index.add %top, %k
      %j = index.add %left, %tx
      %has_row = index.cmp slt(%i, %rows)
      %has_column = index.cmp slt(%j, %columns)
      %inside = arith.andi %has_row, %has_column : i1
      scf.if %inside {
        %value = memref.load %x[%i, %j] : !matrix
        memref.store %value, %tile[%k, %tx] : !tile
      }
    }
    gpu.barrier
    scf.for %step = %c0 to %c32 step %c8 {
      %k = index.add %ty, %step
      %i = index.add %top, %tx
      %j = index.add %left, %k
      %has_row = index.cmp slt(%i, %rows)
      %has_column = index.cmp slt(%j, %columns)
      %inside = arith.andi %has_row, %has_column : i1
      scf.if %inside {
        %value = memref.load %tile[%tx, %k] : !tile
        memref.store %value, %y[%j, %i] : !matrix
      }
    }
    gpu.return
  }
}
