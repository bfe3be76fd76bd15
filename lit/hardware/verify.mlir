// What the hardware would do with these is undefined, and often silent.
// RUN: mgpu-opt %s --verify-diagnostics -o /dev/null

!x = memref<64x64xf16>
!s = memref<64x64xf16, #gpu.address_space<workgroup>>
!b = !mgpu.barriers<2>
!sum = vector<64x64xf32>

func.func private @barriers(%b: !b, %p: i1) {
  // expected-error @+1 {{the result of `mgpu.barriers` must be `!mgpu.barriers<N>`, found `i64`}}
  "mgpu.barriers"() {arrivals = 1} : () -> i64
  // expected-error @+1 {{a barrier needs 1 to 4096 arrivals, found 0}}
  "mgpu.barriers"() {arrivals = 0} : () -> !b
  // expected-error @+1 {{a barrier needs 1 to 4096 arrivals, found 65537}}
  "mgpu.barriers"() {arrivals = 1, warp_arrivals = 65537} : () -> !b
  // expected-error @+1 {{with N from 1 to 32}}
  "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<33>
  // expected-error @+1 {{barriers cannot pass through `arith.select`}}
  arith.select %p, %b, %b : !b
  // expected-error @+1 {{a lane can have 24 to 256 registers, in steps of 8, found 100}}
  "mgpu.set_registers"() {count = 100} : () -> ()
  return
}

