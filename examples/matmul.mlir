// c = a @ b, pipelined and warp-specialised: launch one block for each 128 x 128 tile of c.
//
//   mgpu run examples/matmul.mlir --grid 2,3 --arg random:256x512 --arg random:512x384 --arg zeros:256x384
//
// One warpgroup, the producer, loads tiles of a and b by TMA into a ring of three stages. Two consumers take each
// stage, multiply 64 rows each on the tensor cores, and release it to be filled again. Any M, N and K will do.

// A buffer of a ring holds all its stages.
!a_stages = memref<3x128x64xf16, #gpu.address_space<workgroup>>
!b_stages = memref<3x64x128xf16, #gpu.address_space<workgroup>>
!a_stage = memref<128x64xf16, strided<[?, ?], offset: ?>, #gpu.address_space<workgroup>>
!b_stage = memref<64x128xf16, strided<[?, ?], offset: ?>, #gpu.address_space<workgroup>>
!a_half = memref<64x64xf16, strided<[?, ?], offset: ?>, #gpu.address_space<workgroup>>

!factor = memref<?x?xf16>
!product = memref<?x?xf32>
!a_tile = memref<128x64xf16, strided<[?, 1], offset: ?>>
!b_tile = memref<64x128xf16, strided<[?, 1], offset: ?>>
!c_tile = memref<128x128xf32, strided<[?, 1], offset: ?>>
!c_half = memref<64x128xf32, strided<[?, 1], offset: ?>>
!sum = vector<64x128xf32>

func.func @matmul(%a: !factor, %b: !factor, %c: !product) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %row = gpu.block_id x
  %column = gpu.block_id y
  %depth = memref.dim %a, %c1 : !factor
  %steps = arith.ceildivui %depth, %c64 : index

  %a_stages = "mgpu.alloc"() : () -> !a_stages
  %b_stages = "mgpu.alloc"() : () -> !b_stages
  %ring = "mgpu.ring"(%a_stages, %b_stages) {consumers = 2} : (!a_stages, !b_stages) -> !mgpu.ring

  "mgpu.roles"() ({
  // Warpgroups 0 and 1: the consumers.
  ^bb0(%half: index):
    %zeros = arith.constant dense<0.0> : !sum
    %in_flight = scf.for %step = %c0 to %steps step %c1 iter_args(%so_far = %zeros) -> !sum {
      %a_stage, %b_stage = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, index) -> (!a_stage, !b_stage)
      %a_half = "mgpu.index"(%a_stage, %half) {dims = #mgpu.dims<tile, all>} : (!a_stage, index) -> !a_half
      %next = "mgpu.wgmma"(%a_half, %b_stage, %so_far) : (!a_half, !b_stage, !sum) -> !sum

      // This product stays in flight, to keep the tensor cores busy. The one before it is done, so its stage is free.
      "mgpu.wgmma_wait"() {pending = 1} : () -> ()
      %has_previous = arith.cmpi ne, %step, %c0 : index
      scf.if %has_previous {
        %previous = arith.subi %step, %c1 : index
        "mgpu.ring_release"(%ring, %previous) : (!mgpu.ring, index) -> ()
      }
      scf.yield %next : !sum
    }
    %sum = "mgpu.wgmma_wait"(%in_flight) {pending = 0} : (!sum) -> !sum

    %c_tile = "mgpu.index"(%c, %row, %column) {dims = #mgpu.dims<tile, tile>} : (!product, index, index) -> !c_tile
    %c_half = "mgpu.index"(%c_tile, %half) {dims = #mgpu.dims<tile, all>} : (!c_tile, index) -> !c_half
    "mgpu.store"(%sum, %c_half) {clip} : (!sum, !c_half) -> ()
    "mgpu.yield"() : () -> ()
  }, {
    // Warpgroup 2: the producer. A fill waits only for a free stage, so it runs up to three steps ahead.
    %zero = arith.constant 0.0 : f16
    scf.for %step = %c0 to %steps step %c1 {
      %a_tile = "mgpu.index"(%a, %row, %step) {dims = #mgpu.dims<tile, tile>} : (!factor, index, index) -> !a_tile
      %b_tile = "mgpu.index"(%b, %step, %column) {dims = #mgpu.dims<tile, tile>} : (!factor, index, index) -> !b_tile
      "mgpu.ring_fill"(%ring, %step, %a_tile, %zero, %b_tile, %zero) : (!mgpu.ring, index, !a_tile, f16, !b_tile, f16) -> ()
    }
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [2, 1], registers = [200, 104]} : () -> ()
  return
}
