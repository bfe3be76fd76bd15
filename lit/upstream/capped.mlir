// `block * 32 + thread` may pass 2^32, where 32 bits alone would bring it back inside the array.
// RUN: mgpu compile %s --emit ptx | FileCheck %s --implicit-check-not 'setp.{{..}}.{{.}}64'

// CHECK: min.u32 {{.*}}, 67108864;
// CHECK: setp.{{..}}.u32
// CHECK: st.global
gpu.module @m {
  gpu.func @fill(%y: memref<?xf32>, %v: f32) kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %c0 = index.constant 0
    %n = memref.dim %y, %c0 : memref<?xf32>
    %i = gpu.global_id x
    %inside = index.cmp slt(%i, %n)
    scf.if %inside {
      memref.store %v, %y[%i] : memref<?xf32>
    }
    gpu.return
  }
}
