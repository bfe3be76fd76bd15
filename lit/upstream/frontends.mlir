// An error speaks of the op that the author wrote, and not of what the import makes of it.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics -o /dev/null

func.func @main(%n: index) {
  // expected-error @+1 {{a kernel cannot hold `gpu.launch`: a kernel is a function of its own; run `mlir-opt --gpu-kernel-outlining` first}}
  gpu.launch blocks(%a, %b, %c) in (%d = %n, %e = %n, %f = %n) threads(%g, %h, %i) in (%j = %n, %k = %n, %l = %n) {
    gpu.terminator
  }
  return
}

// -----

func.func @k(%v: f32) attributes {mgpu.semantics = "block"} {
  // expected-error @+1 {{`gpu.all_reduce` is lane-level, and this is block code}}
  %sum = gpu.all_reduce add %v {} : (f32) -> f32
  return
}

// -----

gpu.module @m {
  gpu.func @k(%v: f32, %n: i32) kernel {
    // expected-error @+1 {{in the format of `gpu.printf`, `%d` cannot print f32}}
    gpu.printf "%d", %v : f32
    // expected-error @+1 {{there is no argument for `%5.2f`}}
    gpu.printf "%d %5.2f", %n : i32
    // expected-error @+1 {{`%s` is no conversion of its argument}}
    gpu.printf "%s", %n : i32
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%v: f32) kernel {
    // expected-error @+1 {{the clusters of `gpu.subgroup_reduce` reach past the 32 lanes of a warp}}
    %sum = gpu.subgroup_reduce add %v cluster(size = 64) : (f32) -> f32
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k() kernel {
    // expected-error @+1 {{whose `gpu.launch_func` gives it a constant size}}
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    gpu.return
  }
}

// -----

// expected-note @+1 {{it is defined here}}
memref.global @counter : memref<i32> = dense<0>
func.func @k() attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{`@counter` is no constant with a value, and kernels keep no state between launches; pass it as an argument}}
  %counter = memref.get_global @counter : memref<i32>
  return
}

// -----

// expected-note @+1 {{the constant is defined here}}
memref.global constant @one : memref<i32> = dense<1>
func.func @k(%x: memref<i32>, %v: i32, %any: i1) attributes {mgpu.semantics = "lane"} {
  %one = memref.get_global @one : memref<i32>
  %either = arith.select %any, %one, %x : memref<i32>
  // expected-error @+1 {{this may write to a constant}}
  memref.store %v, %either[] : memref<i32>
  return
}

// -----

func.func @k(%x: memref<4xi32>, %any: i1) attributes {mgpu.semantics = "warpgroup"} {
  %shared = memref.alloc() : memref<4xi32, 3>
  %buffer = memref.memory_space_cast %shared : memref<4xi32, 3> to memref<4xi32>
  // expected-error @+1 {{`arith.select` chooses between refs in different kinds of memory}}
  %either = arith.select %any, %buffer, %x : memref<4xi32>
  return
}

// -----

func.func @k(%n: index) attributes {mgpu.semantics = "lane"} {
  %first = memref.alloca() : memref<4xi32>
  // expected-error @+1 {{a loop cannot carry an array of a thread's own that it makes itself}}
  scf.for %i = %n to %n step %n iter_args(%last = %first) -> memref<4xi32> {
    %next = memref.alloca() : memref<4xi32>
    scf.yield %next : memref<4xi32>
  }
  return
}

// -----

func.func @k(%x: memref<i1>, %v: i1) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{`memref.atomic_rmw` cannot update i1}}
  %old = memref.atomic_rmw ori %v, %x[] : (i1, memref<i1>) -> i1
  return
}
