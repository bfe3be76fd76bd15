// c = a + b, with a thread for each element. Grid: (columns / 32, rows / 8), rounded up.
!matrix = memref<?x?xf32>

gpu.module @kernels {
  gpu.func @add(%a: !matrix, %b: !matrix, %c: !matrix) kernel attributes {known_block_size = array<i32: 32, 8, 1>} {
    %c0 = index.constant 0
    %c1 = index.constant 1
    %rows = memref.dim %c, %c0 : !matrix
    %columns = memref.dim %c, %c1 : !matrix
    %i = gpu.global_id y
    %j = gpu.global_id x
    %has_row = index.cmp slt(%i, %rows)
    %has_column = index.cmp slt(%j, %columns)
    %inside = arith.andi %has_row, %has_column : i1
    scf.if %inside {
      %x = memref.load %a[%i, %j] : !matrix
      %y = memref.load %b[%i, %j] : !matrix
      %sum = arith.addf %x, %y : f32
      memref.store %sum, %c[%i, %j] : !matrix
    }
    gpu.return
  }
}
