// The 5-point Laplacian of x, which has a border of one element around y. Grid: (columns / 32, rows / 8) of y, rounded up.
!matrix = memref<?x?xf32>

gpu.module @kernels {
  gpu.func @stencil(%x: !matrix, %y: !matrix) kernel attributes {known_block_size = array<i32: 32, 8, 1>} {
    %c0 = index.constant 0
    %c1 = index.constant 1
    %c2 = index.constant 2
    %rows = memref.dim %y, %c0 : !matrix
    %columns = memref.dim %y, %c1 : !matrix
    %i = gpu.global_id y
    %j = gpu.global_id x
    %below = index.cmp sge(%i, %rows)
    %beyond = index.cmp sge(%j, %columns)
    %outside = arith.ori %below, %beyond : i1
    cf.cond_br %outside, ^leave, ^work
  ^leave:
    gpu.return
  ^work:
    %i1 = index.add %i, %c1
    %i2 = index.add %i, %c2
    %j1 = index.add %j, %c1
    %j2 = index.add %j, %c2
    %north = memref.load %x[%i, %j1] : !matrix
    %west = memref.load %x[%i1, %j] : !matrix
    %centre = memref.load %x[%i1, %j1] : !matrix
    %east = memref.load %x[%i1, %j2] : !matrix
    %south = memref.load %x[%i2, %j1] : !matrix
    %down = arith.addf %north, %south : f32
    %across = arith.addf %west, %east : f32
    %around = arith.addf %down, %across : f32
    %weight = arith.constant -4.0 : f32
    %result = math.fma %centre, %weight, %around : f32
    memref.store %result, %y[%i, %j] : !matrix
    gpu.return
  }
}
