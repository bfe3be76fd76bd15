// Flags run in their order on the command line, however they are spelt.
// RUN: mgpu-opt %s --mgpu-inline-helpers --canonicalize | FileCheck %s --check-prefix=FOLDED
// RUN: mgpu-opt %s -canonicalize -mgpu-inline-helpers | FileCheck %s --check-prefix=UNFOLDED
// RUN: mgpu-opt %s --pass-pipeline='builtin.module(mgpu-inline-helpers, func.func(cse, canonicalize{ }))' | FileCheck %s --check-prefix=FOLDED
// FOLDED: arith.constant 6
// UNFOLDED: arith.addi

// RUN: mgpu-opt %s --cse --pass-pipeline 'builtin.module(canonicalize)' --cse --mgpu-validate-inline --mlir-print-ir-after-all \
// RUN:   -o /dev/null 2>&1 | FileCheck %s --check-prefix=DUMPS
// DUMPS: IR Dump After cse
// DUMPS: func.func @k
// DUMPS: IR Dump After canonicalize
// DUMPS: IR Dump After cse
// DUMPS: IR Dump After mgpu-validate-inline

// RUN: mgpu-opt %s --symbol-dce | FileCheck %s --check-prefix=DCE --implicit-check-not=@unused
// DCE: func.func private @double

// RUN: mgpu-opt %s --cse --mlir-timing -o /dev/null 2>&1 | FileCheck %s --check-prefix=TIMING
// TIMING: Execution time report
// TIMING: %) parse
// TIMING: %) cse
// TIMING: (100.0%) Total

// RUN: env MGPU_LOG=debug mgpu-opt %s --mgpu-inline-helpers -o /dev/null 2>&1 | FileCheck %s --check-prefix=SPAN
// SPAN: pass{name="mgpu-inline-helpers"}

// RUN: mgpu-opt --help | FileCheck %s --check-prefix=HELP
// HELP: Passes:
// HELP: --mgpu-validate-inline
// HELP: --mgpu-lower-to-nvvm
// HELP: --canonicalize

func.func private @double(%a: i32) -> i32 {
  %sum = arith.addi %a, %a : i32
  return %sum : i32
}

func.func private @unused() { return }

func.func @k(%y: memref<i32>) attributes {mgpu.semantics = "warpgroup"} {
  %c3 = arith.constant 3 : i32
  %six = func.call @double(%c3) : (i32) -> i32
  "mgpu.store"(%six, %y) : (i32, memref<i32>) -> ()
  "mgpu.inline"() ({ "mgpu.yield"() : () -> () }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}
