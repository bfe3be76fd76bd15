// RUN: rm -rf %t && mkdir %t

// Text and bytecode, from a file and from standard input, all give the same module.
// RUN: mgpu-opt %s --allow-unregistered-dialect -o %t/text
// RUN: mgpu-opt < %s | diff - %t/text
// RUN: mgpu-opt %s --emit-bytecode -o %t/bytecode
// RUN: mgpu-opt - < %t/bytecode | diff - %t/text
// RUN: mgpu-opt %s --mlir-print-op-generic | tee %t/generic | mgpu-opt | diff - %t/text
// RUN: FileCheck %s --check-prefix=GENERIC < %t/generic
// GENERIC: "func.func"()

// RUN: mgpu-opt %t/bytecode --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=LOCATION
func.func @k() attributes {mgpu.semantics = "lane"} {
  // LOCATION: "mgpu.warpgroup_barrier"() : () -> () loc("{{.*}}files.mlir":[[@LINE+1]]:3)
  "mgpu.warpgroup_barrier"() : () -> ()
  return
}

// A lowered module is input too.
// RUN: mgpu-opt %s --mgpu-lower-to-nvvm | mgpu-opt --cse | FileCheck %s --check-prefix=LOWERED
// LOWERED: llvm.func {{.*}}nvvm.kernel

// RUN: head -c 60 %t/bytecode | not mgpu-opt 2>&1 | FileCheck %s --check-prefix=TRUNCATED
// TRUNCATED: <stdin>:1:1: error:

// A failure leaves the old output as it was, and nothing beside it.
// RUN: mkdir %t/out && cp %s %t/out/result
// RUN: echo nonsense | not mgpu-opt -o %t/out/result 2>&1 | grep nonsense
// RUN: diff %s %t/out/result
// RUN: ls -A %t/out | count 1

// No output replaces the input, or a file of another format.
// RUN: cp %s %t/own.mlir && echo notes > %t/notes
// RUN: not mgpu-opt %t/own.mlir -o %t/own.mlir 2>&1 | FileCheck %s --check-prefix=KEPT
// RUN: not mgpu-opt -o %t/own.mlir < %t/own.mlir 2>&1 | FileCheck %s --check-prefix=KEPT
// RUN: not mgpu-opt %s --emit-bytecode -o %t/own.mlir 2>&1 | FileCheck %s --check-prefix=KEPT
// RUN: not mgpu-opt %s -o %t/notes 2>&1 | FileCheck %s --check-prefix=KEPT
// KEPT: error: cannot write the file: {{.*}} would replace
// RUN: diff %s %t/own.mlir && grep -x notes %t/notes
// RUN: mgpu-opt %s -o %t/own.mlir && diff %t/text %t/own.mlir

// RUN: not mgpu-opt %t/absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: absent:1:1: error: cannot read the file
// RUN: not mgpu-opt %s -o %t/absent/result 2>&1 | FileCheck %s --check-prefix=UNWRITABLE
// UNWRITABLE: result:1:1: error: cannot write the file
// RUN: not mgpu-opt %s -o %t 2>&1 | FileCheck %s --check-prefix=FOLDER
// RUN: not mgpu-opt %t 2>&1 | FileCheck %s --check-prefix=FOLDER
// FOLDER: error: cannot {{read|write}} the file: {{[Ii]}}s a directory
// RUN: not mgpu-opt %s -o /dev/full 2>&1 | FileCheck %s --check-prefix=FULL
// FULL: error: cannot write the file: No space left
