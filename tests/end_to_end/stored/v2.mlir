// The source of v2.mgpu, which was compiled with `--grid 32,16`. Neither file changes: every release must run them.

!matrix = memref<?x?xi8>
!sums = memref<?x?xi32>
!factor = memref<128x128xi8, strided<[?, 1], offset: ?>>
!result = memref<128x128xi32, strided<[?, 1], offset: ?>>

// c = a @ transpose(b), with a block for each 128x128 tile of c. A block too many is a fault.
func.func @product(%a: !matrix, %b: !matrix, %c: !sums) attributes {mgpu.semantics = "block"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0 : i8
  %zeros = arith.constant dense<0> : vector<128x128xi32>
  %i = gpu.block_id x
  %j = gpu.block_id y
  %depth = memref.dim %a, %c1 : !matrix
  %steps = arith.ceildivui %depth, %c128 : index
  %sum = scf.for %k = %c0 to %steps step %c1 iter_args(%partial = %zeros) -> vector<128x128xi32> {
    %left = "mgpu.index"(%a, %i, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !factor
    %right = "mgpu.index"(%b, %j, %k) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !factor
    %x = "mgpu.load"(%left, %zero) : (!factor, i8) -> vector<128x128xi8>
    %y = "mgpu.load"(%right, %zero) : (!factor, i8) -> vector<128x128xi8>
    %next = vector.contract {
        indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]}
        %x, %y, %partial : vector<128x128xi8>, vector<128x128xi8> into vector<128x128xi32>
    scf.yield %next : vector<128x128xi32>
  }
  %to = "mgpu.index"(%c, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!sums, index, index) -> !result
  "mgpu.store"(%sum, %to) {clip} : (vector<128x128xi32>, !result) -> ()
  return
}

!cell = memref<index, strided<[], offset: ?>>

// y[block] = 3 * block, from pairs of blocks that loop over a grid of one axis.
func.func @triple(%y: memref<?xindex>)
    attributes {mgpu.semantics = "warpgroup", mgpu.persistent, mgpu.cluster = array<i32: 2, 1, 1>, mgpu.threads = 256} {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %first = gpu.block_id x
  %step = gpu.grid_dim x
  %blocks = "mgpu.logical_grid"() {dim = 0} : () -> index
  scf.for %block = %first to %blocks step %step {
    "mgpu.enter_block"(%block, %c0, %c0) : (index, index, index) -> ()
    %to = "mgpu.index"(%y, %block) {dims = #mgpu.dims<at>} : (memref<?xindex>, index) -> !cell
    %value = arith.muli %block, %c3 : index
    "mgpu.store"(%value, %to) : (index, !cell) -> ()
  }
  return
}
