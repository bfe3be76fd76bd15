// Each part stands alone, keeps its line numbers, and is printed even where another fails.
// RUN: not mgpu-opt %s --split-input-file 2> %t | FileCheck %s --match-full-lines
// RUN: FileCheck %s --check-prefix=ERROR < %t

// CHECK: func.func private @same() {
func.func private @same() { return }
// CHECK: {{//}} -----

// -----

// ERROR: split.mlir:[[@LINE+1]]:1: error: kernel `@same` needs
func.func @same() { return }
// CHECK-NEXT: {{//}} -----

// -----

// CHECK: func.func private @same(%arg0: i8) {
func.func private @same(%a: i8) { return }
