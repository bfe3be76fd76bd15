// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-expand-rings -o /dev/null

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @buffers(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %three = "mgpu.alloc"() : () -> memref<3x8xf32, #gpu.address_space<workgroup>>
  %many = "mgpu.alloc"() : () -> memref<33x8xf32, #gpu.address_space<workgroup>>
  // expected-error @+1 {{`mgpu.ring` needs a buffer}}
  %0 = "mgpu.ring"() : () -> !mgpu.ring
  // expected-error @+1 {{a buffer of `mgpu.ring` must be in shared memory}}
  %1 = "mgpu.ring"(%x) : (memref<128xf32>) -> !mgpu.ring
  // expected-error @+1 {{counts its stages, 1 to 32}}
  %2 = "mgpu.ring"(%many) : (memref<33x8xf32, #gpu.address_space<workgroup>>) -> !mgpu.ring
  // expected-error @+1 {{buffer 1 has 3 stages, and buffer 0 has 2}}
  %3 = "mgpu.ring"(%buffer, %three) : (!stages, memref<3x8xf32, #gpu.address_space<workgroup>>) -> !mgpu.ring
  // expected-error @+1 {{buffer 1 is given to the ring twice}}
  %4 = "mgpu.ring"(%buffer, %buffer) : (!stages, !stages) -> !mgpu.ring
  // expected-error @+1 {{the result of `mgpu.ring` must be `!mgpu.ring`}}
  %5 = "mgpu.ring"(%buffer) : (!stages) -> index
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @attributes() attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-error @+1 {{`consumers` must be 1 to 4, found 0}}
  %0 = "mgpu.ring"(%buffer) {consumers = 0} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{a fill needs 1 to 4096 arrivals, found 0}}
  %1 = "mgpu.ring"(%buffer) {arrivals = 0} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{a ring with `multicast` or `turns` needs `consumers`}}
  %2 = "mgpu.ring"(%buffer) {multicast = [[0]]} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{`multicast` needs a list of at most one axis for each of the 1 buffers}}
  %3 = "mgpu.ring"(%buffer) {consumers = 1, multicast = [[0], [1]]} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{`multicast` names an axis of the cluster}}
  %4 = "mgpu.ring"(%buffer) {consumers = 1, multicast = [[3]]} : (!stages) -> !mgpu.ring
  %long = "mgpu.alloc"() : () -> memref<17x8xf32, #gpu.address_space<workgroup>>
  // expected-error @+1 {{stages times turns are 34; the limit is 32}}
  %5 = "mgpu.ring"(%long) {consumers = 1, turns = 2} : (memref<17x8xf32, #gpu.address_space<workgroup>>) -> !mgpu.ring
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @kernel() attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() {private} : () -> !stages
  // expected-error @+1 {{the ring has 2 consumers, and the block has 1 warpgroups}}
  %0 = "mgpu.ring"(%buffer) {consumers = 2} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{buffer 0 of the ring is `private`}}
  %1 = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @operands(%x: memref<128xf32>, %i: index, %p: i1) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  // expected-error @+1 {{a ring cannot pass through `arith.select`}}
  %either = arith.select %p, %ring, %ring : !mgpu.ring
  // expected-error @+1 {{operand 0 (`ring`) of `mgpu.ring_release` must be `!mgpu.ring`}}
  "mgpu.ring_release"(%buffer, %i) : (!stages, index) -> ()
  // expected-error @+1 {{a source of `mgpu.ring_fill` must be in global memory}}
  "mgpu.ring_fill"(%ring, %i, %buffer) : (!mgpu.ring, index, !stages) -> ()
  // expected-error @+1 {{the fill of `mgpu.ring_fill` must be `f32`, found `index`}}
  "mgpu.ring_fill"(%ring, %i, %x, %i) : (!mgpu.ring, index, memref<128xf32>, index) -> ()
  // expected-error @+1 {{takes at most one turn}}
  "mgpu.ring_fill"(%ring, %i, %i, %i, %x) : (!mgpu.ring, index, index, index, memref<128xf32>) -> ()
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @sources(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  // expected-error @+1 {{needs a source for each of the ring's 1 buffers, found 0}}
  "mgpu.ring_fill"(%ring, %i) : (!mgpu.ring, index) -> ()
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @arrivals(%x: memref<128xf32>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) {arrivals = 2} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{and the ring expects 2 arrivals}}
  "mgpu.ring_fill"(%ring, %i, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
!stage = memref<128xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @turn(%i: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) {consumers = 1, turns = 2} : (!stages) -> !mgpu.ring
  // expected-error @+1 {{takes a turn after its step if the ring has `turns`}}
  %stage = "mgpu.ring_take"(%ring, %i) : (!mgpu.ring, index) -> !stage
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @views(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  // expected-error @+1 {{gives a view for each of the ring's 1 buffers, found 0 results}}
  "mgpu.ring_take"(%ring, %i) : (!mgpu.ring, index) -> ()
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
func.func @offset(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  // expected-error @+1 {{result 0 of `mgpu.ring_take` must be `memref<128xf32, strided<[1], offset: ?>}}
  %stage = "mgpu.ring_take"(%ring, %i) : (!mgpu.ring, index) -> memref<128xf32, #gpu.address_space<workgroup>>
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
!stage = memref<128xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @barriers(%i: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  // expected-error @+1 {{the barriers of `mgpu.ring_acquire` must be `!mgpu.barriers<2>`}}
  %free, %full, %index = "mgpu.ring_acquire"(%ring, %i) : (!mgpu.ring, index) -> (!stage, !mgpu.barriers<1>, index)
  return
}

// -----

func.func private @fill(%ring: !mgpu.ring, %i: index, %x: memref<128xf32>) {
  // expected-error @+1 {{source 0 must have the shape and element type of one stage}}
  "mgpu.ring_fill"(%ring, %i, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
  return
}
func.func @through_a_helper(%x: memref<128xf32>, %i: index) attributes {mgpu.semantics = "warpgroup"} {
  %narrow = "mgpu.alloc"() : () -> memref<2x64xf32, #gpu.address_space<workgroup>>
  // expected-note @+1 {{the ring is made here}}
  %ring = "mgpu.ring"(%narrow) : (memref<2x64xf32, #gpu.address_space<workgroup>>) -> !mgpu.ring
  // expected-note @+1 {{called from here}}
  func.call @fill(%ring, %i, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
  return
}

// -----

!stages = memref<2x128xf32, #gpu.address_space<workgroup>>
!stage = memref<128xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @two_roles(%x: memref<128xf32>, %i: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  "mgpu.roles"() ({
    // expected-note @+1 {{the other uses it here}}
    "mgpu.ring_fill"(%ring, %i, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
    "mgpu.yield"() : () -> ()
  }, {
    // expected-error @+1 {{a ring without `consumers` is used by two roles}}
    %stage = "mgpu.ring_take"(%ring, %i) : (!mgpu.ring, index) -> !stage
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [1, 1]} : () -> ()
  return
}

// -----

func.func @roles(%i: index) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  // expected-error @+1 {{the number of regions of `mgpu.roles` must be 2 or more, found 1}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }) {warpgroups = [2]} : () -> ()
  // expected-error @+1 {{`warpgroups` needs a count of 1 to 4 for each of the 2 roles}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [2, 0]} : () -> ()
  // expected-error @+1 {{`registers` needs a count for each of the 2 roles}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1], registers = [40]} : () -> ()
  // expected-error @+1 {{a lane can have 24 to 256 registers, in steps of 8, found 41}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1], registers = [40, 41]} : () -> ()
  // expected-error @+1 {{the argument of `mgpu.roles` must be `index`, found `i32`}}
  "mgpu.roles"() ({
  ^bb0(%number: i32):
    "mgpu.yield"() : () -> ()
  }, {
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [1, 1]} : () -> ()
  "mgpu.roles"() ({
    // expected-error @+1 {{the `mgpu.yield` of a role takes no values}}
    "mgpu.yield"(%i) : (index) -> ()
  }, {
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [1, 1]} : () -> ()
  "mgpu.roles"() ({
    // expected-error @+1 {{`mgpu.roles` cannot stand within a role}}
    "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1]} : () -> ()
    "mgpu.yield"() : () -> ()
  }, {
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [1, 1]} : () -> ()
  return
}

// -----

func.func @uncovered() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  // expected-error @+1 {{the roles have 2 warpgroups, and the block has 3}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1]} : () -> ()
  return
}

// -----

func.func @budget() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  // expected-error @+1 {{add up to 536, and the block has 504}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [2, 1], registers = [248, 40]} : () -> ()
  return
}

// -----

func.func @lanes() attributes {mgpu.semantics = "lane", mgpu.threads = 256} {
  // expected-error @+1 {{`mgpu.roles` is warpgroup-level, and this is lane code}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1]} : () -> ()
  return
}

// -----

func.func @selected() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256, mgpu.stage = "selected"} {
  // expected-error @+1 {{a kernel at the stage `selected` cannot hold this `mgpu.roles`}}
  "mgpu.roles"() ({ "mgpu.yield"() : () -> () }, { "mgpu.yield"() : () -> () }) {warpgroups = [1, 1]} : () -> ()
  return
}
