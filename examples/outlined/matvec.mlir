// y = a @ x, with a warp for each row. Grid: (rows / 8), rounded up.
!matrix = memref<?x?xf32>
!vector = memref<?xf32>

gpu.module @kernels {
  gpu.func @matvec(%a: !matrix, %x: !vector, %y: !vector) kernel attributes {known_block_size = array<i32: 32, 8, 1>} {
    %c0 = index.constant 0
    %c1 = index.constant 1
    %c8 = index.constant 8
    %c32 = index.constant 32
    %zero = arith.constant 0.0 : f32
    %rows = memref.dim %a, %c0 : !matrix
    %columns = memref.dim %a, %c1 : !matrix
    %lane = gpu.thread_id x
    %warp = gpu.thread_id y
    %block = gpu.block_id x
    %top = index.mul %block, %c8
    %i = index.add %top, %warp
    %has_row = index.cmp slt(%i, %rows)
    scf.if %has_row {
      %own = scf.for %j = %lane to %columns step %c32 iter_args(%sum = %zero) -> f32 {
        %weight = memref.load %a[%i, %j] : !matrix
        %value = memref.load %x[%j] : !vector
        %next = math.fma %weight, %value, %sum : f32
        scf.yield %next : f32
      }
      %total = gpu.subgroup_reduce add %own uniform : (f32) -> f32
      %is_first = index.cmp eq(%lane, %c0)
      scf.if %is_first {
        memref.store %total, %y[%i] : !vector
      }
    }
    gpu.return
  }
}
