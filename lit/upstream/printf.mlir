// Each argument is passed as its conversion reads it, whatever length the format gives that.
// RUN: mgpu run %s --device sim --grid 1 --block 1,2 | sort | FileCheck %s
// RUN: not mgpu run %s --device sim --grid 1 2>&1 | FileCheck %s --check-prefix OPEN

// CHECK: 0: -2 fe AA   1.50 -2 100% {}
// CHECK: 1: -2 fe AA   1.50 -2 100% {}
// OPEN: `@k` does not state the size of its blocks
gpu.module @m {
  gpu.func @k() kernel {
    %y = gpu.thread_id y
    %byte = arith.constant -2 : i8
    %letter = arith.constant 65 : i32
    %half = arith.constant 1.5 : f16
    gpu.printf "%d: %d %hhx %c%c %6.2f %lld 100%% {}\n", %y, %byte, %byte, %letter, %letter, %half, %byte : index, i8, i8, i32, i32, f16, i8
    gpu.return
  }
}
