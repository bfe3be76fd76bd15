// Each row of x over the root of its mean square, with a block for each row. Grid: (rows).
!matrix = memref<?x?xf32>

gpu.module @kernels {
  gpu.func @rms_norm(%x: !matrix, %y: !matrix) kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c1 = index.constant 1
    %c256 = index.constant 256
    %zero = arith.constant 0.0 : f32
    %columns = memref.dim %x, %c1 : !matrix
    %i = gpu.block_id x
    %t = gpu.thread_id x
    %own = scf.for %j = %t to %columns step %c256 iter_args(%sum = %zero) -> f32 {
      %value = memref.load %x[%i, %j] : !matrix
      %next = math.fma %value, %value, %sum : f32
      scf.yield %next : f32
    }
    %total = gpu.all_reduce add %own uniform {} : (f32) -> f32
    %count = index.casts %columns : index to i32
    %divisor = arith.sitofp %count : i32 to f32
    %mean = arith.divf %total, %divisor : f32
    %scale = math.rsqrt %mean : f32
    scf.for %j = %t to %columns step %c256 {
      %value = memref.load %x[%i, %j] : !matrix
      %scaled = arith.mulf %value, %scale : f32
      memref.store %scaled, %y[%i, %j] : !matrix
    }
    gpu.return
  }
}
