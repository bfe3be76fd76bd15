// Rings become barriers and loads, and roles become branches, also after upstream's passes and through helpers.
// RUN: mgpu-opt %s --split-input-file --mgpu-expand-rings | FileCheck %s --implicit-check-not=mgpu.ring --implicit-check-not=mgpu.roles
// RUN: mgpu-opt %s --split-input-file --canonicalize --cse | mgpu-opt --split-input-file --mgpu-inline-helpers \
// RUN:   | mgpu-opt --split-input-file --mgpu-expand-rings | FileCheck %s
// RUN: mgpu-opt %s --split-input-file --mgpu-lower-to-nvvm -o /dev/null

!stages = memref<3x128xf32, #gpu.address_space<workgroup>>
!stage = memref<128xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func private @consume(%ring: !mgpu.ring, %step: i32, %y: memref<128xf32>) {
  %stage = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, i32) -> !stage
  "mgpu.copy"(%stage, %y) : (!stage, memref<128xf32>) -> ()
  "mgpu.ring_release"(%ring, %step) : (!mgpu.ring, i32) -> ()
  return
}

// CHECK-LABEL: @specialized(
// CHECK-SAME: %[[X:[^:]*]]: memref<128xf32>, %{{.*}}: memref<128xf32>, %[[STEP:.*]]: i32, %[[PAD:.*]]: f32)
// CHECK: %[[FULL:.*]] = "mgpu.barriers"() {arrivals = 1 : i64, ring} : () -> !mgpu.barriers<3>
// CHECK: %[[EMPTY:.*]] = "mgpu.barriers"() {arrivals = 2 : i64, primed, ring} : () -> !mgpu.barriers<3>
// CHECK: %[[ID:.*]] = "mgpu.warpgroup_id"
// CHECK: %[[LAST:.*]] = arith.cmpi eq, %[[ID]], %c2
// CHECK: scf.if %[[LAST]]
// CHECK:   "mgpu.set_registers"() {count = 40
// CHECK:   arith.remui %[[STEP]], %c3_i32
// CHECK:   "mgpu.wait"(%[[EMPTY]],
// CHECK:   "mgpu.async_load"(%[[X]], %{{.*}}, %[[FULL]], %{{.*}}, %[[PAD]])
// CHECK: } else {
// CHECK:   "mgpu.set_registers"() {count = 232
// CHECK:   "mgpu.wait"(%[[FULL]],
// CHECK:   "mgpu.copy"
// CHECK:   "mgpu.arrive"(%[[EMPTY]], %{{[0-9]+}}) :
func.func @specialized(%x: memref<128xf32>, %y: memref<128xf32>, %step: i32, %pad: f32)
    attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) {consumers = 2} : (!stages) -> !mgpu.ring
  "mgpu.roles"() ({
    func.call @consume(%ring, %step, %y) : (!mgpu.ring, i32, memref<128xf32>) -> ()
    "mgpu.yield"() : () -> ()
  }, {
    "mgpu.ring_fill"(%ring, %step, %x, %pad) : (!mgpu.ring, i32, memref<128xf32>, f32) -> ()
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [2, 1], registers = [232, 40]} : () -> ()
  return
}

// -----

// Without consumers there is no barrier for a free stage. Equal ops are not merged.
// CHECK-LABEL: @own(
// CHECK: %[[FULL:.*]] = "mgpu.barriers"
// CHECK-NOT: {{mgpu.barriers"|mgpu.wait}}
// CHECK: "mgpu.async_load"
// CHECK: "mgpu.wait"(%[[FULL]],
// CHECK-NOT: {{mgpu.arrive|mgpu.wait}}
// CHECK: "mgpu.async_load"
// CHECK: "mgpu.wait"(%[[FULL]],
!stages = memref<1x128xf32, #gpu.address_space<workgroup>>
!stage = memref<128xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @own(%x: memref<128xf32>, %step: index) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  "mgpu.ring_fill"(%ring, %step, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
  %first = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, index) -> !stage
  "mgpu.ring_release"(%ring, %step) : (!mgpu.ring, index) -> ()
  "mgpu.ring_fill"(%ring, %step, %x) : (!mgpu.ring, index, memref<128xf32>) -> ()
  %second = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, index) -> !stage
  return
}

// -----

// A release goes to each block that fills the stage: those in this block's column of the cluster.
// CHECK-LABEL: @multicast(
// CHECK: gpu.block_id x
// CHECK: "mgpu.barriers"() {arrivals = 2 : i64, ring} :
// CHECK: %[[EMPTY:.*]] = "mgpu.barriers"() {arrivals = 3 : i64, primed, ring}
// CHECK: "mgpu.async_load"({{.*}}) :
// CHECK: "mgpu.async_load"({{.*}}) {multicast = 1 : i64}
// CHECK-COUNT-3: "mgpu.arrive"(%[[EMPTY]], {{.*}}) {shared_only}
// CHECK-NOT: mgpu.arrive
!stages = memref<2x384xf32, #gpu.address_space<workgroup>>
!stage = memref<384xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @multicast(%x: memref<384xf32>, %step: index)
    attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 3, 1>} {
  %a = "mgpu.alloc"() : () -> !stages
  %b = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%a, %b) {consumers = 1, multicast = [[], [1]]} : (!stages, !stages) -> !mgpu.ring
  "mgpu.ring_fill"(%ring, %step, %x, %x) : (!mgpu.ring, index, memref<384xf32>, memref<384xf32>) -> ()
  %own, %shared = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, index) -> (!stage, !stage)
  "mgpu.ring_release"(%ring, %step) : (!mgpu.ring, index) -> ()
  return
}