func.func private @buffers(%x: !x, %s: !s, %i: index, %count: memref<1xi32>, %own: memref<i32, #gpu.address_space<workgroup>>, %one: i32) {
  // expected-error @+1 {{cannot be stored in panels of 48 bytes}}
  "mgpu.alloc"() {tiling = 48} : () -> !s
  // expected-error @+1 {{cannot be stored in panels of 128 bytes}}
  "mgpu.alloc"() {tiling = 128} : () -> memref<4x64xf16, #gpu.address_space<workgroup>>
  // expected-error @+1 {{the buffer overlaid of `mgpu.alloc` must be in shared memory}}
  "mgpu.alloc"(%x) : (!x) -> !s
  // expected-error @+1 {{the buffer of `mgpu.peer` must be in shared memory}}
  "mgpu.peer"(%x, %i) : (!x, index) -> !x
  // expected-error @+1 {{a semaphore is one `i32`, found `memref<1xi32>`}}
  "mgpu.signal"(%count, %one) : (memref<1xi32>, i32) -> ()
  // expected-error @+1 {{the semaphore of `mgpu.await` must be in global memory}}
  "mgpu.await"(%own, %one) : (memref<i32, #gpu.address_space<workgroup>>, i32) -> ()
  return
}

func.func private @copies(%x: !x, %s: !s, %b: !b, %i: index) {
  // expected-error @+1 {{the source of `mgpu.async_load` must be in global memory}}
  "mgpu.async_load"(%s, %x, %b, %i) : (!s, !x, !b, index) -> ()
  // expected-error @+1 {{expected an axis of the cluster, from 0 to 2, or a list of different ones}}
  "mgpu.async_load"(%x, %s, %b, %i) {multicast = 3} : (!x, !s, !b, index) -> ()
  // expected-error @+1 {{the source of `mgpu.async_store` must be in shared memory}}
  "mgpu.async_store"(%x, %s) : (!x, !s) -> ()
  // expected-error @+1 {{a store cannot reduce f16 by `xor`}}
  "mgpu.async_store"(%s, %x) {reduce = #mgpu.atomic<xor>} : (!s, !x) -> ()
  // expected-error @+1 {{at most 63 may stay pending, found 64}}
  "mgpu.wait_stores"() {pending = 64} : () -> ()
  // expected-error @+1 {{the view of `mgpu.prefetch` must be in global memory}}
  "mgpu.prefetch"(%s) : (!s) -> ()
  return
}

func.func private @maps(%x: memref<1024xf32>, %bytes: memref<1024xi8>, %i: index) {
  // expected-error @+1 {{a box has 1 to 5 extents of 1 to 256, found [512]}}
  "mgpu.tensor_map"(%x, %i, %i, %i) {box_extents = [512], swizzle_bytes = 0} : (memref<1024xf32>, index, index, index) -> i64
  // expected-error @+1 {{takes an offset, and an extent and a stride for each of 1 dimensions}}
  "mgpu.tensor_map"(%x, %i) {box_extents = [8], swizzle_bytes = 0} : (memref<1024xf32>, index) -> i64
  // expected-error @+1 {{a swizzle of 0, 32, 64 or 128 bytes}}
  "mgpu.tensor_map"(%x, %i, %i, %i) {box_extents = [8], swizzle_bytes = 16} : (memref<1024xf32>, index, index, index) -> i64
  %of_12 = "mgpu.tensor_map"(%x, %i, %i, %i) {box_extents = [12], swizzle_bytes = 0} : (memref<1024xf32>, index, index, index) -> i64
  %of_2 = "mgpu.tensor_map"(%x, %i, %i, %i) {box_extents = [2], swizzle_bytes = 0} : (memref<1024xf32>, index, index, index) -> i64
  %of_64 = "mgpu.tensor_map"(%x, %i, %i, %i) {box_extents = [64], swizzle_bytes = 0} : (memref<1024xf32>, index, index, index) -> i64
  // expected-error @+1 {{needs an `mgpu.tensor_map` whose boxes divide the view}}
  "mgpu.tma_prefetch"(%x, %of_12, %i) {axes = [0]} : (memref<1024xf32>, i64, index) -> ()
  // expected-error @+1 {{takes at most 256 boxes, found 512}}
  "mgpu.tma_prefetch"(%x, %of_2, %i) {axes = [0]} : (memref<1024xf32>, i64, index) -> ()
  // expected-error @+1 {{the tensor map of `mgpu.tma_prefetch` must be of i8, as the view is}}
  "mgpu.tma_prefetch"(%bytes, %of_64, %i) {axes = [0]} : (memref<1024xi8>, i64, index) -> ()
  return
}

func.func private @products(%x: !x, %s: !s, %sum: !sum, %row: vector<64xf16>, %other: vector<64x64xbf16>,
    %short: vector<64x32xf16>, %low: vector<32x64xf16>, %halves: vector<64x64xbf16>) {
  // expected-error @+1 {{`b` of `mgpu.wgmma` must be in shared memory}}
  "mgpu.wgmma"(%s, %x, %sum) : (!s, !x, !sum) -> !sum
  // expected-error @+1 {{the operands of `mgpu.wgmma` have rank 2}}
  "mgpu.wgmma"(%row, %s, %sum) : (vector<64xf16>, !s, !sum) -> !sum
  // expected-error @+1 {{the tensor cores cannot multiply bf16 by f16}}
  "mgpu.wgmma"(%other, %s, %sum) : (vector<64x64xbf16>, !s, !sum) -> !sum
  // expected-error @+1 {{`a` has 32 columns, and `b` has 64 rows}}
  "mgpu.wgmma"(%short, %s, %sum) : (vector<64x32xf16>, !s, !sum) -> !sum
  // expected-error @+1 {{M is 32; expected a multiple of 64}}
  "mgpu.wgmma"(%low, %s, %sum) : (vector<32x64xf16>, !s, !sum) -> !sum
  // expected-error @+1 {{only `i8` operands can be unsigned}}
  "mgpu.wgmma"(%s, %s, %sum) {a_unsigned} : (!s, !s, !sum) -> !sum
  // expected-error @+1 {{the accumulator of `mgpu.wgmma` must be `vector<64x64xf32>`}}
  "mgpu.wgmma"(%s, %s, %halves) : (!s, !s, vector<64x64xbf16>) -> vector<64x64xbf16>
  // expected-error @+1 {{the results of `mgpu.wgmma_wait` must have the types of its operands}}
  "mgpu.wgmma_wait"(%sum) {pending = 0} : (!sum) -> ()
  // expected-error @+1 {{`vector<64x64xbf16>` is no accumulator of `mgpu.wgmma`}}
  "mgpu.wgmma_wait"(%halves) {pending = 0} : (vector<64x64xbf16>) -> vector<64x64xbf16>
  return
}
