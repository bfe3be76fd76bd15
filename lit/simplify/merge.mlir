// An op that may be erased need not be one that may be shared: buffers, reads and shuffles are not.
// RUN: mgpu-opt %s --mgpu-simplify | FileCheck %s
// RUN: mgpu-opt %s --cse | FileCheck %s --check-prefix=UPSTREAM
// RUN: mgpu-opt %s --canonicalize | FileCheck %s --check-prefix=UPSTREAM

!tile = memref<128xf32, strided<[1], offset: ?>>
!shared = memref<128xf32, #gpu.address_space<workgroup>>
!v = vector<128xf32>

// CHECK-LABEL: @views
// CHECK: %[[VIEW:.*]] = "mgpu.index"
// CHECK-NOT: mgpu.index
// CHECK: "mgpu.load"(%[[VIEW]])
// CHECK: "mgpu.store"(%{{.*}}, %[[VIEW]])
// CHECK: "mgpu.load"(%[[VIEW]])
// UPSTREAM-LABEL: @views
// UPSTREAM-NOT: mgpu.iota
// UPSTREAM: mgpu.index
// UPSTREAM-NOT: mgpu.index
// UPSTREAM-LABEL: @buffers
func.func @views(%x: memref<?xf32>, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %unused = "mgpu.iota"() {dim = 0} : () -> vector<128xi32>
  %i = gpu.block_id x
  %a = "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !tile
  %v = "mgpu.load"(%a) : (!tile) -> !v
  scf.if %c {
    %j = gpu.block_id x
    %b = "mgpu.index"(%x, %j) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> !tile
    "mgpu.store"(%v, %b) : (!v, !tile) -> ()
    %w = "mgpu.load"(%b) : (!tile) -> !v
  }
  return
}

// CHECK-LABEL: @buffers
// CHECK-COUNT-2: mgpu.alloc
func.func @buffers(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %a = "mgpu.alloc"() : () -> !shared
  %b = "mgpu.alloc"() : () -> !shared
  "mgpu.copy"(%x, %a) : (memref<128xf32>, !shared) -> ()
  "mgpu.copy"(%x, %b) : (memref<128xf32>, !shared) -> ()
  return
}

// CHECK-LABEL: @reads_and_shuffles
// CHECK: mgpu.read
// CHECK: gpu.shuffle
// CHECK: mgpu.write
// CHECK: mgpu.read
// CHECK-COUNT-2: gpu.shuffle
func.func @reads_and_shuffles(%x: memref<i32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : i32
  %c32 = arith.constant 32 : i32
  %p = "mgpu.address"(%x) : (memref<i32>) -> !llvm.ptr<1>
  %a = "mgpu.read"(%p, %c0) : (!llvm.ptr<1>, index) -> i32
  %s, %s_ok = gpu.shuffle xor %a, %c1, %c32 : i32
  "mgpu.write"(%s, %p, %c0) : (i32, !llvm.ptr<1>, index) -> ()
  %b = "mgpu.read"(%p, %c0) : (!llvm.ptr<1>, index) -> i32
  %t, %t_ok = gpu.shuffle xor %a, %c1, %c32 : i32
  %u, %u_ok = gpu.shuffle xor %b, %c1, %c32 : i32
  return
}

// Neither arm dominates the other, or what follows.
// CHECK-LABEL: @arms
// CHECK-COUNT-3: arith.muli
// CHECK-NOT: arith.muli
func.func @arms(%y: memref<i32>, %n: i32, %c: i1) attributes {mgpu.semantics = "warpgroup"} {
  %r = scf.if %c -> i32 {
    %a = arith.muli %n, %n : i32
    scf.yield %a : i32
  } else {
    %b = arith.muli %n, %n : i32
    scf.yield %b : i32
  }
  %d = arith.muli %n, %n : i32
  %e = arith.muli %n, %n : i32
  %f = arith.addi %d, %e : i32
  %g = arith.addi %r, %f : i32
  "mgpu.store"(%g, %y) : (i32, memref<i32>) -> ()
  return
}

// CHECK-LABEL: @layouts
// CHECK-COUNT-2: math.exp
func.func @layouts(%x: memref<512xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
  %a = math.exp %v {mgpu.layout = #mgpu.strided<4>} : vector<512xf32>
  %b = math.exp %v {mgpu.layout = #mgpu.strided<2>} : vector<512xf32>
  %c = arith.addf %a, %b : vector<512xf32>
  "mgpu.store"(%c, %x) : (vector<512xf32>, memref<512xf32>) -> ()
  return
}

// Outside, the four elements are the warpgroup's; inside, each lane has four.
// CHECK-LABEL: @inline
// CHECK: mgpu.iota
// CHECK: mgpu.inline
// CHECK: mgpu.iota
func.func @inline(%x: memref<4xi32>, %y: memref<512xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %outer = "mgpu.iota"() {dim = 0} : () -> vector<4xi32>
  "mgpu.store"(%outer, %x) : (vector<4xi32>, memref<4xi32>) -> ()
  %all = "mgpu.inline"() ({
    %inner = "mgpu.iota"() {dim = 0} : () -> vector<4xi32>
    "mgpu.yield"(%inner) : (vector<4xi32>) -> ()
  }) {arg_layouts = [], result_layouts = [#mgpu.strided<4>]} : () -> vector<512xi32>
  "mgpu.store"(%all, %y) : (vector<512xi32>, memref<512xi32>) -> ()
  return
}
