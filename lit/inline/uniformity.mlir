// Warpgroup code branches on scalars, and places barriers under those branches. One that differs between lanes hangs it.
// RUN: mgpu-opt %s --mgpu-validate-inline --verify-diagnostics

!cell = memref<i32, strided<[], offset: ?>>
func.func private @data(%v: vector<128xi32>, %x: memref<128xi32>, %counter: memref<i32>, %n: i32) {
  // expected-error @+1 {{result 0 is declared `#mgpu.uniform`, but depends on the lane}}
  "mgpu.inline"(%v) ({
  // expected-note @+1 {{each lane holds its own part of operand 0}}
  ^bb0(%mine: vector<1xi32>):
    %one = vector.extract %mine[0] : i32 from vector<1xi32>
    %of_warp = "mgpu.redux"(%one) {kind = #vector.kind<add>} : (i32) -> i32
    "mgpu.yield"(%of_warp) : (i32) -> ()
  }) {arg_layouts = [#mgpu.strided<1>], result_layouts = [#mgpu.uniform]} : (vector<128xi32>) -> i32
  // expected-error @+1 {{result 1 is declared `#mgpu.uniform`, but depends on the lane}}
  "mgpu.inline"(%x) ({
  ^bb0(%y: memref<128xi32>):
    %block = gpu.block_id x
    %ours = "mgpu.index"(%y, %block) {dims = #mgpu.dims<at>} : (memref<128xi32>, index) -> !cell
    %same = "mgpu.load"(%ours) : (!cell) -> i32
    %bits = llvm.inline_asm "popc.b32 $0, $1;", "=r,r" %same : (i32) -> i32
    // expected-note @+1 {{this `gpu.thread_id` differs between lanes}}
    %thread = gpu.thread_id x
    %mine = "mgpu.index"(%y, %thread) {dims = #mgpu.dims<at>} : (memref<128xi32>, index) -> !cell
    %own = "mgpu.load"(%mine) : (!cell) -> i32
    "mgpu.yield"(%bits, %own) : (i32, i32) -> ()
  }) {arg_layouts = [#mgpu.ref], result_layouts = [#mgpu.uniform, #mgpu.uniform]} : (memref<128xi32>) -> (i32, i32)
  // expected-error @+1 {{result 0 is declared `#mgpu.uniform`}}
  "mgpu.inline"(%counter) ({
  ^bb0(%y: memref<i32>):
    // expected-note @+1 {{this `mgpu.atomic` differs between lanes}}
    %ticket = "mgpu.atomic"(%n, %y) {kind = #mgpu.atomic<add>} : (i32, memref<i32>) -> i32
    "mgpu.yield"(%ticket) : (i32) -> ()
  }) {arg_layouts = [#mgpu.ref], result_layouts = [#mgpu.uniform]} : (memref<i32>) -> i32
  // expected-error @+1 {{result 1 is declared `#mgpu.uniform`}}
  "mgpu.inline"() ({
    %y = gpu.thread_id y
    %lane = nvvm.read.ptx.sreg.laneid : i32
    "mgpu.yield"(%y, %lane) : (index, i32) -> ()
  }) {arg_layouts = [], result_layouts = [#mgpu.uniform, #mgpu.uniform]} : () -> (index, i32)
  return
}

func.func private @control(%n: index, %p: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{result 0 is declared `#mgpu.uniform`}}
  "mgpu.inline"() ({
    %lane = gpu.lane_id
    %first = arith.cmpi eq, %lane, %c0 : index
    %chosen = scf.if %first -> index { scf.yield %c0 : index } else { scf.yield %c1 : index }
    "mgpu.yield"(%chosen) : (index) -> ()
  }) {arg_layouts = [], result_layouts = [#mgpu.uniform]} : () -> index
  // The lane reaches the second value only in the second round, and the first never.
  // expected-error @+1 {{result 1 is declared `#mgpu.uniform`}}
  "mgpu.inline"() ({
    %lane = gpu.lane_id
    %last:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c0, %c = %c0) -> (index, index, index) {
      gpu.barrier
      scf.yield %i, %c, %lane : index, index, index
    }
    "mgpu.yield"(%last#0, %last#1) : (index, index) -> ()
  }) {arg_layouts = [], result_layouts = [#mgpu.uniform, #mgpu.uniform]} : () -> (index, index)
  "mgpu.inline"() ({
    %lane = gpu.lane_id
    scf.for %i = %c0 to %lane step %c1 {
      scf.if %p {
        // expected-error @+1 {{this barrier is under a branch or loop that depends on the lane}}
        gpu.barrier
      }
    }
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  "mgpu.inline"() ({
    %lane = gpu.lane_id
    scf.while (%k = %c0) : (index) -> index {
      // expected-error @+1 {{this barrier is under a branch or loop}}
      "mgpu.warpgroup_barrier"() : () -> ()
      %more = arith.cmpi slt, %k, %n : index
      scf.condition(%more) %k : index
    } do {
    ^bb0(%k: index):
      %next = arith.addi %k, %lane : index
      scf.yield %next : index
    }
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  "mgpu.inline"() ({
    %thread = gpu.thread_id x
    %c64 = arith.constant 64 : index
    %low = arith.cmpi slt, %thread, %c64 : index
    scf.if %low {
      llvm.inline_asm "bar.sync 9, 64;", "" : () -> ()
      // expected-error @+1 {{this barrier is under a branch or loop}}
      llvm.inline_asm "membar.cta; bar.sync 0;", "" : () -> ()
    }
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}
