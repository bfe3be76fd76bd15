// What the first release's builder made of a pipeline in a loop: y[run] is the sum of the rows of x[run].
!stages = memref<2x128xi32, #gpu.address_space<workgroup>>
!stage = memref<128xi32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
!row = memref<128xi32, strided<[1], offset: ?>>
func.func @sums(%x: memref<3x?x128xi32>, %y: memref<3x128xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1 : i32
  %two = arith.constant 2 : i32
  %zeros = arith.constant dense<0> : vector<128xi32>
  %count = memref.dim %x, %c1 : memref<3x?x128xi32>
  scf.for %run = %c0 to %c3 step %c1 {
    %buffer = "mgpu.alloc"() : () -> !stages
    %full = "mgpu.barriers"() {arrivals = 1 : i64} : () -> !mgpu.barriers<2>
    %first = arith.minsi %count, %c2 : index
    scf.for %step = %c0 to %first step %c1 {
      %from = "mgpu.index"(%x, %run, %step) {dims = #mgpu.dims<at, at, all>} : (memref<3x?x128xi32>, index, index) -> !row
      %to = "mgpu.index"(%buffer, %step) {dims = #mgpu.dims<at, all>} : (!stages, index) -> !stage
      "mgpu.async_load"(%from, %to, %full, %step) : (!row, !stage, !mgpu.barriers<2>, index) -> ()
    }
    %end:2 = scf.for %step = %c0 to %count step %c1 iter_args(%counter = %one, %sum = %zeros) -> (i32, vector<128xi32>) {
      %previous = arith.remui %counter, %two : i32
      %next = arith.addi %previous, %one : i32
      %stage = arith.remui %next, %two : i32
      %index = arith.index_cast %stage : i32 to index
      "mgpu.begin_range"() {name = "wait for data"} : () -> ()
      "mgpu.wait"(%full, %index) : (!mgpu.barriers<2>, index) -> ()
      "mgpu.end_range"() : () -> ()
      %view = "mgpu.index"(%buffer, %index) {dims = #mgpu.dims<at, all>} : (!stages, index) -> !stage
      %row = "mgpu.load"(%view) : (!stage) -> vector<128xi32>
      %more = arith.addi %sum, %row : vector<128xi32>
      %left = arith.subi %count, %step : index
      %goes_on = arith.cmpi sgt, %left, %c2 : index
      scf.if %goes_on {
        %ahead = arith.addi %step, %c2 : index
        %from = "mgpu.index"(%x, %run, %ahead) {dims = #mgpu.dims<at, at, all>} : (memref<3x?x128xi32>, index, index) -> !row
        "mgpu.async_load"(%from, %view, %full, %index) : (!row, !stage, !mgpu.barriers<2>, index) -> ()
      }
      scf.yield %stage, %more : i32, vector<128xi32>
    }
    %to = "mgpu.index"(%y, %run) {dims = #mgpu.dims<at, all>} : (memref<3x128xi32>, index) -> !row
    "mgpu.store"(%end#1, %to) : (vector<128xi32>, !row) -> ()
  }
  return
}
