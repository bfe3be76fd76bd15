// A branch for each element would keep the loads of a thread's loop from overlapping.
// RUN: mgpu-opt %s --mgpu-join-checks | FileCheck %s
// RUN: mgpu-opt %s --mgpu-join-checks | mgpu-opt --mgpu-join-checks | FileCheck %s
// RUN: mgpu compile %s --emit ptx | FileCheck %s --check-prefix PTX --implicit-check-not .local

// CHECK: scf.if
// CHECK-NEXT: scf.for
// CHECK-NOT: scf.if
// CHECK: mgpu.read
// CHECK-NOT: mgpu.fault
// CHECK: } else {
// CHECK-NEXT: scf.for
// CHECK: mgpu.fault
// CHECK: mgpu.joined_checks
// CHECK-NOT: mgpu.joined_checks
// PTX: ld.global
gpu.module @m {
  gpu.func @sums(%x: memref<?x?xf32>, %y: memref<64x4xf32>, %n: index) private(%own: memref<4xf32, 5>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %t = gpu.thread_id x
    %c0 = index.constant 0
    %zeros = arith.constant dense<0.0> : vector<4xf32>
    vector.store %zeros, %own[%c0] : memref<4xf32, 5>, vector<4xf32>
    affine.for %i = 0 to %n {
      affine.for %j = 0 to 4 {
        %v = affine.load %x[%i * 4 + %j, symbol(%t)] : memref<?x?xf32>
        %s = affine.load %own[%j] : memref<4xf32, 5>
        %next = arith.addf %s, %v : f32
        affine.store %next, %own[%j] : memref<4xf32, 5>
      }
    }
    %all = vector.load %own[%c0] : memref<4xf32, 5>, vector<4xf32>
    vector.store %all, %y[%t, %c0] : memref<64x4xf32>, vector<4xf32>
    gpu.return
  }
}
