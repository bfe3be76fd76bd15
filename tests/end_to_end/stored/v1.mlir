// The source of v1.mgpu and v1.mlirbc. The three files never change: every release must run them.

!view = memref<?xf32, strided<[?], offset: ?>>
!part = memref<1024xf32, strided<[?], offset: ?>>

// y = x[::2], with a block for each 1024 elements of y. A block too many is a fault.
func.func @every_other(%x: memref<?xf32>, %y: memref<?xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %length = memref.dim %y, %c0 : memref<?xf32>
  %stepped = "mgpu.index"(%x, %c0, %c2, %length) {dims = #mgpu.dims<slice>} : (memref<?xf32>, index, index, index) -> !view
  %number = gpu.block_id x
  %source = "mgpu.index"(%stepped, %number) {dims = #mgpu.dims<tile>} : (!view, index) -> !part
  %target = "mgpu.index"(%y, %number) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !part
  %fill = arith.constant 0.0 : f32
  %values = "mgpu.load"(%source, %fill) : (!part, f32) -> vector<1024xf32>
  "mgpu.store"(%values, %target) {clip} : (vector<1024xf32>, !part) -> ()
  return
}

!matrix = memref<?x?xf32>
!tile = memref<32x32xf32, strided<[?, 1], offset: ?>>
!shared = memref<32x32xf32, #gpu.address_space<workgroup>>

// y = x * factor, with a block for each 32x32 tile, which comes through a tensor map where x is aligned.
func.func @scale(%x: !matrix, %y: !matrix, %factor: f32) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %i = gpu.block_id x
  %j = gpu.block_id y
  %from = "mgpu.index"(%x, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !tile
  %to = "mgpu.index"(%y, %i, %j) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !tile
  %buffer = "mgpu.alloc"() : () -> !shared
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  "mgpu.async_load"(%from, %buffer, %full, %c0, %zero) : (!tile, !shared, !mgpu.barriers<1>, index, f32) -> ()
  "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  %values = "mgpu.load"(%buffer) : (!shared) -> vector<32x32xf32>
  %factors = vector.broadcast %factor : f32 to vector<32x32xf32>
  %scaled = arith.mulf %values, %factors : vector<32x32xf32>
  "mgpu.store"(%scaled, %to) {clip} : (vector<32x32xf32>, !tile) -> ()
  return
}

!cell = memref<i32, strided<[], offset: ?>>

// y[thread] = the maximum of x over the thread's warp, in one block of 64 threads.
func.func @warp_max(%x: memref<64xi32>, %y: memref<64xi32>) attributes {mgpu.semantics = "lane", mgpu.threads = 64} {
  %thread = gpu.thread_id x
  %from = "mgpu.index"(%x, %thread) {dims = #mgpu.dims<at>} : (memref<64xi32>, index) -> !cell
  %to = "mgpu.index"(%y, %thread) {dims = #mgpu.dims<at>} : (memref<64xi32>, index) -> !cell
  %value = "mgpu.load"(%from) : (!cell) -> i32
  %most = "mgpu.redux"(%value) {kind = #vector.kind<maxsi>} : (i32) -> i32
  "mgpu.store"(%most, %to) : (i32, !cell) -> ()
  return
}
