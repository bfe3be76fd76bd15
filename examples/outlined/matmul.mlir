// c = a @ b in f32, through tiles of shared memory, with a thread for each element of c.
// Grid: (columns / 16, rows / 16), rounded up.
!matrix = memref<?x?xf32>
!tile = memref<16x16xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  gpu.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix) workgroup(%a_tile: !tile, %b_tile: !tile) kernel
      attributes {known_block_size = array<i32: 16, 16, 1>} {
    %c0 = index.constant 0
    %c1 = index.constant 1
    %c16 = index.constant 16
    %zero = arith.constant 0.0 : f32
    %rows = memref.dim %c, %c0 : !matrix
    %columns = memref.dim %c, %c1 : !matrix
    %depth = memref.dim %a, %c1 : !matrix
    %tx = gpu.thread_id x
    %ty = gpu.thread_id y
    %i = gpu.global_id y
    %j = gpu.global_id x
    %has_row = index.cmp slt(%i, %rows)
    %has_column = index.cmp slt(%j, %columns)
    %total = scf.for %first = %c0 to %depth step %c16 iter_args(%so_far = %zero) -> f32 {
      %a_k = index.add %first, %tx
      %b_k = index.add %first, %ty
      %has_a_k = index.cmp slt(%a_k, %depth)
      %has_b_k = index.cmp slt(%b_k, %depth)
      %in_a = arith.andi %has_row, %has_a_k : i1
      %in_b = arith.andi %has_b_k, %has_column : i1
      %of_a = scf.if %in_a -> f32 {
        %value = memref.load %a[%i, %a_k] : !matrix
        scf.yield %value : f32
      } else {
        scf.yield %zero : f32
      }
      %of_b = scf.if %in_b -> f32 {
        %value = memref.load %b[%b_k, %j] : !matrix
        scf.yield %value : f32
      } else {
        scf.yield %zero : f32
      }
      memref.store %of_a, %a_tile[%ty, %tx] : !tile
      memref.store %of_b, %b_tile[%ty, %tx] : !tile
      gpu.barrier
      %more = scf.for %k = %c0 to %c16 step %c1 iter_args(%sum = %so_far) -> f32 {
        %x = memref.load %a_tile[%ty, %k] : !tile
        %y = memref.load %b_tile[%k, %tx] : !tile
        %next = math.fma %x, %y, %sum : f32
        scf.yield %next : f32
      }
      gpu.barrier
      scf.yield %more : f32
    }
    %inside = arith.andi %has_row, %has_column : i1
    scf.if %inside {
      memref.store %total, %c[%i, %j] : !matrix
    }
    gpu.return
  }
}
